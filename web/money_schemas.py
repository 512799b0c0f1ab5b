"""The bodies of the endpoints about money."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from storysofar.memory.provider_cache import Miss
from storysofar.reports.report import By, Row
from storysofar.reports.trial import Group
from storysofar.reports.verdict import CheaperSummariser, Verdict
from web.schemas import Body, Query


class PeriodQuery(Query):
    days: int | None = Field(None, ge=1)
    """Only the last so many days (UTC), today included."""
    all_keys: bool = False
    """For the owner: every key's calls together."""


class ReportQuery(PeriodQuery):
    by: By = "day"
    dialog: str | None = None
    """Only the calls of the dialog with this id."""
    user: str | None = Field(None, pattern=r"^[^\x00]+$")
    """Only the calls of this end user's dialogs."""
    format: Literal["json", "csv"] = "json"


class Report(Body):
    currency: str
    by: By
    rows: list[Row]
    total: Row


class Groups(Body):
    currency: str
    groups: list[Group]


class DoctorQuery(Query):
    limit: int = Field(100, ge=1, le=10_000)
    """How many of the newest requests to list. The verdict covers them all."""


class DiagnosedRequest(Body):
    at: datetime
    sent: int
    hit: int
    direct_tokens: int
    """The size of the client's own request."""
    version: int | None
    cause: Miss | None
    """Why the prompt parted from the one before; null if it only grew."""
    line: str | None
    """The line of the head that changed."""
    lost_tokens: int
    """Misses that would have been hits, had it not parted."""
    lost_cost: float | None
    cost: float | None
    cached: bool
    """It was answered from the reply cache."""
    estimated: bool
    """The counts are our own, as after Stop, or else the price is a guess."""


class Diagnosis(Body):
    currency: str
    verdict: Verdict | None
    cheaper_summariser: CheaperSummariser | None
    """Another of your providers that would have written the recaps for less."""
    requests: list[DiagnosedRequest]
    """Oldest first."""


class Feedback(Body):
    rating: int = Field(ge=1, le=5)
    """From 1, the worst, to 5. For thumbs, send 1 or 5."""
