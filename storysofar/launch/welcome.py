"""What `storysofar up` asks and prints as it starts."""

import sys

import click

from storysofar.broker import publishing
from storysofar.config.settings import KEY_NAME, Settings, clean_key
from storysofar.launch.monitor import USER


def ask_for_key(settings: Settings) -> None:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        return
    while not settings.api_key:
        click.echo("Paste your DeepSeek API key, or press Enter to skip. It stays hidden as you type.")
        click.echo("请粘贴 DeepSeek API 密钥（输入时不显示），或按回车跳过。")
        key = click.prompt(KEY_NAME, default="", show_default=False, hide_input=True)
        if not key.strip():
            return
        try:
            settings.save(api_key=clean_key(key))
        except ValueError as error:
            click.echo(f"Not saved: {error}. 密钥格式不对，请重新复制。")
        else:
            click.echo(f"Saved in {settings.key_file}. 已保存。")


def announce(settings: Settings, url: str, flower_url: str | None, password: str, store: str) -> None:
    # The output may end up in a file, and a password that the user chose may also open other doors.
    login = f"{USER} / {'your STORYSOFAR_FLOWER_PASSWORD' if settings.flower_password else password}"
    rows = {
        "Dashboard": f"{url}/",
        "API base": f"{url}/v1",
        "Flower": f"{flower_url}  (login: {login})" if flower_url else "did not start; chats do not need it",
        "Store": store,
        "Broker": publishing.describe(settings),
        "Model": "simulated by a stand-in on this machine" if settings.simulated else settings.model,
    }
    if settings.access_key and not settings.is_fixed("access_key"):
        rows["Access key"] = "every chat app needs it; `storysofar up --lan` shows it"
    lines = ["storysofar is ready. Ctrl-C stops it.", *(f"  {name:<10} {value}" for name, value in rows.items())]
    if not settings.api_key:
        lines += [
            f"No provider key yet: enter it at {url}/setup, set {KEY_NAME}, or try `storysofar up --demo`.",
            f"尚未设置密钥：请在 {url}/setup 填写，或设置 {KEY_NAME}，也可以先试试 `storysofar up --demo`。",
        ]
    click.echo("\n".join(lines))
