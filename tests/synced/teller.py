"""A client that tells its story as docs/sync.md describes, applies each plan, and audits the prompt that results."""

import itertools
import re

from tests.product import prose, text_in

LABEL, RECAP = re.compile(r"\bM\d+\b"), re.compile(r"\bR\d+\b")


class Writer:
    """Writes recaps, and remembers which messages each one's writer saw."""

    def __init__(self, provider):
        self.saw, self.labels = {}, itertools.count()
        provider.summarise = self._recap

    def _recap(self, body):
        text = text_in(body)
        seen = set(LABEL.findall(text)).union(*(self.saw[name] for name in RECAP.findall(text)))
        self.saw[name := f"R{len(self.saw)}"] = seen
        return f"<recap>{prose(name, 25)}</recap>"


class Teller:
    def __init__(self, app, writer=None, id="tale", headers=None, **fields):
        self.app, self.writer, self.id = app, writer or Writer(app.provider), id
        self.headers, self.fields = headers, fields
        self.messages, self.told, self.answer = [self.write("assistant")], [], None

    def write(self, role, words=60):
        name = "Tomas" if role == "user" else "Maren"
        return {"role": role, "name": name, "content": prose(f"M{next(self.writer.labels)}", words)}

    def branch(self, id, keep, **fields):
        other = Teller(self.app, self.writer, id, self.headers, **fields)
        other.messages = self.messages[:keep]
        return other

    def play(self, turns):
        for _ in range(turns):
            self.say()
        return self

    def say(self, words=None):
        self.messages.append(self.write("user", 20) | ({"content": words} if words else {}))
        prompt = self.sync()
        self.messages.append(self.write("assistant"))
        assert (failures := self.app.settle()) == [], failures
        return prompt

    def post(self, **body):
        return self.app.call("POST", f"/dialog/{self.id}/sync", self.fields | body, self.headers)

    def sync(self, **fields):
        """Sends what has changed, and returns the prompt's texts."""
        keep = len(
            list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(self.told, self.messages, strict=False)))
        )
        changes = {"since": self.answer["cursor"], "keep": keep} if self.answer else {}
        response = self.post(messages=self.messages[keep:], **changes, **fields)
        if response.status_code == 409 and response.json["error"]["code"] == "out_of_sync":
            response = self.post(messages=self.messages, **fields)
        assert response.status_code == 200, response.text
        self.answer, self.told = response.json, list(self.messages)
        return [message["content"] for message in self.prompt()]

    def prompt(self):
        omitted, prompt = {at for run in self.answer["omit"] for at in range(*run)}, []
        for at, message in enumerate([*self.told, {"hidden": True}]):
            prompt += [{"role": "user", "content": new["text"]} for new in self.answer["insert"] if new["before"] == at]
            if at not in omitted and not message.get("hidden"):
                prompt.append({"role": message["role"], "content": message["content"][: message.get("sent_length")]})
        return prompt

    def audit(self):
        """No gap, and nothing stale."""
        text, remembered = "\n".join(message["content"] for message in self.prompt()), self.answer["remember_hidden"]
        story = [message["content"].split()[0] for message in self.told if remembered or not message.get("hidden")]
        known = set(LABEL.findall(text)).union(*(self.writer.saw[name] for name in RECAP.findall(text)))
        assert known == set(story)
        assert LABEL.findall(text) == [label for label in story if f"{label} " in text]
