"""The Celery app and its one task."""

from typing import Any

from celery import Celery
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from storysofar.broker.publishing import FOLD_TASK, celery_app
from storysofar.config.settings import Settings
from storysofar.folds.runner import Runner


def create_app(settings: Settings, runner: Runner) -> Celery:
    app = celery_app(settings)
    app.conf.worker_consumer = f"{__name__}:EagerConsumer"

    def fold_task(task: Any, job_id: str) -> dict[str, Any] | None:
        return runner.run(job_id, task.request.id)

    app.task(fold_task, name=FOLD_TASK, bind=True, shared=False)
    app.set_default()  # The pool's threads look tasks up in the default app.
    return app


class EagerConsumer(Consumer):  # type: ignore[misc]
    """Looks for an absent broker every second. Celery's own pauses grow to half a minute."""

    def ensure_connected(self, conn: Any) -> Any:
        return conn.ensure_connection(interval_start=1, interval_step=0, callback=maybe_shutdown)
