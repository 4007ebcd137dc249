"""Pauses whose jobs are not in the schedule. One may hold back a job that was renamed without `id`."""

from collections.abc import Iterator

from cronlock.backend.client import Backend
from cronlock.records.lists import read_exec_names
from cronlock.records.pauses import Pauses
from cronlock.reports.words import MOST_NAMED
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, quoted


def pauses_left_behind(backend: Backend, schedule: Schedule, pauses: Pauses) -> Iterator[str]:
    """Yields the warnings about them."""
    left = _paused_but_not_scheduled(schedule, pauses)
    if not left:
        return
    exec_names = read_exec_names(backend)
    if not schedule.path:  # Without a file, no job is in the schedule.
        return
    left = [job for job in left if job not in exec_names]
    for job in left[:MOST_NAMED]:
        yield (
            f"{quoted(job)} is {pauses[job, None].in_words()}, but is not in this schedule. If it has a new "
            f"name, give it the old one as 'id'. If it is gone for good: {command_line('resume', job)}"
        )
    if len(left) > MOST_NAMED:
        yield f"the same goes for {len(left) - MOST_NAMED:,} more of the paused jobs"


def _paused_but_not_scheduled(schedule: Schedule, pauses: Pauses) -> list[str]:
    """A job with an error is still in the schedule, and so are its items."""
    broken_ids = schedule.broken_ids.values()
    known_ids = {*schedule.ids, *(job.id for job in schedule.written_jobs), *broken_ids}
    items_of_broken = tuple(f"{job_id}/" for job_id in broken_ids)
    paused_ids = [job_id for job_id, _ in pauses if job_id]
    return [each for each in paused_ids if each not in known_ids and not each.startswith(items_of_broken)]
