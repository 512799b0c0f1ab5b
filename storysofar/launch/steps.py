"""The steps before serving that need the store."""

import click

from storysofar.errors import Forbidden, Unavailable
from storysofar.launch.child import start_child
from storysofar.launch.plain_errors import PlainErrors
from storysofar.store.database import Database, StoreError, describe


@click.group()
def main() -> None:
    pass


@main.command("migrate", cls=PlainErrors)
@click.option("--refuse-foreign", is_flag=True)
def migrate_store(refuse_foreign: bool) -> None:
    from storysofar.store.migrate import migrate

    settings = start_child()
    migrate(settings, refuse_foreign)
    click.echo(describe(settings))


@main.command(cls=PlainErrors)
@click.argument("host")
def require_key(host: str) -> None:
    from storysofar.access.keys import key_required

    settings = start_child()
    try:
        guarded = key_required(settings, Database(settings))
    except StoreError:
        raise Unavailable(
            f"Cannot read the access keys ({describe(settings)}). Check DATABASE_URL and run `storysofar migrate`, "
            "or set STORYSOFAR_ACCESS_KEY. 无法读取访问密钥，请检查数据库。",
            "store_down",
        ) from None
    if not guarded:
        raise Forbidden(
            f"Anyone who can reach {host} could spend your money and read your chats. "
            "Set STORYSOFAR_ACCESS_KEY first, or run `storysofar up --lan`, which makes a key. "
            "对外监听前，请先设置 STORYSOFAR_ACCESS_KEY，或改用 `storysofar up --lan`。",
            "access_key_needed",
        )


if __name__ == "__main__":
    main()
