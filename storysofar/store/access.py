"""Access keys, approved clients and the dashboard's logins. Only their hashes are stored."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from storysofar.store.database import look_up, upsert
from storysofar.store.models import clients, keys, logins, secrets

_COOKIE = "cookie"


@dataclass(frozen=True)
class Key:
    tenant: str
    created_at: float
    revoked_at: float | None


def any_key(connection: Connection) -> bool:
    """Revoked keys count, and so does the owner's."""
    return connection.scalar(select(keys.c.tenant).limit(1)) is not None


def active_hashes(connection: Connection) -> set[str]:
    return set(connection.scalars(select(keys.c.hash).filter_by(revoked_at=None)))


def tenant_of_key(connection: Connection, hash: str) -> str | None:
    tenant: str | None = connection.scalar(select(keys.c.tenant).filter_by(hash=hash, revoked_at=None))
    return tenant


def has_had_key(connection: Connection, tenant: str) -> bool:
    return connection.scalar(select(keys.c.hash).filter_by(tenant=tenant)) is not None


def read_keys(connection: Connection) -> list[Key]:
    query = select(keys.c.tenant, keys.c.created_at, keys.c.revoked_at).where(keys.c.hash.is_not(None))
    return [Key(*row) for row in connection.execute(query.order_by(keys.c.tenant))]


def write_key(connection: Connection, tenant: str, hash: str) -> None:
    row = {"tenant": tenant, "hash": hash, "created_at": time.time(), "revoked_at": None}
    connection.execute(upsert(connection, keys, ("hash", "created_at", "revoked_at")), row)


def note_unstored_key(connection: Connection, tenant: str) -> None:
    """Records that the tenant has a key which is a setting."""
    connection.execute(upsert(connection, keys), {"tenant": tenant, "hash": None, "created_at": time.time()})


def mark_revoked(connection: Connection, tenant: str) -> bool:
    """False if the tenant has no stored key."""
    revoke = update(keys).where(keys.c.tenant == tenant, keys.c.hash.is_not(None))
    return bool(connection.execute(revoke.values(revoked_at=func.coalesce(keys.c.revoked_at, time.time()))).rowcount)


class Client(NamedTuple):
    hash: str
    tenant: str
    origin: str  # of the page that may use the token
    created_at: float


_CLIENTS = select(*clients.c[Client._fields])
_BY_HASH = _CLIENTS.where(clients.c.hash == bindparam("hash"))


def read_client(connection: Connection, hash: str) -> Client | None:
    rows = look_up(connection, _BY_HASH, {"hash": hash})
    return Client(*rows[0]) if rows else None


def read_clients(connection: Connection, tenant: str) -> list[Client]:
    query = _CLIENTS.filter_by(tenant=tenant).order_by(clients.c.created_at)
    return [Client(*row) for row in connection.execute(query)]


def is_approved(connection: Connection, origin: str) -> bool:
    return connection.scalar(select(clients.c.hash).filter_by(origin=origin).limit(1)) is not None


def add_client(connection: Connection, hash: str, tenant: str, origin: str) -> None:
    """A token that is already approved stays with its tenant, or another could lead its chats to themselves."""
    connection.execute(upsert(connection, clients), Client(hash, tenant, origin, time.time())._asdict())


def remove_clients(connection: Connection, tenant: str, hash: str | None = None) -> None:
    """With no `hash`, all of the tenant's."""
    statement = delete(clients).filter_by(tenant=tenant)
    connection.execute(statement if hash is None else statement.filter_by(hash=hash))


def add_login(connection: Connection, hash: str, seconds: float) -> None:
    connection.execute(insert(logins), {"hash": hash, "until": time.time() + seconds})


def is_logged_in(connection: Connection, hash: str) -> bool:
    return bool(connection.scalar(select(logins.c.hash).where(logins.c.hash == hash, logins.c.until > time.time())))


def delete_login(connection: Connection, hash: str) -> None:
    connection.execute(delete(logins).filter_by(hash=hash))


def delete_old_logins(connection: Connection) -> None:
    connection.execute(delete(logins).where(logins.c.until < time.time()))


def read_cookie_secret(connection: Connection) -> str | None:
    secret: str | None = connection.scalar(select(secrets.c.value).filter_by(name=_COOKIE))
    return secret


def offer_cookie_secret(connection: Connection, secret: str) -> None:
    """The first that is offered stays."""
    connection.execute(upsert(connection, secrets), {"name": _COOKIE, "value": secret})
