"""Dashboard logins. The store holds only a hash of each ticket, so nobody who reads it can log in."""

import secrets

from storysofar.access.keys import Gate, hash_of
from storysofar.errors import Unauthorized
from storysofar.store import access
from storysofar.store.database import Database
from storysofar.store.ledger import DAY

LOGIN_SECONDS = 30 * DAY


def log_in(database: Database, gate: Gate, key: str) -> str:
    """Returns a ticket, which holds the key's hash and not the key."""
    hash = hash_of(key.strip())
    gate.tenant_of_hash(hash)
    ticket = f"{hash}.{secrets.token_urlsafe(24)}"
    database.change(access.add_login, hash_of(ticket), LOGIN_SECONDS)
    return ticket


def tenant_of(database: Database, gate: Gate, ticket: str | None) -> str:
    """A ticket ends at logout, after 30 days, or with its key."""
    if not gate.required():
        return gate.tenant_of_hash(None)
    if not (ticket and database.query(access.is_logged_in, hash_of(ticket))):
        raise Unauthorized("Log in first.", "not_logged_in")
    return gate.tenant_of_hash(ticket.partition(".")[0])


def log_out(database: Database, ticket: str) -> None:
    database.change(access.delete_login, hash_of(ticket))


def cookie_secret(database: Database) -> str:
    """One random value for all processes. It signs form tokens and messages, and is not enough for a login."""
    while not (secret := database.query(access.read_cookie_secret)):
        database.change(access.offer_cookie_secret, secrets.token_hex(32))
    return secret
