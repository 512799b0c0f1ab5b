"""`storysofar up --demo`: the real API and worker, a simulated provider, and nothing kept afterwards."""

import os
import tempfile
import time
from functools import partial
from pathlib import Path
from textwrap import fill

import click

from storysofar.config.settings import load_settings
from storysofar.demo.completions import Json, tokens_of
from storysofar.demo.innkeeper import ALLUSION, CARD, SEQUEL, TURNS, Innkeeper, Turn
from storysofar.demo.provider import StandIn
from storysofar.launch.client import Dialog, Server
from storysofar.launch.up import Start, up

FIRST, SECOND, MEMORY = "demo", "demo-2", "saltmarsh"
# Both are small, so that a short story outgrows them as a long one outgrows the usual sizes.
WINDOW_TOKENS, BUDGET_TOKENS = 2048, 1200
WIDTH = 100
LONGEST_FOLD_SECONDS = 30


def run_demo(start: Start) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="storysofar-demo-", ignore_cleanup_errors=True) as folder,
        StandIn(record=False) as provider,
    ):
        innkeeper = Innkeeper()
        provider.reply, provider.summarise = innkeeper.reply, innkeeper.summarise
        _isolate(Path(folder), provider)
        up(start, when_ready=partial(_show, innkeeper))


def _isolate(folder: Path, provider: StandIn) -> None:
    """None of the user's own settings may count: they could name a real database, key or webhook."""
    for name in list(os.environ):
        if name.upper().startswith(("STORYSOFAR_", "DEEPSEEK_", "DATABASE_URL", "REDIS_URL")):
            del os.environ[name]
    os.environ.update(
        DEEPSEEK_API_BASE=provider.url,
        DEEPSEEK_API_KEY=provider.key,
        STORYSOFAR_ENV_FILE=str(folder / "absent.env"),
        STORYSOFAR_HOME=str(folder),
        STORYSOFAR_SIMULATED="1",
        STORYSOFAR_BUDGET_TOKENS=str(BUDGET_TOKENS),
        STORYSOFAR_RECALL_TOKENS="300",
        STORYSOFAR_PROFILE="roleplay",
        no_proxy="*",
    )


def _show(innkeeper: Innkeeper, url: str, flower_url: str | None) -> None:
    server = Server(url, load_settings().access_key)
    click.echo(
        f"\nPlaying a short story on a budget of {BUDGET_TOKENS:,} tokens, from a client that sends only its last "
        f"{WINDOW_TOKENS:,}.\nThe provider is simulated: it replays model-written replies and recaps, and bills "
        "as DeepSeek would.\nThe folding and the recall are storysofar's own.\n"
    )
    answer = _play(server)
    folds, bill = len(server.call("GET", f"/dialog/{FIRST}/summaries")["versions"]), server.call("GET", "/report")
    recall = _exchange(ALLUSION, innkeeper, answer)
    answer = Dialog(server, SECOND).say(SEQUEL.said, system=CARD, memory=MEMORY)["reply"]
    sequel = _exchange(SEQUEL, innkeeper, answer)
    saving = _saving(bill["total"], bill["currency"])
    places = {
        "The story": f"{url}/chats/{FIRST}",
        "The tasks": flower_url and f"{flower_url}/tasks",
        "Talk on": f"storysofar chat --url {url} --dialog {SECOND}",
    }
    paragraphs = [
        f"\nThe simulated chat had {len(TURNS) + 1} turns and {folds} folds.\n{saving}",
        f"Its last turn only alludes to something from the first evening, which the client no longer sent:\n{recall}",
        f"A second chat in the same memory then alludes to the first:\n{sequel}",
        "\n".join(f"  {name:<15} {place}" for name, place in places.items() if place),
        "Still serving. Ctrl-C stops the demo and deletes its data.",
    ]
    click.echo("\n\n".join(paragraphs))


def _play(server: Server) -> str:
    """Returns the last reply."""
    window: list[Json] = []
    headers, system = {"X-Storysofar-Dialog": FIRST, "X-Storysofar-Memory": MEMORY}, _said("system", CARD)
    for turn in (*TURNS, ALLUSION):
        click.echo(_labelled("Ilya", turn.said))
        window.append(_said("user", turn.said))
        while sum(map(tokens_of, [system, *window])) > WINDOW_TOKENS:
            del window[:2]
        answer = server.call("POST", "/v1/chat/completions", {"messages": [system, *window]}, headers)
        window.append(_said("assistant", answer["choices"][0]["message"]["content"]))
        # A person takes longer to read and type than a fold takes.
        deadline = time.monotonic() + LONGEST_FOLD_SECONDS
        while server.call("GET", "/healthz")["jobs_pending"] and time.monotonic() < deadline:
            time.sleep(0.05)
    return str(window[-1]["content"])


def _said(role: str, content: str) -> Json:
    return {"role": role, "content": content}


def _saving(total: Json, currency: str) -> str:
    cost, direct = total["cost"], total["direct_cost"]
    outcome = f"{'saving' if cost <= direct else 'loss'} of {abs(1 - cost / direct):.0%}"
    return f"It cost {cost:.4f} {currency} with its recaps, against {direct:.4f} without storysofar: a {outcome}."


def _exchange(turn: Turn, innkeeper: Innkeeper, answer: str) -> str:
    lines = {"Ilya": turn.said, "Recalled": innkeeper.recalled(turn) or "nothing that helps", "Wren": answer}
    return "\n".join(_labelled(label, text) for label, text in lines.items())


def _labelled(label: str, text: str) -> str:
    return fill(text, WIDTH, initial_indent=f"  {label:<10}", subsequent_indent=" " * 12)
