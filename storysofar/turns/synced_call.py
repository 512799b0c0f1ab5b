"""A synced chat's request to the proxy. The client has folded it already, so we only bill it and set cache marks."""

from dataclasses import replace

import orjson

from storysofar.caches.dialogs import ChatCache
from storysofar.memory.dialog import Dialog, Kind, LastRequest
from storysofar.memory.message import Json, Message, total_tokens
from storysofar.memory.owner import Owner
from storysofar.memory.provider_cache import Miss
from storysofar.memory.recognise.match import Match
from storysofar.memory.synced import Synced
from storysofar.memory.transcript import shared_length
from storysofar.turns.identify import Identity
from storysofar.turns.planning import Recalled, Turn
from storysofar.wire.request import RawMessages

# The story is found in the request by this many of its first characters.
STORY_START_CHARACTERS = 40

_BACKGROUND_TAGS, _RECALLED_TAG = (b"story_so_far>", b"pinned>"), b"recalled"


def identify_synced(cache: ChatCache, owner: Owner, id: str, messages: RawMessages) -> Identity | None:
    """Finds the owner's synced chat with this id. If there is none, returns None, and the request passes through."""
    dialog = cache.by_id(owner.tenant, id)
    if not (dialog and dialog.kind is Kind.SYNCED and dialog.last.synced and dialog.owner == owner):
        return None
    request = messages.read(dialog)
    habits = replace(dialog.habits, size=total_tokens(request) + dialog.last.synced.saved)
    return Identity(dialog, Match((), dialog.transcript, habits), request)


def synced_turn(identity: Identity, fields: Json) -> Turn:
    """Makes a turn that sends the request unchanged.

    To place the cache marks, we expect the next request to change as many messages at its end as this one did.
    """
    dialog, request = identity.dialog, list(identity.request)
    last, synced, head = dialog.last, dialog.last.synced or Synced(), _head_length(dialog, request)
    same = shared_length([message.key for message in last.sent], [message.key for message in request])
    # The client mixes our text into its own messages, so the ledger has to be told who changed the prompt.
    if same >= head and synced.call_version == dialog.version:
        cause = Miss.RECALL if synced.recalled_before else Miss.NOTE
        last = replace(last, notes={message.key.hex(): cause.value for message in last.sent[same : same + 1]})
        synced = synced if synced.recalled_before else replace(synced, unsettled=len(last.sent) - same)
    settled = len(request) - synced.unsettled
    if synced.recalled:  # it stands before the user's words, and the next request lacks it
        settled = min(settled, max((at for at, m in enumerate(request) if _RECALLED_TAG in m.json), default=settled))
    # Shared pins and recalled text may be another chat's.
    ours = (
        m.key for m in request if dialog.memory and any(tag in m.json for tag in (*_BACKGROUND_TAGS, _RECALLED_TAG))
    )
    return Turn(
        replace(identity, dialog=replace(dialog, last=replace(last, synced=synced))),
        fields,
        request,
        dialog.plan(),
        drifting={},
        head_length=head,
        cacheable_length=max(head, settled),
        recall=Recalled(dialog.recall),
        foreign=frozenset(ours),
    )


def after_synced_turn(current: Dialog, turn: Turn, last: LastRequest) -> Dialog | None:
    """Notes the request on the dialog. The story stays as it is, since only a sync may change it."""
    seen = turn.identity.dialog
    if not (seen.last.synced and current.last.synced):
        return None  # the chat's first sync came while this ordinary proxied turn was under way
    unsettled = seen.last.synced.unsettled
    synced = replace(current.last.synced, turns_since_call=0, call_version=seen.version, unsettled=unsettled)
    last = replace(last, context=current.last.context, reserved=0, memory=current.last.memory, synced=synced)
    return replace(current, last=last)


def _head_length(dialog: Dialog, request: list[Message]) -> int:
    """Finds where the head ends: at our recaps or pins, at the story's start, or else after the instructions."""
    starts = [orjson.dumps(message.text[:STORY_START_CHARACTERS])[1:-1] for message in dialog.transcript.messages[:1]]
    markers = [*_BACKGROUND_TAGS, *filter(None, starts)]
    story = (at for at, message in enumerate(request) if any(marker in message.json for marker in markers))
    spoken = (at for at, message in enumerate(request) if not message.is_instruction)
    return next(story, next(spoken, 0))
