"""A client whose requests are read against its one chat, with no store."""

from dataclasses import replace

from storysofar.memory.dialog import Dialog, Kind, LastRequest
from storysofar.memory.message import Message
from storysofar.memory.recognise.match import Rules, recognise
from tests.product import prose

CARD = Message.said("system", "You keep a lighthouse.")


def user(label, words=12):
    return Message.said("user", prose(label, words))


def reply(label, words=12):
    return Message.said("assistant", prose(label, words))


def exchanges(count, name=""):
    return [said(f"{name}{said.__name__} {number}") for number in range(count) for said in (user, reply)]


class Client:
    def __init__(self, turns=0, head=(CARD,)):
        self.dialog, self.head, self.history, self.turns = Dialog(1, "owner", "test", Kind.NAMED, 1), head, [], 0
        for _ in range(turns):
            self.turn()

    def read(self, *request):
        """The chat stays as it is."""
        return recognise(self.dialog, request, Rules(budget=10_000))

    def turn(self, words=None, trailer=(), window=None):
        self.turns += 1
        self.history.append(words or user(f"Words {self.turns}"))
        request = [*self.history[-window if window else 0 :], *trailer]
        self.history.append(reply(f"Reply {self.turns}"))
        return self.send(request, self.history[-1])

    def send(self, after_head, answer):
        match = self.read(*self.head, *after_head)
        story, last = match.transcript.extended([answer]), LastRequest(tuple(match.head))
        self.dialog = replace(self.dialog, transcript=story, asleep=match.asleep, habits=match.habits, last=last)
        return match
