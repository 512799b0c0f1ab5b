"""What a turn recalls from its chat's folded past and from the other chats of its memory."""

import time
from dataclasses import dataclass

from storysofar.chats.chats import Chats
from storysofar.memory.dialog import Dialog
from storysofar.memory.mask import mask
from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import Plan
from storysofar.memory.recall.decision import Recall
from storysofar.memory.recall.memory import Memory
from storysofar.memory.recall.note import written
from storysofar.memory.recall.purse import Purse
from storysofar.memory.recall.ranking import Source
from storysofar.store.memories import read_quoted


@dataclass(frozen=True)
class Recalled:
    purse: Purse  # as the turn leaves it
    note: Message | None = None
    position: int = 0  # of the message before which it goes
    passages: int = 0
    is_foreign: bool = False  # it quotes other chats


def recall(chats: Chats, dialog: Dialog, plan: Plan, memory: Memory, spare: int | None) -> Recalled:
    """`spare` is what the prompt leaves of the model's context, if that is known."""
    settings, transcript, now = chats.settings, plan.transcript, time.time()
    if not (settings.recall_tokens and (plan.folded or memory.chats)):
        return Recalled(dialog.last.purse)
    sources = [Source(chats.indexes.folded(dialog, plan)), *memory.sources(dialog.family, transcript.keys)]
    most = settings.recall_tokens if spare is None else min(settings.recall_tokens, spare // 2)
    if not memory.chats:
        # Recalling most of what little a young chat has folded would undo the fold.
        most = min(most, (transcript.tokens() - plan.tokens) // 3)
    decision = Recall(transcript, plan.folded, sources, most, now).decide(dialog.last.purse)
    foreign = [quote for quote in decision.quotes if quote.chat != dialog.pk]
    messages = {q.key: transcript.messages[q.position] for q in decision.quotes if q.chat == dialog.pk}
    if foreign:
        messages |= chats.database.query(read_quoted, {q.family for q in foreign}, {q.key for q in foreign})
    # Another chat may have lost a message a moment ago.
    if not (quotes := [quote for quote in decision.quotes if quote.key in messages]):
        return Recalled(decision.purse)
    note = Message.aside(written(quotes, messages, dialog.pk, now, mask if settings.mask else str), decision.tokens)
    return Recalled(decision.purse, note, decision.position, len(quotes), bool(foreign))
