"""One attempt at a job: write the chapters, merge what has grown too long, and publish a version."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial

from storysofar.chats.chats import Chats
from storysofar.chats.erasing import has_lost_text
from storysofar.chats.policy import fold_status
from storysofar.folds.waste import check_waste
from storysofar.folds.writing import Writer
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.marked_facts import with_marks_of
from storysofar.memory.fold.merge import needs_retelling, volumes_due
from storysofar.memory.fold.policy import AUTOMATIC, Cause, FoldStatus
from storysofar.memory.fold.revise import (
    laid_open,
    only_edits,
    only_users_work,
    spans_to_recompute,
    with_chapters,
    with_chapters_renewed,
    with_edits_of_parts,
    with_replaced,
    with_volumes,
)
from storysofar.memory.fold.summary_call import Junk, RecapRequest
from storysofar.memory.plan.prompt import Plan, plan
from storysofar.memory.recap import Placement, Recap
from storysofar.memory.transcript import Transcript
from storysofar.store import jobs
from storysofar.store.removals import lost_messages, untouched
from storysofar.store.versions import add_version, new_recap_id, read_replaced

SIDE_BY_SIDE = 8
# A long chat is published in steps of this many chapters, so that a crash loses little that was paid for.
STEP = 16
SUMMARISER_SHARE = 0.55


class LeaseLost(Exception):
    """Another worker has the job now, or its chat was erased."""


@dataclass
class Attempt:
    chats: Chats
    job: jobs.Job
    dialog: Dialog
    version: int | None = None  # the last that this run published
    refused: list[RecapRequest] = field(default_factory=list)  # those that got no recap
    lease_lost: bool = False

    def __post_init__(self) -> None:
        self.story_stamp = self.dialog.story_stamp  # of the transcript that it folds
        self._read = self.dialog
        self._writer = Writer(self.chats, self.dialog)

    def fold(self) -> None:
        """Publishes what could be written, and then raises the first failure."""
        if self.job.cause is Cause.REWRITE:
            return self._rewrite()
        status = self._fold_status()
        spans = self._in_order_of_trying(self._spans(status), status)
        if spans and self.job.cause in AUTOMATIC:
            check_waste(self.chats.database, self.dialog, self._writer.summariser.model, status.policy.budget)
        step = len(spans) if self.job.cause is Cause.FULL else STEP
        failures: list[Exception] = []
        for start in range(0, len(spans), max(1, step)):
            transcript = status.plan.transcript
            chapters = self._chapters(self._base(self.dialog, transcript), spans[start : start + step], failures)
            outage = any(not isinstance(failure, Junk) for failure in failures)
            last = start + step >= len(spans) and not outage
            volumes = (
                self._volumes(self._with_new(self.dialog, transcript, chapters), status) if chapters and last else []
            )
            self._publish(partial(self._joined, transcript, chapters, volumes, status.policy.budget))
            if outage or not chapters:
                break
        if failures:
            raise next((failure for failure in failures if not isinstance(failure, Junk)), failures[0])
        return None

    def _fold_status(self) -> FoldStatus:
        # A span that has failed is tried again only by the job that waited for it, or on request.
        waited = self.job.cause not in AUTOMATIC or time.time() >= self.dialog.backoff.retry_at
        status, context = fold_status(self.chats.settings, self.dialog, retry=waited), self._writer.summariser.context
        policy = replace(status.policy, chapter=context and int(context * SUMMARISER_SHARE))
        return replace(status, plan=self._base(self.dialog, self.dialog.transcript), policy=policy)

    def _in_order_of_trying(self, spans: list[range], status: FoldStatus) -> list[range]:
        """The first span is tried alone. It is one that has not failed yet, and another after each failure."""
        messages = status.plan.transcript.messages
        failed = [span for span in spans if any(messages[at].fingerprint in status.skipped for at in span)]
        if not (untried := [span for span in spans if span not in failed] or failed):
            return []
        first = untried[self.dialog.backoff.failures % len(untried)]
        return list(dict.fromkeys([first, *untried, *failed]))

    def _spans(self, status: FoldStatus) -> list[range]:
        """An automatic job goes by how the chat stands now, not by how it stood when the job was queued."""
        cause, argument = self.job.cause, self.job.argument
        if cause in AUTOMATIC:
            due = status.due() or (Cause.IDLE if cause is Cause.IDLE and status.worth_idle_fold() else None)
            return status.spans(due) if due else []
        if self._starts_over:
            return spans_to_recompute(status, self.dialog.recaps)
        return status.spans(cause, int(argument) if argument else None)

    @property
    def _starts_over(self) -> bool:
        """A full recompute, until it has published something."""
        return self.job.cause is Cause.FULL and not self.version and self.job.version is None

    def _base(self, dialog: Dialog, transcript: Transcript) -> Plan:
        """The recaps that the new ones join. A full recompute keeps only what the user wrote."""
        return plan(transcript, only_edits(dialog.recaps) if self._starts_over else dialog.recaps, tail=0)

    def _with_new(self, dialog: Dialog, transcript: Transcript, chapters: list[Placement]) -> Plan:
        """A chapter in which the user changed a fact stays until another has been written from the same messages."""
        if not self._starts_over:
            return with_chapters(self._base(dialog, transcript), chapters)
        kept = plan(transcript, only_users_work(dialog.recaps), tail=0)
        return with_chapters(with_chapters_renewed(kept, chapters), chapters)

    def _rewrite(self) -> None:
        transcript, id, writer = self.dialog.transcript, str(self.job.argument), self._writer
        opened = plan(transcript, laid_open(self.dialog.recaps, id), tail=0)
        if (old := next((placement for placement in opened.placements if placement.recap.id == id), None)) is None:
            return
        if old.recap.parts:
            request = writer.prompts().volume(old.recap.parts)
        else:
            others = plan(transcript, [recap for recap in opened.recaps if recap.id != id], tail=0)
            request = writer.prompts().chapter(others, range(old.start, old.end))
        new = with_marks_of(old.recap, with_edits_of_parts(writer.write(request).changed(carried=old.recap.carried)))
        earlier = self.chats.database.query(read_replaced, self.dialog)

        def rewritten(current: Dialog) -> Sequence[Recap] | None:
            recaps = with_replaced(current.recaps, old.recap, new, new_recap_id, earlier)
            return None if recaps == list(current.recaps) else recaps

        self._publish(rewritten)

    def _chapters(self, base: Plan, spans: list[range], failures: list[Exception]) -> list[Placement]:
        """One span is tried before many, so a model that only refuses is not sent a whole chat."""
        prompts, chapters = self._writer.prompts(fresh=self.job.cause is Cause.FULL), []
        for batch in [spans] if self.version else [spans[:1], spans[1:]]:
            requests = [prompts.chapter(base, span) for span in batch]
            for span, request, outcome in zip(batch, requests, self._write(requests), strict=True):
                if isinstance(outcome, Recap):
                    chapters.append(Placement(outcome, (span,)))
                else:
                    failures.append(outcome)
                    self.refused.append(request)
            if not chapters:
                break
        return chapters

    def _volumes(self, planned: Plan, status: FoldStatus) -> list[Recap]:
        """A merge that fails only leaves the recaps longer until the next fold."""
        prompts, budget, volumes = self._writer.prompts(), status.policy.budget, list[Recap]()
        while groups := volumes_due(planned, budget, idle=self.job.cause is Cause.IDLE):
            outcomes: Sequence[Recap | Exception]
            if needs_retelling(planned, budget):
                outcomes = self._write([prompts.volume(group) for group in groups])
            else:
                outcomes = [Recap.volume(new_recap_id(), " ".join(r.text for r in group), group) for group in groups]
            written, before = [outcome for outcome in outcomes if isinstance(outcome, Recap)], len(planned.placements)
            planned = with_volumes(planned, written, budget, new_recap_id)
            volumes += written
            if len(planned.placements) == before or len(written) < len(groups):
                break
        return volumes

    def _write(self, requests: list[RecapRequest]) -> list[Recap | Exception]:
        def attempt(request: RecapRequest) -> Recap | Exception:
            try:
                return LeaseLost() if self.lease_lost else self._writer.write(request)
            except Exception as error:
                return error

        with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
            futures = [pool.submit(copy_context().run, attempt, request) for request in requests]
        return [future.result() for future in futures]

    def _joined(
        self, transcript: Transcript, chapters: list[Placement], volumes: list[Recap], budget: int, current: Dialog
    ) -> Sequence[Recap] | None:
        """The recaps of `current` with the new ones among them. None if there is no room left for any."""
        planned = self._with_new(current, transcript, chapters)
        if not {chapter.recap.id for chapter in chapters} & {recap.id for recap in planned.recaps}:
            return None
        return with_volumes(planned, volumes, budget, new_recap_id).recaps

    def _publish(self, revise: Callable[[Dialog], Sequence[Recap] | None]) -> None:
        """Revises the version that stands now, which the user may have edited meanwhile."""
        with self.chats.database.write(self.dialog.family) as connection:
            current = self.chats.cache.locked(connection, self.dialog.pk)
            if current is None or not jobs.renew(connection, self.job):
                raise LeaseLost
            if (recaps := revise(current)) is None:
                return
            if current.kind is Kind.KEPT and has_lost_text(self._read, current):
                recaps = list(untouched(recaps, lost_messages(self._read.transcript, current.transcript, recaps)))
                if recaps == list(current.recaps):
                    return
            number = add_version(connection, current, recaps, self.job.cause, self.job.task_id)
            jobs.change_held(connection, self.job, version=number)
        self.version, self.dialog = number, replace(current, recaps=tuple(recaps), version=number)
        self._writer = Writer(self.chats, self.dialog)  # a turn may have brought another head or model
