"""Turns what a file says beside its messages into our own terms: times, recaps, pins and options."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import msgspec

from storysofar.caches.dialogs import ChatCache
from storysofar.chats.carrying import require_room
from storysofar.chats.owning import check_memory, owned_by
from storysofar.errors import BadInput
from storysofar.files.chat_file import OPTIONS, ExportedDialog, ExportedFact, ExportedRecap
from storysofar.memory.dialog import Dialog
from storysofar.memory.facts import Fact, fact_id
from storysofar.memory.history import find_message
from storysofar.memory.message import Message
from storysofar.memory.owner import Owner
from storysofar.memory.plan.prompt import Pin
from storysofar.memory.recap import Recap, framed_tokens
from storysofar.memory.transcript import UNDATED, UNKNOWN_TIMES, Transcript
from storysofar.store.dialogs import storable
from storysofar.store.versions import new_recap_id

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
    id, text = new_recap_id(), storable(recap.text)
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


def for_its_owner(dialog: Dialog, exported: ExportedDialog) -> Dialog:
    """Raises if the file names an end user, and the dialog is another's."""
    # Before 0.4.0 a file had one name, and the others only among its request's fields.
    names = exported.users or (*Owner.of(dialog.tenant, exported.fields or {}).users, exported.end_user)
    owner = Owner.named(dialog.tenant, *names)
    return owned_by(dialog, owner) if owner.users else dialog


def restored(cache: ChatCache, dialog: Dialog, exported: ExportedDialog) -> Dialog:
    """The dialog with the file's pins and options. Any that it was given before it had a story stay."""
    if exported.memory is not None:
        check_memory(exported.memory)
    brought = [pin for pin in exported.pins if all(pin.text != held.text for held in dialog.pins)]
    require_room(len(dialog.pins) + len(brought))
    # Pins that are added within one tick of the clock are ordered by their ids.
    ids = sorted(secrets.token_hex(8) for _ in brought)
    link = partial(_source_pk, cache, dialog.owner, exported.began)
    pins = (
        Pin(id, storable(pin.text), framed_tokens(pin.text), pin.position, link(pin.source), link(pin.origin))
        for id, pin in zip(ids, brought, strict=True)
    )
    return replace(
        dialog,
        pins=(*dialog.pins, *pins),
        habits=replace(dialog.habits, opening=min(exported.opening, len(dialog.transcript))),
        last=replace(dialog.last, fields=exported.fields),
        protocol=exported.protocol,
        **{name: getattr(exported, name) for name in OPTIONS if getattr(dialog, name) is None},
    )


def _source_pk(cache: ChatCache, owner: Owner, began: Mapping[str, int], id: str | None) -> int | None:
    """Links a pin to the chat that it came from, so that what is edited or erased there still leaves the pin.

    Another chat may have that id by now. The time of the first message tells them apart, or failing that the owner.
    """
    if id is None:
        return None
    if (source := cache.by_id(owner.tenant, storable(id))) is None:
        return ABSENT_SOURCE
    micros = began.get(id, UNDATED)
    is_same = find_message(source.transcript, micros) is not None if micros >= UNKNOWN_TIMES else source.owner == owner
    return source.pk if is_same else ABSENT_SOURCE
