"""Whatever happens to a chat, no fact is stale and no change of the user's is lost without a word."""

import itertools
import random
import re

import pytest

from storysofar.access.keys import OWNER
from storysofar.demo.completions import simulated_recap
from storysofar.files.importing import import_chats
from storysofar.store.models import recaps
from tests.files.samples import read_chats
from tests.product import prose, said, text_in
from tests.steps import rows

ITEM = re.compile(r"item\d+")
ADDRESS = "wren@example.com"


def write(body):
    """One fact for each item that the messages name."""
    if "<facts>" not in body["messages"][-1]["content"]:
        return simulated_recap(body)
    items = dict.fromkeys(ITEM.findall(re.sub(r"(?s)<(story_so_far|recalled)>.*?</\1>", "", text_in(body))))
    facts = [f"- {item}: {prose(item + ' has', 9)} {ADDRESS} | cue{item}" for item in items]
    return "\n".join(["<recap>They passed the harbour lamp and the river.<facts>", *facts, "</facts></recap>"])


class Game:
    """Plays a chat whose messages we keep. `changes` are what the user has done to facts, by subject."""

    def __init__(self, app, seed):
        self.app, self.dice, self.numbers, self.id = app, random.Random(seed), itertools.count(), "tale"
        self.changes, self.shaken, self.history, self.undo_to = {}, set(), [], None
        app.provider.reply, app.provider.summarise = lambda body: self.words(8), write
        self.say("Hello.")

    def words(self, length=110):
        return prose(f"item{next(self.numbers)}", length)

    def do(self, method, action="", json=None):
        return self.app.dialog(method, self.id, action, json)

    def say(self, text):
        self.app.chat(text, self.id)

    def messages(self):
        return self.do("GET", "/messages?limit=200")["messages"]

    def turn(self):
        self.say(self.words())

    def swipe(self):
        self.app.ok("POST", "/chat", {"dialog_id": self.id, "regenerate": True})

    def edit(self):
        self.do("PATCH", f"/messages/{self.dice.choice(self.messages()[2:])['id']}", {"content": self.words()})
        self.story_changed()

    def story_changed(self):
        self.shaken |= set(self.changes)
        self.undo_to = None

    def mend(self):
        listed = self.do("GET", "/facts")
        if facts := [fact for fact in listed["facts"] if fact["subject"] not in self.changes]:
            fact = self.dice.choice(facts)
            change = self.dice.choice([{"text": f"mended{next(self.numbers)}."}, {"pinned": True}, {"removed": True}])
            self.undo_to = listed["version"], dict(self.changes)
            self.changes[fact["subject"]] = self.do("PATCH", f"/facts/{fact['id']}", change)

    def roll_back(self):
        if self.undo_to:
            version, self.changes = self.undo_to
            self.do("POST", "/rollback", {"version": version})

    def rewrite(self):
        if facts := self.do("GET", "/facts")["facts"]:
            self.do("POST", f"/recaps/{self.dice.choice(facts)['recap_id']}/rewrite")

    def recompute(self):
        self.do("POST", "/summary", {"mode": "full"})

    def export_erase_import(self):
        def state():
            listed = self.do("GET", "/facts")
            facts = [fact | {"id": 0, "recap_id": 0} for fact in listed["facts"] + listed["removed"]]
            return facts, self.do("GET", "/summary")

        before, data = state(), self.app.call("GET", f"/dialog/{self.id}/export").data
        outdated = {fact["subject"] for fact in self.do("GET", "/facts")["outdated"]}
        for dialog in self.app.ok("GET", "/dialogs")["dialogs"]:
            self.app.dialog("DELETE", dialog["id"])
        assert rows(self.app, recaps) == []
        list(import_chats(self.app.service.chats, OWNER, read_chats(data, "export.json")))
        assert state() == before
        self.changes, self.undo_to = {item: fact for item, fact in self.changes.items() if item not in outdated}, None

    def carry(self):
        [pin] = self.app.dialog("POST", f"heir{next(self.numbers)}", "/carry", {"source": self.id})["pins"]
        listed = self.do("GET", "/facts")
        assert all(fact["text"] in pin["text"] for fact in listed["facts"] if fact["in_prompt"])
        gone = listed["removed"] + [fact for fact in listed["outdated"] if fact["original"]]
        assert not any(fact["text"] in pin["text"] for fact in gone)

    def check(self):
        listed, summary = self.do("GET", "/facts"), self.do("GET", "/summary")["cached_summary"] or ""
        story = set(ITEM.findall(str(self.messages())))
        assert {fact["subject"] for fact in listed["facts"]} | set(ITEM.findall(summary)) <= story
        assert ADDRESS not in str(listed) and "cueitem" not in summary
        assert all((fact["text"] in summary) == fact["in_prompt"] for fact in listed["facts"])
        outdated = {fact["subject"] for fact in listed["outdated"]}
        assert outdated <= self.shaken
        for item, change in self.changes.items():
            now = [fact["text"] for fact in listed["facts"] if fact["subject"] == item]
            if change["removed"]:
                assert now == [] or item in self.shaken
            elif item not in outdated:
                assert now == [change["text"]] and change["text"] in summary

    def play(self, steps):
        others = [self.swipe, self.edit, self.roll_back, self.rewrite, self.recompute, self.export_erase_import]
        actions = [self.turn] * 5 + [self.mend] * 5 + [*others, self.carry]
        for action in [self.turn] * 8 + [*itertools.chain(*(self.dice.sample(actions, 17) for _ in range(steps)))]:
            action()
            assert self.app.settle() == []
            self.check()


class SyncedGame(Game):
    """The client holds the messages, and its swipes are branches half of the time."""

    def sync(self, **fields):
        self.do("POST", "/sync", {"messages": self.history, **fields})

    def say(self, text):
        self.history += [said("assistant", self.words(8)), said("user", text)]
        self.sync()

    def swipe(self):
        self.history[-2] = said("assistant", self.words(8))
        if self.dice.random() < 0.5:
            return self.sync()
        parent, self.id, self.undo_to = self.id, f"branch{next(self.numbers)}", None
        outdated = {fact["subject"] for fact in self.app.dialog("GET", parent, "/facts")["outdated"]}
        self.changes = {item: fact for item, fact in self.changes.items() if item not in outdated}
        return self.sync(parent=parent)

    def edit(self):
        self.dice.choice(self.history[2:])["content"] = self.words()
        self.sync()
        self.story_changed()


@pytest.mark.parametrize("game", [Game, SyncedGame])
@pytest.mark.parametrize(("seed", "steps"), [(0, 1), *(pytest.param(n, 3, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_facts_and_the_users_changes_follow_the_story(product, game, seed, steps):
    game(product(budget_tokens=800, mask=True), seed).play(steps)
