"""What is due in a span of time. It needs neither the backend nor a process."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cronlock.calendar.timing import Timing
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate, DueSlot, runs_in_order, scheduled_slot
from cronlock.slots.decisions import CheckAgain, Decision, Wait
from cronlock.slots.timetable import jitter_of
from cronlock.tracking.memory import ServerMemory


class Clock(NamedTuple):
    """The real clock, or with `--at` one that has been moved and then runs on."""

    offset: float = 0

    def now(self) -> float:
        return time.time() + self.offset


class Checklist(NamedTuple):
    """What is decided together: some candidates, and some jobs that may be owed a slot or have a request."""

    candidates: list[Candidate]
    jobs: list[Job]

    @property
    def is_empty(self) -> bool:
        return not self.candidates and not self.jobs


class Plan(NamedTuple):
    start: int
    candidates: list[Candidate]
    # The jobs whose slot records must be checked. Any of them may be owed an earlier slot.
    jobs: list[Job]
    # Whether it is the minute's tick, which also does the housekeeping.
    is_tick: bool = True
    # The ids of the jobs that the command line picked, if it did.
    only: frozenset[str] | None = None

    @property
    def is_empty(self) -> bool:
        return not self.candidates and not self.jobs

    def includes(self, job_id: str) -> bool:
        return not self.only or job_id in self.only

    def without_background(self) -> "Plan":
        """The part for `run` itself."""
        candidates = [each for each in self.candidates if not each.job.run_in_background]
        jobs = [job for job in self.jobs if not is_for_supervisor(job)]
        return self._replace(candidates=candidates, jobs=jobs)

    def only_background(self) -> "Plan":
        """The part for its supervisor."""
        candidates = [each for each in self.candidates if each.job.run_in_background]
        jobs = [job for job in self.jobs if is_for_supervisor(job)]
        return self._replace(candidates=candidates, jobs=jobs, is_tick=False)


def is_for_supervisor(job: Job) -> bool:
    """Whether a check of its slot record may start a job in the background."""
    return job.run_in_background and (job.can_be_owed or job.on_request)


def due_slots(jobs: Sequence[Job], start: int, end: int) -> list[Candidate]:
    # Many jobs share a timing, whose slots are then worked out once.
    slots: dict[Timing, list[int]] = {}
    candidates: list[Candidate] = []
    for job in jobs:
        if not job.enabled:
            continue
        if job.timing not in slots:
            slots[job.timing] = list(job.timing.slots(start, end))
        for slot in slots[job.timing]:
            candidates.append(scheduled_slot(job, slot, jitter_of(job, slot)))
    return candidates


def jobs_to_check(
    schedule: Schedule, memory: ServerMemory, now: float, only: Collection[str] | None = None
) -> list[Job]:
    """Give `math.inf` for all that are watched."""
    job_ids = (job_id for job_id in memory.checks_due(now) if only is None or job_id in only)
    return list(filter(None, map(schedule.find_by_id, job_ids)))


def arrange(plan: Plan) -> tuple[list[Candidate], Checklist, list[Checklist]]:
    """What waits for its own moment, what starts at once, and what runs in the order of the file."""
    timed = []
    at_once = Checklist([], [])
    in_order: list[tuple[float, Checklist]] = []
    for candidate in plan.candidates:
        if candidate.is_timed:
            timed.append(candidate)
        elif runs_in_order(candidate.job):
            in_order.append((candidate.job.position, Checklist([candidate], [])))
        else:
            at_once.candidates.append(candidate)
    # What is owed to these is decided together with their due slots.
    decided = {each.job.name for each in plan.candidates if isinstance(each, DueSlot) and not each.is_timed}
    for job in plan.jobs:
        if job.name in decided:
            continue
        if runs_in_order(job) and job.can_be_owed:
            in_order.append((job.position, Checklist([], [job])))
        else:
            at_once.jobs.append(job)
    in_order.sort(key=lambda pair: pair[0])
    return timed, at_once, [checklist for _, checklist in in_order]


def together(checklists: Sequence[Checklist]) -> Checklist:
    candidates = [candidate for checklist in checklists for candidate in checklist.candidates]
    jobs = [job for checklist in checklists for job in checklist.jobs]
    return Checklist(candidates, jobs)


def left_to_favourites(decisions: Sequence[Decision]) -> Checklist:
    """What to decide again once the favourite servers' head start is over."""
    left = Checklist([], [])
    for decision in decisions:
        if isinstance(decision, Wait) and decision.check_again == CheckAgain.AFTER_HEAD_START:
            if decision.candidate.is_owed:
                left.jobs.append(decision.candidate.job)
            else:
                left.candidates.append(decision.candidate)
    return left
