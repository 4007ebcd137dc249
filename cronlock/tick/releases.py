"""Releases the leases of foreground jobs in the background, so that the next job does not wait for that."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from cronlock.errors import CronlockError
from cronlock.stores import Write
from cronlock.tick.connections import Connections
from cronlock.tick.tasks import HasNews, Tasks

# Short jobs that end within this time share a thread and a request, which cost more than such a job does.
_GATHER = 0.05


class Release(NamedTuple):
    writes: list[Write]
    on_error: Callable[[CronlockError], None]


class Releases:
    def __init__(self, connections: Connections, tasks: Tasks) -> None:
        self._connections = connections
        self._tasks = tasks
        self._waiting: list[Release] = []
        self._turn = threading.Lock()
        self._no_more = threading.Event()

    def add(self, release: Release) -> None:
        with self._turn:
            is_first = not self._waiting
            self._waiting.append(release)
        if is_first:
            self._tasks.start(self._send)

    def close(self) -> None:
        """No more will come, so those that wait are sent at once."""
        self._no_more.set()

    def _send(self, _: HasNews) -> None:
        self._no_more.wait(_GATHER)
        with self._turn:
            waiting, self._waiting = self._waiting, []
        # Not on the tick's connection, where the next claim would queue behind them.
        backend = self._connections.renewer.backend
        writes = [write for each in waiting for write in each.writes]
        if error := self._connections.deliver(backend, [], writes):
            for each in waiting:
                each.on_error(error)
