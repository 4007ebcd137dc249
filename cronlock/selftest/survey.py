"""What passing the steps does not show: who else is there, and what could still go wrong."""

import statistics
import time

from cronlock.backend.client import Backend
from cronlock.machine import server_name
from cronlock.records.lists import entering, read_entries
from cronlock.records.servers import clock_ahead, skew_in_words

MARK_SECONDS = 15 * 60


def leave_mark(backend: Backend) -> dict[str, float]:
    """Note in the backend that this server was here. Returns when other servers lately did the same."""
    backend.update(entering(backend, "marks", server_name(), {}, MARK_SECONDS))
    marks = {name: mark["seen_at"] for name, mark in sorted(read_entries(backend, "marks").items())}
    return {
        name: at for name, at in marks.items() if name != server_name() and at > time.time() - MARK_SECONDS
    }


def round_trip(backend: Backend) -> float:
    """The median of the seconds that a read takes."""

    def once() -> float:
        began = time.perf_counter()
        backend.read(backend.key("test"))
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(9))


def notes(backend: Backend) -> list[str]:
    """What holds for this backend however well it is set up."""
    if backend.store.volatile or backend.call(lambda store: store.facts()).identity:
        return []
    return [
        "This backend does not say who it is, so a restore from an older copy leaves no sign. A server with "
        "an empty state folder then runs the owed slots since that copy again. See docs/reference/faults.md."
    ]


def warnings(backend: Backend) -> list[str]:
    found = backend.call(lambda store: store.risks())
    if not backend.store.shared:
        found.insert(0, "This backend is local: servers on other machines do not see its locks.")
    asked_at = time.time()
    facts = backend.call(lambda store: store.facts())
    if skew := skew_in_words(clock_ahead(facts.clock, asked_at) or 0):
        found.append(f"This server's clock is {skew} the backend's. Keep both in time with NTP.")
    return found
