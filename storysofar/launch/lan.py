"""`storysofar up --lan`: an access key, and a QR code that logs a phone in with it."""

import secrets
import socket
from io import StringIO
from ipaddress import IPv4Address, IPv4Network
from urllib.parse import quote

import click
import psutil
import segno

from storysofar.config.settings import Settings
from storysofar.launch.address import authority

EVERY_ADDRESS = "0.0.0.0"
# Home routers mostly use the first, and virtual machines and containers the last.
HOME_NETWORKS = tuple(map(IPv4Network, ("192.168.0.0/16", "10.0.0.0/8", "172.16.0.0/12")))


def make_access_key(settings: Settings) -> None:
    """Makes and saves the owner's key, for every request needs a key from now on, also after a start without --lan."""
    if not settings.access_key:
        settings.save(access_key=secrets.token_hex(16))


def home_addresses() -> list[str]:
    """This machine's addresses on private networks, the likeliest to reach a phone first."""
    connected = {name for name, state in psutil.net_if_stats().items() if state.isup}
    adapters = [addresses for name, addresses in psutil.net_if_addrs().items() if name in connected]
    own = [IPv4Address(each.address) for addresses in adapters for each in addresses if each.family == socket.AF_INET]
    found = [str(address) for network in HOME_NETWORKS for address in own if address in network]
    # A machine is the first of a network only if it made that network itself.
    return sorted(found, key=lambda address: address.endswith(".1"))


def invite(settings: Settings, host: str, port: int) -> None:
    assert settings.access_key
    key, addresses = settings.access_key.get_secret_value(), home_addresses() if host == EVERY_ADDRESS else [host]
    if addresses:
        url = f"http://{authority(addresses[0], port)}"
        # A browser never sends what follows the #, so the key reaches no log.
        click.secho(qr_code(f"{url}/login#{quote(key, safe='')}"), fg="bright_white", bg="black")
        click.echo("Scan this with a phone on the same Wi-Fi to log in. 用同一 Wi-Fi 下的手机扫码即可登录。")
        click.echo(f"  Dashboard  {url}/\n  API base   {url}/v1")
    else:
        click.echo("This machine is on no home network. Connect it, or pass its address as --host. 未找到局域网地址。")
    click.echo(f"  Access key {key}")
    click.echo(
        "Every chat app now needs this key, on this machine too. 所有聊天应用（包括本机的）现在都要填写这个密钥。"
    )
    if others := ", ".join(addresses[1:]):
        click.echo(f"If the phone cannot connect, try --host with one of: {others}. 连不上时请用 --host 换一个地址。")


def qr_code(text: str) -> str:
    """Light on dark, at two rows a line so that it fits a small window."""
    segno.make_qr(text, error="L").terminal(drawn := StringIO(), border=2, compact=True)
    return drawn.getvalue().removesuffix("\n")
