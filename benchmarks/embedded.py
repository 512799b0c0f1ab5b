"""The product inside a benchmark's own process, on a store of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flask.testing import FlaskClient

from storysofar.config.settings import Settings
from storysofar.errors import FoldFailed
from storysofar.folds.run_job import run_job
from storysofar.launch.service import Service
from storysofar.store import jobs
from storysofar.store.migrate import migrate
from web.app import create_app


@dataclass
class Embedded:
    service: Service
    client: FlaskClient
    failed_folds: int = 0

    def post(self, path: str, body: dict[str, Any], headers: dict[str, str] | None = None) -> Any:
        response = self.client.post(path, json=body, headers=headers, buffered=True)
        if response.status_code != 200:
            raise SystemExit(f"{path} answered HTTP {response.status_code}: {response.text[:500]}")
        return response.json

    def settle(self) -> None:
        """Runs the folds that are due, as a worker would between two turns."""
        with self.service.database.read() as connection:
            due = jobs.due_ids(connection)
        for id in due:
            try:
                run_job(self.service.chats, id, None)
            except FoldFailed:
                self.failed_folds += 1


@contextmanager
def embedded(settings: Settings) -> Iterator[Embedded]:
    with TemporaryDirectory() as home:
        apart = {"home": Path(home), "database_url": None, "redis_url": None, "access_key": None}
        settings = Settings(**dict(settings) | apart | {"unfolded_share": 0})
        migrate(settings)
        app = create_app(settings)
        service = app.extensions["storysofar"]
        service.chats.broker.announce = lambda id: None
        try:
            yield Embedded(service, app.test_client())
        finally:
            service.database.close()
