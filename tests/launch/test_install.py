import shutil
from pathlib import Path

from storysofar.launch.install import state_of

PROJECT = Path(__file__).parents[2]


def test_new_sources_need_an_install_and_a_moved_folder_a_new_environment(tmp_path):
    (code := tmp_path / "a" / "web" / "__pycache__").mkdir(parents=True)
    shutil.copy(PROJECT / "pyproject.toml", tmp_path / "a")
    environment, sources = state_of(tmp_path / "a")
    (code / "app.pyc").write_text("compiled")
    assert state_of(tmp_path / "a") == [environment, sources]
    assert state_of(shutil.copytree(tmp_path / "a", tmp_path / "b"))[0] != environment
    (code.parent / "app.py").write_text("new")
    assert state_of(tmp_path / "a")[0] == environment and state_of(tmp_path / "a")[1] != sources
    before = state_of(tmp_path / "a")
    (tmp_path / "a" / "manifest.json").write_text("new")
    assert state_of(tmp_path / "a") != before


def test_the_double_click_file_has_the_line_ends_that_windows_needs():
    script = (PROJECT / "start-windows.bat").read_bytes()
    assert script.count(b"\n") == script.count(b"\r\n")
