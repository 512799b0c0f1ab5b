"""A chapter lists facts, and a volume names those that it carries. Older recaps have none."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

RECAPS = "storysofar_recaps"


def upgrade() -> None:
    op.add_column(RECAPS, sa.Column("facts", sa.Text, nullable=False, server_default="[]"))
    op.add_column(RECAPS, sa.Column("carried", sa.Text, nullable=False, server_default=""))
