"""What goes on beside a tick's foreground jobs, so that the next one does not wait for it."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from cronlock.errors import CronlockError
from cronlock.machine import server_name
from cronlock.records.leases import RENEWALS_PER_LEASE
from cronlock.records.turns import Turn, end_turn, note_turn
from cronlock.schedule.job import Job
from cronlock.stores import Write
from cronlock.threads import in_thread
from cronlock.tick.connections import Connections

# Short jobs that end within this time share one request for their releases, which costs more than
# such a job does.
_GATHER = 0.05


class Release(NamedTuple):
    writes: list[Write]
    on_error: Callable[[CronlockError], None]


class Turns:
    """Releases their leases, and tells the fleet if a slow one keeps the others waiting."""

    def __init__(self, connections: Connections, tick: int) -> None:
        self._connections = connections
        # Not the tick's connection, where the next claim would queue behind these requests.
        self._backend = connections.renewer.backend
        self._turn = Turn(os.urandom(16).hex(), server_name(), tick, "")
        self._began = time.monotonic()
        self._noted: Turn | None = None
        self._noted_at = self._began
        self._releases: list[Release] = []
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def begin(self, job: Job, others_wait: bool) -> None:
        if others_wait:
            self._turn, self._began = self._turn._replace(job=job.name), time.monotonic()
            with suppress(RuntimeError):  # Without a thread, `close` still releases.
                self._thread = self._thread or in_thread(self._serve)

    def release_later(self, release: Release) -> None:
        self._releases.append(release)

    def close(self) -> None:
        self._closed.set()
        if self._thread and (self._noted or not self._connections.backend.outage):
            self._thread.join()
        self._release()
        if self._noted and not self._backend.outage:
            with suppress(CronlockError):  # It ends with its heartbeat then.
                end_turn(self._backend, self._turn.id)

    def _serve(self) -> None:
        while not self._closed.wait(_GATHER):
            self._release()
            now, turn, lease = time.monotonic(), self._turn, self._connections.schedule.lease
            is_held_up = turn != self._noted and now - self._began > _GATHER
            if (
                is_held_up or now - self._noted_at > lease / RENEWALS_PER_LEASE
            ) and not self._connections.backend.outage:
                with suppress(CronlockError):
                    self._noted, self._noted_at = turn, now
                    note_turn(self._backend, turn, lease)

    def _release(self) -> None:
        releases = [self._releases.pop(0) for _ in range(len(self._releases))]
        writes = [write for each in releases for write in each.writes]
        if writes and (error := self._connections.deliver([], writes, self._backend)):
            for each in releases:
                each.on_error(error)
