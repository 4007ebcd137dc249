"""Reads what it takes to tell a run that is stuck from one that is only long. Most ticks read nothing."""

from cronlock.records.history import RUNS, read_heads
from cronlock.records.run import Outcome
from cronlock.slots.reconcile.stuck import jobs_behind, suspects
from cronlock.slots.snapshot import LongRunEvidence, Snapshot
from cronlock.tracking.slot_records import SlotRecords


def with_long_runs(records: SlotRecords, snapshot: Snapshot) -> Snapshot:
    suspected = []
    behind: set[str] = set()
    for job_id in snapshot.to_reconcile:
        tracked = snapshot.tracked[job_id]
        if tracked.job and (runs := suspects(tracked, snapshot)):
            suspected.append(job_id)
            behind.update(job.id for run in runs for job, _ in jobs_behind(run, tracked.job, snapshot))
    if not suspected:
        return snapshot

    longest_success = {}
    for job_id, head in zip(suspected, read_heads(records.backend, RUNS, suspected), strict=True):
        longest_success[job_id] = max(
            (run.seconds or 0 for run in head.entries(Outcome.SUCCEEDED)), default=0
        )
    tracked_behind = {tracked.id: tracked for tracked in records.read(sorted(behind))}
    return snapshot._replace(long_runs=LongRunEvidence(longest_success, tracked_behind))
