"""Several end users on one key, who chat, pin, carry over and erase, also while a call is under way.

Every text has a marker of its own, and the summariser repeats each marker that it is shown.
"""

import itertools
import re
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from storysofar.store import models
from tests.files.test_restoring import bring, exported
from tests.product import prose, retold, said, text_in
from tests.steps import rows

pytestmark = pytest.mark.usefixtures("no_waiting")

MARKER = re.compile(r"zq\d+x")
# Each person's names, and the ways in which a request may give them.
SPELLINGS = {
    ("ann",): [{"user": "ann"}, {"user_id": "ann"}, {"safety_identifier": "ann"}, {"metadata": {"user_id": "ann"}}],
    ("ann", "shop"): [{"user": "shop", "user_id": "ann"}, {"user": "shop", "safety_identifier": "ann"}],
    ("bob", "shop"): [{"user": "shop", "user_id": "bob"}, {"user": "shop", "metadata": {"user_id": "bob"}}],
    ("42",): [{"user": 42}, {"user": "42"}],
    (): [{}],
}
PEOPLE = st.sampled_from([("ann",), ("ann",), *SPELLINGS])
KEPT = st.sampled_from(["ann", "42", "k"])
PICK = st.integers(0, 11)
TURNS = st.one_of(
    st.tuples(st.just("kept_turn"), PEOPLE.filter(bool), KEPT, PICK),
    st.tuples(st.just("proxied_turn"), PEOPLE, st.sampled_from(["main", None]), PICK),
)
CHANGES = st.one_of(
    st.tuples(st.sampled_from(["pin", "erase_chat", "erase_message", "erase_message"]), PICK),
    st.tuples(st.just("carry"), PICK, KEPT),
    st.tuples(st.just("erase_user"), st.sampled_from(["ann", "bob", "shop", "42"])),
)


@dataclass(eq=False)
class Chat:
    person: tuple
    id: str | None = None  # of a kept one
    history: list = field(default_factory=lambda: [said("system", "Be Odo."), said("assistant", "Welcome.")])
    messages: list = field(default_factory=list)  # their markers
    pins: list = field(default_factory=list)


