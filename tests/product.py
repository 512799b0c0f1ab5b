"""The product inside the test's own process: quick to start, and its jobs run when the test says so."""

import random
import sqlite3
import threading
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import quote
from weakref import WeakSet

from flask import Flask
from sqlalchemy import Engine, event
from werkzeug.routing import Map

from storysofar.chores.sweep import sweep
from storysofar.config.settings import Settings
from storysofar.demo.completions import simulated_recap
from storysofar.errors import FoldFailed
from storysofar.folds.run_job import run_job
from storysofar.memory.message import text_of
from storysofar.store.migrate import migrate
from web.app import create_app

WORDS = (
    "river lamp harbour stone window letter morning salt rope garden winter candle market bridge forest copper "
    "meadow thunder ladder basket shadow village orchard feather kettle mirror valley anchor blanket chimney"
)


def prose(label, words=60):
    """Filler that starts with its label, and is the same for the same label."""
    return f"{label} {' '.join(random.Random(label).choices(WORDS.split(), k=words))}."


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def text_in(body):
    """All the text of a request that reached the provider."""
    return "\n".join(map(text_of, body["messages"]))


def retold(body, words):
    """A summariser's answer that holds these words, and is about its source as well."""
    return simulated_recap(body).replace("(Simulated)", words)


@cache
def _empty_store():
    with TemporaryDirectory() as folder:
        migrate(Settings(home=folder))
        return (Path(folder) / "storysofar.db").read_bytes()


class _GuardedCursor(sqlite3.Cursor):
    """At the driver, so that it also sees the statements that go round SQLAlchemy."""

    def execute(self, statement, *values):
        return super().execute(self._checked(statement), *values)

    def executemany(self, statement, rows):
        return super().executemany(self._checked(statement), rows)

    def _checked(self, statement):
        is_write = statement.startswith(("INSERT", "UPDATE", "DELETE"))
        assert self.connection.in_transaction or not is_write, "a write through read()"
        # No test can cut the power, so none need wait for the disk.
        return "PRAGMA synchronous = OFF" if statement.startswith("PRAGMA synchronous =") else statement


class _GuardedConnection(sqlite3.Connection):
    def cursor(self):
        return super().cursor(_GuardedCursor)

    def execute(self, *statement):
        return self.cursor().execute(*statement)


_guarded = WeakSet()


@event.listens_for(Engine, "do_connect")
def _guard(dialect, record, arguments, options):
    if dialect in _guarded:
        options["factory"] = _GuardedConnection


_routes = set()


@cache
class _SharedRoutes(Map):
    """Every app has the same routes, and compiling them was most of the time that it took to build one."""

    def add(self, rule):
        if (route := (rule.rule, rule.endpoint, *sorted(rule.methods))) not in _routes:
            _routes.add(route)
            super().add(rule)


class Product:
    """The Flask app and a worker's rounds, against `provider` over real HTTP. Takes any setting by its field name."""

    def __init__(self, provider, home, **settings):
        self.provider = provider
        self.settings = Settings(**{"api_base": provider.url, "api_key": provider.key, "home": home, **settings})
        if self.settings.database_url:
            migrate(self.settings)
        elif not (store := Path(home) / "storysofar.db").exists():
            self.settings.make_home()
            store.write_bytes(_empty_store())
        with patch.object(Flask, "url_map_class", staticmethod(_SharedRoutes)):
            self.app = create_app(self.settings)
        self.service = self.app.extensions["storysofar"]
        if self.service.database.embedded:
            _guarded.add(self.service.database.engine.dialect)
            self.service.database.engine.dispose()  # of any connection that is not guarded
        self.announced = []
        self.service.chats.broker.announce = self.announced.append
        self.client = self.app.test_client()

    def close(self):
        for thread in threading.enumerate():
            if thread.name == "chores":
                thread.join()
        self.service.database.close()

    def call(self, method, path, json=None, headers=None, **options):
        """A whole request, with the owner's key if there is one."""
        key = self.settings.access_key
        own = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        return self.client.open(path, method=method, json=json, headers=own | (headers or {}), buffered=True, **options)

    def ok(self, method, path, json=None, headers=None):
        response = self.call(method, path, json, headers)
        assert response.status_code < 300, response.text
        return response.json

    def dialog(self, method, id, action="", json=None):
        return self.ok(method, f"/dialog/{quote(id)}{action}", json)

    def chat(self, message, dialog_id="test", **fields):
        return self.ok("POST", "/chat", {"dialog_id": dialog_id, "message": message, **fields})

    def proxy(self, messages, headers=None, **fields):
        response = self.call("POST", "/v1/chat/completions", {"messages": messages, **fields}, headers)
        assert response.status_code == 200, response.text
        return response

    def settle(self):
        """Runs the due jobs, as a worker would. Returns the reasons of those that failed."""
        failures = []
        while due := sweep(self.service.chats):
            for job_id in due:
                try:
                    run_job(self.service.chats, job_id, "task")
                except FoldFailed as failure:
                    failures.append(str(failure))
        return failures

    @property
    def sent(self):
        """The text of the last chat call that the provider got."""
        return text_in(self.provider.chat_calls[-1])
