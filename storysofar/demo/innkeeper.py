"""The demo's simulated model. It replays `story.txt`, whose story and recaps are model-written.

Each paragraph there is one message, followed by what recaps say of it: `event` and `fact` lines for a chapter, and
`retold` lines for a volume. They are kept by message so that they fit wherever the product ends a chapter.
"""

from dataclasses import dataclass
from importlib.resources import files

from storysofar.demo.completions import Json, simulated_recap, simulated_reply, text_of

CARD = "You are Wren, who keeps the ferry inn at Saltmarsh. Stay in character, and remember what your guests tell you."
FORGOTTEN = "I am sorry, I do not remember."


@dataclass(frozen=True)
class Paragraph:
    said: str
    events: list[str]
    facts: list[str]
    retold: list[str]

    @staticmethod
    def of(text: str) -> "Paragraph":
        (_, said), *notes = (line.split(": ", 1) for line in text.splitlines())
        return Paragraph(
            said, *([note for label, note in notes if label == kind] for kind in ("event", "fact", "retold"))
        )


@dataclass(frozen=True)
class Turn:
    said: str
    reply: str
    needs: str = ""  # Wren gives the reply only if these words are in her prompt


_STORY = [Paragraph.of(text) for text in (files(__package__) / "story.txt").read_text("utf-8").split("\n\n")]

*TURNS, _last = (Turn(ilya.said, wren.said) for ilya, wren in zip(_STORY[::2], _STORY[1::2], strict=True))
ALLUSION = Turn(_last.said, _last.reply, needs="fiddle")
# It opens a second chat, which only a shared memory connects with the first.
SEQUEL = Turn(
    "A year already, Wren! Did our young guide ever get to school?",
    "Pip? The jam jar paid for one quarter, and Mara for the rest. She writes to say that my sign is spelt wrong.",
    needs="jam jar",
)


class Innkeeper:
    def __init__(self) -> None:
        self._newest = ""  # the last message of the last prompt, with what recall put before the user's words

    def reply(self, body: Json) -> str:
        self._newest = text_of(body["messages"][-1])
        for turn in (*TURNS, ALLUSION, SEQUEL):
            if self._newest.endswith(turn.said):
                return turn.reply if turn.needs in _text(body) else FORGOTTEN
        return simulated_reply(body)

    def summarise(self, body: Json) -> str:
        seen = _text(body)
        if "<facts>" in text_of(body["messages"][-1]):
            in_view = [paragraph for paragraph in _STORY if paragraph.said in seen]
            events = [event for paragraph in in_view for event in paragraph.events]
            facts = "".join(f"- {fact}\n" for paragraph in in_view for fact in paragraph.facts)
            facts = f"\n<facts>\n{facts}</facts>"
        else:
            in_view = [each for each in _STORY if any(line in seen for line in each.events + each.retold)]
            events, facts = [line for paragraph in in_view for line in paragraph.retold], ""
        return f"<recap>{' '.join(events)}{facts}</recap>" if events else simulated_recap(body)

    def recalled(self, turn: Turn) -> str | None:
        """The line that recall put in the last prompt, and that this turn's reply needs."""
        lines = self._newest.partition("<recalled>")[2].rpartition("</recalled>")[0].splitlines()
        return next((line.removeprefix("- ") for line in lines if turn.needs in line), None)


def _text(body: Json) -> str:
    return "\n".join(map(text_of, body["messages"]))
