"""Puts the SillyTavern extension in place, for users who cannot install it from the repository's URL."""

import json
import zipfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import psutil

from storysofar.errors import BadInput, Conflict, NotFound

FOLDER_NAME = "storysofar"

_PACKAGES = Path(__file__).parents[2]
# SillyTavern wants the manifest at the repository's root. The wheel has the same layout under a name of its own.
_SOURCE = _PACKAGES if (_PACKAGES / "extension" / "server.json").exists() else _PACKAGES / "storysofar_extension"


def extension_files(address: str) -> dict[str, bytes]:
    """The files by their paths in the extension's folder. `address` is the server that it offers to connect to."""
    code = (path for path in sorted((_SOURCE / "extension").iterdir()) if path.suffix in (".js", ".css"))
    files = {path.relative_to(_SOURCE).as_posix(): path.read_bytes() for path in (*code, _SOURCE / "manifest.json")}
    return {"extension/server.json": json.dumps({"address": address}).encode(), **files}


def extension_zip(address: str) -> bytes:
    """To be unpacked in `extensions`, where SillyTavern runs on another machine."""
    data = BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in extension_files(address).items():
            archive.writestr(f"{FOLDER_NAME}/{name}", content)
    return data.getvalue()


def install_extension(folder: str, address: str) -> Path:
    """Installs or updates it, and returns where. An empty `folder` means the SillyTavern that is running here."""
    # Windows' "Copy as path" adds quotes.
    typed = folder.strip().strip('"')
    try:
        extensions = _extensions_in(Path(typed)) if typed else _extensions_of_running_tavern()
        target = next(filter(_is_our_extension, sorted(extensions.iterdir())), extensions / FOLDER_NAME)
        if (target / ".git").exists():
            message = f"SillyTavern has installed it from git, in {target}. Update it under Manage extensions."
            raise Conflict(message, "installed_from_git")
        for name, content in extension_files(address).items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(content)
    except OSError as error:
        raise BadInput(f"Cannot use {error.filename}: {error.strerror}.", "unusable_folder") from None
    return target


def _extensions_in(folder: Path) -> Path:
    with suppress(RuntimeError):  # for a `~name` that is nobody's
        if found := _find_extensions(folder.expanduser().absolute()):
            return found
    message = f"{folder} holds no data of SillyTavern's. Name the folder that has its Start.bat, and start it once."
    raise NotFound(message, "no_sillytavern")


def _find_extensions(folder: Path) -> Path | None:
    """`folder` may be SillyTavern's own, its data folder, one user's, or that user's `extensions`."""
    users = (folder / "data" / "default-user", folder / "default-user", folder, folder.parent)
    is_user = (user for user in users if (user / "settings.json").is_file() and (user / "characters").is_dir())
    return next((user / "extensions" for user in is_user if (user / "extensions").is_dir()), None)


def _extensions_of_running_tavern() -> Path:
    folders = {process.info["cwd"] for process in psutil.process_iter(["cwd", "cmdline"]) if _is_node_server(process)}
    found = [extensions for folder in folders if folder and (extensions := _find_extensions(Path(folder)))]
    if len(found) != 1:
        raise NotFound("Cannot tell where SillyTavern is. Name its folder.", "sillytavern_not_running")
    return found[0]


def _is_node_server(process: psutil.Process) -> bool:
    return any(argument.endswith("server.js") for argument in process.info["cmdline"] or ())


def _is_our_extension(folder: Path) -> bool:
    """It may have been installed under any name, and a second copy would fold each prompt twice."""
    manifest = folder / "manifest.json"
    return manifest.is_file() and b'"storysofarFold"' in manifest.read_bytes()
