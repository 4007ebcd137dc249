"""The two ways to get a snapshot that is up to date. Both raise `CronlockError`."""

from collections.abc import Collection, Sequence

from cronlock.slots.candidates import Candidate
from cronlock.slots.reconcile import reconcile_all
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.tracking.commit import commit
from cronlock.tracking.load import age_of, load, this_moment
from cronlock.tracking.slot_records import SlotRecords


def refresh(
    records: SlotRecords, moment: Moment, job_ids: Collection[str], candidates: Sequence[Candidate] = ()
) -> Snapshot:
    """For a tick, which writes down what it finds."""
    snapshot = load(records, moment, job_ids, candidates)
    snapshot = reconcile_all(snapshot, age_of(snapshot))
    return commit(records, snapshot)


def preview(
    records: SlotRecords, job_ids: Collection[str], *, offset: float = 0, is_summary: bool = False
) -> Snapshot:
    """For a view or a command. It shows the records as a tick would leave them, and writes nothing."""
    snapshot = load(records, this_moment(offset), job_ids)._replace(is_summary=is_summary)
    return reconcile_all(snapshot, age_of(snapshot))
