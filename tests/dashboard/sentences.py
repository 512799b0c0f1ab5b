"""The dashboard's sentences about state, and tables that hold each of them to the states in which it is true."""

import ast
import re
from functools import cache
from pathlib import Path

from babel.messages.extract import extract_from_dir
from babel.support import NullTranslations
from jinja2 import Environment, nodes

from web.dashboard.language import CATALOGUES

SOURCES = CATALOGUES.parent
# What stands in one of these is said only at times.
CONDITIONS = (nodes.If, nodes.CondExpr, nodes.For, nodes.Macro, nodes.Dict)
BADGE = re.compile(r'class="(?:badge|state).*?</')


@cache
def said_at_times():
    """Each message of the Python code, and each that a template gives under a condition."""
    messages = {found[2] for found in extract_from_dir(SOURCES, [("**.py", "python")])}
    parser = Environment(extensions=["jinja2.ext.i18n"])
    for source in _templates():
        for condition in parser.parse(source).find_all(CONDITIONS):
            calls = (call for call in condition.find_all(nodes.Call) if isinstance(call.node, nodes.Name))
            messages |= {call.args[0].value for call in calls if call.node.name in ("_", "ngettext")}
    return sorted(messages)


def about_state():
    """Of those, all that end in a full stop or stand in a badge or a state line. The rest are labels."""
    badges = "".join(badge for source in _templates() for badge in BADGE.findall(source))
    return {text for text in said_at_times() if text.endswith(".") or f'_("{text}")' in badges}


def in_a_table():
    """Each message that a test in this folder expects of a row."""
    trees = (ast.parse(path.read_text("utf-8")) for path in Path(__file__).parent.glob("test_*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    rows = (call for call in calls if isinstance(call.func, ast.Name) and call.func.id == "says")
    return {message_with(words.value) for row in rows for words in row.args[1:]}


def message_with(words):
    found = [words] if words in said_at_times() else [text for text in said_at_times() if words in text]
    assert len(found) == 1, f"{words!r} must pick one message, and is in {found}"
    return found[0]


class Numbered(NullTranslations):
    """English, with each message's number before it, so that no message is taken for another with the same words."""

    def ugettext(self, message):
        return _number(message) + message

    def ungettext(self, singular, plural, count):
        return _number(singular) + (singular if count == 1 else plural)


class Table:
    """Pages in different states: `with table() as says: says(page, "some words of a message", ...)`.

    Each page must have the messages of its own row and none from another, and each message must be missing somewhere.
    """

    def __init__(self):
        self._rows = []

    def __enter__(self):
        return self._says

    def _says(self, page, *words):
        """Takes a response or its text, and returns the text."""
        text, own = getattr(page, "text", page), set(map(message_with, words))
        shown = {said_at_times()[int(number)] for number in re.findall(r"⟦(\d+)⟧", text)}
        assert own <= shown, f"The page says only {shown & about_state()}"
        self._rows.append((shown, own))
        return text

    def __exit__(self, failure, *_):
        if failure:
            return
        expected = [own for _, own in self._rows]
        assert not set.intersection(*expected), "No row shows where this must not appear"
        for number, (shown, own) in enumerate(self._rows, 1):
            assert shown & set.union(*expected) == own, f"Row {number} says too much"


def _number(message):
    return f"⟦{said_at_times().index(message)}⟧" if message in said_at_times() else ""


def _templates():
    return [path.read_text("utf-8") for path in (SOURCES / "templates").iterdir()]
