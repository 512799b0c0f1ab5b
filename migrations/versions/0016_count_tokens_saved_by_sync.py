"""Each day counts the tokens that synced chats saved in calls that we never saw."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("storysofar_days", sa.Column("synced_tokens", sa.BigInteger, nullable=False, server_default="0"))
