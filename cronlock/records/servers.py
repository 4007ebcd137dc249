"""Which servers, and which names given to `exec`, the fleet has seen. Not every store can list its keys."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from cronlock import __version__
from cronlock.backend.client import Backend
from cronlock.backend.keys import decode, encode
from cronlock.machine import server_name
from cronlock.stores import Store
from cronlock.text import duration, listed

_MOST_BYTES = 100_000
_SERVER_MEMORY = 30 * 86400
_EXEC_MEMORY = 400 * 86400
_LATELY = 25 * 3600
_SKEW_THAT_MATTERS = 5


class Server(NamedTuple):
    name: str
    seen_at: float
    version: str
    # The schedule file's digest. None from `exec`.
    schedule: str | None
    # Seconds by which its clock is ahead of the store's, if the store tells the time.
    clock_ahead: float | None


def clock_ahead(store: Store) -> float | None:
    before, theirs = time.time(), store.clock()
    # Any time between the question and the answer counts as right, so a slow reply is no skew.
    return None if theirs is None else round(min(max(theirs, before), time.time()) - theirs, 1)


def announce_server(backend: Backend, digest: str | None) -> None:
    facts = {"version": __version__, "clock_ahead": backend.call(clock_ahead)}
    enter(backend, "servers", server_name(), facts | ({"schedule": digest} if digest else {}), _SERVER_MEMORY)


def read_servers(backend: Backend) -> list[Server]:
    entries = read_entries(backend, "servers")
    return [Server(name, *map(entries[name].get, Server._fields[1:])) for name in sorted(entries)]


def announce_exec(backend: Backend, name: str) -> None:
    enter(backend, "execs", name, {}, _EXEC_MEMORY)


def read_exec_names(backend: Backend) -> list[str]:
    return sorted(read_entries(backend, "execs"))


def enter(backend: Backend, kind: str, name: str, facts: dict[str, Any], memory: float) -> None:
    """Add or refresh one entry of a list. Old entries leave, the oldest first if there is no room."""

    def change(old: str | None) -> str:
        entries, now = decode(old).get("entries", {}), time.time()
        own = entries.pop(name, {}) | facts | {"seen_at": round(now, 3)}
        # A day's grace, or a server whose clock is ahead would drop all the others.
        kept = [entry for entry in entries.items() if entry[1]["seen_at"] > now - memory - 86400]
        while len(new := encode({"entries": dict([*kept, (name, own)])})) > _MOST_BYTES:
            del kept[: len(kept) // 10 + 1]
        return new

    backend.update(backend.key(kind), change, memory)


def read_entries(backend: Backend, kind: str) -> dict[str, Any]:
    return dict(decode(backend.read(backend.key(kind))[0]).get("entries", {}))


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
