"""By when a copy must have ended if its runner can no longer renew what it holds.

The runner keeps this deadline, and the fleet relies on it. `tests/slots/test_deadline.py` has the cases.
"""

import math
from typing import Literal, NamedTuple

from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate, RecordedSlot, RequestedRun, WrappedCommand
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.timetable import GRACE

Lock = Literal["lease", "place", "heartbeat"]


class Copy(NamedTuple):
    """What a running copy's deadline depends on."""

    job: Job
    # The job's slots after this time are not this copy's, so another copy may start for them.
    since: float
    # Whether such a slot waits for this copy to end. Otherwise the tick that comes to it skips it.
    makes_slots_wait: bool = False
    # Whether something may have been waiting for the lease already when it began.
    is_awaited: bool = False
    is_rerun_if_dead: bool = False
    is_in_pool_of_one: bool = False


def deadline(copy: Copy, lock: Lock, runs_out_at: float) -> float:
    """The first moment at which another copy could start, if the lock runs out then. Infinite for none."""
    if not stops_without(copy, lock):
        return math.inf
    has_no_time = copy.job.on_lock_lost == "stop" or copy.is_rerun_if_dead or lock == "place"
    if has_no_time or _slot_may_be_waiting(copy, runs_out_at):
        return runs_out_at
    return copy.job.timing.next_after(runs_out_at) or math.inf


def stops_without(copy: Copy, lock: Lock) -> bool:
    """Whether it must end rather than run beside another holder of this lock."""
    if copy.is_rerun_if_dead:
        return True
    if lock == "heartbeat" or copy.job.on_lock_lost == "continue":
        return False
    # The jobs of a larger pool are made to run beside each other. One too many is less harm than a kill.
    return lock == "lease" or copy.is_in_pool_of_one or copy.job.on_lock_lost == "stop"


def _slot_may_be_waiting(copy: Copy, now: float) -> bool:
    if copy.is_awaited:
        return True
    oldest = copy.since if copy.makes_slots_wait else max(copy.since, _ticks_are_over(copy.job, now))
    next_slot = copy.job.timing.next_after(oldest)
    return next_slot is not None and next_slot <= now


def _ticks_are_over(job: Job, now: float) -> float:
    """The slots after this time may still have a tick on its way to them."""
    return now - job.jitter - GRACE


def copy_for(candidate: Candidate, snapshot: Snapshot) -> Copy:
    """For a candidate that starts now, in the time of the snapshot's clock."""
    job = candidate.job
    since = candidate.slot if candidate.counts_for_slot else -math.inf
    if candidate.is_by_hand:
        since = max(since, _ticks_are_over(job, snapshot.now))
    return Copy(
        job,
        since,
        makes_slots_wait=job.can_be_owed or candidate.gives_way,
        is_awaited=_is_awaited(candidate, snapshot),
        is_rerun_if_dead=bool(job.rerun_if_died) and isinstance(candidate, RecordedSlot | RequestedRun),
        is_in_pool_of_one=is_in_pool_of_one(job, snapshot.schedule),
    )


def is_in_pool_of_one(job: Job, schedule: Schedule) -> bool:
    return job.pool is not None and schedule.pools[job.pool].size == 1


def by_real_clock(copy: Copy, real_time: float) -> Copy:
    """A copy that `--at` starts at that time, for a fleet to which none of the present slots is its own."""
    return copy._replace(since=_ticks_are_over(copy.job, real_time))


def _is_awaited(candidate: Candidate, snapshot: Snapshot) -> bool:
    if isinstance(candidate, WrappedCommand):
        return True  # It has no timing, so another `exec` can come at any moment.
    job = candidate.job
    if not job.without_overlapping or not job.can_be_owed:
        return False
    tracked = snapshot.tracked.get(job.id)
    return tracked is None or any(owed.slot != candidate.slot for owed in tracked.owed(snapshot.now))
