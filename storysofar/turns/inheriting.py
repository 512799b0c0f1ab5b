"""Gives a new chat what the user has chosen for its card: an older chat's story, or a shared memory."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from storysofar.chats.cache import ChatCache
from storysofar.chats.carrying import carried_pins
from storysofar.chats.chats import Chats
from storysofar.errors import Conflict
from storysofar.memory.cards import starts_with_card_of
from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Message
from storysofar.store.cards import SHARED, read_offers

_OPTIONS = ("profile", "budget_tokens", "steady_prefix", "remember_hidden")


def inherited(chats: Chats, new: Dialog, request: Sequence[Message]) -> Dialog:
    """A swipe or an edit of the first message starts yet another chat, so an offer stands until one has gone on."""
    if len(request) < 2:
        return new
    continued, shared = chats.database.query(read_offers, new.owner)
    if shared and not new.memory:
        text = "\n".join(message.text for message in request)
        likely = (pk for memory, pk in shared.items() if memory.removeprefix(SHARED).partition("#")[0] in text)
        if sibling := _with_same_card(chats.cache, likely, request):
            new = replace(new, memory=sibling.memory)
    if source := _with_same_card(chats.cache, continued, request):
        # The old chat may have outgrown what can be carried since it was chosen. Its offer then stands.
        with suppress(Conflict):
            options = {name: getattr(source, name) for name in _OPTIONS}
            return replace(new, pins=tuple(carried_pins(chats.settings, source)), in_control_group=False, **options)
    return new


def _with_same_card(cache: ChatCache, pks: Iterable[int], request: Sequence[Message]) -> Dialog | None:
    olds = filter(None, map(cache.by_pk, pks))
    return next((old for old in olds if starts_with_card_of(request, old)), None)
