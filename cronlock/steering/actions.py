"""Keeps the record of who did what."""

from collections.abc import Iterable

from cronlock.backend.client import Backend
from cronlock.errors import CronlockError
from cronlock.records.actions import note_action
from cronlock.reports.names import id_of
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
    """Returns a warning if it could not: the action has been taken, and must not seem to have failed."""
    ids, items = list[str | None](), dict[str, list[str]]()
    for name in dict.fromkeys(names):
        if (job := schedule.find(name or "")) and job.group_id and job.item:
            items.setdefault(job.group_id, []).append(job.item)
        else:
            ids.append(name and id_of(schedule, name))
    # One command must not push every other action out of the record.
    many = {group: own for group, own in items.items() if len(own) > MOST_NAMED}
    ids += [f"{group}/{item}" for group, own in items.items() if group not in many for item in own]
    try:
        note_action(backend, action, ids, by, reason)
        for group, own in many.items():
            note_action(backend, action, [group], by, ": ".join(filter(None, [some_of(own), reason])))
    except CronlockError as error:
        return [f"this is done, but `cronlock history --actions` may not show it: {error}"]
    return []
