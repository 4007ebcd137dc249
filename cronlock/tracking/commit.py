"""Writes down what `reconcile` has found. A view never calls this."""

from collections import defaultdict
from functools import partial

from cronlock.records.history import write_history
from cronlock.records.run import Run
from cronlock.slots.reconcile import reconcile
from cronlock.slots.reconcile.missed import has_windows_to_close
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble
from cronlock.tracking.evidence import use_up_old_starting_points
from cronlock.tracking.load import age_of
from cronlock.tracking.slot_records import SlotRecords


def commit(records: SlotRecords, snapshot: Snapshot) -> Snapshot:
    """Returns the snapshot with the records as the backend now has them."""
    if not snapshot.to_reconcile:
        return snapshot
    # History first: once a record has moved on, nobody would find these slots again.
    write_history(records.backend, snapshot.new_history)
    known = {(run.job, run.slot, run.outcome) for run in snapshot.new_history}
    snapshot = _write_records(records, snapshot)
    further = [run for run in snapshot.new_history if (run.job, run.slot, run.outcome) not in known]
    write_history(records.backend, further)
    reconciled = [snapshot.tracked[job_id] for job_id in snapshot.to_reconcile]
    records.note({tracked.id: tracked.record for tracked in reconciled})
    use_up_old_starting_points(records.backend, snapshot)
    if records.memory:
        for tracked in reconciled:
            at = tracked.next_check(snapshot.now, bool(snapshot.schedule.alerts))
            # What holds for another time says nothing about the real one.
            records.memory.check_at(tracked.id, 0 if snapshot.moment.is_trial else at)
    return snapshot


def _write_records(records: SlotRecords, snapshot: Snapshot) -> Snapshot:
    """Another server may have written since the load. Such a record is reconciled anew as it is swapped.

    The snapshot that it returns has the lines for history that belong to what was written.
    """
    reconciled = snapshot.tracked
    first_lines = defaultdict(list)
    for run in snapshot.new_history:
        first_lines[run.job_id].append(run)
    current = dict(reconciled)
    snapshot = snapshot._replace(tracked=current)
    lines: dict[str, list[Run]] = {}
    found: dict[str, list[Trouble]] = {}

    def up_to_date(job_id: str, record: SlotRecord) -> SlotRecord:
        tracked = current[job_id].with_record(record)
        if _is_as_loaded(tracked, snapshot):
            record, lines[job_id] = reconciled[job_id].record, first_lines[job_id]
        elif _can_reconcile(tracked, snapshot):
            record, lines[job_id] = reconcile(tracked, snapshot, age_of(snapshot))
        found[job_id] = [each for each in record.troubles if each.number > tracked.record.revision]
        current[job_id] = tracked.with_record(record)
        return record

    changed = [each for each in snapshot.to_reconcile if current[each].record != snapshot.as_stored[each]]
    written = records.change({job_id: partial(up_to_date, job_id) for job_id in changed})
    for job_id, record in written.items():
        current[job_id] = current[job_id].with_record(record)
        for trouble in found[job_id]:
            records.on_found(current[job_id], trouble)
    return snapshot._replace(new_history=[run for own in lines.values() for run in own])


def _is_as_loaded(tracked: TrackedJob, snapshot: Snapshot) -> bool:
    """Whether `reconcile` would find the same again. A dependant also goes by other jobs' records."""
    has_needs = tracked.job is not None and bool(tracked.job.needs)
    return not has_needs and tracked.record == snapshot.as_stored[tracked.id]


def _can_reconcile(tracked: TrackedJob, snapshot: Snapshot) -> bool:
    """Without the evidence, its windows are left for the next check to close."""
    if tracked.id in snapshot.evidence.covers_closing or tracked.record.unsettled_rollback:
        return True
    return not has_windows_to_close(tracked, snapshot.moment)
