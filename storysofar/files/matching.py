"""Finds the stored chat that a file belongs to, and works out what an import would make of it. Nothing is written."""

import time
from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, Self

from storysofar.chats.chats import Chats
from storysofar.chats.owning import check_id, new_dialog
from storysofar.chats.profiles import load_profile
from storysofar.errors import Conflict
from storysofar.files.chat_file import ChatFile
from storysofar.files.restoring import distinct_times, for_its_owner, recap_of, restored, with_times
from storysofar.memory.dialog import Dialog, Kind, LastRequest
from storysofar.memory.fold.revise import with_chapters
from storysofar.memory.message import Message, digest
from storysofar.memory.owner import Owner
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recap import Recap
from storysofar.memory.recognise.marks import number_of
from storysofar.memory.recognise.match import MIN_BRANCH_MESSAGES, kept_turn
from storysofar.memory.recognise.overlap import imported_habits, merged_with_file, with_hidden_start
from storysofar.memory.synced import as_hidden
from storysofar.memory.transcript import UNDATED, Hidden, Transcript, parted
from storysofar.store.marks import find_marks
from storysofar.turns.identify import identify, rules_for
from storysofar.wire.native import counted
from storysofar.wire.request import RawMessages


@dataclass(frozen=True)
class Incoming:
    """A chat from a file, with its messages hashed and counted."""

    tenant: str
    chat: ChatFile
    head: tuple[Message, ...]
    transcript: Transcript
    hidden: Hidden
    recaps: tuple[Recap, ...]

    @classmethod
    def of(cls, tenant: str, chat: ChatFile) -> Self:
        messages = [counted(message) for message in chat.messages]
        head = tuple(messages[: chat.dialog.head] if chat.dialog else takewhile(lambda m: m.is_instruction, messages))
        story, hiding = messages[len(head) :], sorted(chat.hidden, key=lambda each: each.before)
        times, hidden_times = (chat.times or [UNDATED] * len(messages))[len(head) :], [each.time for each in hiding]
        # In our own export, a hidden message that is remembered shares its time with its copy in the story.
        times = (
            distinct_times(times) + distinct_times(hidden_times)
            if chat.dialog
            else distinct_times(times + hidden_times)
        )
        transcript = Transcript.of(story, times[: len(story)])
        hidden = Hidden(
            Transcript.of([Message.of(each.message) for each in hiding], times[len(story) :]),
            tuple(min(max(0, each.before - len(head)), len(story)) for each in hiding),
        )
        recaps = plan(transcript, [recap_of(recap, messages) for recap in chat.recaps], tail=0).recaps
        return cls(tenant, chat, head, transcript, hidden, recaps)

    @property
    def source_id(self) -> str:
        return digest(self.chat.source.id.encode()).hex() if self.chat.source and self.chat.source.id else ""

    @property
    def is_branch(self) -> bool:
        return bool(self.chat.source and self.chat.source.is_branch)

    @property
    def mark(self) -> int:
        """Finds the dialog again, whatever has become of its messages. Our own export has an id for that."""
        if self.chat.dialog:
            return self._mark_of(self.chat.dialog.id.encode())
        return self._mark_of(
            self.transcript.fingerprints + self.hidden.transcript.fingerprints + self.source_id.encode()
        )

    @property
    def old_mark(self) -> int:
        """As imports before 0.4.0 left it."""
        return self._mark_of(self.transcript.fingerprints)

    @property
    def source_marks(self) -> list[int]:
        """Finds the dialog for a later export of the same chat."""
        return [self._mark_of(b"source" + self.source_id.encode())] if self.source_id else []

    def _mark_of(self, content: bytes) -> int:
        return number_of(Owner(self.tenant).salt() + b"file" + content)


class Change(NamedTuple):
    before: Dialog  # as it is, perhaps not stored yet
    after: Dialog  # as the import would leave it; `before` itself if nothing changes


def change_by(
    chats: Chats, file: Incoming, dialog_id: str | None, profile: str | None, taken: Container[int] = ()
) -> Change:
    """`taken` are the dialogs that other chats of this import have gone into."""
    exported = file.chat.dialog
    if dialog_id is not None:
        before, after = _by_id(chats, file, dialog_id, Kind.KEPT)
    elif exported:
        before, after = _by_id(chats, file, exported.id, exported.kind)
    else:
        before, after = _by_content(chats, file, taken)
        after = with_hidden_start(after, rules_for(chats, after).remember_hidden)
    is_new = not before.story_stamp
    if not is_new and after.transcript.keys == before.transcript.keys:
        is_same = (after.hidden.tag, after.source_id) == (before.hidden.tag, before.source_id)
        return Change(before, before if is_same else replace(before, hidden=after.hidden, source_id=after.source_id))
    after = replace(after, transcript=with_times(after.transcript, file.transcript))
    if after.last.memory is None:
        after = replace(after, last=LastRequest(head=file.head, fields=after.last.fields))
    if exported:
        after = for_its_owner(after, exported)
    # A chat that is still there has the pins and options that the user has chosen since.
    if exported and not before.transcript:
        after = restored(chats.cache, after, exported)
    if not (before.transcript or profile):
        # A file has no card, by which a live chat would be known for role-play.
        profile = after.profile or (None if chats.settings.profile else file.chat.suggested_profile or None)
    if profile:
        after = replace(after, profile=load_profile(chats.settings, profile).name)
    brought = plan(after.transcript, file.recaps, tail=0).placements
    recaps = with_chapters(after.plan(), brought).recaps if brought or is_new else after.recaps
    now, story = time.time(), after.transcript
    seen_at = max(before.seen_at, min(now, (story and story.time(len(story) - 1)) or now))
    return Change(before, replace(after, recaps=recaps, in_control_group=False, dormant=False, seen_at=seen_at))


