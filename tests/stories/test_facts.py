"""Facts can be listed and mended, and what the user did to them holds."""

import json
import re

import pytest

from storysofar.access.keys import OWNER
from storysofar.demo.completions import simulated_recap
from storysofar.files.importing import import_chats
from storysofar.store.models import recaps
from tests.files.samples import read_chats
from tests.product import prose, text_in
from tests.steps import rows

LENT, OWES = "lent Ines a silver compass", "owes the miller twelve crowns"
OPENING = "I lend you my silver compass. I owe the miller twelve crowns."


def write(body):
    """Lists the opening's facts if it is in view, and three facts for each turn."""
    if "<facts>" not in body["messages"][-1]["content"]:
        return simulated_recap(body)
    story = re.sub(r"(?s)<(story_so_far|recalled)>.*?</\1>", "", text_in(body))
    facts = [f"- Ilya: {LENT} | heirloom, keepsake", f"- ! Ilya: {OWES} | debt"] * ("silver compass." in story)
    facts += [f"- Ines: {prose(f'mile{n}{k}', 6)} | road" for n in re.findall(r"turn (\d+)", story) for k in "abc"]
    return "\n".join([f"<recap>They rowed past {len(story)} reeds.<facts>", *facts, "</facts></recap>"])


class Chat:
    def __init__(self, server):
        self.server, self.turns = server, 0
        server.chat("Hello.")
        server.chat(OPENING)

    def play(self, turns):
        for _ in range(turns):
            self.turns += 1
            self.server.chat(prose(f"turn {self.turns}", 200))
            assert self.server.settle() == []
        return self

    def do(self, method, action, json=None):
        answer = self.server.dialog(method, "test", action, json)
        assert self.server.settle() == []
        return answer

    def facts(self, q="", among="facts"):
        return self.do("GET", f"/facts?q={q}")[among]

    def change(self, q, among="facts", **fields):
        [fact] = self.facts(q, among)
        return self.do("PATCH", f"/facts/{fact['id']}", fields)

    def remove(self, q, among="facts"):
        [fact] = self.facts(q, among)
        self.do("DELETE", f"/facts/{fact['id']}")

    @property
    def summary(self):
        return self.do("GET", "/summary")["cached_summary"] or ""


@pytest.fixture
def chat(product, provider):
    """Its first chapter is in a volume that has no room for the compass."""
    provider.reply, provider.summarise = lambda body: "Aye.", write
    chat = Chat(product(budget_tokens=1000)).play(14)
    assert OWES in chat.summary and LENT not in chat.summary
    return chat


def test_facts_are_listed_by_subject_with_their_messages_and_found_by_any_form_of_a_word(chat):
    lent, owes, *rest = chat.facts()
    assert [(f["text"], f["lasting"], f["in_prompt"]) for f in (lent, owes)] == [
        (LENT, False, False),
        (OWES, True, True),
    ]
    assert {fact["subject"] for fact in rest} == {"Ines"}
    assert [chat.facts(q) for q in ("HEIRLOOMS", "lend ilya", "comp", "compass miller")] == [[lent]] * 3 + [[]]
    messages = {message["id"]: message["content"] for message in chat.do("GET", "/messages")["messages"]}
    first, last = lent["messages"]["first"], lent["messages"]["last"]
    assert OPENING in [text for id, text in messages.items() if first <= id <= last]


def test_a_fact_is_corrected_pinned_removed_and_brought_back(chat):
    assert chat.change("compass", pinned=True)["in_prompt"] and LENT in chat.summary
    assert not chat.change("compass", pinned=False)["in_prompt"]
    fact = chat.change("compass", text="lent Ines\na brass compass", subject="Ilyas")
    assert fact["original"] == f"Ilya: {LENT}" and "- Ilyas: lent Ines a brass compass" in chat.summary
    chat.remove("miller")
    chat.server.chat("About that debt to the miller, those crowns.")
    assert OWES not in chat.server.sent and chat.facts("miller") == []
    chat.change("miller", "removed", removed=False)
    assert [fact["text"] for fact in chat.facts("miller")] == [OWES]


