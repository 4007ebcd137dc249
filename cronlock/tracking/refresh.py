"""The ways to get a snapshot that is up to date. Those that ask the backend raise `CronlockError`."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from cronlock.backend.client import Backend
from cronlock.errors import BackendError, CronlockError
from cronlock.records.pauses import pause_keys
from cronlock.records.remembered_pauses import keep_pauses, remembered_pauses
from cronlock.records.renames import commands_key, decode_renames, follow_commands, remembered_renames
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate
from cronlock.slots.reconcile import reconcile_all
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.tracking.commit import commit
from cronlock.tracking.former_jobs import former_jobs, with_former_jobs
from cronlock.tracking.load import age_of, load, this_moment
from cronlock.tracking.slot_records import SlotRecords


def refresh(
    records: SlotRecords, moment: Moment, job_ids: Collection[str], candidates: Sequence[Candidate] = ()
) -> Snapshot:
    """For a tick, which writes down what it finds."""
    snapshot = load(records, moment, job_ids, candidates)
    if snapshot.stored_values:
        snapshot = _with_pauses_kept(records.backend, snapshot)
        snapshot = _with_renames_noticed(records.backend, snapshot, candidates)
    snapshot = reconcile_all(snapshot, age_of(snapshot))
    return commit(records, snapshot)


def preview(
    records: SlotRecords, job_ids: Collection[str], *, offset: float = 0, is_summary: bool = False
) -> Snapshot:
    """For a view or a command. It shows the records as a tick would leave them, and writes nothing."""
    snapshot = load(records, this_moment(offset), job_ids)._replace(is_summary=is_summary)
    renames = decode_renames(snapshot.stored_values.get(commands_key(records.backend, snapshot.schedule)))
    snapshot = with_former_jobs(records.backend, snapshot, renames)
    return reconcile_all(snapshot, age_of(snapshot))


def from_memory(backend: Backend, schedule: Schedule, moment: Moment, error: CronlockError) -> Snapshot:
    """For a tick whose backend has failed. The pauses that this server last saw still hold."""
    formers = former_jobs(schedule, remembered_renames(backend, schedule))
    return Snapshot(schedule, moment, error, pauses=remembered_pauses(backend), former_jobs=formers)


def _with_pauses_kept(backend: Backend, snapshot: Snapshot) -> Snapshot:
    values = [snapshot.stored_values[key] for key in pause_keys(backend)]
    return snapshot._replace(pauses=keep_pauses(backend, values))


def _with_renames_noticed(backend: Backend, snapshot: Snapshot, candidates: Sequence[Candidate]) -> Snapshot:
    schedule = snapshot.schedule
    if not schedule.path:
        return snapshot
    value = snapshot.stored_values[commands_key(backend, schedule)]
    renames = decode_renames(value)
    # If the backend takes no writes, each job with a lock finds that out for itself.
    with suppress(BackendError):
        renames = follow_commands(backend, schedule, value, snapshot.pauses)
    return with_former_jobs(backend, snapshot, renames, candidates)
