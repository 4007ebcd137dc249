"""Pauses whose jobs are not in the schedule. After a rename without `id`, the job runs again."""

from collections.abc import Iterator

from cronlock.backend.client import Backend
from cronlock.records.lists import read_exec_names
from cronlock.records.pauses import Pauses
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, quoted

_MOST_NAMED = 10


def pauses_left_behind(backend: Backend, schedule: Schedule, pauses: Pauses) -> Iterator[str]:
    known = {*schedule.ids, *(job.id for job in schedule.written_jobs), *schedule.broken_ids.values()}
    items_of_broken = tuple(f"{job_id}/" for job_id in schedule.broken_ids.values())
    left = [job for job, _ in pauses if job and job not in known and not job.startswith(items_of_broken)]
    wrapped = read_exec_names(backend) if left else []
    left = [job for job in left if schedule.path and job not in wrapped]
    for job in left[:_MOST_NAMED]:
        yield (
            f"{quoted(job)} is {pauses[job, None].in_words()}, but is not in this schedule. If it has a new "
            f"name, give it the old one as 'id'. If it is gone for good: {command_line('resume', job)}"
        )
    if left[_MOST_NAMED:]:
        yield f"the same goes for {len(left) - _MOST_NAMED:,} more of the paused jobs"
