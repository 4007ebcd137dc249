"""Plans a retry of some slots and of what waited for them, and asks the fleet to run it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.requests import Request, RetryRequest, add_request, read_open_entries
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.needs import needed_jobs, slots_that_need, unmet_needs, with_dependants
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import WENT_WRONG, SlotStatus
from cronlock.slots.timetable import Timetable, latest_slot
from cronlock.slots.tracked import TrackedJob
from cronlock.steering.pick_slots import Picked, mark_slots, pick_slots
from cronlock.steering.request_queue import (
    DEFAULT_WITHIN,
    TakesNoRequests,
    check_server,
    make_room,
    new_request,
    submit,
)
from cronlock.text import command_line, iso, quoted
from cronlock.tick.due_requests import clear_marks
from cronlock.tracking.refresh import preview
from cronlock.tracking.slot_records import SlotRecords

_WAS_HELD_UP = {
    SlotStatus.BLOCKED,
    SlotStatus.NEEDS_HELD,
    SlotStatus.WAITING,
    SlotStatus.OWED,
    SlotStatus.MISSED,
}
_NEVER_RUN_AGAIN = {SlotStatus.FILTERED, SlotStatus.RUNNING}


class LeftOut(NamedTuple):
    """A slot that a retry cannot run."""

    job: Job
    slot: int
    why: str


class RetryPlan(NamedTuple):
    """What one retry would run."""

    # It may be a job with `for_each`.
    job: Job
    server: str | None
    # The job's own slots, by item if it has any.
    picked: dict[Job, Picked]
    # The slots of its dependants. Each job comes after those that it needs.
    following: dict[Job, list[int]]
    left_out: list[LeftOut]
    again: bool

    @property
    def slots(self) -> list[tuple[Job, int]]:
        """All that would run, the job's own first."""
        own = [(job, slot) for job, picked in self.picked.items() for slot in picked.slots]
        following = [(job, slot) for job, slots in self.following.items() for slot in slots]
        return own + following


def plan_retry(
    backend: Backend,
    schedule: Schedule,
    job: Job,
    between: tuple[int, int] | None,
    again: bool = False,
    server: str | None = None,
) -> RetryPlan:
    """Returns what a retry of the slots in a range would run, or raises `Invalid`. It changes nothing.

    Without `between`, it takes the latest slot that went wrong.
    """
    _check_retry_is_possible(job, between, server)
    chain = with_dependants(job.runs_as, schedule)
    records = SlotRecords(backend, schedule)
    snapshot = preview(records, [each.id for each in chain])
    planner = _Planner(snapshot, {entry.id for entry in read_open_entries(backend)}, again)
    # A job that runs on every server has a result on each, and only that of the named server counts.
    results_of = None if job.on_one_server else server

    if not between:
        latest = _latest_slot_to_retry(job, snapshot, again, results_of)
        if not latest:
            return RetryPlan(job, server, picked={}, following={}, left_out=[], again=again)
        between = (latest, latest)

    first, last = between
    own = {}
    following = {}
    for member in chain:
        if job.id in (member.id, member.group_id):
            picked = pick_slots(backend, snapshot.tracked[member.id], first, last, again, results_of)
            own[member] = replace(picked, slots=planner.add(member, picked.slots))
        else:
            following[member] = planner.add(member, planner.slots_that_follow(member))
    return RetryPlan(job, server, own, following, planner.left_out, again)


def submit_retry(
    backend: Backend, schedule: Schedule, retry: RetryPlan, by: str, within: float = DEFAULT_WITHIN
) -> Request:
    """Asks the fleet to run a planned retry."""
    make_room(backend)
    request = replace(
        new_request(RetryRequest, retry.job, by, None, within, retry.server), slots=len(retry.slots)
    )
    add_request(backend, request)

    # The slots are marked before the request is listed. A tick that found it without its marks would think
    # that it was done.
    following = {job: Picked(slots, retry.again) for job, slots in retry.following.items()}
    mark_slots(SlotRecords(backend, schedule), retry.picked | following, request.id)
    return submit(backend, request, undo=lambda: clear_marks(SlotRecords(backend, schedule), request))


