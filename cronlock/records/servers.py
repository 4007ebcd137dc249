"""The servers that the fleet has seen."""

import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cronlock import __version__
from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import Fields, read_all
from cronlock.machine import server_name
from cronlock.migrations import server_entry_from_0_1
from cronlock.records.lists import Entries, decode_entries, entering
from cronlock.schedule.settings import Schedule
from cronlock.text import duration, iso, listed

_MEMORY = 30 * 86400
_LATELY = 25 * 3600
# After the tick that a server was expected for. The next two may still show it.
_GRACE = 150
_ONE_TICK = 60 + _GRACE
# So many of the servers that run only `exec` count for `_LATELY`. The others count for one tick.
_EXEC_SERVERS = 5
_SKEW_THAT_MATTERS = 5
# A server that has not lasted this long is taken for a container, which nobody misses.
_SETTLED_AFTER = 86400
_MISSED_FOR = 7 * 86400
_MOST_OWN_JOBS = 4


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
    # When it no longer counts. It equals `seen_at` once the server has signed off. `exec` leaves it as it is,
    # so it means nothing if `seen_at` is later.
    until: float | None = None
    # Whether it has ever ticked with --at, and without. Older releases say neither.
    has_tried: bool = False
    has_ticked: bool = False
    # From its `Promise`. Since when it has given those, when its next tick is due, and a few of its own jobs.
    first_seen: float | None = None
    expected_at: float | None = None
    own_jobs: list[str] | None = None

    @property
    def due_at(self) -> float:
        """When it should tick next. After a rollback to 0.3, only `until` moves on."""
        return max(self.expected_at or 0, (self.until or 0) - _GRACE)

    def would_be_missed(self, now: float) -> bool:
        """Whether it is trouble if it stays away: no other server does its work."""
        if not self.own_jobs or not self.expected_at or not self.first_seen or self.until == self.seen_at:
            return False
        has_settled = self.ticked_at - self.first_seen > _SETTLED_AFTER
        return has_settled and now < self.due_at + _MISSED_FOR

    @property
    def ticks_by_real_clock(self) -> bool:
        return bool(self.schedule) and (self.has_ticked or not self.has_tried)

    def public(self) -> dict[str, object]:
        return {
            "name": self.name,
            "version": self.version,
            "schedule": self.schedule,
            "clock_ahead": self.clock_ahead,
            "needs_restart": self.needs_restart,
            "seen_at": iso(self.seen_at),
        }


class Promise(NamedTuple):
    """What a server's regular ticks say of it. A trial, a forced run and `exec` promise nothing."""

    # The next slot for which it will tick.
    expected_at: int | None
    # The names of the jobs that it runs for itself, and not for the fleet.
    own_jobs: list[str]


def clock_ahead(theirs: float | None, asked_at: float) -> float | None:
    """Returns the seconds by which this server's clock is ahead of the time that the store has just told."""
    if theirs is None:
        return None
    # Any time between the question and the answer counts as right, so a slow reply is no skew.
    ours = min(max(theirs, asked_at), time.time())
    return round(ours - theirs, 1)


def announcing_server(
    backend: Backend,
    schedule: Schedule | None,
    needs_restart: str | None,
    next_due: float | None,
    *,
    is_trial: bool = False,
    ahead: Callable[[], float | None] = lambda: None,
    promise: Promise | None = None,
) -> Update:
    """Returns the update that enters this server in the list, and takes out those that have gone.

    `next_due` is when this server will next announce itself, if it knows. `ahead` gives its `clock_ahead`,
    which an earlier update of the same request finds out.
    """

    def change(old: str | None) -> str | None:
        return _entering_server(
            backend, schedule, needs_restart, next_due, is_trial, ahead(), promise
        ).change(old)

    return Update(backend.key("servers"), change, _MEMORY)


def _entering_server(
    backend: Backend,
    schedule: Schedule | None,
    needs_restart: str | None,
    next_due: float | None,
    is_trial: bool,
    ahead: float | None,
    promise: Promise | None,
) -> Update:
    now = time.time()
    facts: Fields = {"version": __version__, "clock_ahead": ahead}
    if schedule:
        facts |= {
            "schedule": schedule.digest,
            "file": os.path.basename(schedule.path or ""),
            "ticked_at": int(now),
            "environment": schedule.environment,
            "needs_restart": needs_restart,
            "until": None if next_due is None else int(max(next_due, now) + _GRACE),
            "has_tried" if is_trial else "has_ticked": True,
        }
    if promise:
        facts |= {"expected_at": promise.expected_at, "own_jobs": promise.own_jobs[:_MOST_OWN_JOBS]}
    # A server whose clock is ahead must not drop the others.
    earliest_now = now - max(0, ahead or 0)

    def still_wanted(entries: Entries) -> Entries:
        servers = _servers_in(entries)
        wanted = {server.name for server in still_ticking(servers, earliest_now)}
        wanted.update(server.name for server in servers if server.would_be_missed(earliest_now))
        return {name: entry for name, entry in entries.items() if name in wanted}

    at_first = {"first_seen": int(now)} if promise else {}
    return entering(backend, "servers", server_name(), facts, _MEMORY, still_wanted, at_first)


