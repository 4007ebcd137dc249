"""Pausing and resuming. Whatever goes in or comes out has the jobs' present names."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.pauses import Pause, Target, change_pauses, read_pauses
from cronlock.records.servers import read_servers
from cronlock.reports.names import id_of, named_pause
from cronlock.reports.words import MOST_NAMED
from cronlock.schedule.settings import Schedule
from cronlock.steering.actions import record_action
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
    """The targets are jobs, or one server, or the fleet. A job with `for_each` is one, with all its items."""
    now, server = time.time(), targets[0][1]
    until = now + seconds if seconds else until
    if reason and len(reason) > LONGEST_REASON:
        raise Invalid(f"the reason can have at most {LONGEST_REASON} characters")
    if until is not None and until <= now:
        raise Invalid("the pause would have ended already. Give a time that is still to come")
    pauses = [Pause(name and id_of(schedule, name), by, reason, now, until, server) for name, _ in targets]
    earlier = read_pauses(backend)
    warnings = _about_the_server(backend, server) + storing_risks(backend, "pause")
    change_pauses(backend, add=pauses)
    replaced = dict.fromkeys(earlier[each.target].in_words() for each in pauses if each.target in earlier)
    warnings[:0] = [f"this replaces an earlier pause: {words}" for words in replaced][:MOST_NAMED]
    names = [name for name, _ in targets]
    warnings += record_action(backend, schedule, "pause", names, by, _with_server(server, reason))
    return Paused([named_pause(schedule, each) for each in pauses], warnings)


def resume(backend: Backend, schedule: Schedule, targets: Sequence[Target], by: str) -> Resumed:
    """Ends only the pauses of these very targets: an item's own pause outlasts that of its job."""
    pauses, wanted = read_pauses(backend), set(targets)
    ended = [
        each for each in pauses.values() if (each.job and schedule.name_of(each.job), each.server) in wanted
    ]
    named, warnings = [named_pause(schedule, each) for each in ended], []
    if ended:
        change_pauses(backend, end=ended)
        names, reason = [each.job for each in named], _with_server(ended[0].server, None)
        warnings = record_action(backend, schedule, "resume", names, by, reason)
    left = (named_pause(schedule, each) for each in pauses.values())
    return Resumed(named, [each for each in left if each.target not in wanted], warnings)


def _with_server(server: str | None, reason: str | None) -> str | None:
    """An action has no field for a server."""
    return ": ".join(filter(None, [server and f"the server {server}", reason])) or None


def _about_the_server(backend: Backend, server: str | None) -> list[str]:
    if server and server not in (known := [each.name for each in read_servers(backend)]):
        return [f"no server named {server} has been seen.{suggestion(server, known)}"]
    return []
