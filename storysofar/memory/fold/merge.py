"""Which recaps to merge into a volume, and which facts the volumes carry."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from storysofar.memory.facts import Fact
from storysofar.memory.plan.prompt import Plan
from storysofar.memory.recap import MOST_INSERTED, Placement, Recap, framed_tokens
from storysofar.memory.tokens import count_tokens

# Shares of the budget. After a merge, facts fill the recaps up to the first, and they may then grow by the second.
FILLED_SHARE, GROWTH_SHARE = 0.28, 0.12
# A story's main facts do not shrink with the budget, so a small one is filled to this share, up to these tokens.
SMALL_FILLED_SHARE, SMALL_FILLED_TOKENS = 0.38, 2000
# Recaps are also merged when their events alone pass this. That is sooner in a quiet chat, whose cache will go cold.
MERGE_AT, MERGE_WHEN_IDLE_AT = 0.27, 0.18
# Where volumes have facts to show, events give way to them sooner.
EVENTS_BESIDE_FACTS = 0.16
# Events are retold only once they take this share, and one call reads no more than the next.
VOLUMES_SHARE = 0.1
GROUP_SHARE = 0.5


def volumes_due(plan: Plan, budget: int, idle: bool = False) -> list[list[Recap]]:
    """Groups of neighbours to merge. Older volumes are left alone while they are small: each retelling loses detail."""
    most, most_events = _filled(budget) + budget * GROWTH_SHARE, budget * (MERGE_WHEN_IDLE_AT if idle else MERGE_AT)
    if any(recap.parts and any(recap.all_facts()) for recap in plan.recaps):
        most_events = min(most_events, budget * EVENTS_BESIDE_FACTS)
    if plan.recap_tokens <= most and _event_tokens(plan.recaps) <= most_events:
        return []
    spare_volumes = _event_tokens([recap for recap in plan.recaps if recap.parts]) <= budget * VOLUMES_SHARE
    chapters_first = [p for p in plan.placements[:-1] if not (spare_volumes and p.recap.parts)]
    for candidates in (chapters_first, list(plan.placements[:-1]), list(plan.placements)):
        if groups := [group for group in _neighbours(plan, candidates, budget * GROUP_SHARE) if len(group) > 1]:
            return groups
    return []


def needs_retelling(plan: Plan, budget: int) -> bool:
    """While it is the facts that take the room, a volume is just its parts' events in a row, and costs no call."""
    return _event_tokens(plan.recaps) > budget * VOLUMES_SHARE


def with_facts_fitted(plan: Plan, budget: int, new_id: Callable[[], str]) -> Plan:
    """Shares out the room among all the volumes' facts: the lasting ones first, and then the newest."""
    volumes = [recap for recap in plan.recaps if recap.parts]
    newest_first = [fact for volume in volumes for fact in volume.all_facts()][::-1]
    fixed = plan.recap_tokens - sum(volume.tokens for volume in volumes) + _event_tokens(volumes)
    wanted = sorted(newest_first, key=lambda fact: (not fact.must_be_shown, not fact.lasting))
    chosen = _first_that_fit(wanted, volumes, _filled(budget) - fixed)

    def fitted(recap: Recap) -> Recap:
        carried = frozenset(fact.id for fact in recap.all_facts() if recap.parts and fact.id in chosen)
        return recap if carried == recap.carried else recap.changed(id=new_id(), carried=carried)

    return replace(plan, placements=tuple(replace(each, recap=fitted(each.recap)) for each in plan.placements))


def _filled(budget: int) -> float:
    return max(budget * FILLED_SHARE, min(budget * SMALL_FILLED_SHARE, SMALL_FILLED_TOKENS))


def _first_that_fit(facts: Sequence[Fact], volumes: Sequence[Recap], room: float) -> set[str]:
    """A volume names each subject once, so further facts about it cost less."""
    volume_of = {fact.id: volume.id for volume in volumes for fact in volume.all_facts()}
    chosen, named = set[str](), set[tuple[str, str]]()
    for fact in facts:
        subject = volume_of[fact.id], fact.subject
        room -= count_tokens(f"; {fact.text}" if subject in named else f"\n- {fact.line}")
        if room < 0:
            break
        chosen.add(fact.id)
        named.add(subject)
    return chosen


def _event_tokens(recaps: Sequence[Recap]) -> int:
    return sum(framed_tokens(recap.text) if recap.shown else recap.tokens for recap in recaps)


def _neighbours(plan: Plan, candidates: list[Placement], most_tokens: float) -> Iterator[list[Recap]]:
    """A user's edit is never retold, so volumes go round it."""
    group: list[Recap] = []
    end = 0
    for placement in candidates:
        apart = bool(group) and len(plan.transcript.spoken(end, placement.start)) > MOST_INSERTED
        another_between = any(end <= other.start < placement.start for other in plan.placements)
        full = len(group) > 1 and _event_tokens([*group, placement.recap]) > most_tokens
        if apart or another_between or full or placement.recap.edited:
            yield group
            group = []
        if not placement.recap.edited:
            group.append(placement.recap)
        end = placement.end
    yield group
