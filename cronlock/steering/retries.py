"""Plans a retry of some slots and of what waited for them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.requests import RetryRequest, read_open_entries
from cronlock.schedule.job import Job
from cronlock.schedule.params import checked_params, with_defaults
from cronlock.schedule.settings import Schedule
from cronlock.slots.needs import needed_jobs, slots_that_need, unmet_needs, with_dependants
from cronlock.slots.request_rules import pending_slots
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import WENT_WRONG, SlotStatus
from cronlock.slots.timetable import Timetable, latest_slot
from cronlock.slots.tracked import TrackedJob
from cronlock.steering.last_params import params_by_slot
from cronlock.steering.marks import EarlierRetries, held_by, read_earlier_retries
from cronlock.steering.pick_slots import Picked, pick_slots
from cronlock.steering.request_queue import (
    TakesNoRequests,
    check_server,
)
from cronlock.text import command_line, iso, quoted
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
    # Whether an earlier retry, which is still open, has tried it in vain.
    is_tried: bool = False


class RetryPlan(NamedTuple):
    """What one retry would run."""

    # It may be a job with `for_each`.
    job: Job
    server: str | None
    # The job's own slots, by item if it has any.
    picked: dict[Job, Picked]
    # The slots of its dependants. Each job comes after those that it needs.
    following: dict[Job, Picked]
    left_out: list[LeftOut]
    again: bool
    # The first and the last slot that were asked for, and the values of -p.
    between: tuple[int, int] | None
    params: dict[str, str]
    earlier: EarlierRetries
    # The earlier retry that asks for the same. If it is complete, this plan has no slots of its own.
    same_request: RetryRequest | None = None

    @property
    def to_mark(self) -> dict[Job, Picked]:
        """The jobs that have slots to run, the named job first."""
        return {job: picked for job, picked in (self.picked | self.following).items() if picked.slots}

    @property
    def slots(self) -> list[tuple[Job, int]]:
        """All that would run, the job's own first."""
        return [(job, slot) for job, picked in self.to_mark.items() for slot in picked.slots]


def plan_retry(
    backend: Backend,
    schedule: Schedule,
    job: Job,
    between: tuple[int, int] | None,
    again: bool = False,
    server: str | None = None,
    params: Mapping[str, str] | None = None,
) -> RetryPlan:
    """Returns what a retry of the slots in a range would run, or raises `Invalid`. It changes nothing.

    Without `between`, it takes the latest slot that went wrong.
    """
    _check_retry_is_possible(job, between, server)
    params = dict(params or {})
    checked_params(job, params)
    chain = with_dependants(job.runs_as, schedule)
    records = SlotRecords(backend, schedule)
    # Before the records, so that a request that is listed has all its marks in them.
    listed_ids = {entry.id for entry in read_open_entries(backend)}
    snapshot = preview(records, [each.id for each in chain])
    earlier = read_earlier_retries(records, (snapshot.tracked[each.id] for each in chain), listed_ids)
    # A job that runs on every server has a result on each, and only that of the named server counts.
    results_of = None if job.on_one_server else server

    if not between and (latest := _latest_slot_to_retry(job, snapshot, again, results_of)):
        between = (latest, latest)
    plan = RetryPlan(job, server, {}, {}, [], again, between, params, earlier)
    if not between:
        return plan

    wanted = {
        item: pick_slots(backend, snapshot.tracked[item.id], *between, again, results_of)
        for item in job.runs_as
    }
    unfinished = _unfinished_twin(plan, wanted, snapshot, listed_ids)
    planner = _Planner(backend, snapshot, plan, unfinished)
    for member in chain:
        if member in wanted:
            plan.picked[member] = planner.add(member, wanted[member])
        else:
            plan.following[member] = planner.add(member, Picked(planner.slots_that_follow(member), again))
    return plan._replace(same_request=unfinished or _holder_of_all(plan, wanted, snapshot, listed_ids))


def _unfinished_twin(
    plan: RetryPlan, wanted: dict[Job, Picked], snapshot: Snapshot, listed_ids: set[str]
) -> RetryRequest | None:
    """A retry that asks for the same and is not listed: its command is at work, or was cut short."""
    wanted_slots = {(item, slot) for item, picked in wanted.items() for slot in picked.slots}
    for request in plan.earlier.open.values():
        is_alike = (request.job, request.server, request.params or {}) == (
            plan.job.id,
            plan.server,
            plan.params,
        )
        if request.id in listed_ids or not is_alike:
            continue
        marked = {
            (item, slot) for item in wanted for slot in pending_slots(snapshot.tracked[item.id], request)
        }
        if marked and marked <= wanted_slots:
            return request
    return None


def _holder_of_all(
    plan: RetryPlan, wanted: dict[Job, Picked], snapshot: Snapshot, listed_ids: set[str]
) -> RetryRequest | None:
    """The one retry that is running all the wanted slots, or is yet to, in the way that the plan would."""
    holders = []
    for item, picked in wanted.items():
        record = snapshot.tracked[item.id].record
        for slot in [*picked.slots, *picked.running]:
            holder = plan.earlier.holder_of(record, slot)
            has_params = plan.params.items() <= with_defaults(item, record.params_for(slot) or {}).items()
            if not holder or holder.id not in listed_ids or holder.server != plan.server or not has_params:
                return None
            if not record.is_tried(slot):
                holders.append(holder)
    return holders[0] if len({holder.id for holder in holders}) == 1 else None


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
    # So that a second retry finds the first, and does not go on to an older slot.
    yield from (run.slot for run in tracked.record.live_runs if run.retry_id)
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

    def __init__(
        self, backend: Backend, snapshot: Snapshot, plan: RetryPlan, unfinished: RetryRequest | None
    ) -> None:
        """The marks of the `unfinished` request count as this retry's own."""
        self._backend = backend
        self._snapshot = snapshot
        self._now = snapshot.now
        self._plan = plan
        self._unfinished = unfinished
        # By the job's name.
        self._planned: dict[str, set[int]] = {}

    def add(self, job: Job, wanted: Picked) -> Picked:
        """Returns those of the slots that can run. The others go into the plan's `left_out`."""
        runnable = []
        for slot in wanted.slots:
            if why := self._obstacle(job, slot):
                is_tried = self._snapshot.tracked[job.id].record.is_tried(slot)
                self._plan.left_out.append(LeftOut(job, slot, why, is_tried))
            else:
                runnable.append(slot)
        self._planned[job.name] = set(runnable)
        params = params_by_slot(self._backend, job, runnable, self._plan.params)
        return replace(wanted, slots=runnable, params=params)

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
        state = self._snapshot.tracked[dependant.id].state_of(slot, self._now).state
        if self._plan.again:
            return state.status not in _NEVER_RUN_AGAIN
        is_blocked_under_pause = state.status == SlotStatus.PAUSED and state.was_blocked
        return state.status in _WAS_HELD_UP or is_blocked_under_pause

    def _obstacle(self, job: Job, slot: int) -> str | None:
        """Why this retry cannot run the slot, or None if it can."""
        record = self._snapshot.tracked[job.id].record
        holder = self._plan.earlier.holder_of(record, slot)
        if holder and holder != self._unfinished:
            return held_by(holder, has_tried=record.is_tried(slot))
        for needed, needed_slot, current in unmet_needs(job, slot, self._snapshot, self._now):
            is_planned = needed_slot in self._planned.get(needed.name, ())
            if not is_planned and current.is_at_rest:
                return f"it needs {needed.name}, which has not succeeded either"
        return None
