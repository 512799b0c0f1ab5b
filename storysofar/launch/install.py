"""Installs this copy of storysofar in a Python environment of its own, unless that is up to date.

start-windows.bat runs it before anything is installed, so it uses the standard library alone.
"""

import subprocess
import sys
import tomllib
import venv
from hashlib import sha256
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
ENVIRONMENT = PROJECT / ".runtime"


def main() -> int:
    stamp, wanted = ENVIRONMENT / "installed.txt", state_of(PROJECT)
    installed = stamp.read_text("utf-8").split() if stamp.exists() else []
    if installed == wanted:
        return 0
    print("Installing storysofar. The first time takes a few minutes. 正在安装，第一次需要几分钟。", flush=True)
    stamp.unlink(missing_ok=True)
    if installed[:1] != wanted[:1]:
        venv.create(ENVIRONMENT, clear=True, with_pip=True)
    python = ENVIRONMENT / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    if subprocess.call([python, "-m", "pip", "install", "--disable-pip-version-check", PROJECT]):
        print("The installation failed; the lines above say why. Check the network, and start this again.")
        print("安装失败，原因见上方。请检查网络（或为 pip 设置镜像）后重试。")
        return 1
    stamp.write_text("\n".join(wanted), "utf-8")
    return 0


def state_of(project: Path) -> list[str]:
    """Two hashes. Another Python or a moved folder needs a new environment, and other sources a new install."""
    description = project / "pyproject.toml"
    wheel = tomllib.loads(description.read_text("utf-8"))["tool"]["hatch"]["build"]["targets"]["wheel"]
    shipped = [project / name for name in (*wheel["packages"], *wheel["force-include"])]
    sources = sha256(description.read_bytes())
    for path in sorted(path for top in shipped for path in (top, *top.rglob("*"))):
        if path.is_file() and "__pycache__" not in path.parts:
            sources.update(path.read_bytes())
    return [sha256(ascii([sys.version, sys.base_prefix, project]).encode()).hexdigest(), sources.hexdigest()]


if __name__ == "__main__":
    sys.exit(main())
