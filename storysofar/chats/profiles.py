"""Picks and loads profiles and prompts: the package's text files, or the user's own in the data folder."""

from pathlib import Path

from storysofar.config.settings import Settings
from storysofar.errors import BadInput
from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.profile import Profile, Wording

BUILT_IN = Path(__file__).with_name("wordings")


def profile_names(settings: Settings) -> list[str]:
    files = _files(BUILT_IN / "profiles") | _files(settings.home / "profiles")
    return sorted({stem.removesuffix(".zh") for stem in files})


def profile_of(settings: Settings, dialog: Dialog) -> str:
    """The chat's own choice, or the server's, or else the one that fits the chat."""
    if chosen := dialog.profile or settings.profile:
        return chosen
    if is_roleplay(settings, dialog):
        return "roleplay"
    messages = (*dialog.last.head, *dialog.transcript.messages)
    return "coding" if any(message.role == "tool" for message in messages) else "general"


def is_roleplay(settings: Settings, dialog: Dialog) -> bool:
    """Whether that is the chat's profile. Only the chat's start is read, so a turn can afford to ask."""
    if chosen := dialog.profile or settings.profile:
        return chosen == "roleplay"
    # An agent that is first seen in mid-run has its early steps in the head, and no greeting.
    if any(message.role == "tool" for message in dialog.last.head):
        return False
    greeting = next((message for message in dialog.transcript.messages if not message.is_instruction), None)
    # An imported chat comes without its card, but its character has a name.
    has_card = any(message.text != settings.system_prompt for message in dialog.last.head)
    return bool(greeting and greeting.role == "assistant" and (has_card or greeting.fields.get("name")))


def load_profile(settings: Settings, name: str) -> Profile:
    """Reads the files anew, so that an edit needs no restart. The name is only ever looked up in a listing."""
    name, choices = name.strip().lower(), profile_names(settings)
    if name not in choices:
        raise BadInput(f"There is no such profile. Choose one of: {', '.join(choices)}.", "unknown_profile")
    return Profile(
        name,
        keep=_wording(settings, "profiles", name),
        first_chapter=_wording(settings, "prompts", "first_chapter", needs="<recap>"),
        chapter=_wording(settings, "prompts", "chapter", needs="<recap>"),
        volume=_wording(settings, "prompts", "volume", needs="<recap>"),
        summariser=_wording(settings, "prompts", "summariser"),
    )


def _wording(settings: Settings, folder: str, name: str, needs: str = "") -> Wording:
    """The user's `name.txt` serves both languages unless they also have `name.zh.txt`."""
    own, built_in = _files(settings.home / folder), _files(BUILT_IN / folder)
    chinese = f"{name}.zh"
    en = own.get(name) or built_in.get(name) or own[chinese]
    zh = own.get(chinese) or own.get(name) or built_in[chinese]
    return Wording(_read(en, needs), _read(zh, needs))


def _files(folder: Path) -> dict[str, Path]:
    # Editors and macOS leave hidden files beside the real ones.
    paths = sorted(folder.glob("[!.]*.[tT][xX][tT]"))
    return {path.stem.lower(): path for path in paths if path.is_file()}


def _read(path: Path, needs: str) -> str:
    where = f"{path.parent.name}/{path.name}"
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise BadInput(f"{where} is not UTF-8; save it again as UTF-8.", "bad_profile") from None
    except OSError as error:
        raise BadInput(f"{where} cannot be read: {error.strerror}.", "bad_profile") from None
    if not text:
        raise BadInput(f"{where} is empty; write in it or delete it.", "bad_profile")
    if needs not in text:
        raise BadInput(f"{where} must ask for the answer inside {needs} tags.", "bad_profile")
    return text