def _check_retry_is_possible(job: Job, between: tuple[int, int] | None, server: str | None) -> None:
    if not job.on_request:
        first = iso(between[0]) if between else "TIME"
        raise TakesNoRequests(job, command_line("backfill", job.name, "--from", first))
    if not job.has_timing:
        raise Invalid(
            f"{quoted(job.name)} has no timing, and so no slots. "
            f"Run it with `{command_line('start', job.name)}`"
        )
    if not job.on_one_server and not server:
        raise Invalid(
            f"{quoted(job.name)} runs on every server. Say with --server on which one it should run again"
        )
    check_server(job, server)


def _latest_slot_to_retry(job: Job, snapshot: Snapshot, again: bool, server: str | None) -> int | None:
    """The slot that a retry takes if none is named. Of a job with `for_each`, the latest of any item."""
    candidates: list[int] = []
    for item in job.runs_as:
        candidates += _retry_candidates(snapshot.tracked[item.id], snapshot.now, again, server)
    return max(candidates, default=None)


def _retry_candidates(tracked: TrackedJob, now: float, again: bool, server: str | None) -> Iterator[int]:
    timetable = tracked.timetable
    if not timetable:
        return
    if server:
        for trouble in tracked.record.lasting_troubles:
            if trouble.server == server and timetable.has(trouble.slot):
                yield trouble.slot
    if again:
        latest = latest_slot(timetable.timing, now)
        if latest:
            yield latest
    if failed := _latest_slot_gone_wrong(tracked, timetable, now):
        yield failed


def _latest_slot_gone_wrong(tracked: TrackedJob, timetable: Timetable, now: float) -> int | None:
    for first, last, state in reversed(tracked.record.states.entries):
        if state.status not in WENT_WRONG:
            continue
        slot = latest_slot(timetable.timing, last)
        if slot and slot >= first and timetable.has(slot) and tracked.state_of(slot, now).can_be_repaired:
            return slot
    return None


class _Planner:
    """Collects the slots of one retry. Each job must be added after the jobs that it needs."""

    def __init__(self, snapshot: Snapshot, open_request_ids: set[str], again: bool) -> None:
        self.left_out: list[LeftOut] = []
        self._snapshot = snapshot
        self._now = snapshot.now
        self._open_request_ids = open_request_ids
        self._again = again
        # By the job's name.
        self._planned: dict[str, set[int]] = {}

    def add(self, job: Job, slots: list[int]) -> list[int]:
        """Plans those of the slots that can run, and returns them. The others go into `left_out`."""
        runnable = []
        for slot in slots:
            if why := self._obstacle(job, slot):
                self.left_out.append(LeftOut(job, slot, why))
            else:
                runnable.append(slot)
        self._planned[job.name] = set(runnable)
        return runnable

    def slots_that_follow(self, dependant: Job) -> list[int]:
        """Returns the dependant's slots that should run after those that are planned so far."""
        slots: set[int] = set()
        for needed in needed_jobs(dependant, self._snapshot.schedule):
            for needed_slot in self._planned.get(needed.name, ()):
                slots.update(self._slots_after(dependant, needed, needed_slot))
        return sorted(slots)

    def _slots_after(self, dependant: Job, needed: Job, needed_slot: int) -> list[int]:
        candidates = slots_that_need(dependant, needed, needed_slot, self._now)
        slots = [slot for slot in candidates if self._should_follow(dependant, slot)]
        return slots if dependant.catch_up_all else slots[-1:]

    def _should_follow(self, dependant: Job, slot: int) -> bool:
        status = self._snapshot.tracked[dependant.id].state_of(slot, self._now).status
        if self._again:
            return status not in _NEVER_RUN_AGAIN
        return status in _WAS_HELD_UP

    def _obstacle(self, job: Job, slot: int) -> str | None:
        """Why this retry cannot run the slot, or None if it can."""
        mark = self._snapshot.tracked[job.id].record.marks.at(slot)
        if mark and mark.is_pending and mark.retry_id in self._open_request_ids:
            return f"the request {mark.retry_id} has it already, and must end first"
        for needed, needed_slot, current in unmet_needs(job, slot, self._snapshot, self._now):
            is_planned = needed_slot in self._planned.get(needed.name, ())
            if not is_planned and current.is_at_rest:
                return f"it needs {needed.name}, which has not succeeded either"
        return None
