"""What became of one slot on one server."""

import hashlib
import os
import re
import time
from dataclasses import dataclass, field, fields
from enum import StrEnum
from operator import attrgetter
from typing import Any

from cronlock.backend.keys import encode
from cronlock.backend.shapes import ByteCount, Fields, read_as
from cronlock.machine import server_name
from cronlock.records.holder import Holder
from cronlock.text import duration, iso


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    STARTED = "started"
    DUE = "due"
    SKIPPED_OTHER_SERVER = "skipped_other_server"
    SKIPPED_RUNNING = "skipped_running"
    SKIPPED_FILTER = "skipped_filter"
    SKIPPED_PAUSED = "skipped_paused"
    SKIPPED_LATE = "skipped_late"
    SKIPPED_NEEDS = "skipped_needs"
    BACKEND_ERROR = "backend_error"
    WAITING = "waiting"
    MISSED = "missed"
    DIED = "died"
    MARKED_DONE = "marked_done"
    # Only history has this one.
    RUNNING = "running"


OUTPUT_BYTES = 2048
DIED_BECAUSE = "its runner was killed, or can no longer reach the backend"
FAILURES = {Outcome.FAILED, Outcome.TIMED_OUT, Outcome.DIED}
_NOT_RUN = {Outcome.BACKEND_ERROR, Outcome.WAITING, Outcome.MISSED}


def new_run_id(slot: int) -> str:
    """32 hex digits. The last eight are the slot, so that the id alone leads to the run's log."""
    return f"{os.urandom(12).hex()}{slot % 2**32:08x}"


def is_run_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", text) is not None


def slot_in(run_id: str) -> int:
    """For an id from `new_run_id`."""
    return int(run_id[-8:], 16)


@dataclass(slots=True)
class Run:
    """A run, or the reason why there was none. It is also an entry of history."""

    job: str
    slot: int
    # Text, so that an outcome from a later release can be read.
    outcome: str = Outcome.RUNNING
    # schedule, catch_up, rerun, backfill, force, retry or start
    trigger: str = "schedule"
    server: str = field(default_factory=server_name)
    run_id: str = field(default_factory=lambda: os.urandom(16).hex())
    started_at: float = field(default_factory=lambda: round(time.time(), 3))
    seconds: float | None = None
    exit_code: int | None = None
    attempts: int | None = None
    pid: int | None = None
    holder: str | None = None
    filter: str | None = None
    reason: str | None = None
    output: str | None = None
    # For a run that a person asked for: the request's id, its parameters, and who it was.
    request: str | None = None
    params: dict[str, str] | None = None
    by: str | None = None
    # True for a run with parameters that is not its slot's, so that a retry leaves them. It is not shown.
    is_beside_slot: bool | None = None
    cpu_seconds: float | None = None
    max_rss: ByteCount | None = None
    # Whether its command printed anything into a log. None if it was to have no log. It is not shown.
    has_log: bool | None = None
    # As in `OpenRun`. It is stored only while the run goes on, and is not shown.
    runner: str | None = None
    # Where it is kept, if that is not under its job's name. It is neither stored nor shown.
    job_id: str | None = None

    @property
    def short_output(self) -> str | None:
        """The end of the output, cut to what history and alerts have room for."""
        if not self.output:
            return self.output
        output = self.output[-OUTPUT_BYTES:]
        # Escaped, one character can take twelve bytes.
        while len(encode({"": output})) > 2 * OUTPUT_BYTES:
            output = output[len(output) // 4 :]
        return output

    @property
    def is_skip(self) -> bool:
        """Whether it stands for a slot that did not run here."""
        return self.outcome.startswith("skipped") or self.outcome in _NOT_RUN

    @property
    def has_begun(self) -> bool:
        """Whether its command was started, or at least tried."""
        return bool(self.pid or self.attempts)

    @property
    def has_only_gone_silent(self) -> bool:
        """Whether it counts as dead only for want of a heartbeat. Only its own runner knows its `seconds`."""
        return self.outcome == Outcome.DIED and self.seconds is None

    @property
    def is_extra(self) -> bool:
        """Whether a person asked for it beside the job's slots."""
        return self.trigger in ("force", "start")

    def copy(self) -> "Run":
        return Run(*_values_of(self)).of_job(self.job_id)

    def of_job(self, job_id: str | None) -> "Run":
        """Sets `job_id`, and returns this run."""
        self.job_id = job_id
        return self

    def mark_dead(self) -> "Run":
        """Changes the outcome to `died`, and returns this run."""
        self.outcome = Outcome.DIED
        self.reason = DIED_BECAUSE
        return self

    def as_holder(self) -> Holder:
        return Holder(
            self.run_id,
            self.server,
            os.getpid(),
            self.slot,
            self.started_at,
            self.trigger,
            runner=self.runner,
        )

    def stored(self) -> Fields:
        """Returns the fields that are set. The outcome is first, so that history can be searched unparsed."""
        stored: Fields = {"outcome": self.outcome}
        for name, value in zip(_FIELDS, _values_of(self), strict=True):
            if value is not None:
                stored[name] = value
        if self.outcome != Outcome.RUNNING:
            stored.pop("runner", None)
        return stored

    @classmethod
    def from_stored(cls, values: Fields) -> "Run | None":
        # Without a start of its own, it would seem to start anew each time that it is read.
        return read_as(cls, {"started_at": values.get("slot"), **values})

    @classmethod
    def of_holder(cls, job: str, holder: Holder) -> "Run":
        """Returns the run that holds a lock, as far as the lock tells of it."""
        return cls(
            job,
            holder.slot,
            Outcome.RUNNING,
            trigger=holder.trigger,
            server=holder.server,
            run_id=holder.run_id,
            started_at=holder.started_at,
            pid=holder.pid,
            runner=holder.runner,
        )

    def once_in_the_fleet(self) -> "Run":
        """Returns this run with the id that every server gives this fact, so that history keeps it once."""
        fact = ascii((self.job, self.slot, str(self.outcome), self.reason))
        self.run_id = hashlib.sha256(fact.encode()).hexdigest()[:32]
        return self

    def public(self) -> dict[str, Any]:
        times = {"slot": iso(self.slot), "started_at": iso(self.started_at)}
        return {name: getattr(self, name) for name in _FIELDS if name not in _NOT_SHOWN} | times

    def in_words(self) -> str:
        """Returns what follows the job's name in a message."""
        words = self._outcome_in_words()
        if self.seconds is not None:
            preposition = "in" if self.outcome == Outcome.SUCCEEDED else "after"
            words += f" {preposition} {duration(self.seconds)}"
        if self.attempts and self.attempts > 1:
            words += f" ({self.attempts} attempts)"
        if self.reason:
            words += f": {self.reason}"
        return words

    def _outcome_in_words(self) -> str:
        if self.outcome.startswith("skipped"):
            return "skipped"
        if self.outcome == Outcome.BACKEND_ERROR:
            return "not run"
        if self.outcome == Outcome.STARTED:
            return "started in the background"
        if self.outcome == Outcome.FAILED and self.exit_code is not None:
            return f"failed with exit status {self.exit_code}"
        return self.outcome.replace("_", " ")


_FIELDS = [declared.name for declared in fields(Run) if declared.name != "job_id"]
_NOT_SHOWN = ("is_beside_slot", "has_log", "runner")
_values_of = attrgetter(*_FIELDS)
