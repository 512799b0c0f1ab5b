"""A chat laid out for reading: what its prompt is made of, its recaps, and the messages behind them."""

from dataclasses import dataclass, replace

import orjson

from storysofar.errors import NotFound
from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.policy import Cause, FoldStatus
from storysofar.memory.message import Message, total_tokens, unpack
from storysofar.memory.provider_cache import Miss
from storysofar.memory.recap import Placement, Recap, place
from storysofar.reports.paging import Page, page_of

PAGE_SIZE = 40
TURNS_AVERAGED = 10


@dataclass(frozen=True)
class Makeup:
    placements: tuple[Placement, ...]
    tokens: dict[str, int]  # of the head, pins, volumes, chapters and tail, and the room until the next fold
    turns_left: int  # at the pace of the last few
    foldable: bool  # a fold that is asked for now would have something to do


@dataclass(frozen=True)
class Shown:
    number: int
    role: str
    name: str | None
    text: str
    tokens: int
    part: str | None = None  # of the prompt
    turn: int = 0
    recap: Placement | None = None  # the one that stands for it in the prompt


def makeup(dialog: Dialog, status: FoldStatus) -> Makeup:
    transcript = dialog.transcript
    plan, room = status.plan, 0 if dialog.in_control_group else max(0, status.room)
    volumes = sum(recap.tokens for recap in plan.recaps if recap.parts)
    tokens = {
        "head": total_tokens(dialog.last.head),
        "pins": sum(pin.tokens for pin in dialog.pins),
        "volumes": volumes,
        "chapters": plan.recap_tokens - volumes,
        "tail": max(0, plan.tokens - plan.recap_tokens),
        "room": room,
    }
    start = transcript.start_of_last(2 * TURNS_AVERAGED)
    turn = 2 * transcript.tokens(start) / max(1, len(transcript) - start)
    foldable = bool(replace(status, retry=True).spans(Cause.INCREMENTAL))
    return Makeup(plan.placements, tokens, max(1, round(room / turn)) if turn else 0, foldable)


def newest_messages(dialog: Dialog, count: int) -> list[Shown]:
    messages = dialog.transcript.messages
    positions = range(dialog.transcript.start_of_last(count), len(messages))
    return [show(at, messages[at]) for at in positions if not messages[at].is_instruction]


def still_missed(edits: list[Recap], dialog: Dialog) -> list[Recap]:
    """Of the edits that went out of use, those that the user has neither pinned nor made again."""
    standing = [part for recap in dialog.plan().recaps for part in recap.with_parts()]
    kept = " ".join(" ".join([dialog.plan().text or "", *(pin.text for pin in dialog.pins)]).split())
    corrected = {seen for recap in standing if recap.edited for seen in unpack(recap.span)}

    def made_again(edit: Recap) -> bool:
        span = unpack(edit.span)
        return " ".join(edit.text.split()) in kept or 2 * len(corrected.intersection(span)) >= len(set(span))

    return [edit for edit in edits if not made_again(edit)]


def find_recap(dialog: Dialog, recap_id: str) -> Placement:
    """One that stands in the current version, by itself or within a volume."""
    among = list(dialog.plan().placements)
    while holder := next((p for p in among if any(part.id == recap_id for part in p.recap.with_parts())), None):
        if holder.recap.id == recap_id:
            return holder
        among = parts_of(dialog, holder)
    raise NotFound("No such recap stands in the current version.", "no_such_recap")


def parts_of(dialog: Dialog, placement: Placement) -> list[Placement]:
    return place(dialog.transcript, placement.recap.parts, placement.end, placement.start)


def source_messages(dialog: Dialog, placement: Placement, number: int) -> Page[Shown]:
    page = page_of([at for span in placement.ranges for at in span], number, PAGE_SIZE)
    return page.mapped(lambda at: show(at, dialog.transcript.messages[at]))


def last_prompt(dialog: Dialog, number: int) -> Page[Shown]:
    last = dialog.last

    def part(at: int) -> str:
        message = last.sent[at]
        if at < last.head_length:
            return "head"
        named = last.notes.get(message.key.hex()) or last.asides.get(message.key.hex())
        return named or ("recaps" if message.is_ours else "story")

    page = page_of(range(len(last.sent)), number, PAGE_SIZE)
    return page.mapped(lambda at: replace(show(at, last.sent[at]), part=part(at)))


def is_last_prompt_outdated(dialog: Dialog, version_sent: int | None) -> bool:
    """Does it lack one of the chat's pins, or hold the recaps of another version?"""
    if dialog.in_control_group:
        return False
    ours = "\n".join(message.text for message in dialog.last.sent if message.is_ours)
    return version_sent not in (None, dialog.version) or any(pin.block not in ours for pin in dialog.pins)


def recalled(dialog: Dialog) -> list[str]:
    """The notes of facts and passages that the last prompt had."""
    ours = (message for message in dialog.last.sent if message.is_ours)
    return [m.text for m in ours if dialog.last.notes.get(m.key.hex()) == Miss.RECALL or "<recalled>" in m.text]


def last_prompt_json(dialog: Dialog) -> bytes:
    """As it was planned. On its way out, text of ours is joined to a user message beside it."""
    return b"[" + b",".join(message.json for message in dialog.last.sent) + b"]"


def show(position: int, message: Message) -> Shown:
    """Attachments and tool calls have no text, so they are shown as their JSON."""
    fields = message.fields
    name = fields.get("name")
    others = {key: value for key, value in fields.items() if key not in ("role", "name", "content")}
    if isinstance(parts := fields.get("content"), list) and (files := [p for p in parts if "text" not in p]):
        others["content"] = [{"type": part.get("type")} for part in files]
    text = "\n".join(filter(None, [message.text, orjson.dumps(others).decode() if others else ""]))
    return Shown(position + 1, message.role, str(name) if name else None, text, message.tokens)
