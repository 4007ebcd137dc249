"""Values that list things by name, because not every store can list its keys."""

import time
from collections.abc import Callable
from typing import Any

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import read_as

_MOST_BYTES = 100_000
_EXEC_MEMORY = 401 * 86400
_FORCED_MEMORY = 7 * 86400

Entries = dict[str, dict[str, Any]]


def entering(
    backend: Backend,
    kind: str,
    name: str,
    facts: dict[str, Any],
    memory: float,
    still_wanted: Callable[[Entries], Entries] = lambda entries: entries,
) -> Update:
    """Adds or refreshes one entry. Old entries leave, the oldest first if there is no room."""

    def change(old: str | None) -> str:
        fields, entries, now = decode(old), decode_entries(old), time.time()
        own = entries.pop(name, {}) | facts | {"seen_at": round(now, 3)}
        # A day's grace, or a server whose clock is ahead would drop all the others.
        kept = [
            (other, entry)
            for other, entry in still_wanted(entries | {name: own}).items()
            if other != name and entry["seen_at"] > now - memory - 86400
        ]
        while len(new := encode(fields | {"entries": dict([*kept, (name, own)])})) > _MOST_BYTES and kept:
            del kept[: len(kept) // 10 + 1]
        return new

    return Update(backend.key(kind), change, memory)


def decode_entries(value: str | None) -> Entries:
    entries = read_as(Entries, decode(value).get("entries")) or {}
    return {
        name: entry for name, entry in entries.items() if read_as(float, entry.get("seen_at")) is not None
    }


def read_entries(backend: Backend, kind: str) -> Entries:
    return decode_entries(backend.read(backend.key(kind))[0])


def announcing_exec(backend: Backend, name: str) -> Update:
    """It writes once a day at most, because the list may be long. It outlasts the name's history."""
    update = entering(backend, "execs", name, {}, _EXEC_MEMORY)

    def change(old: str | None) -> str | None:
        is_fresh = decode_entries(old).get(name, {}).get("seen_at", 0) > time.time() - 86400
        return None if is_fresh else update.change(old)

    return update._replace(change=change)


def announcing_forced_run(backend: Backend, job: str) -> Update:
    return entering(backend, "forced", job, {}, _FORCED_MEMORY)


def read_forced_runs(backend: Backend) -> dict[str, float]:
    """For each job, when a forced run of it last began or failed."""
    return {job: entry["seen_at"] for job, entry in read_entries(backend, "forced").items()}


def read_exec_names(backend: Backend) -> list[str]:
    return sorted(read_entries(backend, "execs"))
