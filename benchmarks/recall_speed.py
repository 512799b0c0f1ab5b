"""The CPU time of turns that recall: in a very long chat, and from a memory of many chats."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import orjson

from benchmarks.data import data_set
from benchmarks.embedded import Embedded, embedded
from benchmarks.scripts import role_play
from storysofar.access.keys import OWNER
from storysofar.chats.owning import new_dialog
from storysofar.config.settings import Settings
from storysofar.demo.provider import StandIn
from storysofar.memory.dialog import Kind
from storysofar.memory.message import Message
from storysofar.memory.transcript import Transcript
from storysofar.store.dialogs import save_dialog
from storysofar.stories.story import get_dialog
from web.app import create_app

LONG_CHAT = 20_000
CHATS, CHAT_LENGTH, TRIES = 1000, 40, 60
PATH = "/v1/chat/completions"


def cpu_ms(work: Callable[..., Any], *arguments: Any) -> float:
    """Of this thread alone, so neither the stand-in provider nor a busy machine counts."""
    started = time.thread_time()
    work(*arguments)
    return 1000 * (time.thread_time() - started)


def said(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def restarted(app: Embedded) -> Embedded:
    web = create_app(app.service.settings)
    web.extensions["storysofar"].chats.broker.announce = lambda id: None
    return Embedded(web.extensions["storysofar"], web.test_client())


def long_chat(app: Embedded, texts: Iterator[str]) -> None:
    roles = cycle(("user", "assistant"))
    messages = [said(next(roles), f"{at}. {text}") for at, text in enumerate(islice(texts, LONG_CHAT))]

    def turn(app: Embedded, words: str) -> float:
        messages.append(said("user", words))
        body, headers = orjson.dumps({"messages": messages}), {"X-Storysofar-Dialog": "long"}
        started = time.thread_time()
        response = app.client.post(PATH, data=body, content_type="application/json", headers=headers, buffered=True)
        spent = time.thread_time() - started
        messages.append((response.json or {})["choices"][0]["message"])
        return 1000 * spent

    # A chat that is seen for the first time takes a few turns to show what in it is story.
    for words in "Go on.", "And then?", "Tell me more.", "I see.":
        turn(app, words)
    app.settle()
    for label, own in ("first folded turn", app), ("next turn", app), ("first turn after a restart", restarted(app)):
        print(f"  {label}: {turn(own, f'Do you remember the dragon? {label}'):.0f} ms")
    chats = restarted(app).service.chats
    dialog = get_dialog(chats.cache, OWNER, "long")
    plan = dialog.plan()
    print(f"  of that, its index: {cpu_ms(chats.indexes.passages, dialog, plan):.0f} ms")


def large_memory(app: Embedded, texts: Iterator[str], questions: list[str]) -> None:
    numbers, recalls = count(), []

    def turn(app: Embedded, messages: list[dict[str, str]], words: str, memory: str | None) -> None:
        messages.append(said("user", words))
        headers = {"X-Storysofar-Memory": memory} if memory else {}
        response = app.client.post(PATH, json={"messages": messages}, headers=headers, buffered=True)
        messages.append((response.json or {})["choices"][0]["message"])
        recalls.append(bool(memory) and int(response.headers.get("X-Storysofar-Recalled", 0)) > 0)

    def start() -> list[dict[str, str]]:
        return [said("system", f"You are friend {next(numbers)}.")]

    for number in range(CHATS):
        story = [Message.said(role, next(texts)) for role in ("user", "assistant") * (CHAT_LENGTH // 2)]
        blank = replace(new_dialog(app.service.settings, OWNER, Kind.KEPT, f"chat-{number}"), memory="many")
        with app.service.database.write(blank.family, flush=False) as connection:
            save_dialog(connection, blank, replace(blank, transcript=Transcript.of(story)))
        app.service.chats.indexes.segments.store(blank.pk)
    app = restarted(app)
    print(f"  first turn after a restart: {cpu_ms(turn, app, start(), questions[0], 'many'):.0f} ms")
    for label, is_new in ("a chat that goes on", False), ("a new chat's first turn", True):
        times: dict[str | None, list[float]] = {None: [], "many": []}
        chats = {memory: start() for memory in times}
        recalls.clear()
        for at, question in enumerate(questions[:TRIES]):
            for memory, own in times.items():
                if is_new or at % 6 == 0:
                    chats[memory] = start()
                spent = cpu_ms(turn, app, chats[memory], question, memory)
                own += [spent] if is_new or at % 6 else []
        plain, shared = map(median, times.values())
        print(f"  {label}: {shared:.1f} ms against {plain:.1f} ms; {sum(recalls)} of {TRIES} turns recalled")


def report_speed(folder: Path) -> None:
    lines = [message["content"] for chat in data_set(folder, "crd3") for message in chat["messages"]]
    friends = data_set(folder, "locomo")
    questions = [question["question"] for chat in friends for question in chat["questions"][:10]]
    replies = count()
    with StandIn(record=False) as provider:
        provider.context_tokens = 10**8
        provider.reply = lambda body: f"Reply {next(replies)}: that is how I remember it."
        settings = Settings(api_base=provider.url, api_key=provider.key, rate_limit=0)
        turns = role_play(folder, "crd3", 1000).turns
        for label, texts in ("short", lines), ("role-play", [text for turn in turns for text in turn]):
            print(f"A chat of {LONG_CHAT:,} {label} messages")
            with embedded(settings) as app:
                # A user may come back before the warmer has run.
                app.service.chats.warmer.after_fold = lambda pk: None
                long_chat(app, cycle(texts))
        print(f"A memory of {CHATS:,} chats of {CHAT_LENGTH} messages")
        with embedded(settings) as app:
            large_memory(app, cycle([m["content"] for chat in friends for m in chat["messages"]] + lines), questions)
