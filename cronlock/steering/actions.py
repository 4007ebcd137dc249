"""Keeps the record of who did what."""

from collections.abc import Iterable

from cronlock.backend.client import Backend
from cronlock.errors import CronlockError
from cronlock.records.actions import note_action
from cronlock.reports.words import MOST_NAMED, some_of
from cronlock.schedule.settings import Schedule


def record_action(
    backend: Backend,
    schedule: Schedule,
    action: str,
    names: Iterable[str | None],
    by: str,
    reason: str | None = None,
) -> list[str]:
    """Records an action on the named jobs, for `history --actions`. The name None stands for no one job.

    Returns a warning if it could not: the action has been taken, and must not seem to have failed.
    """
    job_ids, large_groups = _entries_for(schedule, names)
    try:
        note_action(backend, action, job_ids, by, reason)
        for group_id, items in large_groups.items():
            note_action(backend, action, [group_id], by, prefixed_reason(some_of(items), reason))
    except CronlockError as error:
        return [f"this is done, but `cronlock history --actions` may not show it: {error}"]
    return []


def prefixed_reason(prefix: str, reason: str | None) -> str:
    """Puts a fact for which an action has no field in front of its reason."""
    return f"{prefix}: {reason}" if reason else prefix


def _entries_for(
    schedule: Schedule, names: Iterable[str | None]
) -> tuple[list[str | None], dict[str, list[str]]]:
    """Returns the ids that get an entry each, and by their job's id the items that share one.

    Many items of one job share an entry, so that one command cannot push every other action off the record.
    """
    job_ids: list[str | None] = []
    items_by_group: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        if not name:
            job_ids.append(None)
            continue
        job = schedule.find(name)
        if job and job.group_id and job.item:
            items_by_group.setdefault(job.group_id, []).append(job.item)
        else:
            job_ids.append(schedule.id_of(name))

    large_groups = {}
    for group_id, items in items_by_group.items():
        if len(items) > MOST_NAMED:
            large_groups[group_id] = items
        else:
            job_ids.extend(f"{group_id}/{item}" for item in items)
    return job_ids, large_groups
