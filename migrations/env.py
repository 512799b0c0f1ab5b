"""Runs on the connection that `storysofar.store.migrate` hands over, inside its transaction."""

from alembic import context

from storysofar.store.models import POSTINGS, PREFIX, VERSION_TABLE, metadata


def is_in_models(name: str | None, kind: str, _parents: object) -> bool:
    return not (name or "").startswith(POSTINGS) and (kind != "table" or (name or "").startswith(PREFIX))


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
    include_name=is_in_models,
)
context.run_migrations()
