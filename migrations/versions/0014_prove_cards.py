"""A chat's card is either proven or a guess. Until now all were guesses, and the worker now checks each by its head."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

DIALOGS = "storysofar_dialogs"


def upgrade() -> None:
    for name in ("card_proof", "head_hash"):
        op.add_column(DIALOGS, sa.Column(name, sa.Text()))
    # A card is that of its first chat with a head.
    op.execute(
        f"""
        UPDATE {DIALOGS} SET card_proof = 'head' WHERE pk IN (
            SELECT pk FROM (
                SELECT pk, row_number() OVER (PARTITION BY tenant, card ORDER BY created_at) AS place
                FROM {DIALOGS} WHERE card != '' AND length(head) > 0 AND NOT dormant
            ) AS ranked WHERE place = 1
        )
        """
    )
    op.create_index(f"{DIALOGS}_tenant_head_hash_created_at_ix", DIALOGS, ["tenant", "head_hash", "created_at"])
    unnamed, where = f"{DIALOGS}_created_at_ix", sa.text("head_hash IS NULL AND length > 2 AND NOT dormant")
    op.drop_index(unnamed, DIALOGS)
    op.create_index(unnamed, DIALOGS, ["created_at"], sqlite_where=where, postgresql_where=where)