def leaving(backend: Backend) -> Update:
    """Returns the update that takes this server's promise back, while it waits for its last jobs."""
    return _changing_own_entry(backend, lambda own: {"expected_at": None})


def signing_off(backend: Backend) -> Update:
    """Returns the update that says this server has stopped. It must come after the last announcement."""
    return _changing_own_entry(backend, lambda own: {"until": own["seen_at"], "expected_at": None})


def _changing_own_entry(backend: Backend, new_facts: Callable[[Fields], Fields]) -> Update:
    def change(old: str | None) -> str | None:
        entries = decode_entries(old)
        own = entries.get(server_name())
        if not own:
            return None
        own.update(new_facts(own))
        return encode(decode(old) | {"entries": entries})

    return Update(backend.key("servers"), change, _MEMORY)


def read_servers(backend: Backend) -> list[Server]:
    """Returns the servers by name. Those that have gone are among them until another server ticks."""
    [value] = backend.read(backend.key("servers"))
    return decode_servers(value)


def decode_servers(value: str | None) -> list[Server]:
    return _servers_in(decode_entries(value))


def _servers_in(entries: Entries) -> list[Server]:
    return read_all(Server, [_migrated(entry) | {"name": name} for name, entry in sorted(entries.items())])


def _migrated(entry: Fields) -> Fields:
    if entry.get("schedule") and "file" not in entry:
        return server_entry_from_0_1(entry, counts_for=_ONE_TICK)
    return entry


def still_ticking(servers: Sequence[Server], now: float) -> list[Server]:
    """Returns the servers but for those that have signed off, or have let their ticks go by."""
    oldest_first = sorted(servers, key=_last_seen)
    latest_tick_of_file = {server.file: _last_seen(server) for server in oldest_first if server.schedule}
    only_exec = [server.name for server in oldest_first if not server.schedule]
    latest_only_exec = only_exec[-_EXEC_SERVERS:]

    def is_ticking(server: Server) -> bool:
        last_seen = _last_seen(server)
        if server.until is not None and server.until >= server.seen_at:
            counts_for = server.until - server.seen_at
            has_signed_off = counts_for == 0
            return not has_signed_off and now - last_seen < counts_for
        # It has not said when it will be back: it did not know, or its latest word came from `exec`.
        if last_seen <= now - _LATELY:
            return False
        if server.schedule:  # It counts until the others with its file have ticked without it.
            return last_seen > min(latest_tick_of_file[server.file], now) - _ONE_TICK
        return server.name in latest_only_exec or last_seen > now - _ONE_TICK

    return [server for server in servers if is_ticking(server)]


def _last_seen(server: Server) -> float:
    """Returns the latest time at which it may have been seen, whichever clock is right.

    A server whose clock is behind must stay in the list, for the warning.
    """
    behind = max(0, -(server.clock_ahead or 0))
    return server.seen_at + min(behind, _LATELY)


def disagreements(servers: Sequence[Server], now: float) -> list[str]:
    """Returns warnings about the servers' schedules, versions, settings and clocks."""
    # One that was retired between two monthly slots must not cause warnings for a month.
    recent = [server for server in still_ticking(servers, now) if _last_seen(server) > now - _LATELY]
    warnings = [
        _difference("schedules", {server.name: server.schedule for server in recent}),
        _difference("versions of cronlock", {server.name: server.version for server in recent}),
    ]
    for server in recent:
        if server.needs_restart:
            warnings.append(f"`work` on {server.name} needs a restart to use the new {server.needs_restart}")
        warnings.append(_clock_warning(server, now))
    return [warning for warning in warnings if warning]


def _difference(what: str, value_by_server: dict[str, str | None]) -> str | None:
    servers_by_value: dict[str, list[str]] = {}
    for name, value in value_by_server.items():
        if value:
            servers_by_value.setdefault(value, []).append(name)
    if len(servers_by_value) <= 1:
        return None
    sides = "; ".join(f"{value} on {listed(names)}" for value, names in servers_by_value.items())
    return f"the servers' {what} differ: {sides}"


def _clock_warning(server: Server, now: float) -> str | None:
    if server.clock_ahead is None:
        # The store tells no time. A clock that is behind cannot be told from a tick that was long ago.
        skew = skew_in_words(max(0, server.seen_at - now))
        other_clock = "this server's"
    else:
        skew = skew_in_words(server.clock_ahead)
        other_clock = "the backend's"
    return f"the clock of {server.name} is {skew} {other_clock}" if skew else None


def skew_in_words(ahead: float) -> str | None:
    """Returns words such as "7s ahead of", or None if the skew does not matter."""
    if abs(ahead) < _SKEW_THAT_MATTERS:
        return None
    direction = "ahead of" if ahead > 0 else "behind"
    return f"{duration(abs(ahead))} {direction}"
