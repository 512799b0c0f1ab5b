"""The real SillyTavern, through the real `storysofar up`, to the stand-in provider."""

import json
import os
import re

import pytest

from tests.product import prose, text_in
from tests.wire.clients import marks_in

pytestmark = pytest.mark.slow

BUDGET = 1600


def dialogs(launch):
    listing = launch("export")
    assert listing.process.wait() == 0
    return re.findall(r"^chat-\w+", listing.output, re.MULTILINE)


def save_screenshot(page):
    """For the guide, which shows the default port."""
    if path := os.environ.get("SILLYTAVERN_SCREENSHOT"):
        shown = "$('#custom_api_url_text').val('http://127.0.0.1:5800/v1'); $('#toast-container').remove()"
        page.evaluate(f"void (() => {{ {shown} }})()")
        box, top = page.locator("#rm_api_block").bounding_box(), page.locator("#main_api").bounding_box()["y"] - 32
        status = page.locator("#openai_api .online_status").bounding_box()
        page.screenshot(path=path, clip=box | {"y": top, "height": status["y"] + status["height"] + 8 - top})


@pytest.mark.parametrize("source", ["custom", "deepseek"])
def test_a_chat_folds_and_follows_a_swipe_an_edit_and_a_sliding_window(
    up, launch, provider, tavern, say, play_past_a_fold, source
):
    server = up(budget_tokens=BUDGET, recall_tokens=0)
    tavern.connect(source, f"{server.url}/v1", save_screenshot if source == "custom" else None)
    tavern.set_context(100_000)
    tavern.open_chat()

    play_past_a_fold(server)
    texts, (dialog,) = tavern.texts, dialogs(launch)
    assert provider.chat_calls[-1]["stream"]
    assert "Write Seraphina's next reply" in provider.chat_calls[-1]["messages"][0]["content"]
    assert provider.summary_calls[0]["messages"][:3] == provider.chat_calls[-2]["messages"][:3]

    tavern.swipe()
    assert provider.chat_calls[-1]["messages"] == provider.chat_calls[-2]["messages"]
    swiped_away, kept, sent = texts[-1], tavern.texts[-1], say(server)
    assert kept in sent and swiped_away not in sent and len(provider.summary_calls) == 1

    stale = server.call("GET", f"/dialog/{dialog}/summary").json()["cached_summary"]
    tavern.edit(3, "I have changed my mind, and came by sea.")
    sent = say(server)
    assert "came by sea" in sent and stale not in sent
    assert "came by sea" in text_in(provider.summary_calls[-1])
    assert "<story_so_far>" in say(server)

    # SillyTavern's own limit now drops old messages. They stay in the transcript, under their recaps.
    tavern.set_context(4095)
    for _ in range(10):
        sent = say(server)
    assert tavern.run("return $('#chat .lastInContext').attr('mesid')") not in (None, "0", "1")
    exported = server.call("GET", f"/dialog/{dialog}/export").json()
    assert "<story_so_far>" in sent and dialogs(launch) == [dialog]
    assert all(text in text_in(exported) for text in tavern.texts[1:])


@pytest.mark.parametrize(("source", "context"), [("custom", 100_000), ("deepseek", 100_000), ("deepseek", 4095)])
def test_an_imported_chat_is_folded_from_its_first_live_turn(up, launch, provider, tavern, tmp_path, source, context):
    server = up(budget_tokens=BUDGET, recall_tokens=0)
    tavern.connect(source, f"{server.url}/v1")
    tavern.set_context(context)
    tavern.open_chat()
    tavern.say("Where am I?")
    (first,) = dialogs(launch)
    assert server.call("DELETE", f"/dialog/{first}").ok
    # Narrator lines and back-to-back replies, which the DeepSeek source merges.
    for number in range(16):
        reply = "/sendas name=Seraphina"
        lines = zip(("/send", "/sys", reply, reply), "abcd", strict=True)
        tavern.command(" | ".join(f"{command} {prose(f'Line {number}{letter}')}" for command, letter in lines))
    (tmp_path / "chat.jsonl").write_text(tavern.export(), encoding="utf-8")
    assert launch("import", "--yes", "chat.jsonl", budget_tokens=BUDGET).process.wait() == 0
    imported = dialogs(launch)
    recaps = server.call("GET", f"/dialog/{imported[0]}/export").json()["recaps"]

    tavern.say("And then?")
    sent = text_in(provider.chat_calls[-1])
    assert sent.count("<story_so_far>") == len(recaps) > 1
    assert prose("Line 8c") not in sent and prose("Line 15d") in sent
    assert dialogs(launch) == imported


@pytest.mark.parametrize("source", ["custom", "deepseek"])
def test_two_characters_on_a_community_preset_fold_and_stay_apart(up, launch, provider, tavern, say, source):
    server, rules = up(budget_tokens=BUDGET, recall_tokens=0), [prose(f"Rule {number}:", 300) for number in range(4)]
    tavern.connect(source, f"{server.url}/v1")
    tavern.set_context(100_000)
    before = [("system", "You write a novel."), ("assistant", "Give me the cast.")]
    after = [*(("system", rule) for rule in rules), ("user", "Answer this: {{lastUserMessage}} ({{roll:1d1000}})")]
    tavern.use_preset(before, [*after, ("assistant", "The story goes on:")])
    cards = {name: prose(f"{name} the ferry keeper", 400) for name in ("Odo", "Isaura")}
    for name, card in cards.items():
        tavern.create_character(name, card, prose(f"{name} waves", 40))
    for name, other in [("Odo", "Isaura"), ("Isaura", "Odo")]:
        tavern.open_chat(name)
        for _ in range(11):
            sent = say(server, prose(f"To {name} {len(tavern.texts)}", 60))
            prompt = provider.chat_calls[-1]["messages"]
            assert [sent.count(text) for text in (cards[name], *rules)] == [1] * 5
            assert (other in sent, prompt[-1]["content"]) == (False, "The story goes on:")
        if name == "Odo":
            server.call("POST", f"/dialog/{dialogs(launch)[0]}/pins", json={"text": "Odo owes nine coins."})
        assert "<story_so_far>" in sent
    assert len(dialogs(launch)) == 2
    assert not any(rules[0] in text_in(call) for call in provider.summary_calls)


def test_a_chat_on_claude_is_cached_and_keeps_its_recaps_on_another_source(up, provider, tavern, say, play_past_a_fold):
    claude = {"claude": {"kind": "anthropic", "base": provider.url, "key": provider.key}}
    server = up(budget_tokens=BUDGET, recall_tokens=0, providers=json.dumps(claude))
    tavern.connect("claude", f"{server.url}/p/claude/v1")
    tavern.set_context(100_000)
    tavern.open_chat()

    play_past_a_fold(server)
    texts, call = tavern.texts, provider.calls[-1]
    assert call.body["stream"] and all("anthropic-beta" in call.headers for call in provider.calls)
    assert {mark["ttl"] for _, mark in marks_in(call.body)} == {"1h"}
    assert {call.path for call in provider.calls} == {"/v1/messages"}
    assert len(provider.calls) == len(provider.chat_calls) + len(provider.summary_calls)

    tavern.swipe()
    assert provider.chat_calls[-1]["messages"] == provider.chat_calls[-2]["messages"]

    recaps = len(provider.summary_calls)
    tavern.connect("custom", f"{server.url}/v1")
    sent = say(server)
    assert "<story_so_far>" in sent and texts[3] not in sent and len(provider.summary_calls) == recaps
    assert len(server.call("GET", "/dialogs").json()["dialogs"]) == 1