class People(RuleBasedStateMachine):
    numbers = itertools.count()

    def __init__(self, app):
        super().__init__()
        self.app, self.chats, self.owners, self.erased = app, {}, {}, set()
        self.meanwhile, self.failures, self.folding = None, [], None
        app.provider.reply = lambda body: self.answering(body, prose(f"Reply{next(self.numbers)}"))
        app.provider.summarise = lambda body: self.answering(body, retold(body, " ".join(self.markers_in(body))))

    @rule(turn=TURNS, times=st.integers(1, 4))
    def talk(self, turn, times):
        for _ in range(times):
            self.do(turn)

    @rule(change=CHANGES)
    def change(self, change):
        self.do(change)

    @rule(turn=TURNS, other=CHANGES | TURNS)
    def slow_turn(self, turn, other):
        # One client does not send two turns of one proxied chat at once.
        self.meanwhile = None if turn[:2] == other[:2] else other
        self.do(turn)
        self.meanwhile = None

    @rule(pick=PICK, other=st.none() | CHANGES)
    def fold(self, pick, other):
        if id := self.id_of(self.pick(pick)):
            self.call("POST", f"/dialog/{id}/summary")
            self.meanwhile = other
            self.app.settle()
            self.meanwhile = None

    @rule(pick=PICK)
    def restore_from_an_export(self, pick):
        if id := self.id_of(self.pick(pick)):
            data = exported(self.app, id)
            self.call("DELETE", f"/dialog/{id}")
            bring(self.app, data)

    @invariant()
    def nothing_erased_is_stored(self):
        assert not self.failures, self.failures
        for table in models.metadata.sorted_tables:
            held = b" ".join(
                value if isinstance(value, bytes) else str(value).encode()
                for row in rows(self.app, table)
                for value in row
            )
            assert not self.erased & set(MARKER.findall(held.decode("latin-1"))), table.name

    def teardown(self):
        self.app.settle()
        for dialog in self.call("GET", "/dialogs?limit=100").json["dialogs"]:
            self.call("DELETE", f"/dialog/{dialog['id']}")

    def do(self, action):
        getattr(self, action[0])(*action[1:])

    def call(self, method, path, json=None, headers=None, **options):
        client = self.app.app.test_client()
        response = client.open(path, method=method, json=json, headers=headers, buffered=True, **options)
        assert response.status_code < 500, response.text
        return response

    def markers_in(self, body):
        return dict.fromkeys(MARKER.findall(text_in(body)))

    def answering(self, body, answer):
        """Runs in the provider's thread, while the call waits."""
        try:
            markers = self.markers_in(body).keys()
            assert len({self.owners[marker] for marker in markers}) <= 1, "one prompt has two people's text"
            assert not markers & self.erased, "erased text was sent"
            action, self.meanwhile = self.meanwhile, None
            if action:
                self.do(action)
        except Exception as failure:
            self.failures.append(failure)
        return answer

    def text(self, person):
        self.owners[marker := f"zq{next(self.numbers)}x"] = person
        return marker, prose(marker)

    def pick(self, pick):
        held = [chat for chat in self.chats.values() if chat.messages]
        return held[-1 - pick % len(held)] if held else None

    def id_of(self, chat):
        """None while its first turn is under way."""
        found = chat and self.call("GET", f"/dialogs?q={chat.messages[0]}").json["dialogs"]
        return found[0]["id"] if found else None

    def kept_turn(self, person, id, pick):
        marker, text = self.text(person)
        fields = SPELLINGS[person][pick % len(SPELLINGS[person])]
        path, body = "/chat", {"dialog_id": id, "params": fields} | ({"memory": "m"} if pick % 2 else {})
        if len(person) == 1 and pick > 5:
            path, body = (
                ("/api/chat", {"user_id": id}) if id in person else (path, {"dialog_id": id, "user": person[0]})
            )
        before = self.chats.get(id)
        is_theirs = before is None or before.person == person
        self.chats[marker] = under_way = Chat(person, pins=[marker])  # erasing the user erases this too
        status = self.call("POST", path, body | {"message": text}).status_code
        was_erased = self.chats.pop(marker, None) is not under_way
        assert is_theirs or status == 409
        if status == 200:
            assert not was_erased and self.chats.setdefault(id, Chat(person, id)).person == person
            self.chats[id].messages.append(marker)

    def proxied_turn(self, person, name, pick):
        memory = {"X-Storysofar-Memory": "m"} if pick < 9 else {}
        name = name and f"{name}{len(memory)}"  # an export does not say which memory its client named
        chat = self.chats.setdefault((person, name, bool(memory)), Chat(person))
        marker, text = self.text(person)
        chat.messages.append(marker)
        chat.history.append(said("user", text))
        body = {"messages": chat.history} | SPELLINGS[person][pick % len(SPELLINGS[person])]
        response = self.call(
            "POST", "/v1/chat/completions", body, memory | ({"X-Storysofar-Dialog": name} if name else {})
        )
        chat.history.append(response.json["choices"][0]["message"])
        if chat in self.chats.values():
            assert len(self.call("GET", f"/dialogs?q={marker}").json["dialogs"]) == 1, "the turn was not stored"

    def pin(self, pick):
        if id := self.id_of(chat := self.pick(pick)):
            marker, text = self.text(chat.person)
            chat.pins.append(marker)
            assert self.call("POST", f"/dialog/{id}/pins", {"text": text}).status_code < 300

    def carry(self, pick, id):
        source = (chat := self.pick(pick)) and chat.person and self.id_of(chat)
        if source and self.call("POST", f"/dialog/{id}/carry", {"source": source}).status_code == 200:
            assert self.chats.setdefault(id, Chat(chat.person, id)).person == chat.person

    def erase_message(self, pick):
        if (chat := self.pick(pick)) and chat.id and len(chat.messages) > 1:
            marker, path = chat.messages.pop(1 + pick % (len(chat.messages) - 1)), f"/dialog/{chat.id}/messages"
            listed = self.call("GET", f"{path}?limit=100").json["messages"]
            [id] = [message["id"] for message in listed if marker in message["content"]]
            edit = ("PATCH", f"{path}/{id}", {"content": prose("Removed")})
            assert self.call(*(edit if pick % 2 else ("DELETE", f"{path}/{id}"))).status_code == 200
            self.erased.add(marker)

    def erase_chat(self, pick):
        if id := self.id_of(chat := self.pick(pick)):
            assert self.call("DELETE", f"/dialog/{id}").status_code == 200
            self.forget(lambda each: each is chat)

    def erase_user(self, name):
        self.call("DELETE", f"/users/{name}")
        self.forget(lambda chat: name in chat.person)

    def forget(self, is_erased):
        for key, chat in list(self.chats.items()):
            if is_erased(chat):
                self.erased |= {*self.chats.pop(key).messages, *chat.pins}


def run(app, **limits):
    limits = settings(phases=[Phase.generate], deadline=None, suppress_health_check=HealthCheck, **limits)
    run_state_machine_as_test(lambda: People(app), settings=limits)


SMALL = {"budget_tokens": 800, "first_fold_tokens": 0, "rate_limit": 0}


def test_no_text_crosses_to_another_owner_or_outlives_its_erasure(product, database_url):
    run(product(database_url=database_url, **SMALL), max_examples=2, stateful_step_count=14, derandomize=True)


@pytest.mark.slow
def test_nor_does_it_in_many_fresh_runs(product, database_url):
    run(product(database_url=database_url, **SMALL), max_examples=20, stateful_step_count=40)
