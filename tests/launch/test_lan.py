import re
import shutil
import socket
from types import SimpleNamespace

import pytest
import segno
from playwright.sync_api import sync_playwright

from storysofar.access.keys import add_key
from storysofar.config.settings import load_settings
from storysofar.launch import lan
from tests.dashboard.visitor import Visitor
from tests.servers import wait_until


def dark_modules(drawing):
    """Each character is two modules, of which the light ones are drawn."""
    lines = re.findall(r"[█▀▄][█▀▄ ]+", drawing)
    rows = [[character not in light for character in line] for line in lines for light in ("█▀", "█▄")]
    return [row[2:-2] for row in rows[2 : len(lines[0]) - 2]]


def test_the_code_holds_a_login_link_with_a_key_that_is_made_once_and_kept(tmp_path, capsys):
    lan.make_access_key(load_settings(home=tmp_path))
    key = load_settings(home=tmp_path).access_key.get_secret_value()
    lan.make_access_key(settings := load_settings(home=tmp_path))
    lan.invite(settings, "127.0.0.1", 5800)
    shown, expected = capsys.readouterr().out, segno.make_qr(f"http://127.0.0.1:5800/login#{key}", error="L")
    assert dark_modules(shown) == [list(map(bool, row)) for row in expected.matrix]
    assert f"Access key {key}" in shown and len(key) >= 32


def test_the_home_network_comes_before_those_of_virtual_machines_and_proxies(monkeypatch):
    own = ["127.0.0.1", "198.18.0.1", "192.168.56.1", "172.20.3.4", "169.254.1.2", "192.168.31.7", "10.0.0.9"]
    adapters = {address: [SimpleNamespace(family=socket.AF_INET, address=address)] for address in own}
    monkeypatch.setattr("psutil.net_if_addrs", lambda: adapters)
    monkeypatch.setattr("psutil.net_if_stats", lambda: {name: SimpleNamespace(isup=name != own[-1]) for name in own})
    assert lan.home_addresses() == ["192.168.31.7", "172.20.3.4", "192.168.56.1"]


def test_only_the_owners_key_logs_in_from_a_link(product):
    app = product(access_key="mine")
    guest = add_key(app.service.database, "guest")
    assert Visitor(app).post("/login", key=guest, scanned="").status_code == 401
    assert Visitor(app).post("/login", key="mine", scanned="").request.path != "/login"


@pytest.mark.slow
def test_a_phone_logs_in_from_the_link_and_the_key_outlives_the_option(up):
    server = up("--lan", "--host", "127.0.0.1")
    server.wait_for("Access key ")
    key = wait_until(lambda: re.search(r"Access key (\w{32})", server.output))[1]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{server.url}/login#{key}")
        page.wait_for_url(lambda url: "/login" not in url)
        assert key not in page.url
    server.kill()
    again = up()
    assert key not in again.output
    assert again.call("GET", "/dialog/a/summary").status_code == 401
    assert again.call("GET", "/dialog/a/summary", headers={"Authorization": f"Bearer {key}"}).ok
