"""Finds the chat that a request belongs to, or starts one."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

import orjson

from storysofar.errors import BadInput, Conflict
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.marks import number_of, probes_for
from storysofar.memory.message import INSTRUCTION_ROLES, Json, Message
from storysofar.memory.recognise import Match, first_sight, recognise
from storysofar.service import Service
from storysofar.store.dialogs import Stamp, stamps_by_marks, stamps_of_branches
from storysofar.turns.sent import Sent

LONGEST_ID = 200
ENDPOINT_WORDS = frozenset(
    {"cache", "carry", "diff", "doctor", "export", "feedback", "pins", "recaps", "rollback", "summaries", "summary"}
)
# A lone message longer than this is a document or a whole chat, not a first turn.
LONGEST_FIRST_WORDS = 4000
MOST_CANDIDATES = 4
# A rewind starts a chat of its own if it drops this many messages, and this share of what it keeps.
LEAST_BRANCH = 6
BRANCH_SHARE = 0.25


@dataclass(frozen=True)
class Identity:
    dialog: Dialog  # before this request; for a new branch, with its parent's transcript
    head: Sequence[Message]
    history: Sequence[Message]  # as the client sent it
    match: Match
    scope: bytes = b""  # what marks are hashed with
    probes: Sequence[int] = ()


def check_id(id: str) -> str:
    """An id must come back out of a URL's path as it went in."""
    if not (0 < len(id) <= LONGEST_ID and id.isprintable() and id == id.strip()):
        message = f"A dialog id is 1 to {LONGEST_ID} printable characters, with no space at either end."
        raise BadInput(message, "bad_dialog_id")
    first, *rest = id.split("/")
    if {first, *rest} & {"", ".", ".."} or ENDPOINT_WORDS.intersection(rest):
        raise BadInput(
            "This dialog id would be misread in a URL. Use one without slashes or lone dots.", "bad_dialog_id"
        )
    return id


def new_dialog(service: Service, tenant: str, kind: Kind, id: str | None = None) -> Dialog:
    """A named chat's family follows from its name, so that two first requests take the same lock."""
    pk = secrets.randbits(62)
    family = number_of(f"{tenant}\0{id}".encode()) if id else pk
    unfolded = kind is not Kind.SUMMARY and secrets.randbelow(10_000) < service.settings.unfolded_share * 10_000
    return Dialog(pk, tenant, id or f"chat-{pk:016x}", kind, family, unfolded=unfolded)


def branch_of(parent: Dialog) -> Dialog:
    pk = secrets.randbits(62)
    return replace(parent, pk=pk, id=f"chat-{pk:016x}", parent=parent.pk, dormant=False, revision=0, version=0)


def scope_of(tenant: str, fields: Json) -> bytes:
    """A back end that names its end users keeps their chats apart even when they say the same."""
    return orjson.dumps([tenant, fields.get("user_id") or fields.get("user")])


def identify(service: Service, tenant: str, messages: Sent, fields: Json, id: str | None) -> Identity | None:
    """None if the request is not a chat."""
    start = next((at for at, message in enumerate(messages) if message["role"] not in INSTRUCTION_ROLES), None)
    if start is None:
        return None
    scope = scope_of(tenant, fields)
    if id is not None:
        return _named(service, tenant, id, messages, start, scope)
    if len(messages) - start == 1 and (not start or len(orjson.dumps(messages[start])) > LONGEST_FIRST_WORDS):
        return None
    probes = probes_for(scope, len(messages) - start, lambda at: messages[start + at])
    service.pending.wait(probes)
    with service.database.read() as connection:
        stamps = stamps_by_marks(connection, tenant, probes)[:MOST_CANDIDATES]
    best, request = _best_match(service, stamps, messages, start)
    head, history = request[:start], request[start:]
    if best is None:
        dialog, match = new_dialog(service, tenant, Kind.PROXIED), first_sight(head, history)
    else:
        dialog, match = best
        if min(match.lost, match.rewound) >= max(LEAST_BRANCH, BRANCH_SHARE * (match.shared + match.restored)):
            dialog = _branch(dialog, match)
    return Identity(dialog, head, history, match, scope, probes)


def _named(service: Service, tenant: str, id: str, messages: Sent, start: int, scope: bytes) -> Identity:
    service.pending.wait([(tenant, id)])
    dialog = service.shelf.by_id(tenant, id) or new_dialog(service, tenant, Kind.NAMED, id)
    if dialog.kind in (Kind.KEPT, Kind.SUMMARY) and dialog.transcript:
        raise Conflict(f"The dialog {id!r} is kept by /chat. Name another, or use /chat.", "dialog_is_kept")
    request = messages.read(dialog, service.shelf.seen(dialog.pk))
    head, history = request[:start], request[start:]
    dialog = dialog if dialog.kind is Kind.PROXIED else replace(dialog, kind=Kind.NAMED)
    return Identity(
        dialog, head, history, recognise(dialog.transcript, dialog.habits, head, history, named=True), scope
    )


def _best_match(
    service: Service, stamps: list[Stamp], messages: Sent, start: int
) -> tuple[tuple[Dialog, Match] | None, list[Message]]:
    """Stops at a chat that the request plainly continues from its start. If it is not plain, branches are tried."""
    request: list[Message] = []
    matches: list[tuple[Dialog, Match]] = []
    families: set[int] = set()
    for stamp in stamps:
        if (dialog := service.shelf.by_stamp(stamp)) is None or dialog.kind is not Kind.PROXIED:
            continue
        request = request or messages.read(dialog, service.shelf.seen(dialog.pk))
        match = recognise(dialog.transcript, dialog.habits, request[:start], request[start:])
        if not match.continues:
            continue
        matches.append((dialog, match))
        plain = match.is_plain(dialog.habits) and not dialog.dormant
        if plain and not match.restored:
            break
        if not plain and dialog.family not in families:
            families.add(dialog.family)
            with service.database.read() as connection:
                known = {stamp.pk for stamp in stamps}
                stamps += [other for other in stamps_of_branches(connection, dialog.family) if other.pk not in known]
    return max(matches, key=_fit, default=None), request or messages.read()


def _fit(candidate: tuple[Dialog, Match]) -> tuple[int, bool, bool, int, bool]:
    """A chat that starts as the request does wins over one that only holds it somewhere."""
    dialog, match = candidate
    starts_sliding = bool(match.restored) and not dialog.habits.window
    return match.shared, not match.restored and not match.cut_short, not starts_sliding, -match.lost, not dialog.dormant


def _branch(parent: Dialog, match: Match) -> Dialog:
    """A branch takes the recaps that hold for it, and the pins made before it parted."""
    branch = replace(branch_of(parent), transcript=match.transcript)
    recaps = branch.plan().recaps
    pins = tuple(pin for pin in parent.pins if pin.position <= len(parent.transcript) - match.rewound + 1)
    return replace(branch, transcript=parent.transcript, recaps=recaps, pins=pins)
