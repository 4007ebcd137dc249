"""What an edit of the schedule will do, for `check --against`. It goes by the two files, not the backend.

The rules stay where ticks have them: `records/renames.py` says which job is a rename, and `slots/` which
slots a job has and what becomes of one that moves.
"""

from collections.abc import Iterator
from typing import NamedTuple

from cronlock.records.renames import likely_renames
from cronlock.reports.changes.keys import changed_keys, changed_settings, keys_of_new_job
from cronlock.reports.changes.risks import Risk, in_job, in_settings, moved_periods
from cronlock.reports.changes.slots import SlotComparer, Slots
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.timetable import Timetable, timetable_of


class JobChange(NamedTuple):
    """Of a job as it is written, so one stands for all its items."""

    job: Job
    # "added", "removed", "renamed" or "changed".
    change: str
    # By the key's name, how it differs, in words.
    keys: dict[str, str]
    slots_added: Slots
    slots_lost: Slots
    notes: tuple[str, ...] = ()
    risks: tuple[Risk, ...] = ()


class Changes(NamedTuple):
    # By the name of a top-level key, how it differs, in words.
    settings: dict[str, str]
    risks: list[Risk]
    jobs: list[JobChange]


def compare(old: Schedule, new: Schedule, edit_time: int) -> Changes:
    """What differs, if `new` takes the place of `old` at that time."""
    comparer = _JobComparer(old, new, edit_time)
    jobs = [comparer.change_of(before, after) for before, after in _pairs(old, new)]
    return Changes(changed_settings(old, new), list(in_settings(old, new)), [each for each in jobs if each])


def _pairs(old: Schedule, new: Schedule) -> Iterator[tuple[Job | None, Job | None]]:
    """Each job before and after the edit, with None where it is not in that file."""
    old_by_id = {job.id: job for job in old.written_jobs}
    former_ids = _former_ids(old, new)
    for job in new.written_jobs:
        yield old_by_id.pop(former_ids.get(job.id, job.id), None), job
    # One that has an error now has not been removed, and `check` names that error.
    broken_ids = set(new.broken_ids.values())
    for job in old_by_id.values():
        if job.id not in broken_ids:
            yield job, None


def _former_ids(old: Schedule, new: Schedule) -> dict[str, str]:
    """For each job whose id has changed, the one that it had."""
    old_ids = {job.id for job in old.written_jobs}
    new_ids = {job.id for job in new.written_jobs}
    added = [job for job in new.written_jobs if job.id not in old_ids]
    left = {job.name: job for job in old.written_jobs if job.id not in new_ids}
    by_name = {job.id: left.pop(job.name).id for job in added if job.name in left}
    others = [job for job in added if job.id not in by_name]
    return by_name | likely_renames(others, list(left.values()))


class _JobComparer:
    def __init__(self, old: Schedule, new: Schedule, edit_time: int) -> None:
        self._old = old
        self._new = new
        self._slots = SlotComparer(edit_time)

    def change_of(self, before: Job | None, after: Job | None) -> JobChange | None:
        """None if the job stays as it is."""
        old_timetable = _timetable_if_enabled(before, self._old)
        new_timetable = _timetable_if_enabled(after, self._new)
        added, lost, moved = self._slots.difference(old_timetable, new_timetable)
        if after is None:
            assert before
            return JobChange(before, "removed", {}, added, lost)
        if before is None:
            keys = keys_of_new_job(after, self._new)
            return JobChange(after, "added", keys, added, lost, self._old_error(after))

        keys = changed_keys(before, self._old, after, self._new)
        if not (keys or added.total or lost.total):
            return None
        risks = list(in_job(before, after))
        notes: list[str] = []
        if moved and new_timetable:
            periods = moved_periods(moved, new_timetable, is_renamed=before.id != after.id)
            risks += periods.risks
            notes += periods.notes
            added = added.without(periods.held_back)
        change = "changed" if before.id == after.id else "renamed"
        return JobChange(after, change, keys, added, lost, tuple(notes), tuple(risks))

    def _old_error(self, job: Job) -> tuple[str, ...]:
        problem = self._old.problem_of.get(job.name)
        return (f"it is in the old file too, but with an error: {problem}",) if problem else ()


def _timetable_if_enabled(job: Job | None, schedule: Schedule) -> Timetable | None:
    return timetable_of(job, schedule) if job and job.enabled else None
