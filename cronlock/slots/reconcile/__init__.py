"""Brings a slot record up to date with the schedule, the time and the evidence.

Every tick of every server does this, and commits the result. The views do it too, and only show it.
Nothing here starts a run, and whatever stops being owed gets the state in which it ended.

The steps are in the modules beside this one. Each changes the record of the `TrackedJob` that it gets,
which is `reconcile`'s own copy, and returns the lines for history that follow.
"""

from cronlock.records.run import Run
from cronlock.schedule.filters import previous_slot
from cronlock.schedule.job import Job
from cronlock.slots.reconcile.edits import follow_schedule, has_changed, recorded_timetable
from cronlock.slots.reconcile.gaps import follow_gap
from cronlock.slots.reconcile.missed import (
    close_after_removal,
    close_after_rollback,
    close_set_aside,
    close_windows,
    has_windows_to_close,
)
from cronlock.slots.reconcile.moves import tell_of_held_slot
from cronlock.slots.reconcile.rollback import notice_restore
from cronlock.slots.reconcile.runs import adopt_from_history, notice_silence
from cronlock.slots.reconcile.stuck import notice_stuck
from cronlock.slots.reconcile.troubles import end_troubles, notice_late, notice_once_too_late
from cronlock.slots.record import SlotRecord
from cronlock.slots.silent_runs import still_in_doubt
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.slots.timetable import Timetable, latest_slot
from cronlock.slots.tracked import TrackedJob

# A record with twice as many ranges is cut back to this number, as far as its windows allow.
_RANGES_KEPT = 1000
_SHORTEST_LEASE = 3


def reconcile_all(snapshot: Snapshot, age: float = 0) -> Snapshot:
    """Returns the snapshot with its records up to date, and with the lines for history."""
    if not snapshot.to_reconcile:
        return snapshot
    current = dict(snapshot.tracked)
    lines: list[Run] = []
    # A dependant comes after its needs, and so finds them up to date.
    snapshot = snapshot._replace(tracked=current, new_history=lines)
    for job_id in snapshot.to_reconcile:
        record, own_lines = reconcile(current[job_id], snapshot, age)
        current[job_id] = current[job_id].with_record(record)
        lines += own_lines
    return snapshot


def reconcile(tracked: TrackedJob, snapshot: Snapshot, age: float = 0) -> tuple[SlotRecord, list[Run]]:
    """Returns the new record, and the lines for history. `age` is the seconds since the snapshot was read."""
    tracked = tracked.with_record(tracked.record.copy())
    record = tracked.record
    if not tracked.job and not record.removed_at:
        return record, []  # It is another schedule's, or has an error.
    evidence = snapshot.evidence
    notice_restore(record, evidence.restored_at, is_vouched_for=tracked.id in evidence.vouched_for)
    recorded = recorded_timetable(tracked)
    lines = _settle_recorded_timetable(tracked, recorded, snapshot)
    follow_schedule(tracked, snapshot, age)
    lines += _settle_present_timetable(tracked, recorded, snapshot)
    record.may_still_run = still_in_doubt(tracked, snapshot)
    notice_stuck(tracked, snapshot)
    end_troubles(tracked, snapshot.moment.closing_time)
    return record, [line.of_job(tracked.id) for line in lines]


def is_outdated(tracked: TrackedJob, moment: Moment) -> bool:
    """Whether `reconcile` may have something to do. It needs no evidence to tell."""
    record = tracked.record
    if has_changed(tracked) or record.unsettled_rollback or _is_too_large(record):
        return True
    may_have_died = any(run.started_at < moment.real_time - _SHORTEST_LEASE for run in record.open_runs)
    return may_have_died or has_windows_to_close(tracked, moment)


def _settle_recorded_timetable(
    tracked: TrackedJob, recorded: Timetable | None, snapshot: Snapshot
) -> list[Run]:
    """What has happened so far, under the timetable for which the record was written."""
    lines = []
    if recorded:
        adopt_from_history(tracked, recorded, snapshot)
        lines += notice_silence(tracked, snapshot)
        lines += follow_gap(tracked, recorded, snapshot)
        if tracked.record.unsettled_rollback:
            lines += close_after_rollback(tracked, recorded, snapshot)
        if tracked.timetable and tracked.timetable.spec != recorded.spec:
            lines += close_windows(tracked, recorded, snapshot)
    tracked.record.unsettled_rollback = 0
    return lines


def _settle_present_timetable(
    tracked: TrackedJob, recorded: Timetable | None, snapshot: Snapshot
) -> list[Run]:
    timetable = tracked.timetable
    if timetable is None:
        return notice_silence(tracked, snapshot)
    lines = []
    if timetable != recorded:
        adopt_from_history(tracked, timetable, snapshot)
        lines += notice_silence(tracked, snapshot)
    lines += close_after_removal(tracked, timetable, snapshot)
    lines += close_set_aside(tracked, snapshot)
    lines += close_windows(tracked, timetable, snapshot)
    tell_of_held_slot(tracked, snapshot.moment.closing_time)
    notice_once_too_late(tracked, timetable, snapshot)
    notice_late(tracked, timetable, snapshot)
    _drop_what_is_over(tracked, snapshot)
    return lines


def _drop_what_is_over(tracked: TrackedJob, snapshot: Snapshot) -> None:
    record = tracked.record
    now = snapshot.moment.closing_time
    record.open_runs = [run for run in record.open_runs if not run.died or tracked.will_rerun(run, now)]
    if tracked.job and _is_too_large(record):
        kept_from = min(record.owed_from, _oldest_slot_in_use(tracked.job, snapshot))
        entries = record.states.entries
        dropped = [last for _, last, _ in entries[:-_RANGES_KEPT] if last < kept_from]
        if dropped:
            record.forgotten_through = dropped[-1]
            record.states.overwrite(0, dropped[-1], None)


def _is_too_large(record: SlotRecord) -> bool:
    return len(record.states.entries) > 2 * _RANGES_KEPT


def _oldest_slot_in_use(job: Job, snapshot: Snapshot) -> float:
    """No limit on size may change what runs within a window: the job's own, or that of a dependant."""
    now = snapshot.moment.closing_time
    oldest = now - job.catch_up
    for dependant in filter(None, map(snapshot.schedule.find, job.needed_by)):
        its_oldest = latest_slot(dependant.timing, now - dependant.catch_up) or 0
        if start_of_period := previous_slot(dependant, its_oldest):
            oldest = min(oldest, start_of_period)
    return oldest
