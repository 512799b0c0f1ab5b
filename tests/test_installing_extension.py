"""Putting the SillyTavern extension in place. tests/e2e runs it in the real SillyTavern."""

import json
import re
import subprocess
import sys
import zipfile
from io import BytesIO

import psutil
import pytest
from click.testing import CliRunner

from storysofar.cli import main
from tests.dashboard.visitor import Visitor


@pytest.fixture
def extensions(tmp_path):
    """In the folders that SillyTavern makes at its first start."""
    user = tmp_path / "我的 酒馆" / "data" / "default-user"
    for name in ("characters", "extensions"):
        (user / name).mkdir(parents=True)
    (user / "settings.json").write_text("{}")
    return user / "extensions"


def install(*arguments):
    return CliRunner().invoke(main, ["extension", *map(str, arguments)])


def assert_whole(folder, address):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    code = (folder / manifest["js"]).parent
    imported = {name for file in code.glob("*.js") for name in re.findall(r'from "\./(.+?)"', file.read_text("utf-8"))}
    assert imported and all((code / name).is_file() for name in imported)
    assert (folder / manifest["css"]).is_file()
    assert json.loads((code / "server.json").read_bytes()) == {"address": address}


@pytest.mark.parametrize("levels_up", range(4))
def test_the_command_takes_any_folder_on_the_way_to_the_extensions(extensions, levels_up):
    folder = [extensions, *extensions.parents][levels_up]
    assert install(f'"{folder}"', "--url", "http://192.168.1.5:5801").exit_code == 0
    assert_whole(extensions / "storysofar", "http://192.168.1.5:5801")


def test_with_no_folder_it_finds_the_sillytavern_that_is_running(extensions, monkeypatch):
    command = [sys.executable, "-c", "input()", "server.js"]
    with subprocess.Popen(command, cwd=extensions.parents[2], stdin=subprocess.PIPE) as running:
        every_process = psutil.process_iter
        only = lambda fields: (each for each in every_process(fields) if each.pid == running.pid)  # noqa: E731
        monkeypatch.setattr(psutil, "process_iter", only)  # so that the developer's own is left alone
        assert install().exit_code == 0
        running.communicate(b"\n")
    assert_whole(extensions / "storysofar", "http://127.0.0.1:5800")
    assert "Name its folder" in install().output


def test_an_update_goes_where_the_extension_is_but_leaves_a_git_checkout_alone(extensions):
    install(extensions)
    renamed = (extensions / "storysofar").rename(extensions / "storysofar-main")
    (renamed / "extension" / "index.js").write_text("old")
    assert install(extensions).exit_code == 0
    assert list(extensions.iterdir()) == [renamed] and (renamed / "extension" / "index.js").read_bytes() != b"old"
    (renamed / ".git").mkdir()
    assert "Manage extensions" in install(extensions, "--url", "http://elsewhere").output
    assert_whole(renamed, "http://127.0.0.1:5800")


def test_a_wrong_folder_or_address_is_refused_and_nothing_is_written(extensions, tmp_path):
    before = set(tmp_path.rglob("*"))
    assert all("holds no data of SillyTavern's" in install(folder).output for folder in (tmp_path, "~no-such-user"))
    assert "name a host" in install(extensions, "--url", "http://[").output
    assert "http://" in install(extensions, "--url", "127.0.0.1:5800").output
    assert set(tmp_path.rglob("*")) == before


def test_the_dashboard_installs_it_or_gives_a_zip(product, extensions, tmp_path):
    visitor = Visitor(product())
    assert "holds no SillyTavern" in visitor.post("/extension", folder=str(tmp_path)).text
    assert "Now reload" in visitor.post("/extension", folder=str(extensions.parents[2])).text
    assert_whole(extensions / "storysofar", "http://localhost")
    zipfile.ZipFile(BytesIO(visitor.get("/extension/download").data)).extractall(tmp_path / "unpacked")
    assert_whole(tmp_path / "unpacked" / "storysofar", "http://localhost")
