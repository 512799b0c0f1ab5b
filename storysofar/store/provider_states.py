"""What is wrong with each provider, and whose summary calls are paused."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, delete, select

from storysofar.errors import Fault
from storysofar.store.database import upsert
from storysofar.store.models import provider_faults
from storysofar.store.notices import post_notice, read_notices, withdraw_notice

# After a pause, the first job to run finds out whether its cause is gone.
PAUSE_SECONDS = {Fault.KEY_REFUSED: 60, Fault.NO_BALANCE: 60, Fault.FAILING: 30}

_PAUSE = "pause "


@dataclass(frozen=True)
class Pause:
    provider: str
    fault: Fault
    until: float

    @property
    def reason(self) -> str:
        return self.fault.advice(self.provider)


def read_faults(connection: Connection) -> dict[str, Fault]:
    """By provider. Each stands until a call to it succeeds."""
    return {row.provider: Fault(row.fault) for row in connection.execute(select(provider_faults))}


def set_fault(connection: Connection, provider: str, fault: Fault | None) -> None:
    if fault:
        row = {"provider": provider, "fault": fault.value, "since": time.time()}
        connection.execute(upsert(connection, provider_faults, ("fault", "since")), row)
    else:
        connection.execute(delete(provider_faults).filter_by(provider=provider))


def read_pauses(connection: Connection) -> dict[str, Pause]:
    found = read_notices(connection, _PAUSE)
    return {provider: Pause(provider, Fault(text), until) for provider, text, until in found}


def lasting_pause(connection: Connection) -> str | None:
    """The reason for a pause that only the user can end."""
    return next((one.reason for one in read_pauses(connection).values() if one.fault is not Fault.FAILING), None)


def pause(connection: Connection, provider: str, fault: Fault) -> Pause:
    post_notice(connection, _PAUSE + provider, fault.value, PAUSE_SECONDS[fault])
    return Pause(provider, fault, time.time() + PAUSE_SECONDS[fault])


def forget_provider(connection: Connection, provider: str) -> None:
    set_fault(connection, provider, None)
    withdraw_notice(connection, _PAUSE + provider)