def _by_id(chats: Chats, file: Incoming, id: str, kind: Kind) -> Change:
    """We may hold the only copy of such a chat, so a file can add to it but never replace it."""
    dialog = chats.cache.by_id(file.tenant, check_id(id)) or new_dialog(chats.settings, file.tenant, kind, id)
    stored, new, hidden = dialog.transcript, file.transcript, file.hidden
    if not file.chat.dialog and rules_for(chats, dialog).remember_hidden:
        new = with_hidden_start(replace(dialog, transcript=new, hidden=hidden), remember=True).transcript
    if kind is Kind.KEPT:
        hidden = _not_remembered(hidden, new)
    elif kind is Kind.SYNCED:
        new, hidden = _flagged(new, hidden), Hidden()
    same = stored.fingerprints.startswith(new.fingerprints) or new.fingerprints.startswith(stored.fingerprints)
    if not stored or (same and dialog.kind is kind):
        transcript = stored.spliced(len(stored), len(stored), new.sliced(len(stored)))
        held = kind in (Kind.KEPT, Kind.SUMMARY)
        habits = kept_turn(dialog, (), transcript).habits if held else imported_habits(transcript)
        hidden = hidden if len(new) > len(stored) or not dialog.story_stamp else dialog.hidden
        return Change(dialog, replace(dialog, kind=kind, transcript=transcript, hidden=hidden, habits=habits))
    # We made up a proxied chat's id, so this is the same chat, and it has been changed since the export.
    if dialog.kind is kind is Kind.PROXIED:
        return Change(dialog, dialog)
    raise Conflict(f"The dialog {id!r} holds another chat. Erase it, or choose another id.", "dialog_id_taken")


def _not_remembered(hidden: Hidden, story: Transcript) -> Hidden:
    """A /chat dialog holds each message once, so that removing it through the API leaves no copy."""
    (whole, positions), in_story = hidden.among(story), set(map(story.micros, range(len(story))))
    return parted(whole, [at for at in positions if whole.micros(at) not in in_story])[1]


def _flagged(story: Transcript, hidden: Hidden) -> Transcript:
    """A synced chat holds only the hidden messages that it remembers, and flags them in its story."""
    times, flagged = list(map(story.micros, range(len(story)))), set(map(hidden.transcript.micros, range(len(hidden))))
    messages = zip(story.messages, times, strict=True)
    return Transcript.of([as_hidden(each.fields) if time in flagged else each for each, time in messages], times)


def _by_content(chats: Chats, file: Incoming, taken: Container[int]) -> Change:
    # The id follows from the content, so that two imports at once make one chat.
    blank = new_dialog(chats.settings, file.tenant, Kind.PROXIED, f"chat-{digest(str(file.mark).encode()).hex()}")
    if imported := _marked(chats, file, [file.mark]) or chats.cache.by_id(file.tenant, blank.id):
        return Change(imported, imported)
    if (old := _marked(chats, file, [file.old_mark])) and not old.source_id and old.pk not in taken:
        return Change(old, _extended(old, file, taken) or old)
    if (own := _marked(chats, file, file.source_marks)) and (longer := _extended(own, file, taken)):
        return Change(own, longer)
    related = _related(chats, file) or (own if own and not own.users else None)
    if related and (longer := _extended(related, file, taken)):
        return Change(related, longer)
    if related and _is_branch(file, related):
        # In one family, the replies that both have still prove either.
        blank = replace(blank, family=related.family, parent=related.pk)
    story = replace(blank, transcript=file.transcript, hidden=file.hidden, habits=imported_habits(file.transcript))
    return Change(blank, replace(story, source_id=file.source_id, recaps=related.recaps if related else ()))


def _marked(chats: Chats, file: Incoming, marks: list[int]) -> Dialog | None:
    found = chats.database.query(find_marks, file.tenant, marks) if marks else []
    return chats.cache.by_stamp(found[0].stamp) if found else None


def _extended(dialog: Dialog, file: Incoming, taken: Container[int]) -> Dialog | None:
    """None unless the file is this very chat. Chats that an app or one import lists apart stay apart."""
    is_own = bool(file.source_id) and dialog.source_id == file.source_id
    if dialog.pk in taken or dialog.kind is not Kind.PROXIED or (file.source_id and dialog.source_id and not is_own):
        return None
    if (longer := merged_with_file(dialog, file.transcript, file.hidden)) is None:
        return None
    # A checkpoint looks just like an older export of its parent.
    is_older = len(longer.hidden.among(longer.transcript)[0]) > len(file.transcript) + len(file.hidden)
    if is_older and not is_own:
        return None if file.is_branch else longer
    return replace(longer, source_id=dialog.source_id or file.source_id)


def _is_branch(file: Incoming, dialog: Dialog) -> bool:
    """Whether the file says that it is one, or shares more than the stock opening that unrelated chats may have."""
    if dialog.kind is not Kind.PROXIED:
        return False
    is_declared = file.is_branch or (file.source_id and file.source_id == dialog.source_id)
    shared = {each.fingerprint for each in file.transcript.messages} & {
        each.fingerprint for each in dialog.transcript.messages
    }
    return bool(is_declared) or len(shared) >= MIN_BRANCH_MESSAGES


def _related(chats: Chats, file: Incoming) -> Dialog | None:
    if not file.transcript:
        return None
    identity = identify(chats, Owner(file.tenant), RawMessages.of(file.chat.messages), None)
    if not (identity and identity.match.shared):
        return None
    found = identity.dialog
    return found if found.story_stamp or found.parent is None else chats.cache.by_pk(found.parent)
