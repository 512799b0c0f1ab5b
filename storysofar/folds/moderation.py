"""The optional checks that a recap must pass before it is used."""

import re
import unicodedata
from pathlib import Path

import requests
from pydantic import BaseModel, Field, SecretStr, StrictBool, ValidationError

from storysofar.config.settings import Settings
from storysofar.errors import Unavailable

TIMEOUT_SECONDS = 20

# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese put no spaces between words; Korean glues particles on.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]")
# Copying from the web brings invisible characters and curly apostrophes along.
_TYPOGRAPHY = str.maketrans("\u2019", "'", "\u00ad\u200b\u2060\ufeff")


class _Verdict(BaseModel):
    flagged: StrictBool


class _Answer(BaseModel):
    results: list[_Verdict] = Field(min_length=1)


def objection(settings: Settings, text: str) -> str | None:
    """Why the text may not be used, in words that quote none of it. Raises Unavailable if a check cannot be made."""
    if settings.blocked_words and (line := _blocked_line(settings.blocked_words, text)):
        return f"it holds the entry on line {line} of the blocked words"
    if settings.moderation_api_base and _flagged(settings.moderation_api_base, settings.moderation_api_key, text):
        return "the moderation endpoint flagged it"
    return None


def _blocked_line(path: Path, text: str) -> int | None:
    try:
        lines = path.expanduser().read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise _unavailable("The STORYSOFAR_BLOCKED_WORDS file is not UTF-8; save it again as UTF-8.") from None
    except OSError as error:
        raise _unavailable(f"The STORYSOFAR_BLOCKED_WORDS file cannot be read: {error.strerror}.") from None
    text = _comparable(text)
    entries = enumerate(map(_comparable, lines), start=1)
    return next((line for line, entry in entries if entry and _holds(text, entry)), None)


def _comparable(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).casefold().split())


def _holds(text: str, entry: str) -> bool:
    start = -1
    while (start := text.find(entry, start + 1)) >= 0:
        if not (_inside_a_word(text, start) or _inside_a_word(text, start + len(entry))):
            return True
    return False


def _inside_a_word(text: str, position: int) -> bool:
    return 0 < position < len(text) and all(
        unicodedata.category(character)[0] in "LMN" and not _UNSPACED.match(character)
        for character in text[position - 1 : position + 1]
    )


def _flagged(base: str, key: SecretStr | None, text: str) -> bool:
    """Errors never quote the endpoint's answer or address, which may hold the text or a key."""
    try:
        response = requests.post(
            f"{base.rstrip('/')}/moderations",
            json={"input": text},
            headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else {},
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,
        )
    except requests.RequestException as error:
        raise _unavailable(f"The moderation endpoint did not answer ({type(error).__name__}).") from None
    if response.status_code != 200:
        raise _unavailable(f"The moderation endpoint answered {response.status_code}; check its base URL and key.")
    try:
        return any(verdict.flagged for verdict in _Answer.model_validate_json(response.content).results)
    except ValidationError:
        raise _unavailable("The moderation endpoint gave no verdict; it must speak OpenAI's protocol.") from None


def _unavailable(message: str) -> Unavailable:
    return Unavailable(message, "moderation_unavailable")
