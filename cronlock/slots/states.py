"""The states that a slot can be in."""

import json
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from cronlock.backend.keys import decode
from cronlock.backend.shapes import read_as, stored_as


class SlotStatus(StrEnum):
    # It ran.
    SUCCEEDED = "succeeded"
    MARKED_DONE = "marked_done"
    FAILED = "failed"
    DIED = "died"
    # It began, and no result is on record.
    BEGUN = "taken"

    # It was held back on purpose: by a running copy, a pause, `when` or `unless`, another filter, or
    # because one of those held back a job that it needs.
    OVERLAPPED = "overlapped"
    PAUSED = "paused"
    REFUSED = "refused"
    FILTERED = "filtered"
    NEEDS_HELD = "needs_held"
    # An edit has moved it within a day, week or other period that has had its run.
    SAME_PERIOD = "same_period"

    # It should have run, and did not.
    MISSED = "missed"
    # A job that it needs has gone wrong.
    BLOCKED = "blocked"
    # A server could not start it, and said so. Another one still may.
    NOT_STARTED = "not_started"
    # The backend has gone back to an older copy, and may have forgotten that it ran.
    ROLLED_BACK = "doubted"

    WAITING = "waiting"
    # It was owed under another schedule, and this one lacks it.
    SET_ASIDE = "left_out"
    # No schedule had it when it came due.
    NOT_OWED = "not_owed"

    # These are never stored. `TrackedJob.state_of` works them out.
    RUNNING = "running"
    OWED = "owed"
    UNKNOWN = "unknown"
    # To a dependant: an unknown slot from before the backend lost its records.
    FORGOTTEN = "forgotten"


DONE = {SlotStatus.SUCCEEDED, SlotStatus.MARKED_DONE}
FAILED = {SlotStatus.FAILED, SlotStatus.DIED}
RAN = {*DONE, *FAILED, SlotStatus.BEGUN}
MISSED = {SlotStatus.MISSED, SlotStatus.BLOCKED, SlotStatus.ROLLED_BACK}
WENT_WRONG = {*MISSED, *FAILED, SlotStatus.NOT_STARTED}
# Not even a tick of its own minute may begin it.
USED_UP = {*RAN, SlotStatus.OVERLAPPED, SlotStatus.SAME_PERIOD, SlotStatus.ROLLED_BACK}
_HELD_FOR_NOW = {SlotStatus.PAUSED, SlotStatus.REFUSED, SlotStatus.FILTERED, SlotStatus.NEEDS_HELD}
ON_PURPOSE = {*_HELD_FOR_NOW, SlotStatus.OVERLAPPED, SlotStatus.SAME_PERIOD}
# It may still start, for as long as its window is open. So may a slot that has no state.
OPEN = {*_HELD_FOR_NOW, SlotStatus.WAITING, SlotStatus.BLOCKED, SlotStatus.NOT_STARTED}

# What follows a job's name in a message.
STATUS_IN_WORDS: dict[str, str] = {
    SlotStatus.FAILED: "failed",
    SlotStatus.NOT_STARTED: "could not start",
    SlotStatus.DIED: "died",
    SlotStatus.MISSED: "was missed",
    SlotStatus.ROLLED_BACK: "was missed",
    SlotStatus.BLOCKED: "is blocked",
    SlotStatus.UNKNOWN: "never had that slot, unless the backend has forgotten it",
    SlotStatus.FORGOTTEN: "may have run, but the backend has forgotten that slot",
    SlotStatus.RUNNING: "is still running",
    SlotStatus.PAUSED: "was paused",
    SlotStatus.OVERLAPPED: "was skipped",
    SlotStatus.REFUSED: "was skipped",
    SlotStatus.FILTERED: "was skipped",
    SlotStatus.NEEDS_HELD: "was skipped",
    SlotStatus.SAME_PERIOD: "was skipped",
}


