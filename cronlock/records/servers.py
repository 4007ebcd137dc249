"""The servers that the fleet has seen."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from cronlock import __version__
from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import is_number, is_text, well_formed
from cronlock.machine import environment_name, server_name
from cronlock.records.lists import decode_entries, entering
from cronlock.schedule.settings import Schedule
from cronlock.stores import Store
from cronlock.text import duration, iso, listed

_MEMORY = 30 * 86400
_LATELY = 25 * 3600
_SKEW_THAT_MATTERS = 5
_SHAPES = dict.fromkeys(["version", "schedule", "file", "environment", "needs_restart"], is_text)
_SHAPES |= dict.fromkeys(["seen_at", "clock_ahead", "ticked_at"], is_number)


class Server(NamedTuple):
    name: str
    seen_at: float
    version: str = "unknown"
    # The schedule's digest. None from `exec`.
    schedule: str | None = None
    # Seconds by which its clock is ahead of the store's, if the store tells the time.
    clock_ahead: float | None = None
    # When it last had a job of a schedule due, and that file's name.
    ticked_at: float = 0
    file: str | None = None
    environment: str | None = None
    # The settings that `work` has read and cannot follow.
    needs_restart: str | None = None

    def public(self) -> dict[str, object]:
        shown = ["name", "version", "schedule", "clock_ahead", "needs_restart"]
        return {name: getattr(self, name) for name in shown} | {"seen_at": iso(self.seen_at)}


def clock_ahead(store: Store) -> float | None:
    before, theirs = time.time(), store.clock()
    # Any time between the question and the answer counts as right, so a slow reply is no skew.
    return None if theirs is None else round(min(max(theirs, before), time.time()) - theirs, 1)


def announcing_server(backend: Backend, schedule: Schedule | None, needs_restart: str | None) -> Update:
    facts: dict[str, object] = {"version": __version__, "clock_ahead": backend.call(clock_ahead)}
    if schedule:
        facts |= {"schedule": schedule.digest, "file": os.path.basename(schedule.path or "")}
        facts |= {"ticked_at": int(time.time()), "environment": environment_name()}
        facts |= {"needs_restart": needs_restart}
    return entering(backend, "servers", server_name(), facts, _MEMORY)


def decode_servers(value: str | None) -> list[Server]:
    return [
        Server(name, **well_formed(entry, _SHAPES)) for name, entry in sorted(decode_entries(value).items())
    ]


def read_servers(backend: Backend) -> list[Server]:
    return decode_servers(backend.read(backend.key("servers"))[0])


def seen_lately(servers: Sequence[Server], now: float) -> list[Server]:
    """One that has been retired must not cause warnings for a month."""
    return [server for server in servers if server.seen_at > now - _LATELY]


def disagreements(servers: Sequence[Server], now: float) -> list[str]:
    servers = seen_lately(servers, now)
    found = []
    for what, fact in [("schedules", "schedule"), ("versions of cronlock", "version")]:
        groups: dict[str, list[str]] = {}
        for server in servers:
            if value := getattr(server, fact):
                groups.setdefault(value, []).append(server.name)
        if len(groups) > 1:
            sides = "; ".join(f"{value} on {listed(names)}" for value, names in groups.items())
            found.append(f"the servers' {what} differ: {sides}")
    for server in servers:
        if server.needs_restart:
            found.append(f"`work` on {server.name} needs a restart to use the new {server.needs_restart}")
        ahead, other = server.clock_ahead, "the backend's"
        if ahead is None:
            ahead, other = max(0, server.seen_at - now), "this server's"
        if skew := skew_in_words(ahead):
            found.append(f"the clock of {server.name} is {skew} {other}")
    return found


def skew_in_words(ahead: float) -> str | None:
    if abs(ahead) < _SKEW_THAT_MATTERS:
        return None
    return f"{duration(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'}"
