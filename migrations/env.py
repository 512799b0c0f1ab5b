"""Runs on the connection that `storysofar.store.migrate` hands over, inside its transaction."""

from alembic import context

from storysofar.store.models import PREFIX, VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
    include_name=lambda name, kind, _parents: kind != "table" or (name or "").startswith(PREFIX),
)
context.run_migrations()