def test_a_bad_change_is_refused(chat):
    before = chat.facts()
    for body in ({}, {"text": " "}, {"text": "x" * 2001}, {"pinned": "yes"}, {"cues": "a"}):
        assert chat.server.call("PATCH", f"/dialog/test/facts/{before[0]['id']}", body).status_code == 400
    assert chat.server.call("DELETE", "/dialog/test/facts/none").status_code == 404
    assert chat.facts() == before


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ({"removed": True}, [LENT]),
        ({"text": "has paid up"}, [LENT, "has paid up"]),
        ({"pinned": True}, ["gave away a family treasure", OWES]),
    ],
)
def test_a_change_holds_whatever_words_the_writer_finds_for_the_fact(chat, provider, change, left):
    chat.change("miller", **change)
    owes = "still owes twelve crowns to a miller" if "pinned" in change else "is a dozen coins behind with the flour"
    again = {LENT: "gave away a family treasure", OWES: owes, "They rowed": "They sailed"}
    provider.summarise = lambda body: re.sub("|".join(again), lambda found: again[found[0]], write(body))
    chat.do("POST", f"/recaps/{chat.facts('compass')[0]['recap_id']}/rewrite")
    assert [fact["text"] for fact in chat.facts("Ilya")] == left and chat.summary.startswith("They sailed")
    chat.do("POST", "/summary", {"mode": "full"})
    assert [fact["text"] for fact in chat.facts("Ilya")] == left and chat.facts(among="outdated") == []


def test_a_correction_made_during_a_full_recompute_holds(chat, provider):
    def correct_meanwhile(body):
        if OPENING in text_in(body):
            found = chat.server.dialog("GET", "test", "/facts?q=compass")["facts"]
            chat.server.dialog("PATCH", "test", f"/facts/{found[0]['id']}", {"text": "sold it"})
        return write(body)

    chat.change("compass", pinned=True)
    provider.summarise = correct_meanwhile
    chat.do("POST", "/summary", {"mode": "full"})
    assert "sold it" in chat.summary and LENT not in chat.summary


def test_a_change_whose_messages_changed_is_outdated_until_it_is_confirmed_or_dismissed(chat):
    chat.change("compass", text="lent Ines a brass compass")
    chat.change("miller", pinned=True)
    [opening] = [message for message in chat.do("GET", "/messages")["messages"] if message["content"] == OPENING]
    chat.do("PATCH", f"/messages/{opening['id']}", {"content": "Nothing to declare."})
    assert "compass" not in chat.play(1).summary and OWES not in chat.summary
    assert not re.search("silver|heirloom", str(rows(chat.server, recaps)))
    assert [fact["text"] for fact in chat.facts(among="outdated")] == ["lent Ines a brass compass", OWES]
    chat.change("compass", "outdated", removed=False)
    chat.remove("miller", "outdated")
    assert "brass compass" in chat.summary and OWES not in chat.summary
    assert chat.facts(among="outdated") == chat.facts(among="removed") == []


def test_the_lorebook_has_an_entry_for_each_subject_and_runs_no_macros(chat):
    chat.change("miller", text="says {{{setvar::a::1}}} to <USER>", pinned=True)
    entries = chat.do("GET", "/lorebook")["entries"]
    pinned, ilya, _ = entries.values()
    assert [(str(entry["uid"]), entry["position"]) for entry in entries.values()] == [(uid, 0) for uid in entries]
    assert (ilya["key"], ilya["content"], ilya["constant"]) == (
        ["Ilya", "heirloom", "keepsake"],
        f"Ilya: {LENT}",
        False,
    )
    assert pinned["constant"] and not re.search("{{|<USER>", pinned["content"])


def test_an_export_from_before_there_were_facts_still_imports(chat):
    def as_it_was(recap):
        kept = {name: recap[name] for name in ("text", "start", "end", "edited", "without", "witnessed")}
        return kept | {"parts": list(map(as_it_was, recap["parts"]))}

    file, texts = chat.do("GET", "/export"), [recap["text"] for recap in chat.do("GET", "/recaps")["recaps"]]
    old = json.dumps(file | {"recaps": list(map(as_it_was, file["recaps"]))}).encode()
    chat.do("DELETE", "")
    list(import_chats(chat.server.service.chats, OWNER, read_chats(old, "export.json")))
    assert chat.summary == "\n\n".join(texts) and chat.facts() == []
