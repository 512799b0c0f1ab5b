"""Asks for one chat's recaps, checks what comes back, and says beforehand what that is likely to cost."""

import time
from dataclasses import dataclass
from functools import cached_property

from storysofar.chats.chats import Chats
from storysofar.chats.profiles import load_profile, profile_of
from storysofar.errors import NotFound
from storysofar.folds.moderation import objection
from storysofar.folds.summariser import Summariser
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.merge import MERGE_AT
from storysofar.memory.fold.summary_call import (
    CHAPTER_SHARE,
    SHORTEST_RECAP,
    VOLUME_SHARE,
    WITH_CUES,
    Junk,
    Prompt,
    RecapRequest,
    SummaryPrompts,
    read_answer,
)
from storysofar.memory.mask import mask
from storysofar.memory.plan.prompt import Layout, without_shared_pins
from storysofar.memory.recall.facts import notes_for_the_writer
from storysofar.memory.recap import Recap
from storysofar.providers.fields import forbids_prose
from storysofar.providers.prices import Tokens
from storysofar.store.versions import new_recap_id

# A weak model fails in many ways: it drops the tags, loops, or runs on until it is cut off.
REMEDY = "If this goes on, the model cannot write recaps: choose a stronger one with STORYSOFAR_SUMMARY_MODEL."


# About what the stand-alone summariser prompt adds to each call.
SUMMARY_PROMPT_TOKENS = 450
# The share of a chapter that tells its events.
EVENTS_SHARE = 0.25


@dataclass(frozen=True)
class Writer:
    chats: Chats
    dialog: Dialog

    @cached_property
    def summariser(self) -> Summariser:
        return Summariser.of(self.chats, self.dialog)

    def prompts(self, fresh: bool = False) -> SummaryPrompts:
        """`fresh` ones never show the writer the earlier recaps."""
        settings, dialog, fields = self.chats.settings, self.dialog, self.dialog.last.fields
        profile = load_profile(settings, profile_of(settings, dialog))
        # The prompt of a synced chat is put together by its client, so we cannot repeat its cached start.
        is_ours = fields is not None and dialog.kind is not Kind.SYNCED
        if fresh or not is_ours or not self.summariser.is_chats_own or forbids_prose(fields or {}):
            return SummaryPrompts(profile, settings.recap_tokens, None)
        return SummaryPrompts(
            profile,
            settings.recap_tokens,
            without_shared_pins(dialog.last.sent_head),
            # What was carried over goes when its own chat is erased, so no recap here may quote it.
            [pin for pin in dialog.pins if pin.source is None and pin.origin is None],
            dialog.habits.opening,
            dialog.habits.restless_opening,
            Layout(notes_for_the_writer(dialog.recall, dialog.plan(), mask if settings.mask else str)),
        )

    def write(self, request: RecapRequest) -> Recap:
        """One checked recap. Role-play models may stay in character, so junk gets a stand-alone second try."""
        *first, stand_alone = request.prompts
        context = self.summariser.context
        for prompt in first:
            if context is None or self.summariser.size(prompt) + 2 * request.answer_tokens(prompt) < context:
                try:
                    return self._write(request, prompt)
                except Junk:
                    break
        return self._write(request, stand_alone)

    def _write(self, request: RecapRequest, prompt: Prompt) -> Recap:
        settings, reply = self.chats.settings, self.summariser.ask(prompt, request.answer_tokens(prompt))
        try:
            answer = read_answer(reply.text, reply.finish_reason)
            recap = request.recap(new_recap_id(), answer, prompt, mask if settings.mask else str)
        except Junk as junk:
            raise Junk(f"{junk}. {REMEDY}") from None
        if reason := objection(settings, recap.full_text):
            raise Junk(reason)
        return recap


def likely_cost(chats: Chats, dialog: Dialog, chapters: list[int], currency: str) -> float | None:
    """The cost of chapters of these sizes, at this hour and with nothing cached. None if the price is unknown."""
    settings = chats.settings
    recaps = sum(min(settings.recap_tokens, max(SHORTEST_RECAP, size * CHAPTER_SHARE)) for size in chapters)
    # A merge reads the events again, but not the facts.
    merged = recaps * EVENTS_SHARE if recaps > settings.budget_tokens * MERGE_AT else 0
    read, written = (
        sum(chapters) + SUMMARY_PROMPT_TOKENS * len(chapters) + merged,
        recaps * WITH_CUES + merged * VOLUME_SHARE,
    )
    try:
        summariser = Summariser.of(chats, dialog)
    except NotFound:
        return None
    return summariser.provider.price(summariser.model, time.time(), Tokens(0, int(read), int(written))).amount(currency)
