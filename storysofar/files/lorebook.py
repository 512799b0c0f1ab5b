"""Writes a chat's facts as a lorebook, which SillyTavern's World Info imports."""

import re
from collections.abc import Sequence

import orjson

from storysofar.memory.dialog import Dialog
from storysofar.memory.facts import Fact, by_subject, listed

BEFORE_THE_CHARACTER = 0
DEFAULT_ORDER = 100

_BETWEEN_KEYS = re.compile(r"[,，、;；/]")
# SillyTavern runs macros in an entry, `{{setvar}}` among them. A space of no width stops that.
_MACRO_START = re.compile(r"\{(?=\{)|<(?=(?:user|bot|char|group|charifnotgroup)>)", re.IGNORECASE)


def export_lorebook(dialog: Dialog) -> bytes:
    """One entry for each subject, found by that subject and its facts' cues. Pinned facts are always on."""
    facts = [fact for recap in dialog.plan().recaps for fact in recap.all_facts()]
    groups = [group for pinned in (True, False) for group in by_subject(f for f in facts if f.pinned == pinned)]
    entries = {str(uid): _entry(uid, group) for uid, group in enumerate(groups)}
    return orjson.dumps({"entries": entries}, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _entry(uid: int, facts: Sequence[Fact]) -> dict[str, object]:
    first = facts[0]
    words = _BETWEEN_KEYS.split(",".join([first.subject, *(fact.cues for fact in facts)]))
    keys = list(dict.fromkeys(filter(None, (_as_text(word.strip()) for word in words))))
    return {
        "uid": uid,
        "key": keys,
        "keysecondary": [],
        "comment": first.subject or first.text[:40],
        "content": _as_text(listed(facts).removeprefix("- ")),
        "constant": first.pinned or not keys,
        "order": DEFAULT_ORDER,
        # Without a position an entry works after the import, and stops at the next reload.
        "position": BEFORE_THE_CHARACTER,
        "disable": False,
        # Facts name each other's subjects, so one entry would bring in all the others.
        "preventRecursion": True,
        # Chinese has no spaces around a word.
        "matchWholeWords": all(map(str.isascii, keys)),
    }


def _as_text(words: str) -> str:
    return _MACRO_START.sub("\\g<0>\u200b", words)
