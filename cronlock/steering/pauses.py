"""Pausing and resuming. Whatever goes in or comes out has the jobs' present names."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.errors import BackendError, Invalid
from cronlock.records.pauses import Pause, Pauses, Target, change_pauses
from cronlock.records.remembered_pauses import read_and_keep_pauses
from cronlock.records.renames import commands_key, follow_commands
from cronlock.records.servers import read_servers
from cronlock.reports.names import named_pause
from cronlock.reports.words import MOST_NAMED
from cronlock.schedule.settings import Schedule
from cronlock.steering.actions import prefixed_reason, record_action
from cronlock.steering.risks import storing_risks
from cronlock.text import suggestion

LONGEST_REASON = 500


class Paused(NamedTuple):
    pauses: list[Pause]
    warnings: list[str]


class Resumed(NamedTuple):
    ended: list[Pause]
    # Every pause that still holds.
    left: list[Pause]
    warnings: list[str]


def pause(
    backend: Backend,
    schedule: Schedule,
    targets: Sequence[Target],
    by: str,
    reason: str | None = None,
    until: float | None = None,
    seconds: float | None = None,
) -> Paused:
    """Pauses some jobs, or one server, or the fleet.

    A job with `for_each` is one target, which covers all its items.
    """
    now = time.time()
    if seconds:
        until = now + seconds
    if reason and len(reason) > LONGEST_REASON:
        raise Invalid(f"the reason can have at most {LONGEST_REASON} characters")
    if until is not None and until <= now:
        raise Invalid("the pause would have ended already. Give a time that is still to come")

    names = [name for name, _ in targets]
    _, server = targets[0]
    job_ids = [schedule.id_of(name) if name else None for name in names]
    pauses = [Pause(job_id, by, reason, now, until, server) for job_id in job_ids]

    earlier = read_and_keep_pauses(backend)
    warnings = _warn_of_replaced(earlier, pauses)
    if server:
        warnings += _warn_if_unknown(backend, server)
    warnings += storing_risks(backend, "pause")

    if schedule.path and any(job_ids):
        # No tick may have noted the job's command yet, and without that a rename would escape the pause.
        [commands] = backend.read(commands_key(backend, schedule))
        follow_commands(backend, schedule, commands, earlier)
    _change(backend, add=pauses)
    warnings += record_action(backend, schedule, "pause", names, by, _reason_to_record(server, reason))
    return Paused([named_pause(schedule, each) for each in pauses], warnings)


def resume(backend: Backend, schedule: Schedule, targets: Sequence[Target], by: str) -> Resumed:
    """Ends the pauses of these very targets. An item's own pause outlasts that of its job."""
    wanted = set(targets)
    to_end = []
    left = []
    for stored in read_and_keep_pauses(backend).values():
        named = named_pause(schedule, stored)
        if named.target in wanted:
            to_end.append(stored)
        else:
            left.append(named)
    # Also where the backend has no pause: it may have lost one, which a server would then put back.
    by_id = [(schedule.id_of(name) if name else None, server) for name, server in targets]
    _change(backend, end=[*by_id, *(stored.target for stored in to_end)])
    if not to_end:
        return Resumed([], left, [])

    ended = [named_pause(schedule, stored) for stored in to_end]
    reason = _reason_to_record(ended[0].server, None)
    warnings = record_action(backend, schedule, "resume", [each.job for each in ended], by, reason)
    return Resumed(ended, left, warnings)


def _change(backend: Backend, add: Sequence[Pause] = (), end: Sequence[Target] = ()) -> None:
    change_pauses(backend, add, end)
    # This machine may be a server, and the backend may be gone before its next tick.
    with suppress(BackendError):
        read_and_keep_pauses(backend)


def _reason_to_record(server: str | None, reason: str | None) -> str | None:
    if server:
        return prefixed_reason(f"the server {server}", reason)
    return reason or None


def _warn_of_replaced(earlier: Pauses, new: list[Pause]) -> list[str]:
    replaced = [earlier[each.target].in_words() for each in new if each.target in earlier]
    distinct = list(dict.fromkeys(replaced))
    return [f"this replaces an earlier pause: {words}" for words in distinct[:MOST_NAMED]]


def _warn_if_unknown(backend: Backend, server: str) -> list[str]:
    known = [each.name for each in read_servers(backend)]
    if server in known:
        return []
    return [f"no server named {server} has been seen.{suggestion(server, known)}"]
