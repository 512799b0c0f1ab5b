"""Gives a new chat what the user has chosen for its card: an older chat's story, or a shared memory."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from storysofar.chats.carrying import carried_pins
from storysofar.chats.chats import Chats
from storysofar.errors import BadInput, Conflict
from storysofar.memory.cards import hash_of_first_request, starts_with_head_of
from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Message
from storysofar.store import cards

# The settings that a chat hands on to its sequel.
HANDED_ON = ("profile", "budget_tokens", "steady_prefix", "remember_hidden")


def inherited(chats: Chats, new: Dialog, request: Sequence[Message] = (), card: str | None = None) -> Dialog:
    """The card is the one that the client has told, or else the one that the head of the first request proves.

    A swipe or an edit of the first message starts yet another chat, so an offer stands until one has gone on.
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
            # The old chat may have outgrown what can be carried since it was chosen. Its offer then stands.
            with suppress(Conflict, BadInput):
                options = {name: getattr(source, name) for name in HANDED_ON}
                return replace(new, pins=tuple(carried_pins(chats.settings, source)), in_control_group=False, **options)
    return new
