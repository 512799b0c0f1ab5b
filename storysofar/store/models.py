"""The tables. Times are Unix seconds. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    ARRAY,
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.types import TypeEngine

PREFIX = "storysofar_"
VERSION_TABLE = f"{PREFIX}alembic_version"
# The chats whose card is still to be found. A lone question and its answer are not yet a chat.
UNNAMED = "head_hash IS NULL AND length > 2 AND NOT dormant"
# The chats that have changed since their search entries were written. A dormant one is never searched.
UNINDEXED = "indexed_stamp != story_stamp + options_stamp AND NOT dormant"
IN_MEMORY = "memory IS NOT NULL"
# The inverted index over `entries`. Each engine has its own kind, so only the migrations define it.
POSTINGS = f"{PREFIX}postings"

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "ix": "%(table_name)s_%(column_0_N_name)s_ix",
        "uq": "%(table_name)s_%(column_0_N_name)s_uq",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
    }
)

# SQLite keeps a row under its key, with no second index, only if the key's type is spelt INTEGER.
Number = BigInteger().with_variant(Integer, "sqlite")


def _required(name: str, kind: type[TypeEngine[Any]] | TypeEngine[Any], **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _of_dialog(**options: Any) -> Column[int]:
    return Column("dialog", Number, ForeignKey(f"{PREFIX}dialogs.pk", ondelete="CASCADE"), nullable=False, **options)


def _partial_index(table: str, name: str, where: str, *columns: str) -> Index:
    """By default on the column that it is named after."""
    only = text(where)
    return Index(f"{PREFIX}{table}_{name}_ix", *(columns or [name]), sqlite_where=only, postgresql_where=only)


dialogs = Table(
    f"{PREFIX}dialogs",
    metadata,
    Column("pk", Number, primary_key=True, autoincrement=False),
    _required("tenant", Text),
    _required("id", Text),
    _required("kind", Text),
    _required("family", Number, index=True),
    Column("parent", Number),
    _required("dormant", Boolean),
    _required("in_control_group", Boolean),
    _required("algorithm", Text),
    _required("title", Text),
    _required("created_at", Double),
    _required("story_stamp", Integer),
    _required("seen_at", Double),
    Column("idle_at", Double),  # when to fold, if no turn comes first
    Column("tidy_at", Double),  # when to delete the messages that nothing refers to any more
    _required("length", Integer),
    _required("tokens", Integer),
    _required("options_stamp", Integer),
    _required("version", Integer),
    Column("profile", Text),
    Column("steady_prefix", Boolean),
    _required("failures", Integer),
    _required("retry_at", Double),
    _required("skipped", LargeBinary),
    _required("head", LargeBinary),  # message keys
    _required("sent", LargeBinary),  # message keys
    _required("state", LargeBinary),  # store/transcripts.py has its form
    Column("users", Text),  # the names of its end user, as a JSON list; NULL for nobody
    Column("memory", Text),
    Column("provider", Text),
    _required("protocol", Text, server_default="chat"),
    Column("budget_tokens", Integer),
    Column("remember_hidden", Boolean),
    Column("card", Text),  # the same for chats with one card; empty if it has none, and NULL until that is known
    Column("card_proof", Text),  # how we know its card; NULL for a guess
    Column("head_hash", Text),  # equal for heads that differ only in numbers; NULL until the worker has read it
    Column("character", Text),
    Column("continued_at", Double),  # when the user chose to continue it in their next new chat
    _required("indexed_stamp", Integer, server_default="0"),
    UniqueConstraint("tenant", "id"),
    Index(None, "tenant", "users", "seen_at"),
    # It holds all that a turn reads to see whether its memory has changed.
    _partial_index(
        "dialogs",
        "memory",
        IN_MEMORY,
        "tenant",
        "memory",
        "users",
        "dormant",
        "family",
        "story_stamp",
        "options_stamp",
    ),
    _partial_index("dialogs", "memory_seen_at", IN_MEMORY, "tenant", "memory", "seen_at"),
    Index(None, "tenant", "seen_at"),
    Index(None, "tenant", "head_hash", "created_at"),
    Index(None, "tenant", "card", "character", "created_at"),
    _partial_index("dialogs", "created_at", UNNAMED),
    _partial_index("dialogs", "indexed_stamp", UNINDEXED),
    _partial_index("dialogs", "continued_at", "continued_at IS NOT NULL"),
    _partial_index("dialogs", "idle_at", "idle_at IS NOT NULL"),
    _partial_index("dialogs", "tidy_at", "tidy_at IS NOT NULL"),
)

# Goes with every change to a chat's names or options, so that cached copies and the search index follow.
OPTIONS_CHANGED = {"options_stamp": dialogs.c.options_stamp + 1}

# Finds chats by any one name of their end user. The name to show has position 0.
end_users = Table(
    f"{PREFIX}end_users",
    metadata,
    _of_dialog(primary_key=True),
    Column("position", Integer, primary_key=True),
    _required("tenant", Text),
    _required("name", Text),
    Index(None, "tenant", "name"),
)

# Each distinct message is stored once for a chat and its branches.
messages = Table(
    f"{PREFIX}messages",
    metadata,
    Column("family", Number, primary_key=True),
    Column("key", LargeBinary, primary_key=True),
    _required("fingerprint", LargeBinary),
    _required("role", Text),
    _required("tokens", Integer),
    _required("json", LargeBinary),
)

# A transcript is a list of message keys, cut into pages so that a turn rewrites only the last one.
pages = Table(
    f"{PREFIX}pages",
    metadata,
    _of_dialog(primary_key=True),
    Column("number", Integer, primary_key=True),
    _required("hashes", LargeBinary),
    Column("times", LargeBinary),
)

# What search knows of a few of a chat's messages.
entries = Table(
    f"{PREFIX}entries",
    metadata,
    Column("id", Number, primary_key=True),
    _of_dialog(index=True),
    _required("messages", LargeBinary),  # their keys
    _required("terms", LargeBinary().with_variant(ARRAY(Integer), "postgresql")),  # hashes
)

# A mark points at the chat that wrote it last, so a stock phrase costs one row and one candidate.
marks = Table(
    f"{PREFIX}marks",
    metadata,
    Column("mark", Number, primary_key=True, autoincrement=False),
    _of_dialog(index=True),
    Column("family", Number),
    Column("shared", Boolean),  # unrelated chats have left it
)

# Messages that belong to no transcript: a start that is gone for now, and what only the last request has had.
held_messages = Table(
    f"{PREFIX}held_messages",
    metadata,
    _of_dialog(primary_key=True),
    Column("kind", Text, primary_key=True),
    _required("data", LargeBinary),
)

# Recall's index of a run of a chat's messages, named by their hash.
segments = Table(
    f"{PREFIX}segments",
    metadata,
    _of_dialog(primary_key=True),
    Column("name", LargeBinary, primary_key=True),
    _required("turns", Integer),
    _required("rows", LargeBinary),
    _required("postings", LargeBinary),
)

recaps = Table(
    f"{PREFIX}recaps",
    metadata,
    Column("family", Number, primary_key=True),
    Column("id", Text, primary_key=True),
    _required("text", Text),
    _required("tokens", Integer),
    _required("span", LargeBinary),  # empty for a volume, whose span is that of its parts
    _required("witnessed", LargeBinary),
    _required("parts", JSON),
    _required("edited", Boolean),
    _required("facts", Text, server_default="[]"),  # a chapter's, as JSON
    _required("carried", Text, server_default=""),  # the ids of the facts that a volume shows
)

versions = Table(
    f"{PREFIX}versions",
    metadata,
    _of_dialog(primary_key=True),
    Column("number", Integer, primary_key=True),
    _required("created_at", Double),
    _required("cause", Text),
    _required("recaps", JSON),
    Column("task_id", Text),
)

pins = Table(
    f"{PREFIX}pins",
    metadata,
    _of_dialog(primary_key=True),
    Column("id", Text, primary_key=True),
    _required("created_at", Double),
    _required("text", Text),
    _required("tokens", Integer),
    _required("position", Integer),
    Column("source", Number, index=True),
    Column("origin", Number, index=True),
)

jobs = Table(
    f"{PREFIX}jobs",
    metadata,
    Column("id", Text, primary_key=True),
    _of_dialog(index=True),
    _required("cause", Text),
    Column("argument", Text),  # the recap to rewrite, or the position at which the topic changed
    _required("status", Text),
    _required("created_at", Double),
    Column("due_at", Double),  # while it runs, the end of its lease; NULL once it is closed
    Column("lease", Text),
    _required("attempts", Integer),
    Column("task_id", Text),
    Column("version", Integer),
    Column("error", Text),
    Column("seconds", Double),  # how long its last attempt took
    _partial_index("jobs", "due_at", "due_at IS NOT NULL"),
)

# The ledger. It outlives an erased chat, without the link to it and without `line`.
calls = Table(
    f"{PREFIX}calls",
    metadata,
    Column("id", Number, primary_key=True),
    _required("tenant", Text),
    Column("dialog", Number, index=True),
    _required("at", Double),
    _required("kind", Text),  # chat, cached, summary or embeddings
    Column("provider", Text, nullable=False, server_default="default"),
    _required("model", Text),
    _required("hit", Integer),
    _required("miss", Integer),
    _required("output", Integer),
    _required("estimated", Boolean),  # the counts are our own, or the price is a guess
    Column("usd", Double),
    Column("cny", Double),
    Column("direct_usd", Double),
    Column("direct_cny", Double),
    _required("direct_tokens", Integer),
    Column("version", Integer),
    Column("cause", Text),
    Column("line", Text),
    _required("lost_tokens", Integer),
    Column("lost_usd", Double),
    Column("lost_cny", Double),
    _required("added_ms", Double),
    _required("total_ms", Double),
    _required("swipe", Boolean),
    _required("unfolded", Boolean, key="in_control_group"),
    Column("rating", Integer),
    Index(None, "tenant", "at"),
)

# The ledger's running totals, so that budgets and overviews need no scan.
days = Table(
    f"{PREFIX}days",
    metadata,
    Column("day", Text, primary_key=True),  # ISO date, UTC
    Column("tenant", Text, primary_key=True),
    *(_required(name, BigInteger) for name in ("calls", "hit", "miss", "output", "direct_tokens")),
    *(_required(name, BigInteger) for name in ("usd_calls", "cny_calls", "cached_calls")),  # priced; from the cache
    *(_required(name, Double) for name in ("usd", "cny", "direct_usd", "direct_cny")),
    _required("estimated_calls", BigInteger, server_default="0"),
    _required("synced_tokens", BigInteger, server_default="0"),  # saved in calls that we never saw
)

provider_faults = Table(
    f"{PREFIX}provider_faults",
    metadata,
    Column("provider", Text, primary_key=True),
    _required("fault", Text),
    _required("since", Double),
)

# Histogram buckets for the metrics, shared by all processes.
timings = Table(
    f"{PREFIX}timings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("bucket", Text, primary_key=True),
    _required("count", BigInteger),
    _required("seconds", Double),
)

# The answers to /chat calls that carried an Idempotency-Key.
kept_answers = Table(
    f"{PREFIX}kept_answers",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    _of_dialog(index=True),
    _required("created_at", Double, index=True),
    _required("request", LargeBinary),  # a hash
    _required("answer", LargeBinary),
)

keys = Table(
    f"{PREFIX}keys",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("hash", Text, unique=True),  # NULL for the owner, whose key is a setting
    _required("created_at", Double),
    Column("revoked_at", Double),
)

# Clients that may sync chats. Only a hash of each token is kept.
clients = Table(
    f"{PREFIX}clients",
    metadata,
    Column("hash", Text, primary_key=True),
    _required("tenant", Text),
    _required("origin", Text),
    _required("created_at", Double),
)

# The dashboard's logins. Only a hash of each ticket is kept, so nobody who reads the store can log in.
logins = Table(
    f"{PREFIX}logins",
    metadata,
    Column("hash", Text, primary_key=True),
    _required("until", Double),
)

# Random values that all processes must agree on.
secrets = Table(
    f"{PREFIX}secrets",
    metadata,
    Column("name", Text, primary_key=True),
    _required("value", Text),
)

# Short-lived facts that processes tell one another: a pause, a worker's pulse, an alert already sent.
notices = Table(
    f"{PREFIX}notices",
    metadata,
    Column("name", Text, primary_key=True),
    _required("text", Text),
    _required("since", Double, server_default="0"),
    _required("until", Double),
)
