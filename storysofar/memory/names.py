"""Reads the name of a chat's character. It is a label, and never evidence that two chats have one card."""

import re
from collections.abc import Sequence

from storysofar.memory.markup import plain_words
from storysofar.memory.message import Message

OPENING = 8  # messages of the story that are read
LONGEST_READ = 200_000  # characters
MOST_FIELDS = 20

# SillyTavern's own prompts fill in the card's name.
_STATED = re.compile(r"Write ([^\n]{1,40}?)'s next reply|\[([^\n\[]{1,40}?)'s personality:")
_IN_NAME = r"[^\r\n,;，；。|()（）\[\]{}<>\"“”」*]"
_FIELD = re.compile(
    r"^[ \t\-*#>\[{\"'【]{0,8}(?:(?:full |char(?:acter)?(?:'s)? )?name|character|姓名|名字|角色名?|名前)"
    rf"[ *\"'】]{{0,4}}[:：=(][ *\"'“「]{{0,4}}({_IN_NAME}{{1,40}})(?!{_IN_NAME})",
    re.IGNORECASE | re.MULTILINE,
)
_PERSONA = re.compile(r"\b(?:user|persona|player)\b|user_|用户|玩家", re.IGNORECASE)
_SPEECH = re.compile(r"\"[^\"\n]*+\"|“[^“”\n]*+”|「[^「」\n]*+」")


def character_name(head: Sequence[Message], story: Sequence[Message]) -> str | None:
    """The name that the client states, or else the one in the card's name field. In doubt there is none."""
    text = "\n\n".join(message.text for message in head)[:LONGEST_READ]
    replies = [message for message in story[:OPENING] if message.role == "assistant"]
    if stated := next((name for reply in replies if (name := reply.fields.get("name"))), None):
        return str(stated)
    if found := _STATED.search(text):
        return found[1] or found[2]
    fields = (field for field in _FIELD.finditer(text) if not _PERSONA.search(_heading(text, field.start())))
    names = list(dict.fromkeys(filter(None, (field[1].strip(" .'") for field in fields))))[:MOST_FIELDS]
    if len(names) > 1:
        # The user's persona and the lore have name fields too. The greeting narrates the character.
        narration = _SPEECH.sub("", plain_words(replies[0].text)) if replies else ""
        names = [name for name in names if name in narration]
    return names[0] if len(names) == 1 else None


def _heading(text: str, at: int) -> str:
    """The line before this position, if it is short enough to be a heading such as `<user>`."""
    line = text[max(0, at - 80) : at].removesuffix("\n").rpartition("\n")[2]
    return line if len(line) <= 30 and not line.startswith("</") else ""
