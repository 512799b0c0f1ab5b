"""Search's terms now skip punctuation. Every chat starts unindexed, and the worker catches up."""

from alembic import op

revision = "0011"
down_revision = "0010"

DIALOGS, ENTRIES, POSTINGS = (f"storysofar_{name}" for name in ("dialogs", "entries", "postings"))


def upgrade() -> None:
    op.execute(f"UPDATE {DIALOGS} SET indexed_stamp = 0 WHERE indexed_stamp != 0")
    if op.get_bind().dialect.name == "postgresql":
        op.execute(f"TRUNCATE {ENTRIES}")
        return
    # The trigger would take the terms out one by one.
    op.execute(f"DROP TRIGGER {POSTINGS}_delete")
    op.execute(f"DELETE FROM {ENTRIES}")
    op.execute(f"INSERT INTO {POSTINGS} ({POSTINGS}) VALUES ('delete-all')")
    op.execute(
        f"CREATE TRIGGER {POSTINGS}_delete AFTER DELETE ON {ENTRIES} BEGIN "
        f"INSERT INTO {POSTINGS} ({POSTINGS}, rowid, terms) VALUES ('delete', old.id, spell_terms(old.terms)); END"
    )
