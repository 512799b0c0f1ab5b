import gc
import os
from functools import partial

import pytest

from tests.product import Product
from tests.providers.scripted import scripted
from tests.roleplayer import SMALL, Roleplayer, Scribe, through
from tests.servers import Command, Postgres, Redis, Up
from tests.stand_in import FullStandIn
from tests.store.cable import Cable

UNPREFIXED = ("DEEPSEEK_", "DATABASE_URL", "REDIS_URL")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def pytest_collection_finish():
    """Full collections walked every imported module, and took a tenth of the suite's time."""
    gc.freeze()
    gc.set_threshold(10_000)


def _no_skips_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"CI must run every test. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """No test may reach the developer's own key, database or data folder."""
    folder = tmp_path_factory.mktemp("settings")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("STORYSOFAR_", *UNPREFIXED)):
                patch.delenv(name)
        patch.setenv("STORYSOFAR_HOME", str(folder / "data"))
        patch.setenv("STORYSOFAR_ENV_FILE", str(folder / "absent.env"))
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        # Otherwise each process that a test starts would compile the whole product again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture
def provider():
    with FullStandIn() as stand_in:
        yield stand_in


@pytest.fixture
def server():
    """A provider that does what its `script` says."""
    with scripted() as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.initdb:
        pytest.skip("PostgreSQL is not installed (Debian: postgresql)")
    server = Postgres()
    server.start()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'test.db'}"
    else:
        with request.getfixturevalue("postgres").new_schema() as url:
            yield url


@pytest.fixture
def on_each_store(product, database_url):
    """Builds the product on SQLite, then on PostgreSQL. Each one built is like another process on that store."""
    return partial(product, database_url=database_url, budget_tokens=800, first_fold_tokens=0, recall_tokens=0)


@pytest.fixture
def no_waiting(monkeypatch):
    """Keys take effect at once, and chores run only when a test calls them."""
    monkeypatch.setattr("storysofar.access.keys.FRESH_SECONDS", 0)
    monkeypatch.setattr("storysofar.chores.sweep.do_chores", lambda chats: None)


@pytest.fixture
def cable(postgres):
    """A PostgreSQL database behind a connection that the test can cut or freeze."""
    with Cable(postgres.port) as cable:
        cable.url = postgres.new_database().replace(f":{postgres.port}/", f":{cable.port}/")
        yield cable


@pytest.fixture
def redis_server():
    if not Redis.program:
        pytest.skip("Redis is not installed (Debian: redis-server)")
    server = Redis()
    server.start()
    yield server
    server.stop()


@pytest.fixture
def launch(tmp_path, provider):
    """Starts any command against `provider`, on one temporary home: `launch("worker", REDIS_URL=url)`.

    A lower-case name is one of our settings (`budget_tokens=800`); any other is a variable. None unsets it.
    """
    started = []

    def start(*arguments, kind=Command, **settings):
        environment = {
            **os.environ,
            "DEEPSEEK_API_BASE": provider.url,
            "DEEPSEEK_API_KEY": provider.key,
            "PYTHONIOENCODING": "utf-8",
            "STORYSOFAR_HOME": tmp_path / "data",
            "STORYSOFAR_ENV_FILE": None,
            **{f"STORYSOFAR_{name.upper()}" if name.islower() else name: value for name, value in settings.items()},
        }
        started.append(kind(arguments, tmp_path, {k: str(v) for k, v in environment.items() if v is not None}))
        return started[-1].start()

    yield start
    for command in started:
        command.kill()
        print(command.output)  # pytest shows it if the test failed.


@pytest.fixture
def up(launch):
    """Runs the real `storysofar up` until it is ready: `up("--server", "waitress", budget_tokens=800)`."""
    return lambda *arguments, **settings: launch(*arguments, kind=Up, **settings)


@pytest.fixture
def product(provider, tmp_path):
    """Builds the product in this process: `product(budget_tokens=800)`. Two of them share one store."""
    built = []

    def build(**settings):
        built.append(Product(provider, tmp_path / "data", **settings))
        return built[-1]

    yield build
    for each in built:
        each.close()


@pytest.fixture
def player(product):
    """A proxied client. `player.product` is what it talks to, and `player.dialog()` the id of its last request."""

    def build(quirks=None, turns=0, seed=0, **settings):
        built, scribe = product(**SMALL | settings), Scribe()
        player = Roleplayer(through(built, scribe), scribe, quirks, seed)
        player.product, player.dialog = built, lambda: player.send.response.headers["X-Storysofar-Dialog"]
        for _ in range(turns):
            player.turn()
        return player

    return build
