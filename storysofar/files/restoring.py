"""Turns what a file says beside its messages into our own terms: times, recaps, pins and options."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec

from storysofar.chats.owning import check_memory, owned_by
from storysofar.errors import BadInput
from storysofar.files.chat_file import OPTIONS, ExportedDialog, ExportedFact, ExportedRecap
from storysofar.memory.dialog import Dialog
from storysofar.memory.facts import Fact, fact_id
from storysofar.memory.message import Message
from storysofar.memory.owner import Owner
from storysofar.memory.plan.prompt import Pin
from storysofar.memory.recap import Recap, framed_tokens
from storysofar.memory.transcript import UNDATED, Transcript
from storysofar.store.database import Database
from storysofar.store.dialogs import stamp_by_id, storable
from storysofar.store.versions import new_recap_id
from storysofar.stories.story import clean_text

# Stands for a chat that a story was carried over from, and that is not in this store.
ABSENT_SOURCE = -1


def distinct_times(times: Sequence[int]) -> list[int]:
    """A message's time is also its id. One without gets a small number, and equal ones are set a microsecond apart."""
    given: dict[int, int] = {}  # for each time that was asked for, the last that was given for it
    taken: dict[int, None] = {}
    for number, wanted in enumerate(times, start=1):
        micros = given.get(wanted, wanted) if wanted else number
        while micros in taken:
            micros += 1
        given[wanted], taken[micros] = micros, None
    return list(taken)


def with_times(transcript: Transcript, file: Transcript) -> Transcript:
    """The messages that an import adds get their times from the file. Stored ones keep theirs."""
    known = file.rewritten(transcript.messages)
    stored = [transcript.micros(at) for at in range(len(transcript))]
    order = sorted(range(len(stored)), key=lambda at: stored[at] == UNDATED)
    times = dict(zip(order, distinct_times([stored[at] or known.micros(at) for at in order]), strict=True))
    return Transcript.of(transcript.messages, [times[at] for at in range(len(stored))])


def recap_of(recap: ExportedRecap, messages: Sequence[Message]) -> Recap:
    id, text = new_recap_id(), clean_text(recap.text, "A recap")
    if recap.parts:
        made = Recap.volume(id, text, [recap_of(part, messages) for part in recap.parts])
        carried = set(recap.carried)
        made = made.changed(carried=frozenset(f.id for number, f in enumerate(made.all_facts()) if number in carried))
    else:
        covered = [messages[at] for at in sorted(set(range(recap.start, recap.end)) - set(recap.without))]
        span = b"".join(message.fingerprint for message in covered if not message.is_instruction)
        witnessed = b"".join(messages[at].fingerprint for at in recap.witnessed if at < len(messages))
        facts = [_fact_of(fact, fact_id(id, str(number))) for number, fact in enumerate(recap.facts)]
        made = Recap.chapter(id, text, span, witnessed, facts)
    if not made.span:
        raise BadInput(f"The recap from {recap.start} to {recap.end} covers only system messages.", "bad_file")
    return replace(made, edited=recap.edited)


def _fact_of(fact: ExportedFact, id: str) -> Fact:
    fields = msgspec.structs.asdict(fact)
    fields |= {name: " ".join(storable(value).split()) for name, value in fields.items() if isinstance(value, str)}
    return Fact(id, **fields)


def restored(database: Database, dialog: Dialog, exported: ExportedDialog) -> Dialog:
    """A new dialog with the pins and options of the one that was exported."""
    if exported.memory is not None:
        check_memory(exported.memory)
    # Pins that are added within one tick of the clock are ordered by their ids.
    ids = sorted(secrets.token_hex(8) for _ in exported.pins)
    link = partial(_pk_of, database, dialog.tenant)
    pins = tuple(
        Pin(id, storable(pin.text), framed_tokens(pin.text), pin.position, link(pin.source), link(pin.origin))
        for id, pin in zip(ids, exported.pins, strict=True)
    )
    names = exported.users or (*Owner.of(dialog.tenant, exported.fields or {}).users, exported.end_user)
    return replace(
        owned_by(dialog, Owner.named(dialog.tenant, *names)),
        pins=pins,
        habits=replace(dialog.habits, opening=min(exported.opening, len(dialog.transcript))),
        last=replace(dialog.last, fields=exported.fields),
        **{name: getattr(exported, name) for name in OPTIONS},
    )


def _pk_of(database: Database, tenant: str, id: str | None) -> int | None:
    """Linked again, so that erasing that chat still takes its story and its pins out of this one."""
    if id is None:
        return None
    stamp = database.query(stamp_by_id, tenant, storable(id))
    return stamp.pk if stamp else ABSENT_SOURCE
