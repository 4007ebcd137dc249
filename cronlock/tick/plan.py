"""What is due in a stretch of time. It needs neither the backend nor a process."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cronlock.accounts.seen_here import SeenHere
from cronlock.calendar.timing import Timing
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.rules import Due, due_for, takes_turns
from cronlock.slots.timetable import jitter_of


class Clock(NamedTuple):
    """The real clock, or with `--at` one that has been moved and then runs on."""

    offset: float = 0

    def now(self) -> float:
        return time.time() + self.offset


class Group(NamedTuple):
    """What is decided together: slots that are due, and jobs whose accounts are worth a look."""

    dues: list[Due]
    jobs: list[Job]


class Plan(NamedTuple):
    start: int
    dues: list[Due]
    # The jobs whose accounts are worth a look. Any of them may be owed an earlier slot.
    jobs: list[Job]
    # Whether it is the minute's tick, which also sees to what concerns no one slot.
    is_tick: bool = True
    # The ids of the jobs that the command line picked, if it did.
    only: frozenset[str] | None = None

    @property
    def is_empty(self) -> bool:
        return not self.dues and not self.jobs

    def split(self) -> tuple["Plan", "Plan"]:
        """For `run` itself, and for its supervisor."""

        def part(background: bool) -> Plan:
            dues = [due for due in self.dues if due.job.run_in_background == background]
            jobs = [job for job in self.jobs if is_for_supervisor(job) == background]
            return self._replace(dues=dues, jobs=jobs, is_tick=self.is_tick and not background)

        return part(False), part(True)


def is_for_supervisor(job: Job) -> bool:
    """Whether a look at its account may start a job in the background."""
    return job.run_in_background and (job.can_be_owed or job.on_request)


def due_slots(jobs: Sequence[Job], start: int, end: int) -> list[Due]:
    slots: dict[Timing, list[int]] = {}
    dues = []
    for job in jobs:
        if job.enabled:
            if job.timing not in slots:
                slots[job.timing] = list(job.timing.slots(start, end))
            dues += [due_for(job, slot, "due", jitter_of(job, slot)) for slot in slots[job.timing]]
    return dues


def arrange(plan: Plan) -> tuple[list[Due], Group, list[Group]]:
    """What waits for its own moment, what starts at once, and what takes turns in the file's order."""
    at_once = [due for due in plan.dues if not due.is_timed]
    decided = {due.job.name for due in at_once if due.rules.begins_if}
    others = [job for job in plan.jobs if job.name not in decided]
    turns = [(due.job, Group([due], [])) for due in at_once if takes_turns(due.job)]
    turns += [(job, Group([], [job])) for job in others if takes_turns(job) and job.can_be_owed]
    beside = Group(
        [due for due in at_once if not takes_turns(due.job)],
        [job for job in others if not (takes_turns(job) and job.can_be_owed)],
    )
    in_order = [group for _, group in sorted(turns, key=lambda pair: pair[0].position)]
    return [due for due in plan.dues if due.is_timed], beside, in_order


def together(groups: Sequence[Group]) -> Group:
    return Group(
        [due for group in groups for due in group.dues], [job for group in groups for job in group.jobs]
    )


def jobs_to_look_at(
    schedule: Schedule, seen: SeenHere, now: float, only: Collection[str] | None = None
) -> list[Job]:
    """Give `math.inf` for all that are watched."""
    ids = (job_id for job_id in seen.looks_due(now) if only is None or job_id in only)
    return list(filter(None, map(schedule.find_by_id, ids)))
