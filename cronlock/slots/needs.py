"""The key `needs`: which slots a dependant waits for, and what their states make of its own."""

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from itertools import islice
from typing import NamedTuple

from cronlock.schedule.filters import previous_slot
from cronlock.schedule.job import Job
from cronlock.schedule.needs_key import Need
from cronlock.schedule.settings import Schedule
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import DONE, ON_PURPOSE, Cause, SlotState, SlotStatus, WaitsFor
from cronlock.slots.timetable import GRACE, tick_of
from cronlock.slots.tracked import CurrentState, TrackedJob


class NeededSlot(NamedTuple):
    tracked: TrackedJob
    # None if that job has had no slot yet.
    slot: int | None
    current: CurrentState


def needed_jobs(job: Job | None, schedule: Schedule) -> list[Job]:
    if job is None:
        return []
    return list(filter(None, map(schedule.find, job.needs)))


def state_from_needs(
    job: Job, slot: int, snapshot: Snapshot, now: float, retry_id: str | None = None
) -> SlotState | None:
    """What the jobs that it needs make of this slot. None if they let it start."""
    if job.empty_needs:
        reason = f"it needs {job.empty_needs[-1]}, which has no items"
        return SlotState(SlotStatus.BLOCKED, reason, WaitsFor.NEEDS)
    states = [_state_behind(needed, slot) for needed in unmet_needs(job, slot, snapshot, now, retry_id)]
    worst_first = [SlotStatus.BLOCKED, SlotStatus.NEEDS_HELD, SlotStatus.WAITING]
    return min(states, key=lambda state: worst_first.index(SlotStatus(state.status)), default=None)


def unmet_needs(
    job: Job, slot: int, snapshot: Snapshot, now: float, retry_id: str | None = None
) -> Iterator[NeededSlot]:
    """Each needed slot that holds this one up. Within a retry, so does one that the retry has yet to run."""
    items_by_group: dict[str, list[NeededSlot]] = {}
    for needed_job in needed_jobs(job, snapshot.schedule):
        need = job.need_of(needed_job.name)
        tracked = snapshot.tracked[needed_job.id]
        after = previous_slot(job, slot) if need.slots == "all" else None
        for its_slot in _slots_needed(tracked, slot, after):
            needed = NeededSlot(tracked, its_slot, _current_state(tracked, its_slot, now, retry_id))
            if need.group is None and _own_tick_may_come(needed, now):
                needed = needed._replace(current=CurrentState(SlotState(SlotStatus.OWED)))
            if need.group:
                items_by_group.setdefault(need.group, []).append(needed)
            if not _is_met(need, needed.current):
                yield needed
    for items in items_by_group.values():
        # One item that never had the slot is not waited for, but if none had it, the job has not run.
        if all(item.current.status == SlotStatus.UNKNOWN for item in items):
            yield items[0]


def _slots_needed(tracked: TrackedJob, slot: int, after: int | None) -> Iterator[int | None]:
    """Its latest at or before that slot. With `after`, all since then that may be unmet."""
    timetable = tracked.timetable
    if timetable is None:
        yield None
    elif after is None or not any(timetable.slots(after + 1, slot)):
        yield tracked.slot_in_force(slot)
    else:
        for first, last, state in tracked.record.states.between(after + 1, slot):
            slots = tracked.record.states.slots(first, last, timetable)
            # Of a row that has succeeded, one stands for all, unless a retry may want some again.
            if state and state.status in DONE and not tracked.record.marks.entries:
                slots = islice(slots, 1)
            yield from slots


def _current_state(tracked: TrackedJob, slot: int | None, now: float, retry_id: str | None) -> CurrentState:
    if slot is None:
        return CurrentState(SlotState(SlotStatus.UNKNOWN))
    mark = tracked.record.marks.at(slot)
    if retry_id and mark and mark.is_pending_for(retry_id):
        return CurrentState(SlotState(SlotStatus.OWED))
    current = tracked.state_of(slot, now)
    if current.status == SlotStatus.UNKNOWN and tracked.is_lost(slot):
        return CurrentState(SlotState(SlotStatus.FORGOTTEN))
    if current.status == SlotStatus.BEGUN and now < slot + GRACE:
        # A server whose file lacks the dependant has its claim, and tells the record a moment later.
        return CurrentState(SlotState(SlotStatus.RUNNING))
    return current


def _own_tick_may_come(needed: NeededSlot, now: float) -> bool:
    """A server whose clock is ahead may have started the record after a slot that another is yet to run."""
    if needed.current.status != SlotStatus.UNKNOWN or needed.slot is None:
        return False
    return needed.slot == tick_of(now) < needed.tracked.record.since


def _is_met(need: Need, current: CurrentState) -> bool:
    if current.status == SlotStatus.UNKNOWN:
        return bool(need.group)  # An item that was added after that slot is not waited for.
    if current.status == SlotStatus.FORGOTTEN:
        return False
    if need.outcome == "any" and current.is_at_rest:
        return True
    return current.status in DONE


def _state_behind(needed: NeededSlot, own_slot: int) -> SlotState:
    """The state of a dependant's slot that this one holds up."""
    name = needed.tracked.name
    status = needed.current.status
    cause = _first_cause(needed, needed.slot or own_slot)
    # One that is held back, and has `catch_up`, runs as soon as it is let.
    if not needed.current.has_ended and status not in (SlotStatus.BLOCKED, SlotStatus.NEEDS_HELD):
        reason = f"it needs {name}, which has not succeeded yet"
        return SlotState(SlotStatus.WAITING, reason, WaitsFor.NEEDS, cause=cause)
    reason = f"it needs {name}, which {Cause(name, status).in_words()}"
    own_status = SlotStatus.NEEDS_HELD if status in ON_PURPOSE else SlotStatus.BLOCKED
    return SlotState(own_status, reason, WaitsFor.NEEDS, cause=cause)


def _first_cause(needed: NeededSlot, its_slot: int) -> Cause:
    further_up = needed.current.state.cause
    if further_up is None:
        return Cause(needed.tracked.name, needed.current.status, slot=its_slot)
    # A state does not keep the cause's slot, but a trouble does.
    for trouble in needed.tracked.record.troubles:
        if trouble.cause and trouble.slot == its_slot:
            return further_up._replace(is_direct=False, slot=trouble.cause.slot)
    return further_up._replace(is_direct=False, slot=its_slot)


def with_dependants(jobs: Iterable[Job], schedule: Schedule) -> list[Job]:
    """These and all that need them, however far down the chain. Each comes after its needs."""
    chain = {job.name: job for job in jobs}
    unvisited = list(chain.values())
    while unvisited:
        for name in unvisited.pop().needed_by:
            dependant = schedule.find(name)
            if dependant and name not in chain:
                chain[name] = dependant
                unvisited.append(dependant)
    needs = {name: [need for need in job.needs if need in chain] for name, job in chain.items()}
    return [chain[name] for name in TopologicalSorter(needs).static_order()]


def slots_that_need(dependant: Job, needed: Job, slot: int, now: float) -> list[int]:
    """The dependant's slots so far that wait for this slot of the needed job."""
    end = int(now) + 1
    if replaced_at := needed.timing.next_after(slot):
        end = min(end, replaced_at)
    slots = list(dependant.timing.slots(slot, end))
    if not slots and dependant.need_of(needed.name).slots == "all":
        end_of_period = dependant.timing.next_after(slot)
        if end_of_period and end_of_period <= now:
            return [end_of_period]
    return slots