class WaitsFor(StrEnum):
    """A slot whose state has one of these stays owed even without `catch_up`."""

    NEEDS = "needs"
    POOL = "pool"
    COPY = "copy"
    EARLIER_SLOTS = "earlier slots"
    # A backfill, a retry or a start has the lease. The next of those lets this slot go first.
    RUN_BY_HAND = "backfill"


@stored_as(status="fate")
class Cause(NamedTuple):
    """Why a dependant is held up: the first job up the chain that has not succeeded."""

    job: str
    status: str
    # Whether the dependant itself needs that job.
    is_direct: bool = True
    # That job's slot, or for want of that a later time.
    slot: int = 0

    def in_words(self) -> str:
        return STATUS_IN_WORDS.get(self.status, "did not succeed")


@stored_as(status="fate")
class SlotState(NamedTuple):
    # These two are text, so that a value from a later release can be read.
    status: str
    reason: str | None = None
    waits_for: str | None = None
    # Whether it was a catch-up already when it began to wait.
    is_late: bool = False
    cause: Cause | None = None
    # Whether it was blocked before it got this status. That is told once, whatever comes in between.
    was_blocked: bool = False

    def for_any_slot(self) -> "SlotState":
        """Without the cause's slot, so that slots in a row have equal states and share one range."""
        if self.cause is None:
            return self
        return self._replace(cause=self.cause._replace(slot=0))

    def replacing(self, old: "SlotState") -> "SlotState":
        """The state of a slot that had `old`, and is now held back in this way."""
        if self.status == SlotStatus.FILTERED:
            # Another server's environment may well be the right one.
            return old
        is_late = old.is_late if old.waits_for else self.is_late
        was_blocked = old.has_been_blocked and self.status != SlotStatus.BLOCKED
        waits_for = self._waits_for_after(old)
        return self.for_any_slot()._replace(waits_for=waits_for, is_late=is_late, was_blocked=was_blocked)

    @property
    def has_been_blocked(self) -> bool:
        return self.was_blocked or self.status == SlotStatus.BLOCKED

    def _waits_for_after(self, old: "SlotState") -> str | None:
        if not self.waits_for:
            # A slot that had to wait stays owed through a pause.
            return old.waits_for
        is_behind_own_job = self.waits_for in (WaitsFor.COPY, WaitsFor.EARLIER_SLOTS)
        if old.waits_for == WaitsFor.RUN_BY_HAND and is_behind_own_job:
            # It keeps its place before the backfill's next slot.
            return old.waits_for
        return self.waits_for


NOT_OWED = SlotState(SlotStatus.NOT_OWED)

# A range of slots that share a state, or have none.
StateRange = tuple[int, int, SlotState | None]


def as_set_aside(state: SlotState | None) -> SlotState:
    """For a slot that was owed in this state, and that the record's timing lacks."""
    reason = "this schedule does not have it, and another server's may"
    state = state or NOT_OWED
    return state._replace(status=SlotStatus.SET_ASIDE, reason=reason, was_blocked=state.has_been_blocked)


def is_undecided(state: SlotState | None) -> bool:
    """Whether nothing has held the slot back for good, so that it needs a final state if it does not run."""
    return state is None or state.status == SlotStatus.WAITING


@stored_as(progress="fate", retry_id="reason", params_as_json="params")
class Mark(NamedTuple):
    """A slot's mark says that a backfill or a retry wants to run it."""

    # PENDING or TRIED
    progress: str
    # None for a backfill.
    retry_id: str | None = None
    # Text, because a `SlotMap` must be able to hash it.
    params_as_json: str | None = None

    @property
    def is_pending(self) -> bool:
        return self.progress == PENDING

    @property
    def params(self) -> dict[str, str] | None:
        """Those with which the slot is to run."""
        return read_as(dict[str, str], decode(self.params_as_json)) or None

    def is_pending_for(self, retry_id: str) -> bool:
        return self.is_pending and self.retry_id == retry_id


def pending_mark(retry_id: str | None, params: Mapping[str, str] | None) -> Mark:
    return Mark(PENDING, retry_id, json.dumps(params, sort_keys=True) if params else None)


PENDING = "owed"
TRIED = "taken"
