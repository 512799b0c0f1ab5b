"""The answers to `/chat` calls that carried an Idempotency-Key."""

import time
from dataclasses import dataclass

import orjson
from sqlalchemy import Connection, delete, insert, select, update

from storysofar.errors import Conflict
from storysofar.store.ledger import DAY
from storysofar.store.models import kept_answers

KEPT_SECONDS = DAY


@dataclass(frozen=True)
class IdempotentCall:
    tenant: str
    key: str
    request: bytes  # a hash

    def answer(self, connection: Connection) -> bytes | None:
        row = connection.execute(select(kept_answers).filter_by(tenant=self.tenant, key=self.key)).first()
        if row and row.request != self.request:
            raise Conflict("This Idempotency-Key was used for another request. Send a new one.", "idempotency_key_used")
        if row and not row.answer:
            raise Conflict("This call was answered, and its reply has been edited or removed since.", "reply_removed")
        return row.answer if row else None

    def keep(self, connection: Connection, dialog: int, answer: bytes) -> None:
        connection.execute(
            insert(kept_answers), {**vars(self), "dialog": dialog, "created_at": time.time(), "answer": answer}
        )


def withdraw_answer(connection: Connection, dialog: int, message_id: int) -> None:
    """Its key stays, so that a late retry still adds no turn."""
    for row in connection.execute(select(kept_answers).filter_by(dialog=dialog)).all():
        if row.answer and orjson.loads(row.answer).get("message_id") == str(message_id):
            connection.execute(update(kept_answers).filter_by(tenant=row.tenant, key=row.key).values(answer=b""))


def delete_old_answers(connection: Connection) -> None:
    connection.execute(delete(kept_answers).where(kept_answers.c.created_at < time.time() - KEPT_SECONDS))
