"""The words with which we ask for a recap."""

import re
from dataclasses import dataclass
from typing import Literal

Language = Literal["en", "zh"]

# Models count words and characters, not tokens. These err on the short side.
_LENGTH_PER_TOKEN = {"en": 0.7, "zh": 1.3}
# Only the start of each text is read for its language, so that a pasted log does not outweigh the talk around it.
SAMPLE_LENGTH = 200

_HAN = re.compile("[\u3400-\u9fff]+")
_KANA = re.compile("[\u3041-\u30fa]+")
_OTHER_WORD = re.compile(r"[^\W\d_\u3400-\u9fff]+")


@dataclass(frozen=True)
class Wording:
    en: str
    zh: str


@dataclass(frozen=True)
class Profile:
    """What recaps must keep, and the prompts around it, in which `{keep}` and `{length}` are filled in."""

    name: str
    keep: Wording
    first_chapter: Wording
    chapter: Wording
    volume: Wording
    summariser: Wording  # the system prompt of a stand-alone call, which has a `<chat_log>` and the usual request

    def filled(self, wording: Wording, language: Language) -> str:
        # Not str.format: a user's text may hold other braces, such as {{char}}.
        text, keep = (wording.zh, self.keep.zh) if language == "zh" else (wording.en, self.keep.en)
        return text.replace("{keep}", keep)

    def request(self, wording: Wording, language: Language, tokens: int) -> str:
        """The user message that closes a summary call."""
        length = max(10, int(round(tokens * _LENGTH_PER_TOKEN[language], -1)))
        return self.filled(wording, language).replace("{length}", str(length))


def language_of(*texts: str) -> Language:
    """The language to ask in. The English prompts ask for the chat's own, so they serve all but Chinese."""
    text = " ".join(text[:SAMPLE_LENGTH] for text in texts)
    han = sum(map(len, _HAN.findall(text)))
    # Japanese shares the characters, but is never written without kana.
    if not han or sum(map(len, _KANA.findall(text))) * 4 > han:
        return "en"
    # A Chinese word has about one and a half characters.
    return "zh" if han >= 1.5 * len(_OTHER_WORD.findall(text)) else "en"
