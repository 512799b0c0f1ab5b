"""The clients that a tenant has approved for synced chats, by the hashes of their tokens."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from storysofar.store.database import upsert
from storysofar.store.driver import look_up
from storysofar.store.models import clients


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
