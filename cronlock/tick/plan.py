"""What is due in a stretch of time. It needs neither the backend nor a process."""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from cronlock.calendar.timing import MINUTE, Timing
from cronlock.schedule.job import Job


class Clock(NamedTuple):
    """The real clock, or with `--at` one that has been moved and then runs on."""

    offset: float = 0

    def now(self) -> float:
        return time.time() + self.offset


class Due(NamedTuple):
    """One slot of one job, and why this server looks at it."""

    job: Job
    slot: int
    # schedule, catch_up, rerun, backfill or force
    trigger: str = "schedule"
    delay: float = 0
    # Whether its state is kept in the job's slot record.
    is_kept: bool = False
    # True if it was found in that record, and not in the tick's own minute.
    is_owed: bool = False
    # True if its caller stays until its lease and its pool are free.
    is_patient: bool = False
    # The run whose claim it may take over, because that run is over.
    replaces: str | None = None
    # For a forced run: whether its success counts for the slot.
    settles: bool = False

    @property
    def start_at(self) -> float:
        return self.slot + self.delay

    @property
    def is_timed(self) -> bool:
        """Whether it waits for its own moment, not for its turn."""
        return self.trigger == "schedule" and not self.is_owed and self.job.is_timed

    @property
    def is_for_one_server(self) -> bool:
        return self.trigger != "force" and (self.job.on_one_server or self.trigger != "schedule")

    @property
    def waits_for_lease(self) -> bool:
        """Otherwise a copy that is running makes it a skip."""
        waits = self.job.on_overlap != "skip" or self.job.catch_up_all or self.trigger != "schedule"
        return self.is_patient or (self.is_kept and waits)


class Plan(NamedTuple):
    start: int
    dues: list[Due]
    # The jobs that keep their slots. Any of them may be owed an earlier one.
    kept: list[Job]

    @property
    def is_empty(self) -> bool:
        return not self.dues and not self.kept

    def only(self, *, background: bool) -> "Plan":
        dues = [due for due in self.dues if due.job.run_in_background == background]
        return Plan(self.start, dues, [job for job in self.kept if job.run_in_background == background])


class Group(NamedTuple):
    """What is decided together: slots that are due, and jobs that have none but may be owed one."""

    dues: list[Due]
    jobs: list[Job]


def arrange(plan: Plan) -> tuple[list[Due], Group, list[Group]]:
    """What waits for its own moment, what starts at once, and what takes turns in the file's order."""
    has_a_due_slot = {due.job.name for due in plan.dues}
    each = [(due.job, Group([due], [])) for due in plan.dues if not due.is_timed]
    each += [(job, Group([], [job])) for job in plan.kept if job.name not in has_a_due_slot]
    each.sort(key=lambda pair: pair[0].position)
    beside = together([group for job, group in each if not takes_turns(job)])
    return (
        [due for due in plan.dues if due.is_timed],
        beside,
        [group for job, group in each if takes_turns(job)],
    )


def together(groups: Sequence[Group]) -> Group:
    return Group(
        [due for group in groups for due in group.dues], [job for group in groups for job in group.jobs]
    )


def tick_of(instant: float) -> int:
    return int(instant // MINUTE) * MINUTE


def make_plan(jobs: Sequence[Job], start: int, end: int) -> Plan:
    slots: dict[Timing, list[int]] = {}
    dues = []
    for job in jobs:
        if job.enabled:
            if job.timing not in slots:
                slots[job.timing] = list(job.timing.slots(start, end))
            for slot in slots[job.timing]:
                dues.append(Due(job, slot, delay=jitter_of(job, slot), is_kept=job.keeps_slots))
    # The record of a disabled job must say so, or its slots would all be owed once it is enabled again.
    kept = [job for job in jobs if job.keeps_slots and (job.enabled or not job.only_catches_up)]
    return Plan(start, dues, kept)


def takes_turns(job: Job) -> bool:
    """Whether it runs after the foreground jobs above it, and not beside them."""
    return not (job.run_in_background or job.needs or job.pool)


def forced_plan(jobs: Sequence[Job], tick: int, settles: bool) -> Plan:
    return Plan(tick, [Due(job, tick, "force", settles=settles) for job in jobs], [])


def jitter_of(job: Job, slot: int) -> float:
    """The same on every server, so that the one with the shortest delay does not always win."""
    if not job.jitter:
        return 0
    digest = hashlib.sha256(f"{slot} {job.name}".encode()).digest()
    return job.jitter * int.from_bytes(digest[:4]) / 2**32
