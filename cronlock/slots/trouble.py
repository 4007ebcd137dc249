"""A trouble: something that is wrong with a job. `trouble_rules.py` says when one begins and ends."""

import math
from collections.abc import Hashable
from enum import StrEnum
from typing import NamedTuple

from cronlock.backend.shapes import NO_REVISION, Revision
from cronlock.calendar.timing import DAY
from cronlock.records.run import DIED_BECAUSE, FAILURES, Outcome, Run
from cronlock.schedule.job import Job
from cronlock.slots.states import Cause, SlotState

LOG_NOT_KEPT = "had trouble with its log"
_LONGEST_REASON = 300
_REQUEST_LASTS = 7 * DAY


class TroubleEnding(StrEnum):
    RECOVERED = "recovered"
    # Its slot has become too old to be made good.
    GIVEN_UP = "given up"
    # Its job has left the schedule.
    REMOVED = "removed"
    # A person has given its request up, or a week has passed.
    DISMISSED = "dismissed"
    EXPIRED = "expired"
    # It cannot last, and only has to be told.
    TOLD = "told"


class Trouble(NamedTuple):
    """It is kept in the job's slot record. Alerts are copied from it, and it makes a job count as failing."""

    # The name of its alert.
    event: str
    slot: int
    # What follows the job's name, such as "timed out after 5m".
    what: str
    reason: str | None = None
    server: str | None = None
    # A success must end later than this.
    at: float = 0
    # Whether a success on another server says nothing about it.
    only_there: bool = False
    run_id: str = ""
    exit_code: int | None = None
    output: str | None = None
    cause: Cause | None = None
    # The record's revision when it became news. It has none while `in_a_row` is below `alert_after`.
    number: Revision = NO_REVISION
    in_a_row: int = 1
    alert_after: int = 1
    # The latest slot for which its server ticked.
    ticked_for: int = 0
    # Whether it is about a request, a forced run or a trial, and not about a slot that has come due.
    is_extra: bool = False
    # Each request that goes wrong is told of. This is the latest, after so many others that were not yet.
    request: str | None = None
    untold_requests: int = 0
    # It also stands for this many earlier requests with other parameters, which the record had no room for.
    earlier_requests: int = 0
    # A `TroubleEnding`, or None while it lasts.
    ending: str | None = None
    # Those of its run, for the command that repairs it.
    params: dict[str, str] | None = None
    # If it has taken the place of others of its kind, when the first of that row began.
    since: float = 0

    @property
    def kind(self) -> Hashable:
        """A record keeps only the latest trouble of each kind."""
        server = self.server if self.only_there else None
        return self.event, server, self.is_extra, self.is_of_request, self.request_params

    @property
    def is_of_request(self) -> bool:
        """Whether it is about a request, and no slot stands for it."""
        return self.is_extra and bool(self.request)

    @property
    def request_params(self) -> tuple[tuple[str, str], ...]:
        """Requests with the same ask for the same work."""
        return tuple(sorted(self.params.items())) if self.is_of_request and self.params else ()

    @property
    def expires_at(self) -> float:
        """When the trouble of a request ends, if nobody does anything about it."""
        return max(self.at, self.slot) + _REQUEST_LASTS if self.is_of_request else math.inf

    @property
    def is_failure(self) -> bool:
        return self.event in ("failed", "died")

    @property
    def is_miss(self) -> bool:
        return self.event in ("missed", "blocked")

    @property
    def began_at(self) -> float:
        return self.since or self.at or self.slot


def failure_of(run: Run, job: Job) -> Trouble | None:
    """None if the run has not failed."""
    if run.outcome not in FAILURES:
        return None
    failure = failure_in_history(run)
    if run.outcome == Outcome.DIED:
        return failure
    # A job that fails on one server and works on another must not recover every minute.
    may_work_elsewhere = not job.on_one_server or not run.pid
    only_there = may_work_elsewhere and not run.is_extra
    return failure._replace(only_there=only_there, alert_after=job.alert_after)


def failure_in_history(run: Run) -> Trouble:
    """Of a run that has failed, as far as that can be told without its job."""
    without_reason = run.copy()
    without_reason.reason = None
    return Trouble(
        "died" if run.outcome == Outcome.DIED else "failed",
        run.slot,
        what=without_reason.in_words(),
        reason=run.reason[:_LONGEST_REASON] if run.reason else run.reason,
        server=run.server,
        at=end_of(run),
        run_id=run.run_id,
        exit_code=run.exit_code,
        output=run.short_output,
        ticked_for=run.slot,
        params=run.params,
    )


def failure_of_hooks(run: Run, job: Job, failures: list[str], log_failure: str | None, at: float) -> Trouble:
    reason = "; ".join(filter(None, [*failures, log_failure]))
    return Trouble(
        "hook_failed",
        run.slot,
        "had trouble with a hook" if failures else LOG_NOT_KEPT,
        reason[:_LONGEST_REASON],
        run.server,
        at=at,
        only_there=not job.on_one_server and not run.is_extra,
        run_id=run.run_id,
        alert_after=job.alert_after,
        ticked_for=run.slot,
    )


def death_of(run: Run) -> Trouble:
    """Of a run whose runner has gone silent."""
    return Trouble(
        "died",
        run.slot,
        "died",
        DIED_BECAUSE,
        run.server,
        run.started_at,
        run_id=run.run_id,
        params=run.params,
    )


def blocked(slot: int, state: SlotState) -> Trouble:
    reason = state.reason
    cause = state.cause
    if cause and not cause.is_direct:
        reason = f"{reason}, because {cause.job} {cause.in_words()}"
    return Trouble("blocked", slot, "is blocked", reason, cause=cause)


def end_of(run: Run) -> float:
    """The real time at which it ended, or for a run that goes on, at which it began."""
    return round(run.started_at + (run.seconds or 0), 3)
