"""Prints what long chats cost with storysofar, with LangChain and with neither. The provider is simulated.

    python -m benchmarks.cost DATA_FOLDER [long] [short] [idle]

It needs the `bench` extra. STORYSOFAR_* variables change the product's settings. benchmarks/cost.md gives the method.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import accumulate, islice
from pathlib import Path

from benchmarks.meter import Bill, tokens_in
from benchmarks.scripts import Script, as_they_are, role_play, text_tokens
from benchmarks.strategies import WINDOW_TOKENS, Direct, LangChain, Synced, served

DAY_TURNS = 50
LENGTHS = (100, 500, 2000)
ROLE_PLAY = {"English": "crd3", "Chinese": "zh4o"}
SHORT_MESSAGES = {"English": "locomo", "Chinese": "zh4o"}
SHORT_CHATS = 3
IDLE_LENGTHS, IDLE_CHATS, RETURN_TURNS = (5, 10, 15, 20, 30, 45), 10, 10

FULL, OURS, SYNCED, NO_IDLE = "Full history", "storysofar", "storysofar, synced", "storysofar, idle folding off"
STRATEGIES: dict[str, Callable[[str], AbstractContextManager[Direct]]] = {
    "32k window": lambda head: nullcontext(Direct(head, WINDOW_TOKENS)),
    FULL: lambda head: nullcontext(Direct(head)),
    "LangChain, reading all that it evicts": lambda head: nullcontext(LangChain(head, trim_tokens_to_summarize=None)),
    "LangChain, reading the last 4,000 tokens": lambda head: nullcontext(LangChain(head)),
    OURS: served,
    "storysofar, recall off": partial(served, recall_tokens=0),
    SYNCED: partial(served, client=Synced),
    NO_IDLE: partial(served, idle_seconds=0),
}
COMPARED = [name for name in STRATEGIES if name != NO_IDLE]


def play(strategy: str, script: Script, day_turns: int = DAY_TURNS) -> list[Bill]:
    """The bill after each turn. That of a day's last turn includes the night."""
    bills = []
    with STRATEGIES[strategy](script.head) as chat:
        for number, turn in enumerate(script.turns, 1):
            chat.turn(*turn)
            if number == day_turns or (number > day_turns and (number - day_turns) % DAY_TURNS == 0):
                chat.night()
            bills.append(chat.meter.bill)
    return bills


def long_chats(pool: Executor, folder: Path, lengths: Sequence[int]) -> None:
    scripts = {language: role_play(folder, name, max(lengths)) for language, name in ROLE_PLAY.items()}
    jobs = {(name, each): pool.submit(play, name, script) for name in COMPARED for each, script in scripts.items()}
    bills = {key: job.result() for key, job in jobs.items()}
    columns = [(language, turns) for language in scripts for turns in lengths]
    for with_replies in (False, True):
        table(
            "Long chats, replies included" if with_replies else "Long chats, input and summaries",
            ["US cents", *(f"{language}, {turns:,} turns" for language, turns in columns)],
            (
                [name, *(cents(bills[name, each][turns - 1], with_replies) for each, turns in columns)]
                for name in COMPARED
            ),
        )
    rows = []
    for language, script in scripts.items():
        sizes = list(accumulate(sum(map(tokens_in, turn)) for turn in script.turns))
        fresh = text_tokens(folder, ROLE_PLAY[language]) - tokens_in(script.head)
        repeats = next((f"{turn:,}" for turn, size in enumerate(sizes, 1) if size > fresh), "never")
        even = (break_even(bills[name, language], bills[FULL, language]) for name in (OURS, SYNCED))
        calls = (str(bills[name, language][-1].summary_calls) for name in (OURS, COMPARED[2]))
        rows.append([language, f"{sizes[-1] / len(sizes):.0f}", repeats, *even, *calls])
    headings = [
        "Tokens a turn",
        "Text repeats from turn",
        "Cheaper than the full history from turn",
        "The same, synced",
    ]
    table("Break-even", ["Chat", *headings, "Our summary calls", "LangChain's"], rows)


def short_messages(pool: Executor, folder: Path) -> None:
    chats = {each: list(islice(as_they_are(folder, name), SHORT_CHATS)) for each, name in SHORT_MESSAGES.items()}
    jobs = {(name, each): [pool.submit(play, name, s) for s in chats[each]] for name in COMPARED for each in chats}
    bills = {key: sum((job.result()[-1] for job in found), Bill()) for key, found in jobs.items()}
    columns = [(language, with_replies) for with_replies in (False, True) for language in chats]
    turns = {language: sum(len(script.turns) for script in scripts) for language, scripts in chats.items()}
    table(
        f"Short messages, {SHORT_CHATS} chats in each language",
        ["US cents", *(f"{each}, " + ("with replies" if both else f"{turns[each]:,} turns") for each, both in columns)],
        ([name, *(cents(bills[name, language], both) for language, both in columns)] for name in COMPARED),
    )


def idle_folding(pool: Executor, folder: Path) -> None:
    starts = [(name, at / IDLE_CHATS) for name in ROLE_PLAY.values() for at in range(IDLE_CHATS)]
    jobs = {
        (turns, strategy): [
            pool.submit(play, strategy, role_play(folder, name, turns + RETURN_TURNS, start), turns)
            for name, start in starts
        ]
        for turns in IDLE_LENGTHS
        for strategy in (NO_IDLE, OURS)
    }
    rows = []
    for turns in IDLE_LENGTHS:
        bills = [
            sum((job.result()[at] for job in jobs[turns, strategy]), Bill())
            for at in (turns - 1, -1)
            for strategy in (NO_IDLE, OURS)
        ]
        shares = map(share_that_must_return, *(bill.cents() for bill in bills))
        rows.append([str(turns), *map(cents, bills), " / ".join(shares)])
    headings = ["Never returns, off", "Never returns, on", f"Returns for {RETURN_TURNS} turns, off", "Returns, on"]
    table(f"Idle folding, US cents for {len(starts)} chats", ["Turns", *headings, "Pays if this share returns"], rows)


def share_that_must_return(gone_off: float, gone_on: float, back_off: float, back_on: float) -> str:
    loss, gain = gone_on - gone_off, back_off - back_on
    if loss <= 0:
        return "no fold"
    return f"{loss / (loss + gain):.0%}" if gain > 0 else "never"


def break_even(ours: Sequence[Bill], theirs: Sequence[Bill]) -> str:
    """The turn from which ours stays the cheaper."""
    pairs = [(mine.cents(), other.cents()) for mine, other in zip(ours, theirs, strict=True)]
    dearer = ([turn for turn, (mine, other) in enumerate(pairs, 1) if mine[at] >= other[at]] for at in (0, 1))
    return " / ".join("never" if len(pairs) in turns else str(max(turns, default=0) + 1) for turns in dearer)


def cents(bill: Bill, with_replies: bool = False) -> str:
    return " / ".join(f"{figure:,.{0 if figure >= 100 else 1}f}" for figure in bill.cents(with_replies))


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = (f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))
    print(f"## {title}\n", *lines, "", sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds crd3, locomo and zh4o, each as .jsonl.gz")
    parser.add_argument("parts", nargs="*", metavar="PART", help="long, short or idle; by default all")
    parser.add_argument("--turns", type=int, nargs="+", default=LENGTHS, help="the lengths of the long chats")
    arguments = parser.parse_args()
    parts = {"long": partial(long_chats, lengths=arguments.turns), "short": short_messages, "idle": idle_folding}
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    with ProcessPoolExecutor() as pool:
        for name in arguments.parts or parts:
            parts[name](pool, arguments.folder)


if __name__ == "__main__":
    main()
