"""A run that has gone silent may still be running. What people ask for waits until it is known to have ended.

That is when its result comes, its server finds its runner gone, its deadline passes, or a person says that
its server is down. The schedule's own slots need not wait: the deadline is made for them.
"""

import math

from cronlock.calendar.timing import DAY
from cronlock.schedule.job import Job
from cronlock.slots.deadline import Copy, Lock, deadline, is_in_pool_of_one
from cronlock.slots.record import SilentRun
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.tracked import TrackedJob

# Each costs the job's ticks a request, and a container that is gone never ticks again.
_REMEMBERED_FOR = 7 * DAY


def still_in_doubt(tracked: TrackedJob, snapshot: Snapshot) -> list[SilentRun]:
    """Those of the record's silent runs that may still be running."""
    runs = []
    for run in tracked.record.may_still_run:
        if run.run_id not in snapshot.evidence.silent_runs:
            runs.append(run._replace(silent_since=0))  # Its runner is back, and renews its locks.
            continue
        run = run._replace(silent_since=run.silent_since or snapshot.real_time)
        if is_in_doubt(run, tracked.job, snapshot):
            runs.append(run)
    return runs


def is_in_doubt(run: SilentRun, job: Job | None, snapshot: Snapshot) -> bool:
    if run.run_id in snapshot.evidence.ended_runs:
        return False
    ends_by = _deadline_of(run, job, snapshot) if job else math.inf
    return snapshot.real_time < min(ends_by, run.silent_since + _REMEMBERED_FOR)


def _deadline_of(run: SilentRun, job: Job, snapshot: Snapshot) -> float:
    """No earlier than the one that its runner keeps: its locks had run out when its silence was noticed."""
    copy = Copy(
        job,
        since=max(run.slot, run.started_at),
        makes_slots_wait=job.can_be_owed,
        is_rerun_if_dead=bool(job.rerun_if_died) and run.trigger != "force",
        is_in_pool_of_one=is_in_pool_of_one(job, snapshot.schedule),
    )
    locks: list[Lock] = ["heartbeat", "place"] if job.pool else ["heartbeat"]
    if deadline(copy, "lease", run.silent_since) < run.started_at + job.without_overlapping:
        locks.append("lease")  # It has one, and had not given it up at its cap.
    return min(deadline(copy, lock, run.silent_since) for lock in locks)


def runs_in_the_way(job: Job, slot: int | None, server: str | None, snapshot: Snapshot) -> list[SilentRun]:
    """The silent runs for which a run by hand must wait. `slot` is None for an extra run.

    `server` is where it is to run, if that is known.
    """
    return [
        run
        for run in silent_runs_of(snapshot.tracked[job.id], snapshot)
        if _has_its_slot(run, job, slot, server) or _had_its_lease(run, job, server, snapshot.real_time)
    ]


def silent_runs_of(tracked: TrackedJob, snapshot: Snapshot) -> list[SilentRun]:
    """Also those that nobody has called dead yet, because the backend has just been away."""
    evidence = snapshot.evidence
    runs = list(tracked.record.may_still_run)
    for run in tracked.record.live_runs:
        if run.run_id in evidence.silent_runs and run.run_id not in evidence.ended_runs:
            runs.append(SilentRun.of(run))
    return runs


def _has_its_slot(run: SilentRun, job: Job, slot: int | None, server: str | None) -> bool:
    return run.slot == slot and run.counts_for_slot and (job.on_one_server or server in (None, run.server))


def _had_its_lease(run: SilentRun, job: Job, server: str | None, real_time: float) -> bool:
    if not job.without_overlapping or job.on_lock_lost == "continue":
        return False
    is_within_cap = real_time < run.started_at + job.without_overlapping
    return is_within_cap and (job.overlap_scope == "fleet" or server in (None, run.server))
