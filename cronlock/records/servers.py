"""The servers that the fleet has seen."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from cronlock import __version__
from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import read_all
from cronlock.machine import environment_name, server_name
from cronlock.records.lists import Entries, decode_entries, entering
from cronlock.schedule.settings import Schedule
from cronlock.stores import Store
from cronlock.text import duration, iso, listed

_MEMORY = 30 * 86400
_LATELY = 25 * 3600
# After the tick that a server was expected for. The next two may still show it.
_GRACE = 150
# So many of the servers that run only `exec` count for `_LATELY`. The others count for one tick.
_EXEC_SERVERS = 5
_SKEW_THAT_MATTERS = 5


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
    # When it no longer counts. It equals `seen_at` once the server has signed off. `exec` and earlier
    # releases leave it as it is, so it means nothing if `seen_at` is later.
    until: float | None = None

    def public(self) -> dict[str, object]:
        shown = ["name", "version", "schedule", "clock_ahead", "needs_restart"]
        return {name: getattr(self, name) for name in shown} | {"seen_at": iso(self.seen_at)}


def clock_ahead(store: Store) -> float | None:
    before, theirs = time.time(), store.clock()
    # Any time between the question and the answer counts as right, so a slow reply is no skew.
    return None if theirs is None else round(min(max(theirs, before), time.time()) - theirs, 1)


def announcing_server(
    backend: Backend, schedule: Schedule | None, needs_restart: str | None, next_due: float | None
) -> Update:
    """`next_due` is when this server will next announce itself, if it knows. Those that have gone leave."""
    ahead, now = backend.call(clock_ahead), time.time()
    facts: dict[str, object] = {"version": __version__, "clock_ahead": ahead}
    if schedule:
        facts |= {"schedule": schedule.digest, "file": os.path.basename(schedule.path or "")}
        facts |= {"ticked_at": int(now), "environment": environment_name(), "needs_restart": needs_restart}
        facts |= {"until": None if next_due is None else int(max(next_due, now) + _GRACE)}

    def still_wanted(entries: Entries) -> Entries:
        ticking = {server.name for server in still_ticking(_servers_in(entries), now - max(0, ahead or 0))}
        return {name: entry for name, entry in entries.items() if name in ticking}

    return entering(backend, "servers", server_name(), facts, _MEMORY, still_wanted)


def signing_off(backend: Backend) -> Update:
    """It must come after this server's last announcement."""

    def change(old: str | None) -> str | None:
        entries = decode_entries(old)
        if not (own := entries.get(server_name())):
            return None
        own["until"] = own["seen_at"]
        return encode(decode(old) | {"entries": entries})

    return Update(backend.key("servers"), change, _MEMORY)


def decode_servers(value: str | None) -> list[Server]:
    return _servers_in(decode_entries(value))


def _servers_in(entries: Entries) -> list[Server]:
    return read_all(Server, [entry | {"name": name} for name, entry in sorted(entries.items())])


def read_servers(backend: Backend) -> list[Server]:
    """Those that have gone are among them until another server ticks."""
    return decode_servers(backend.read(backend.key("servers"))[0])


def still_ticking(servers: Sequence[Server], now: float) -> list[Server]:
    """Without those that have signed off, or have let their ticks go by."""
    by_age = sorted(servers, key=_seen_at)
    latest = {server.file: _seen_at(server) for server in by_age if server.schedule}
    latest[None] = max(latest.values(), default=0)  # Version 0.1 names no file.
    wrappers = {server.name for server in [each for each in by_age if not each.schedule][-_EXEC_SERVERS:]}

    def counts(server: Server) -> bool:
        seen_at = _seen_at(server)
        if server.until is not None and server.until >= server.seen_at:
            return server.until > server.seen_at and now - seen_at < server.until - server.seen_at
        # It has not said when it will be back: it is an earlier release, or runs only `exec`.
        if seen_at <= now - _LATELY:
            return False
        if server.schedule:
            return seen_at > min(latest[server.file], now) - 60 - _GRACE
        return server.name in wrappers or seen_at > now - 60 - _GRACE

    return list(filter(counts, servers))


def _seen_at(server: Server) -> float:
    """At the latest, whichever clock is right. A server whose clock is behind must stay, for the warning."""
    return server.seen_at + min(max(0, -(server.clock_ahead or 0)), _LATELY)


def disagreements(servers: Sequence[Server], now: float) -> list[str]:
    # One that was retired between two monthly slots must not cause warnings for a month.
    servers = [server for server in still_ticking(servers, now) if _seen_at(server) > now - _LATELY]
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
