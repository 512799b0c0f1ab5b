"""Search gets an inverted index. Every chat starts unindexed, and the worker catches up."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

DIALOGS, PAGES, ENTRIES, POSTINGS = (f"storysofar_{name}" for name in ("dialogs", "pages", "entries", "postings"))


def upgrade() -> None:
    op.drop_table("storysofar_terms")
    op.drop_index(f"{PAGES}_dialog_ix", PAGES)
    op.execute(f"ALTER TABLE {PAGES} DROP COLUMN indexed_hashes")
    op.add_column(DIALOGS, sa.Column("indexed_stamp", sa.Integer, nullable=False, server_default="0"))
    for name, columns, where in (
        ("indexed_stamp", ["indexed_stamp"], "indexed_stamp != story_stamp + options_stamp AND NOT dormant"),
        ("memory_seen_at", ["tenant", "memory", "seen_at"], "memory IS NOT NULL"),  # for listing a memory's chats
    ):
        only = sa.text(where)
        op.create_index(f"{DIALOGS}_{name}_ix", DIALOGS, columns, sqlite_where=only, postgresql_where=only)
    number = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        ENTRIES,
        sa.Column("id", number, primary_key=True),
        sa.Column("dialog", number, nullable=False),
        sa.Column("messages", sa.LargeBinary, nullable=False),
        sa.Column("terms", sa.LargeBinary().with_variant(sa.ARRAY(sa.Integer), "postgresql"), nullable=False),
        sa.PrimaryKeyConstraint("id", name=f"{ENTRIES}_pk"),
        sa.ForeignKeyConstraint(["dialog"], [f"{DIALOGS}.pk"], name=f"{ENTRIES}_dialog_fk", ondelete="CASCADE"),
    )
    op.create_index(f"{ENTRIES}_dialog_ix", ENTRIES, ["dialog"])
    if op.get_bind().dialect.name == "postgresql":
        # Every look-up reads all of the pending list, which may otherwise grow to 4 MB.
        op.execute(f"CREATE INDEX {POSTINGS} ON {ENTRIES} USING gin (terms) WITH (gin_pending_list_limit = 256)")
        return
    op.execute(
        f"CREATE VIRTUAL TABLE {POSTINGS} USING fts5(terms, content='', detail=none, columnsize=0, tokenize=ascii)"
    )
    op.execute(
        f"CREATE TRIGGER {POSTINGS}_insert AFTER INSERT ON {ENTRIES} BEGIN "
        f"INSERT INTO {POSTINGS} (rowid, terms) VALUES (new.id, spell_terms(new.terms)); END"
    )
    op.execute(
        f"CREATE TRIGGER {POSTINGS}_delete AFTER DELETE ON {ENTRIES} BEGIN "
        f"INSERT INTO {POSTINGS} ({POSTINGS}, rowid, terms) VALUES ('delete', old.id, spell_terms(old.terms)); END"
    )
