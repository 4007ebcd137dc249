"""Keeps `run --at` from using up the coming slots of a fleet that is live."""

import time
from contextlib import closing

from cronlock.backend.client import Backend
from cronlock.errors import BackendError, Invalid
from cronlock.processes.aside import ask_in_a_child
from cronlock.records.servers import read_servers, still_ticking
from cronlock.schedule.settings import Schedule
from cronlock.text import iso, quoted


def refuse_if_fleet_is_live(schedule: Schedule, at: float) -> None:
    """Raises unless the backend shows that no server ticks by the real clock in this namespace."""
    is_live = ask_in_a_child(lambda: _is_live(schedule))
    if is_live:
        raise Invalid(
            f"--at {iso(at)} is still to come, and servers tick by the real clock in the namespace "
            f"{quoted(schedule.namespace)}, so this would run their slots early. "
            "To see what is due then, add --dry-run. To run one job for that time, name it and add --force"
        )
    if is_live is None:
        raise BackendError(
            f"--at {iso(at)} is still to come, and the backend did not say whether servers tick by the real "
            "clock, so nothing was run. `cronlock test-lock` shows what is wrong with it"
        )


def _is_live(schedule: Schedule) -> bool:
    with closing(Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)) as backend:
        servers = still_ticking(read_servers(backend), time.time())
    return any(server.ticks_by_real_clock for server in servers)
