"""A tick's look at the troubles of the fleet. It shares a request with the housekeeping."""

import math
import time
from collections.abc import Sequence

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY
from cronlock.machine import server_name
from cronlock.records.open_troubles import (
    change_open_troubles,
    decode_open_troubles,
    open_troubles_key,
)
from cronlock.schedule.settings import Schedule
from cronlock.slots.tracked import LONGEST_DEPLOY
from cronlock.tick.connections import Connections
from cronlock.tick.listener import Listener
from cronlock.troubles.listed import ListedTrouble
from cronlock.troubles.of_fleet import decode_fleet, fleet_keys, next_fleet_trouble
from cronlock.troubles.to_tell import troubles_to_tell


def keys_to_watch(backend: Backend, schedule: Schedule) -> list[str]:
    return [open_troubles_key(backend, schedule), *fleet_keys(backend)]


def watch_fleet(
    connections: Connections, schedule: Schedule, listener: Listener, values: Sequence[str | None]
) -> float:
    """Has what is new told. `values` are those of `keys_to_watch`. Returns when a tick must look again."""
    open_troubles = decode_open_troubles(values[0])
    facts = decode_fleet(schedule, values[1:], time.time())._replace(ticking=server_name())
    to_tell = troubles_to_tell(facts, open_troubles)
    has_news = bool(to_tell)
    if connections.memory.saw_outage_within(LONGEST_DEPLOY):
        # The others could not reach the backend either, and need their time to show themselves.
        to_tell = {key: each for key, each in to_tell.items() if not (each and each.event == "server_gone")}

    if not schedule.alerts:
        _print_once(connections.backend, schedule, listener, to_tell)
        return math.inf  # It learns this only in passing.
    if to_tell:
        connections.tell_of_fleet(to_tell)
    has_schedule_error = any(version.error for version in facts.versions)
    if has_news or has_schedule_error:
        return facts.now
    # A pause orders no tick. One look a day finds it before it is a day old.
    return min([facts.now + DAY, next_fleet_trouble(facts), *open_troubles.values()])


def _print_once(
    backend: Backend, schedule: Schedule, listener: Listener, to_tell: dict[str, ListedTrouble | None]
) -> None:
    """Once a day in the whole fleet, by the server whose write comes first."""
    now = time.time()
    changes = {incident: now + DAY if trouble else None for incident, trouble in to_tell.items()}
    before = change_open_troubles(backend, schedule, changes)
    for incident, trouble in to_tell.items():
        # Each tick prints the errors of its own file anyway.
        if trouble and trouble.reason != schedule.error and before.get(incident, 0) <= now:
            listener.warn(None, trouble.line)
