"""Access keys and approved clients.

Each key is a tenant; the owner's is a setting, and the others are stored hashed. A client, such as the SillyTavern
extension, has a token that reaches only its tenant's synced chats.
"""

import hmac
import re
import secrets
import time
from hashlib import pbkdf2_hmac, sha256

from storysofar.config.settings import Settings
from storysofar.errors import BadInput, Conflict, NotFound, Unauthorized, Unavailable
from storysofar.store import access
from storysofar.store.database import Connection, Database, StoreError
from storysofar.store.notices import post_notice, read_notice
from storysofar.store.timeouts import BRIEF_SECONDS, or_none, waiting

OWNER = "owner"
# A process trusts what it has read for this long, so adding or revoking a key takes as long to reach it.
FRESH_SECONDS = 1.0
TAG_ROUNDS = 20_000
TAG_KEPT_SECONDS = 10 * 365 * 86_400

_OWNER_KEY = "owner key"
_NAME = re.compile(r"[^\W_][\w.@-]{0,63}")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]{0,30}://[a-z0-9._:\[\]-]{1,260}")
_TOKEN_HASH = re.compile(r"[0-9a-f]{64}")
_STORE_DOWN = "The store is down, so this key cannot be checked. Try again shortly."


class Gate:
    """Checks keys for one web process. While the store is down it goes by what it last read."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database, self._owner_key = database, settings.access_key
        self._required: bool | None = True if self._owner_key else None
        self._required_read_at = -FRESH_SECONDS
        self._tenants: dict[str, tuple[str, float]] = {}

    def required(self) -> bool:
        now = time.monotonic()
        if not self._required and now - self._required_read_at >= FRESH_SECONDS:
            try:
                with waiting(BRIEF_SECONDS):
                    self._read_required()
            except StoreError:
                if self._required is None:
                    raise Unavailable(_STORE_DOWN, "store_down") from None
            self._required_read_at = now
        return bool(self._required)

    def refresh(self) -> None:
        """Takes in a first key or a revoked one, so that an idle process knows of it before the store goes down."""
        if not self._required:
            self._read_required()
        if seen := set(self._tenants):
            for hash in seen - self._database.query(access.active_hashes):
                self._tenants.pop(hash, None)

    def tenant(self, key: str | None) -> str:
        return self.tenant_of_hash(hash_of(key) if key else None)

    def tenant_of_hash(self, hash: str | None) -> str:
        if not self.required():
            return OWNER
        if hash is None:
            raise Unauthorized("Send an access key as `Authorization: Bearer <key>`.", "missing_access_key")
        if self._owner_key and hmac.compare_digest(hash, hash_of(self._owner_key.get_secret_value())):
            return OWNER
        tenant, read_at = self._tenants.get(hash, (None, 0.0))
        if tenant is None or time.monotonic() - read_at >= FRESH_SECONDS:
            tenant = self._look_up(hash, tenant)
        if tenant is None:
            raise Unauthorized("This access key is unknown or revoked. It is not the provider's key.", "bad_access_key")
        return tenant

    def _read_required(self) -> None:
        # Another thread may have seen a first key meanwhile, and our older answer must not open the gate again.
        self._required = self._database.query(access.any_key) or bool(self._required)

    def _look_up(self, hash: str, last_known: str | None) -> str | None:
        now = time.monotonic()
        try:
            with waiting(BRIEF_SECONDS):
                tenant = self._database.query(access.tenant_of_key, hash)
        except StoreError:
            if last_known is None:
                raise Unavailable(_STORE_DOWN, "store_down") from None
            tenant = last_known
        if tenant is None:
            self._tenants.pop(hash, None)
        else:
            self._tenants[hash] = (tenant, now)
        return tenant


def hash_of(key: str) -> str:
    """Our keys are 192 random bits, so a fast hash is enough."""
    return sha256(key.encode(errors="replace")).hexdigest()


def key_required(settings: Settings, database: Database) -> bool:
    return bool(settings.access_key) or database.query(access.any_key)


def remember_owner_key(settings: Settings, database: Database) -> None:
    """Notes that a key has existed, so that a start without the setting does not open the chats to everyone."""
    if key := settings.access_key:
        or_none(lambda: database.change(_note_owner_key, key.get_secret_value()))


def _note_owner_key(connection: Connection, key: str) -> None:
    """A new key disconnects the owner's clients, since whoever had the old one may have approved some."""
    access.note_unstored_key(connection, OWNER)
    # The owner may have chosen a weak key, so what tells it from the next one is slow to compute.
    tag = pbkdf2_hmac("sha256", key.encode(errors="replace"), b"storysofar", TAG_ROUNDS)[:8].hex()
    if read_notice(connection, _OWNER_KEY) != tag:
        access.remove_clients(connection, OWNER)
    post_notice(connection, _OWNER_KEY, tag, TAG_KEPT_SECONDS)


def add_key(database: Database, name: str, replace: bool = False) -> str:
    """Makes a tenant's key, which is never shown again. With `replace`, the tenant keeps its chats."""
    if not _NAME.fullmatch(name):
        raise BadInput(
            "A key's name is up to 64 letters, digits and . _ @ -, starting with a letter or digit.", "bad_name"
        )
    key = f"ssf-{secrets.token_urlsafe(24)}"
    with database.write() as connection:
        if not replace and access.has_had_key(connection, name):
            raise Conflict(f"The name {name} has had a key. Pass --replace to give its chats a new one.", "name_taken")
        access.write_key(connection, name, hash_of(key))
        access.remove_clients(connection, name)  # whoever had the old key may have approved one
    return key


def revoke_key(database: Database, name: str) -> None:
    with database.write() as connection:
        if not (_NAME.fullmatch(name) and access.mark_revoked(connection, name)):
            raise NotFound(f"No key is named {name}. See `storysofar key list`.", "no_such_key")
        access.remove_clients(connection, name)


def check_client(origin: str, hash: str) -> None:
    if not (_ORIGIN.fullmatch(origin) and _TOKEN_HASH.fullmatch(hash)):
        raise BadInput("This link is not whole. Press Connect in your chat app again.", "bad_client")


def approve_client(database: Database, tenant: str, origin: str, hash: str) -> None:
    """The client made its own token and showed us only its hash, so the token is never in a URL."""
    check_client(origin, hash)
    database.change(access.add_client, hash, tenant, origin)
