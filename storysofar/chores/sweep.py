"""The worker's round, once a second: finds due jobs, and does the housekeeping."""

import logging
import threading
import time
from functools import partial

from storysofar.chats.chats import Chats
from storysofar.chats.erasing import erase_all, rewrite_if_owed
from storysofar.chats.policy import fold_status, queue_fold
from storysofar.chores.cataloguing import index_quiet_chats, name_chats
from storysofar.config.settings import DEFAULT_PROVIDER
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import Cause
from storysofar.money.pricing import price_earlier_calls
from storysofar.money.spending import raise_alerts
from storysofar.providers.provider import Providers
from storysofar.store import jobs, notices, schedule
from storysofar.store.access import delete_old_logins
from storysofar.store.cards import close_continued
from storysofar.store.database import Database
from storysofar.store.erase import tidy
from storysofar.store.idempotency import delete_old_answers
from storysofar.store.ledger import DAY
from storysofar.store.timeouts import LONG_SECONDS, or_none

CHORE_SECONDS = 5
EXPIRY_SECONDS = 3600
PULSE_SECONDS = 30

_chores_began: dict[Chats, float] = {}  # only while they run

log = logging.getLogger(__name__)


def sweep(chats: Chats) -> list[str]:
    """Returns the ids of the jobs that should run now."""
    _queue_idle_folds(chats)
    with chats.database.read() as connection:
        due = [] if chats.why_unwritable() else jobs.due_ids(connection)
        chores_are_due = not notices.read_notice(connection, notices.CHORES)
    if chores_are_due or chats in _chores_began:
        _keep_chores_going(chats)
    return due


def _keep_chores_going(chats: Chats) -> None:
    """One round runs at a time. While it does, its notice is renewed, so that no other worker starts one."""
    began = _chores_began.get(chats)
    with chats.database.write(flush=False) as connection:
        is_ours = began is not None or notices.post_once(connection, notices.CHORES, CHORE_SECONDS)
        if is_ours:
            notices.post_notice(connection, notices.CHORES, repr(began or time.time()), CHORE_SECONDS)
            notices.post_notice(connection, notices.PULSE, "alive", PULSE_SECONDS)

    def run() -> None:
        try:
            do_chores(chats)
        finally:
            del _chores_began[chats]

    if is_ours and began is None:
        _chores_began[chats] = time.time()
        # A slow webhook or a large erasure must not hold up the folds.
        threading.Thread(target=run, name="chores", daemon=True).start()


def _queue_idle_folds(chats: Chats) -> None:
    for pk, family in chats.database.query(schedule.idle_chats):
        with chats.database.write(family) as connection:
            dialog = chats.cache.locked(connection, pk) if schedule.take_idle(connection, pk) else None
            if dialog and _is_warm(chats.providers, dialog) and fold_status(chats.settings, dialog).worth_idle_fold():
                queue_fold(connection, dialog, Cause.IDLE)


def _is_warm(providers: Providers, dialog: Dialog) -> bool:
    """After a long stop the provider's cache is cold, and the fold would be paid in full."""
    if dialog.kind is Kind.SYNCED:
        return True  # Its summary calls stand alone, and never use the cache.
    provider = providers.by_name.get(dialog.provider or DEFAULT_PROVIDER)
    model = str((dialog.last.fields or {}).get("model"))
    return provider is not None and time.time() - dialog.seen_at < provider.warm_seconds(model, dialog.protocol)


def do_chores(chats: Chats) -> None:
    """A chore that fails leaves the others to be done."""
    for chore in (
        partial(_tidy, chats.database),
        partial(raise_alerts, chats),
        partial(_expire_hourly, chats),
        partial(name_chats, chats.database),
        partial(index_quiet_chats, chats.database),
    ):
        try:
            or_none(chore, LONG_SECONDS)
        except Exception:
            log.exception("The worker's chore %s failed.", chore.func.__name__)


def _tidy(database: Database) -> None:
    with database.write(flush=False) as connection:
        notices.delete_old_notices(connection)
        delete_old_answers(connection)
        close_continued(connection)
        schedule.pull_back_jobs(connection)
        families = schedule.untidy_families(connection)
    for family in families:
        with database.write(family) as connection:
            tidy(connection, family)


def _expire_hourly(chats: Chats) -> None:
    if chats.database.change_unflushed(notices.post_once, "expiry", EXPIRY_SECONDS):
        expire(chats)
        price_earlier_calls(chats)


def expire(chats: Chats) -> None:
    """Deletes closed jobs, ended logins, and chats past their retention. It reads whole tables."""
    days = chats.settings.retention_days
    cutoff = time.time() - days * DAY
    with chats.database.write() as connection:
        jobs.delete_old_jobs(connection)
        delete_old_logins(connection)
        schedule.pull_back_chats(connection)
    expired = chats.database.query(schedule.chats_unseen_since, cutoff) if days else []
    erase_all(chats, expired, unless_seen_since=cutoff)
    rewrite_if_owed(chats.database)
