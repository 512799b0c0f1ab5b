"""Keeps each chat's search entries. An entry holds the terms of a few of its messages, or of its names.

The worker writes them. Until it has caught up with a chat, a search reads the messages that no entry holds.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson
from sqlalchemy import Connection, bindparam, delete, func, insert, select, text, update

from storysofar.memory.message import HASH_SIZE, unpack
from storysofar.memory.phrases import plain, searched_text, terms_of
from storysofar.memory.recognise.opening import UNPROVEN_HEAD, earlier_turns
from storysofar.store.models import UNINDEXED, dialogs, entries, messages
from storysofar.store.postings import stored_terms
from storysofar.store.transcripts import read_messages, read_order, read_state

ENTRY_MESSAGES = 32
STEP_ENTRIES = 4
NAMES = (dialogs.c.title, dialogs.c.character)
IS_BEHIND = text(UNINDEXED)

_CHAT = select(
    dialogs.c.tenant, dialogs.c.family, dialogs.c.story_stamp + dialogs.c.options_stamp, dialogs.c.indexed_stamp, *NAMES
).where(dialogs.c.pk == bindparam("pk"), IS_BEHIND)
_LONG_HEAD = select(dialogs.c.family, dialogs.c.head, dialogs.c.state).where(
    dialogs.c.pk == bindparam("pk"), func.length(dialogs.c.head) >= UNPROVEN_HEAD * HASH_SIZE
)
_ENTRIES = select(entries.c.id, entries.c.messages).where(entries.c.dialog == bindparam("dialog"))
_TEXTS = select(messages.c.key, messages.c.json).where(
    messages.c.family == bindparam("family"), messages.c.key.in_(bindparam("keys", expanding=True))
)


class Step(NamedTuple):
    """One small change to a chat's entries. The entry with no messages is that of its names, and comes last."""

    dialog: int
    tenant: str
    family: int
    stamp: int
    indexed_stamp: int  # as the step before leaves it
    next_stamp: int  # as this one does: negative while more steps follow
    names: str
    dropped: list[int]
    added: list[list[bytes]]


def chats_to_index(connection: Connection, quiet_since: float, limit: int) -> list[int]:
    """A chat that is going on would only change again."""
    return list(
        connection.scalars(select(dialogs.c.pk).where(IS_BEHIND, dialogs.c.seen_at <= quiet_since).limit(limit))
    )


def plan_steps(connection: Connection, pk: int) -> list[Step]:
    """All that the chat's entries lack. This reads the whole chat's keys, so it is not done for each step."""
    if (row := connection.execute(_CHAT, {"pk": pk}).first()) is None:
        return []
    tenant, family, stamp, indexed_stamp, *names = row
    story, stored = read_story(connection, pk), read_entries(connection, pk)
    kept = {id: keys for id, keys in stored.items() if keys <= story.keys()}
    pending = story.keys() - set().union(*kept.values())
    # As in a binary counter, new messages swallow each entry that is no larger, so each is indexed only a few times.
    for id, keys in sorted(kept.items(), key=lambda entry: len(entry[1])):
        if len(keys) <= min(len(pending), ENTRY_MESSAGES - 1):
            pending |= kept.pop(id)
    added = [*_batched([key for key in story if key in pending]), []]
    dropped, steps = sorted(stored.keys() - kept.keys()), []
    for start in range(0, len(added), STEP_ENTRIES):
        some = added[start : start + STEP_ENTRIES]
        next_stamp = min(indexed_stamp, 0) - 1 if some[-1] else stamp
        steps.append(Step(pk, tenant, family, stamp, indexed_stamp, next_stamp, plain_names(names), dropped, some))
        indexed_stamp, dropped = next_stamp, []
    return steps


def new_entries(connection: Connection, step: Step) -> list[dict[str, object]]:
    """This is most of the work, and needs no lock."""
    rows: list[dict[str, object]] = []
    for keys in step.added:
        words = plain("\n".join(read_texts(connection, step.family, keys))) if keys else step.names
        terms = stored_terms(connection, step.tenant, step.dialog, terms_of(words))
        rows.append({"dialog": step.dialog, "messages": b"".join(keys), "terms": terms})
    return rows


def take_step(connection: Connection, step: Step, rows: list[dict[str, object]]) -> bool:
    """Under the family's lock. False, with nothing done, if the chat has changed or another worker was quicker."""
    chat = update(dialogs).filter_by(pk=step.dialog, indexed_stamp=step.indexed_stamp)
    unchanged = chat.where(dialogs.c.story_stamp + dialogs.c.options_stamp == step.stamp)
    if not connection.execute(unchanged.values(indexed_stamp=step.next_stamp)).rowcount:
        return False
    if step.dropped:
        connection.execute(delete(entries).where(entries.c.id.in_(step.dropped)))
    connection.execute(insert(entries), rows)
    return True


def drop_outdated_entries(connection: Connection, pk: int) -> None:
    """For a chat that has just changed, so that a removed message's terms go with it and do not wait for the worker."""
    if steps := plan_steps(connection, pk):
        connection.execute(delete(entries).where(entries.c.id.in_(steps[0].dropped)))


def read_story(connection: Connection, pk: int) -> dict[bytes, None]:
    """The keys of its distinct messages, in order, with any first turns that stand in its head."""
    return dict.fromkeys([*_earlier_keys(connection, pk), *unpack(read_order(connection, pk)[0])])


def read_entries(connection: Connection, pk: int) -> dict[int, set[bytes]]:
    """The keys of each one's messages, by its id."""
    return {id: set(unpack(keys)) for id, keys in connection.execute(_ENTRIES, {"dialog": pk})}


def read_texts(connection: Connection, family: int, keys: Sequence[bytes]) -> Iterator[str]:
    """In the order of the keys. It reads only a little further than it is asked."""
    for some in _batched(keys):
        found: dict[bytes, bytes] = dict(connection.execute(_TEXTS, {"family": family, "keys": some}).all())
        yield from (searched_text(orjson.loads(found[key])) for key in some if key in found)


def plain_names(names: Sequence[str | None]) -> str:
    return plain("\n".join(filter(None, names)))


def _earlier_keys(connection: Connection, pk: int) -> list[bytes]:
    if (row := connection.execute(_LONG_HEAD, {"pk": pk}).first()) is None:
        return []
    keys = unpack(row.head)
    found = dict(read_messages(connection, row.family, set(keys)))
    head = [found[key] for key in keys if key in found]
    return [m.key for m in earlier_turns(head, read_state(row.state).habits.start_is_set) if not m.is_instruction]


def _batched(keys: Sequence[bytes]) -> list[list[bytes]]:
    return [list(keys[start : start + ENTRY_MESSAGES]) for start in range(0, len(keys), ENTRY_MESSAGES)]
