"""Keeps `run --at` from using up the coming slots of a fleet that is live."""

import os
import time
from contextlib import closing

from cronlock.backend.client import Backend
from cronlock.errors import BackendError, Invalid
from cronlock.records.servers import read_servers, still_ticking
from cronlock.schedule.settings import Schedule
from cronlock.text import iso, quoted

_NOT_LIVE = 0
_LIVE = 1
_NO_ANSWER = 2


def refuse_if_fleet_is_live(schedule: Schedule, at: float) -> None:
    """Raises unless the backend shows that no server ticks by the real clock in this namespace."""
    answer = _ask_in_a_child(schedule)
    if answer == _LIVE:
        raise Invalid(
            f"--at {iso(at)} is still to come, and servers tick by the real clock in the namespace "
            f"{quoted(schedule.namespace)}, so this would run their slots early. "
            "To see what is due then, add --dry-run. To run one job for that time, name it and add --force"
        )
    if answer != _NOT_LIVE:
        raise BackendError(
            f"--at {iso(at)} is still to come, and the backend did not say whether servers tick by the real "
            "clock, so nothing was run. `cronlock test-lock` shows what is wrong with it"
        )


def _ask_in_a_child(schedule: Schedule) -> int:
    """The supervisor must be forked from a process that has never connected."""
    child = os.fork()
    if child == 0:
        try:
            os._exit(_LIVE if _is_live(schedule) else _NOT_LIVE)
        finally:
            os._exit(_NO_ANSWER)
    _, status = os.waitpid(child, 0)
    return os.waitstatus_to_exitcode(status)


def _is_live(schedule: Schedule) -> bool:
    with closing(Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)) as backend:
        servers = still_ticking(read_servers(backend), time.time())
    return any(server.ticks_by_real_clock for server in servers)
