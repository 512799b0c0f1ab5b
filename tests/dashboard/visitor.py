"""A browser without scripts, on Flask's test client, and chats for it to look at."""

import json
import re
from html import unescape
from io import BytesIO
from urllib.parse import quote

from tests.product import prose, said

# Chinese, a space, a slash, and characters that mean something in a URL.
CHAT = "客栈 夜话/50% #1?"


class Visitor:
    def __init__(self, app, language="en"):
        self.client = app.app.test_client()
        self.headers = {"Accept-Language": language}

    def get(self, path, **options):
        return self.client.get(path, headers=self.headers, buffered=True, **options)

    def read(self, path):
        response = self.get(path)
        assert response.status_code == 200, response.text
        return response.text.replace("&#39;", "'")

    def post(self, path, **fields):
        page = self.get("/setup", follow_redirects=True).text
        fields = {"csrf_token": re.search(r'name="csrf_token" value="(.+?)"', page)[1], **fields}
        return self.client.post(path, data=fields, headers=self.headers, follow_redirects=True, buffered=True)

    def log_in(self, key):
        return self.post("/login", key=key)


class Player:
    """A chat app with one chat open: a preset, a persona and a card, and a greeting under a status panel."""

    def __init__(self, app, name="Maren", greeting="opens the door", after=(), **fields):
        self.app, self.after, self.fields = app, after, fields
        card = f"Name: {name}\n{name} keeps a lighthouse.\n{prose(f'Then {name} recalls')}"
        self.messages = [said("system", text) for text in (prose("Rules", 200), "Tomas is a surveyor.", card)]
        self.messages.append(
            said("assistant", f'<status>HP 9</status>\nRain. {name} {greeting}. {name} nods. "Tomas!"')
        )

    def say(self, *labels):
        """Returns the chat's id."""
        for label in labels:
            self.messages.append(said("user", prose(label)))
            if self.after:  # or the stand-in would echo the trailer, and give the same reply every time
                self.app.provider.reply = lambda body, label=label: prose(f"Reply to {label}")
            response = self.app.proxy([*self.messages, *self.after], **self.fields)
            self.messages.append(response.json["choices"][0]["message"])
        self.id = response.headers["X-Storysofar-Dialog"]
        return self.id


def field(page, name):
    """The value of the first field or button of this name."""
    return unescape(re.search(rf'name="{name}" value="(.*?)"', page)[1])


def upload(label, length=3):
    messages = [said(("user", "assistant")[at % 2], prose(f"{label}{at}")) for at in range(length)]
    return BytesIO(json.dumps(messages).encode()), f"{label}.json"


def play(app, turns, id=CHAT, words=""):
    for turn in range(turns):
        app.chat(f"{words}{prose(f'Turn{turn}')}", id)
        app.settle()


def folded(app, id=CHAT, words=""):
    """Gives the app a short chat with one chapter."""
    play(app, 4, id, words)
    app.dialog("POST", id, "/summary")
    app.settle()
    return app


def recaps_of(app, id=CHAT):
    return app.dialog("GET", id, "/recaps")["recaps"]


def at(action, id=CHAT):
    return f"/story/{action}/{quote(id)}" if action else f"/chats/{quote(id)}"


def pages_of(app, id=CHAT):
    """Every page about one chat."""
    actions = (
        "",
        "read",
        "facts",
        "rollback/1",
        "cost",
        "prompt",
        "versions",
        "version/1",
        "options",
        "erase",
        f"recap/{recaps_of(app, id)[0]['id']}",
    )
    return [at(action, id) for action in actions]
