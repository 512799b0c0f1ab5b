"""Create the first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "storysofar_calls",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("dialog", NUMBER, nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("hit", sa.Integer(), nullable=False),
        sa.Column("miss", sa.Integer(), nullable=False),
        sa.Column("output", sa.Integer(), nullable=False),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.Column("usd", sa.Double(), nullable=True),
        sa.Column("cny", sa.Double(), nullable=True),
        sa.Column("direct_usd", sa.Double(), nullable=True),
        sa.Column("direct_cny", sa.Double(), nullable=True),
        sa.Column("direct_tokens", sa.Integer(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("cause", sa.Text(), nullable=True),
        sa.Column("line", sa.Text(), nullable=True),
        sa.Column("lost_tokens", sa.Integer(), nullable=False),
        sa.Column("lost_usd", sa.Double(), nullable=True),
        sa.Column("lost_cny", sa.Double(), nullable=True),
        sa.Column("added_ms", sa.Double(), nullable=False),
        sa.Column("total_ms", sa.Double(), nullable=False),
        sa.Column("swipe", sa.Boolean(), nullable=False),
        sa.Column("unfolded", sa.Boolean(), nullable=False),
        sa.Column("rating", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("storysofar_calls_pk")),
    )
    with op.batch_alter_table("storysofar_calls", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("storysofar_calls_dialog_ix"), ["dialog"], unique=False)
        batch_op.create_index(batch_op.f("storysofar_calls_tenant_at_ix"), ["tenant", "at"], unique=False)

    op.create_table(
        "storysofar_days",
        sa.Column("day", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("hit", sa.BigInteger(), nullable=False),
        sa.Column("miss", sa.BigInteger(), nullable=False),
        sa.Column("output", sa.BigInteger(), nullable=False),
        sa.Column("direct_tokens", sa.BigInteger(), nullable=False),
        sa.Column("usd_calls", sa.BigInteger(), nullable=False),
        sa.Column("cny_calls", sa.BigInteger(), nullable=False),
        sa.Column("cached_calls", sa.BigInteger(), nullable=False),
        sa.Column("usd", sa.Double(), nullable=False),
        sa.Column("cny", sa.Double(), nullable=False),
        sa.Column("direct_usd", sa.Double(), nullable=False),
        sa.Column("direct_cny", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("day", "tenant", name=op.f("storysofar_days_pk")),
    )
    op.create_table(
        "storysofar_dialogs",
        sa.Column("pk", NUMBER, autoincrement=False, nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("family", NUMBER, nullable=False),
        sa.Column("parent", NUMBER, nullable=True),
        sa.Column("dormant", sa.Boolean(), nullable=False),
        sa.Column("unfolded", sa.Boolean(), nullable=False),
        sa.Column("algorithm", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("idle_at", sa.Double(), nullable=True),
        sa.Column("tidy_at", sa.Double(), nullable=True),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("edition", sa.Integer(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("profile", sa.Text(), nullable=True),
        sa.Column("steady_prefix", sa.Boolean(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("retry_at", sa.Double(), nullable=False),
        sa.Column("skipped", sa.LargeBinary(), nullable=False),
        sa.Column("head", sa.LargeBinary(), nullable=False),
        sa.Column("sent", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("pk", name=op.f("storysofar_dialogs_pk")),
        sa.UniqueConstraint("tenant", "id", name=op.f("storysofar_dialogs_tenant_id_uq")),
    )
    with op.batch_alter_table("storysofar_dialogs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("storysofar_dialogs_family_ix"), ["family"], unique=False)
        batch_op.create_index(
            "storysofar_dialogs_idle_at_ix",
            ["idle_at"],
            unique=False,
            sqlite_where=sa.text("idle_at IS NOT NULL"),
            postgresql_where=sa.text("idle_at IS NOT NULL"),
        )
        batch_op.create_index(batch_op.f("storysofar_dialogs_tenant_seen_at_ix"), ["tenant", "seen_at"], unique=False)
        batch_op.create_index(
            "storysofar_dialogs_tidy_at_ix",
            ["tidy_at"],
            unique=False,
            sqlite_where=sa.text("tidy_at IS NOT NULL"),
            postgresql_where=sa.text("tidy_at IS NOT NULL"),
        )

    op.create_table(
        "storysofar_keys",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("tenant", name=op.f("storysofar_keys_pk")),
        sa.UniqueConstraint("hash", name=op.f("storysofar_keys_hash_uq")),
    )
    op.create_table(
        "storysofar_messages",
        sa.Column("family", NUMBER, nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("gist", sa.LargeBinary(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("json", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("family", "key", name=op.f("storysofar_messages_pk")),
    )
    op.create_table(
        "storysofar_notices",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("storysofar_notices_pk")),
    )
    op.create_table(
        "storysofar_recaps",
        sa.Column("family", NUMBER, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("span", sa.LargeBinary(), nullable=False),
        sa.Column("witnessed", sa.LargeBinary(), nullable=False),
        sa.Column("parts", sa.JSON(), nullable=False),
        sa.Column("edited", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("family", "id", name=op.f("storysofar_recaps_pk")),
    )
    op.create_table(
        "storysofar_timings",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("bucket", sa.Text(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", "bucket", name=op.f("storysofar_timings_pk")),
    )
    op.create_table(
        "storysofar_jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("dialog", NUMBER, nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("argument", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("seconds", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["dialog"], ["storysofar_dialogs.pk"], name=op.f("storysofar_jobs_dialog_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("storysofar_jobs_pk")),
    )
    with op.batch_alter_table("storysofar_jobs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("storysofar_jobs_dialog_ix"), ["dialog"], unique=False)
        batch_op.create_index(
            "storysofar_jobs_due_at_ix",
            ["due_at"],
            unique=False,
            sqlite_where=sa.text("due_at IS NOT NULL"),
            postgresql_where=sa.text("due_at IS NOT NULL"),
        )

    op.create_table(
        "storysofar_marks",
        sa.Column("mark", NUMBER, autoincrement=False, nullable=False),
        sa.Column("dialog", NUMBER, nullable=False),
        sa.ForeignKeyConstraint(
            ["dialog"], ["storysofar_dialogs.pk"], name=op.f("storysofar_marks_dialog_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("mark", name=op.f("storysofar_marks_pk")),
    )
    with op.batch_alter_table("storysofar_marks", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("storysofar_marks_dialog_ix"), ["dialog"], unique=False)

    op.create_table(
        "storysofar_pages",
        sa.Column("dialog", NUMBER, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("hashes", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["dialog"], ["storysofar_dialogs.pk"], name=op.f("storysofar_pages_dialog_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("dialog", "number", name=op.f("storysofar_pages_pk")),
    )
    op.create_table(
        "storysofar_pins",
        sa.Column("dialog", NUMBER, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("source", NUMBER, nullable=True),
        sa.ForeignKeyConstraint(
            ["dialog"], ["storysofar_dialogs.pk"], name=op.f("storysofar_pins_dialog_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("dialog", "id", name=op.f("storysofar_pins_pk")),
    )
    with op.batch_alter_table("storysofar_pins", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("storysofar_pins_source_ix"), ["source"], unique=False)

    op.create_table(
        "storysofar_receipts",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("dialog", NUMBER, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("request", sa.LargeBinary(), nullable=False),
        sa.Column("answer", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["dialog"], ["storysofar_dialogs.pk"], name=op.f("storysofar_receipts_dialog_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("tenant", "key", name=op.f("storysofar_receipts_pk")),
    )
    with op.batch_alter_table("storysofar_receipts", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("storysofar_receipts_created_at_ix"), ["created_at"], unique=False)
        batch_op.create_index(batch_op.f("storysofar_receipts_dialog_ix"), ["dialog"], unique=False)

    op.create_table(
        "storysofar_versions",
        sa.Column("dialog", NUMBER, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("recaps", sa.JSON(), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["dialog"], ["storysofar_dialogs.pk"], name=op.f("storysofar_versions_dialog_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("dialog", "number", name=op.f("storysofar_versions_pk")),
    )
