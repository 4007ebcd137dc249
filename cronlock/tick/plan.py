"""What is due in a stretch of time. It needs neither the backend nor a process."""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from cronlock.calendar.timing import MINUTE, Timing
from cronlock.schedule.filters import filtered_at, filtered_here
from cronlock.schedule.job import Job


class Clock(NamedTuple):
    """The real clock, or with `--at` one that has been moved and then runs on."""

    offset: float = 0

    def now(self) -> float:
        return time.time() + self.offset


class Due(NamedTuple):
    job: Job
    slot: int
    # schedule, catch_up or force
    trigger: str = "schedule"
    delay: float = 0

    @property
    def start_at(self) -> float:
        return self.slot + self.delay

    @property
    def is_timed(self) -> bool:
        """Whether it waits for its own moment, not for its turn."""
        return self.trigger == "schedule" and self.job.is_timed


class Plan(NamedTuple):
    start: int
    dues: list[Due]
    # Jobs that are not due, but may have missed a slot; and those that are, and must be marked as seen.
    catching_up: list[Job]

    @property
    def is_empty(self) -> bool:
        return not self.dues and not self.catching_up

    def only(self, *, background: bool) -> "Plan":
        dues = [due for due in self.dues if due.job.run_in_background == background]
        return Plan(
            self.start, dues, [job for job in self.catching_up if job.run_in_background == background]
        )


def tick_of(instant: float) -> int:
    return int(instant // MINUTE) * MINUTE


def make_plan(jobs: Sequence[Job], start: int, end: int) -> Plan:
    slots: dict[Timing, list[int]] = {}
    dues, catching_up = [], []
    for job in jobs:
        if job.enabled:
            if job.timing not in slots:
                slots[job.timing] = list(job.timing.slots(start, end))
            dues += [Due(job, slot, delay=jitter_of(job, slot)) for slot in slots[job.timing]]
            if job.catch_up:
                catching_up.append(job)
    return Plan(start, dues, catching_up)


def forced_plan(jobs: Sequence[Job], tick: int) -> Plan:
    return Plan(tick, [Due(job, tick, "force") for job in jobs], [])


def jitter_of(job: Job, slot: int) -> float:
    """The same on every server, so that the one with the shortest delay does not always win."""
    if not job.jitter:
        return 0
    digest = hashlib.sha256(f"{slot} {job.name}".encode()).digest()
    return job.jitter * int.from_bytes(digest[:4]) / 2**32


def filtered(due: Due) -> tuple[str, str] | None:
    return None if due.trigger == "force" else filtered_here(due.job) or filtered_at(due.job, due.slot)
