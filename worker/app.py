"""The Celery app and its one task."""

import logging
from typing import Any

from celery import Celery
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from storysofar.broker.publishing import FOLD_TASK, celery_app
from storysofar.chats.chats import Chats
from storysofar.config.logs import request_id
from storysofar.errors import FoldFailed
from storysofar.folds.run_job import run_job

log = logging.getLogger(__name__)


def create_app(chats: Chats) -> Celery:
    app = celery_app(chats.settings)
    app.conf.worker_consumer = f"{__name__}:EagerConsumer"

    def fold_task(task: Any, job_id: str) -> dict[str, Any] | None:
        return fold(chats, job_id, task.request.id)

    app.task(fold_task, name=FOLD_TASK, bind=True, shared=False)
    app.set_default()  # The pool's threads look tasks up in the default app.
    return app


def fold(chats: Chats, job_id: str, task_id: str | None) -> dict[str, Any] | None:
    """Flower shows what this returns or raises, with its causes, so neither may quote a chat."""
    token = request_id.set(job_id)
    try:
        return run_job(chats, job_id, task_id)
    except FoldFailed as failure:
        log.warning("Job %s failed and will be tried again: %s", job_id, str(failure))
        raise failure from None
    except Exception as error:
        log.exception("Job %s met an unexpected error.", job_id)
        raise RuntimeError(f"{type(error).__name__}; the worker's log has its stack") from None
    finally:
        request_id.reset(token)


class EagerConsumer(Consumer):  # type: ignore[misc]
    """Looks for an absent broker every second. Celery's own pauses grow to half a minute."""

    def ensure_connected(self, conn: Any) -> Any:
        return conn.ensure_connection(interval_start=1, interval_step=0, callback=maybe_shutdown)
