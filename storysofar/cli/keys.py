"""The commands for access keys."""

import time

import click

from storysofar.cli.options import open_store, table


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

    with open_store(upgrade=False) as (service, _):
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

    with open_store(upgrade=False) as (service, _):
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

    with open_store(upgrade=False) as (service, _):
        keys.revoke_key(service.database, name)
    time.sleep(keys.FRESH_SECONDS)
    click.echo(f"Revoked: {name}")
