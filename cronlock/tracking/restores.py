"""Adds to a snapshot's evidence whether the backend may have been restored, and who vouches for the copy."""

from collections.abc import Mapping

from cronlock.records.identity import IdentityCheck, StoreIdentity, decode_identity
from cronlock.slots.reconcile.edits import has_changed
from cronlock.slots.reconcile.rollback import Seen
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.slots.tracked import TrackedJob
from cronlock.tracking.slot_records import SlotRecords


def with_restore(
    records: SlotRecords, snapshot: Snapshot, identity_value: str | None, seen_revisions: Mapping[str, Seen]
) -> Snapshot:
    """`seen_revisions` is what this server had seen of each record before it was read."""
    memory = records.memory
    if memory is None:
        return snapshot  # A view has no state folder to vouch with, and leaves the doubt to the ticks.
    store = decode_identity(identity_value)
    if _needs_check(store, snapshot):
        store = check_identity(records)
    vouched_for = set()
    if memory.knew_store_before(store.identity):
        vouched_for = {job_id for job_id, seen in seen_revisions.items() if seen.revision}
    evidence = snapshot.evidence._replace(restored_at=store.restored_at, vouched_for=vouched_for)
    return snapshot._replace(evidence=evidence)


def check_identity(records: SlotRecords) -> StoreIdentity:
    """Call it before anything starts that has been due since before this minute."""
    if records.memory:
        return IdentityCheck(records.backend, records.memory.saw_identity).perform()
    return IdentityCheck(records.backend).perform()


def _needs_check(store: StoreIdentity, snapshot: Snapshot) -> bool:
    """An ordinary tick leaves the check to its announcement, which costs no round trip of its own."""
    if store.is_current(snapshot.real_time):
        return False
    jobs = [snapshot.tracked[job_id] for job_id in snapshot.to_reconcile]
    if not store.checked_in:
        # A copy from before the first check will show no sign of being restored.
        return any(each.job and (each.job.can_be_owed or each.job.on_request) for each in jobs)
    return any(_has_backlog(tracked, snapshot.moment) for tracked in jobs)


def _has_backlog(tracked: TrackedJob, moment: Moment) -> bool:
    """Whether a slot from before this minute may still start."""
    job = tracked.job
    record = tracked.record
    if job is None or not record.timing:
        return False
    if record.set_aside_at or has_changed(tracked):
        return True  # An edit can bring slots back.
    if job.rerun_if_died and any(run.slot < moment.tick for run in record.open_runs):
        return True
    oldest = next(tracked.owed(moment.now), None)
    return oldest is not None and oldest.slot < moment.tick
