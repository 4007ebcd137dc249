"""Values that list things by name, because not every store can list its keys."""

import time
from collections.abc import Callable

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import Fields, read_as

_DAY = 86400
_MOST_BYTES = 100_000
# A day longer than history, because the name is refreshed only once a day.
_EXEC_MEMORY = 401 * _DAY

# By name, the one that was refreshed longest ago first. Each has the time `seen_at`.
Entries = dict[str, Fields]


def entering(
    backend: Backend,
    kind: str,
    name: str,
    facts: Fields,
    memory: float,
    still_wanted: Callable[[Entries], Entries] = lambda entries: entries,
    at_first: Fields | None = None,
) -> Update:
    """Returns the update that adds or refreshes one entry. It gets those of `at_first` that it lacks.

    Other entries leave after `memory` seconds, when `still_wanted` omits them, or when there is no room.
    """

    def change(old: str | None) -> str:
        now = time.time()
        entries = decode_entries(old)
        own = (at_first or {}) | entries.pop(name, {}) | facts | {"seen_at": round(now, 3)}
        # A day's grace, or a server whose clock is ahead would drop all the others.
        too_old = now - memory - _DAY
        others = [
            (other, entry)
            for other, entry in still_wanted(entries | {name: own}).items()
            if other != name and entry["seen_at"] > too_old
        ]
        return _encoded_to_fit(decode(old), others, {name: own})

    return Update(backend.key(kind), change, memory)


def _encoded_to_fit(fields: Fields, others: list[tuple[str, Fields]], own: Entries) -> str:
    """Returns the list's value. While it is too large, the oldest tenth of the other entries leaves."""
    while True:
        value = encode(fields | {"entries": dict(others) | own})
        if len(value) <= _MOST_BYTES or not others:
            return value
        others = others[len(others) // 10 + 1 :]


def decode_entries(value: str | None) -> Entries:
    entries = read_as(Entries, decode(value).get("entries")) or {}
    return {name: entry for name, entry in entries.items() if _has_a_time(entry)}


def _has_a_time(entry: Fields) -> bool:
    return read_as(float, entry.get("seen_at")) is not None


def read_entries(backend: Backend, kind: str) -> Entries:
    [value] = backend.read(backend.key(kind))
    return decode_entries(value)


def announcing_exec(backend: Backend, name: str) -> Update:
    """Returns the update that lists a name of `exec`. It writes once a day at most: the list may be long."""
    update = entering(backend, "execs", name, {}, _EXEC_MEMORY)

    def change(old: str | None) -> str | None:
        own = decode_entries(old).get(name)
        if own and own["seen_at"] > time.time() - _DAY:
            return None
        return update.change(old)

    return update._replace(change=change)


def read_exec_names(backend: Backend) -> list[str]:
    return sorted(read_entries(backend, "execs"))
