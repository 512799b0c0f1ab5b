"""Finds the chat that a request belongs to, or starts a new one. Start at `identify`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import orjson

from storysofar.chats.carrying import carried_pins
from storysofar.chats.chats import Chats
from storysofar.chats.owning import AnotherOwner, branch_of, new_dialog, proxied_for
from storysofar.chats.policy import budget_of, remembers_hidden
from storysofar.errors import BadInput, Conflict
from storysofar.memory.cards import hash_of_first_request, starts_with_head_of
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.revise import only_users_work
from storysofar.memory.message import INSTRUCTION_ROLES, Message, digest
from storysofar.memory.owner import Owner
from storysofar.memory.recognise.marks import Probes, first_probes, further_probes, template_mark
from storysofar.memory.recognise.match import (
    Match,
    Rewind,
    Rules,
    first_sight,
    holds_last_request,
    proofs_needed,
    recognise,
    rewind_of,
)
from storysofar.memory.recognise.opening import LONGEST_FIRST_WORDS, UNPROVEN_HEAD
from storysofar.store import cards
from storysofar.store.database import Database
from storysofar.store.dialogs import Stamp, stamps_of_branches
from storysofar.store.marks import find_marks
from storysofar.wire.request import RawMessages

# How many chats, or families of branches, each step of the search may add.
CANDIDATES_PER_STEP = 4
ONE_EXCHANGE = 2  # messages
# The options that a new chat copies from the chat that it continues.
INHERITED_OPTIONS = ("profile", "budget_tokens", "steady_prefix", "remember_hidden")


@dataclass(frozen=True)
class Identity:
    """A request, the chat that it belongs to, and how the two line up."""

    dialog: Dialog  # before this request; for a new branch, with its parent's transcript
    match: Match
    request: Sequence[Message]  # as the client sent it
    memory: str | None = None  # the one that the client named

    @property
    def salt(self) -> bytes:
        """Mixed into the chat's marks, so that one owner's request never finds another's chat."""
        return self.dialog.owner.salt(self.memory)


@dataclass(frozen=True)
class _Candidate:
    dialog: Dialog
    match: Match
    is_proven: bool

    @property
    def rank(self) -> tuple[bool, int, int, bool]:
        """Higher is better: proven first, then most messages shared, fewest rewound, and not dormant."""
        return self.is_proven, self.match.shared, -self.match.rewound, not self.dialog.dormant


def identify(
    chats: Chats, owner: Owner, messages: RawMessages, id: str | None, memory: str | None = None
) -> Identity | None:
    """Finds or starts the request's chat. None means pass through: it is no chat, or we cannot place every message."""
    identity = _identity(chats, owner, messages, id, memory)
    return identity if identity and identity.match.is_complete else None


def _identity(chats: Chats, owner: Owner, messages: RawMessages, id: str | None, memory: str | None) -> Identity | None:
    start = next((at for at, message in enumerate(messages) if message["role"] not in INSTRUCTION_ROLES), None)
    if start is None:
        return None
    if id is not None:
        return _identity_by_id(chats, owner, messages, id, memory)
    is_single_message = len(messages) - start == 1 and not memory
    if is_single_message and (not start or len(orjson.dumps(messages[start])) > LONGEST_FIRST_WORDS):
        return None
    search = _Search(chats, owner, memory, messages)
    best = search.best()
    request = search.request or messages.read()
    if best and best.is_proven:
        is_branch = rewind_of(best.dialog, best.match) is Rewind.BRANCH
        return Identity(_branch(best.dialog, best.match) if is_branch else best.dialog, best.match, request, memory)
    blank = with_card_choices(
        chats, proxied_for(new_dialog(chats.settings, owner.tenant, Kind.PROXIED), owner, memory), request
    )
    if best and (twin := _with_borrowed_recaps(blank, best)):
        return Identity(twin, best.match, request, memory)
    return Identity(blank, _first_sight(chats.database, owner, memory, request), request, memory)


