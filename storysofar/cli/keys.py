"""The commands for access keys."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from storysofar.cli.options import table

if TYPE_CHECKING:
    from storysofar.launch.service import Service


@click.group()
def key() -> None:
    """Manage access keys. Each sees only its own chats, jobs and bills."""


@key.command()
@click.argument("name")
@click.option("--replace", is_flag=True, help="Give this name a new key. Its chats stay, and its old key stops.")
def add(name: str, replace: bool) -> None:
    """Make a key and print it, once.

    From then on every request needs a key. The name `owner` has the chats from before the first key.
    """
    from storysofar.access import keys

    with _service() as service:
        was_open = not keys.key_required(service.settings, service.database)
        new = keys.add_key(service.database, name, replace)
    time.sleep(keys.FRESH_SECONDS)
    click.echo(new)
    click.echo("Copy it now: only its hash is stored.", err=True)
    if was_open and name != keys.OWNER:
        click.echo("Every request now needs a key. For your own chats, run `storysofar key add owner`.", err=True)


@key.command("list")
def list_() -> None:
    """List the keys by name."""
    from storysofar.store.access import read_keys
    from storysofar.store.ledger import day_of

    with _service() as service:
        found = service.database.query(read_keys)
    rows = [
        (each.tenant, day_of(each.created_at), f"revoked {day_of(each.revoked_at)}" if each.revoked_at else "active")
        for each in found
    ]
    if rows:
        click.echo(table(["name", "added", "state"], rows))
    else:
        click.echo("No key has been added. Make one with `storysofar key add NAME`.", err=True)


@key.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Stop a key. Its chats stay."""
    from storysofar.access import keys

    with _service() as service:
        keys.revoke_key(service.database, name)
    time.sleep(keys.FRESH_SECONDS)
    click.echo(f"Revoked: {name}")


@contextmanager
def _service() -> Iterator["Service"]:
    from storysofar.config.settings import load_settings
    from storysofar.launch.service import Service
    from storysofar.store.database import StoreError, describe
    from storysofar.store.migrate import migrate

    settings = load_settings()
    if not settings.database_url:
        migrate(settings)
    service = Service(settings)
    try:
        yield service
    except StoreError:
        message = f"Cannot use the database ({describe(settings)}). Check DATABASE_URL, and run `storysofar migrate`."
        raise click.ClickException(message) from None
    finally:
        service.database.close()
