"""The steps before serving that need the store."""

from collections.abc import Iterator
from contextlib import contextmanager

import click
from sqlalchemy.exc import DBAPIError

from storysofar.cli.options import PlainErrors
from storysofar.errors import Forbidden, Unavailable
from storysofar.launch.child import start_child
from storysofar.settings import Settings
from storysofar.store.database import describe


@click.group()
def main() -> None:
    pass


@main.command("migrate", cls=PlainErrors)
@click.option("--refuse-foreign", is_flag=True)
def migrate_store(refuse_foreign: bool) -> None:
    from storysofar.store.migrate import migrate

    with _store() as settings:
        migrate(settings, refuse_foreign)
    click.echo(describe(settings))


@main.command(cls=PlainErrors)
@click.argument("host")
def require_key(host: str) -> None:
    from storysofar.access import key_required
    from storysofar.service import Service

    with _store() as settings:
        if not key_required(Service(settings)):
            raise Forbidden(
                f"Anyone who can reach {host} could spend your money and read your chats. "
                "Set STORYSOFAR_ACCESS_KEY first. 对外监听前，请先设置 STORYSOFAR_ACCESS_KEY。",
                "access_key_needed",
            )


@contextmanager
def _store() -> Iterator[Settings]:
    settings = start_child()
    try:
        yield settings
    except DBAPIError as error:
        raise Unavailable(
            f"Cannot use {describe(settings)} ({type(error.orig).__name__}). Check DATABASE_URL, and that the "
            "database is running and migrated. 无法使用数据库，请检查 DATABASE_URL。",
            "store_unavailable",
        ) from None


if __name__ == "__main__":
    main()
