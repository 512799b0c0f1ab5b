"""Opens the store for a command that works on it directly."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from storysofar.service import Service


def open_store(key_name: str | None) -> tuple["Service", str]:
    """The service on an up-to-date store, and the tenant that `key_name` stands for."""
    from storysofar.access import OWNER
    from storysofar.service import Service
    from storysofar.settings import load_settings
    from storysofar.store.keys import read_keys
    from storysofar.store.migrate import migrate

    settings = load_settings()
    migrate(settings, refuse_foreign=True)
    service = Service(settings)
    click.get_current_context().call_on_close(service.database.close)
    if key_name not in (None, OWNER, *(key.tenant for key in service.database.query(read_keys))):
        raise click.ClickException(f"No key is named {key_name}. See `storysofar key list`.")
    return service, key_name or OWNER