def rules_for(chats: Chats, dialog: Dialog) -> Rules:
    """The settings that recognition needs for this chat."""
    settings = chats.settings
    budget, context = budget_of(settings, dialog), dialog.last.context or settings.context_tokens
    # History that fills a small context must be folded, even if it is within the budget.
    return Rules(min(budget, context // 2) if context else budget, remembers_hidden(settings, dialog))


def moved_to_private_id(chats: Chats, identity: Identity) -> Identity:
    """Moves the request to a chat of its own, because another owner has just taken the id that it asked for."""
    owner = identity.dialog.owner
    dialog = _dialog_by_id(chats, owner, _private_id(identity.dialog.id, identity.salt), identity.memory)
    return Identity(
        dialog, recognise(dialog, identity.request, rules_for(chats, dialog)), identity.request, identity.memory
    )


def _identity_by_id(chats: Chats, owner: Owner, messages: RawMessages, id: str, memory: str | None) -> Identity:
    dialog = _dialog_by_id(chats, owner, id, memory)
    request = messages.read(dialog)
    dialog = dialog if dialog.story_stamp else with_card_choices(chats, dialog, request)
    return Identity(dialog, recognise(dialog, request, rules_for(chats, dialog)), request, memory)


def _dialog_by_id(chats: Chats, owner: Owner, id: str, memory: str | None) -> Dialog:
    """Finds or makes the chat that the client names. The first owner to use an id keeps it; see `_private_id`."""
    find, private_id = partial(chats.cache.by_id, owner.tenant), _private_id(id, owner.salt(memory))
    old_salt = owner.old_salt(memory)
    dialog = (old_salt and find(_private_id(id, old_salt))) or find(id)
    if dialog is None or dialog.last.memory is None:
        dialog = find(private_id) or dialog  # the id may be free again, if its first owner's chat was erased
    if dialog and dialog.kind in (Kind.KEPT, Kind.SUMMARY) and dialog.transcript:
        raise Conflict(f"The dialog {id!r} is kept by /chat. Name another, or use /chat.", "dialog_is_kept")
    if dialog and dialog.kind is Kind.SYNCED:
        raise Conflict(f"The dialog {id!r} is synced. Put /synced/{{id}} before /v1 instead.", "dialog_is_synced")
    try:
        dialog = proxied_for(dialog or new_dialog(chats.settings, owner.tenant, Kind.NAMED, id), owner, memory)
    except AnotherOwner:
        return _dialog_by_id(chats, owner, private_id, memory)
    return dialog if dialog.kind in (Kind.PROXIED, Kind.NAMED) else replace(dialog, kind=Kind.NAMED)


def _private_id(id: str, salt: bytes) -> str:
    """The id that an owner's chat gets when another owner already has `id`."""
    return f"{id[:180]}~{digest(salt + id.encode()).hex()}"


@dataclass
class _Search:
    """Tries the chats that a request's marks lead to, and stops early at one that clearly fits."""

    chats: Chats
    owner: Owner
    memory: str | None
    messages: RawMessages
    request: list[Message] = field(default_factory=list)
    proofs: dict[int, set[int]] = field(default_factory=dict)  # by family: positions of replies unique to it
    unique: set[int] = field(default_factory=set)  # families that alone have had this user message
    matches: dict[int, tuple[Dialog, Match]] = field(default_factory=dict)

    def best(self) -> _Candidate | None:
        for stamp in self._stamps():
            if stamp.pk not in self.matches and (dialog := self._usable_dialog(stamp)):
                self.request = self.request or self.messages.read(dialog)
                self.matches[stamp.pk] = dialog, recognise(dialog, self.request, rules_for(self.chats, dialog))
            # A chat that comes up again is judged again, because later probes may have added to its proof.
            if stamp.pk in self.matches and self._is_conclusive(candidate := self._candidate(*self.matches[stamp.pk])):
                return candidate
        return max((self._candidate(*found) for found in self.matches.values()), key=lambda one: one.rank, default=None)

    def _usable_dialog(self, stamp: Stamp) -> Dialog | None:
        dialog = self.chats.cache.by_stamp(stamp)
        try:
            return proxied_for(dialog, self.owner, self.memory) if dialog and dialog.kind is Kind.PROXIED else None
        except AnotherOwner:
            return None

    def _stamps(self) -> Iterator[Stamp]:
        """The chats to try, with the cheapest search first."""
        salts = filter(None, (self.owner.salt(self.memory), self.owner.old_salt(self.memory)))
        # The newest reply alone finds a plain client's chat, and saves hashing the others.
        steps: list[Callable[..., Probes]] = [partial(first_probes, count=1), first_probes, further_probes]
        for salt, probes_of in product(salts, steps):
            yield from self._stamps_marked_by(probes_of(salt, len(self.messages), self.messages.__getitem__))
        for family in list(self.proofs)[:CANDIDATES_PER_STEP]:
            yield from self.chats.database.query(stamps_of_branches, family)

    def _stamps_marked_by(self, probes: Probes) -> list[Stamp]:
        """The chats that have these marks, best evidence first: a unique reply, the user's words, then any mark."""
        if not probes:
            return []
        found = self.chats.database.query(find_marks, self.owner.tenant, list(probes))
        proving = [mark for mark in found if probes[mark.number] is not None and not mark.shared]
        for mark in proving:
            self.proofs.setdefault(mark.family, set()).add(probes[mark.number] or 0)
        by_words = [mark for mark in found if probes[mark.number] is None]
        self.unique |= {mark.family for mark in by_words if not mark.shared}
        groups = (list(dict.fromkeys(mark.stamp for mark in marks)) for marks in (proving, by_words, found))
        return [stamp for group in groups for stamp in group[:CANDIDATES_PER_STEP]]

    def _candidate(self, dialog: Dialog, match: Match) -> _Candidate:
        if len(match.in_place & self.proofs.get(dialog.family, set())) >= proofs_needed(dialog, match):
            return _Candidate(dialog, match, True)
        # No reply proves the chat, so this may be another user who sent the same messages. That is harmless only
        # if the chat has no pins or corrections to leak.
        is_safe = dialog.family in self.unique or not _has_pins_or_corrections(dialog)
        return _Candidate(dialog, match, is_safe and match.advanced and holds_last_request(dialog, self.request))

    def _is_conclusive(self, candidate: _Candidate) -> bool:
        """Can the search stop? It can if the request continues this chat from its end, as no other could fit better."""
        dialog, match = candidate.dialog, candidate.match
        newest_proof = max((at for replies in self.proofs.values() for at in replies), default=None)
        fits_closely = len(match.asleep) <= len(dialog.asleep) and max(match.rewound, match.unknown) <= ONE_EXCHANGE
        return candidate.is_proven and fits_closely and newest_proof in match.in_place and not dialog.dormant


def _first_sight(database: Database, owner: Owner, memory: str | None, request: Sequence[Message]) -> Match:
    """Reads a new chat's first request. A long start that another chat had too is a template, so it stays head."""
    match = first_sight(request)
    if len(match.head) <= UNPROVEN_HEAD:
        return match
    is_template = bool(database.query(find_marks, owner.tenant, [template_mark(owner.salt(memory), match.head)]))
    return first_sight(request, start_is_set=is_template)


def _branch(parent: Dialog, match: Match) -> Dialog:
    """Makes a branch, with the parent's recaps that are still valid and the pins from before the fork."""
    branch = replace(branch_of(parent), transcript=match.transcript)
    pins = tuple(pin for pin in parent.pins if pin.position <= len(parent.transcript) - match.rewound + 1)
    return replace(branch, transcript=parent.transcript, recaps=branch.plan().recaps, pins=pins)


def _has_pins_or_corrections(dialog: Dialog) -> bool:
    """Does the chat hold text that the user gave us directly, and that is in no request?"""
    return bool(dialog.pins) or bool(only_users_work(dialog.recaps))


def _with_borrowed_recaps(blank: Dialog, other: _Candidate) -> Dialog | None:
    """Gives a new chat the recaps of another that starts alike, if they cover only text that is in this request."""
    dialog, match = other.dialog, other.match
    is_private = dialog.memory or _has_pins_or_corrections(dialog)
    if is_private or match.restored or match.asleep or list(match.head) != list(dialog.last.head):
        return None
    valid = replace(dialog, transcript=match.transcript).plan().recaps
    recaps = tuple(ours for ours, theirs in zip(valid, dialog.recaps, strict=False) if ours.id == theirs.id)
    return replace(blank, recaps=recaps) if recaps and not dialog.asleep else None


def with_card_choices(chats: Chats, new: Dialog, request: Sequence[Message] = (), card: str | None = None) -> Dialog:
    """Gives a new chat what the user chose for its card: a shared memory, or the pins and options of an old chat.

    A synced client tells us the card. Otherwise we recognise it by the head of the first request. Swiping or editing
    the first message starts yet another chat, so the choice to continue an old chat holds until a new one has gone on.
    """
    if card is None and len(request) < 2:
        return new
    query = chats.database.query
    continued, any_shared = query(cards.read_offers, new.owner)
    if card is None and (continued or any_shared):
        card = query(cards.card_with_head, new.tenant, hash_of_first_request(request))
    if card and any_shared and not new.memory and query(cards.is_shared, new.tenant, card):
        new = replace(new, memory=cards.SHARED + card)
    for source in filter(None, map(chats.cache.by_pk, continued)):
        filed = query(cards.read_filed, source.pk)
        if (card and filed and filed.card_proof and filed.card == card) or starts_with_head_of(request, source):
            # The old chat may have grown too large to carry over since it was chosen. The choice then still holds.
            with suppress(Conflict, BadInput):
                options = {name: getattr(source, name) for name in INHERITED_OPTIONS}
                return replace(new, pins=tuple(carried_pins(chats.settings, source)), in_control_group=False, **options)
    return new
