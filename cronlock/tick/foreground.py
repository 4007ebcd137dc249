"""What it takes to run a tick's foreground jobs one after another, without a request between each two."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from cronlock.errors import CronlockError
from cronlock.machine import server_name
from cronlock.records.busy_ticks import BusyTick, end_busy_tick, note_busy_tick
from cronlock.records.leases import RENEWALS_PER_LEASE
from cronlock.schedule.job import Job
from cronlock.slots.decisions import Decision
from cronlock.slots.snapshot import Snapshot
from cronlock.stores import Write
from cronlock.threads import in_thread
from cronlock.tick.connections import Connections
from cronlock.tick.plan import Checklist, left_to_favourites, together
from cronlock.tick.snapshots import Snapshots

# The bounds of the look-ahead: one snapshot is loaded for this many of the next jobs.
_FEWEST_AHEAD = 10
_MOST_AHEAD = 100
# Jobs that end within this time share one request for their releases, which costs more than such a job.
_GATHER = 0.05


class ForegroundQueue:
    """The jobs that are still to come, and a snapshot that covers the next few."""

    def __init__(self, checklists: list[Checklist], snapshots: Snapshots, snapshot: Snapshot) -> None:
        """That first snapshot covers them all."""
        self.tick = snapshot.moment.tick
        self.head_start = snapshot.schedule.head_start
        self._queue = deque(checklists)
        self._left_to_favourites: list[Checklist] = []
        self._snapshots = snapshots
        self._snapshot = snapshot
        # How many of the next jobs the snapshot covers, and how many it has served.
        self._covered = len(checklists)
        self._served = 0

    @property
    def is_empty(self) -> bool:
        return not self._queue

    def take_next(self) -> tuple[Checklist, Snapshot]:
        if not self._covered:
            self._look_ahead(_MOST_AHEAD)
        elif not self._snapshots.is_fresh(self._snapshot):
            # The jobs are slow, so most of a long look-ahead would be out of date before it is used.
            self._look_ahead(min(max(_FEWEST_AHEAD, 2 * self._served), _MOST_AHEAD))
        self._covered -= 1
        self._served += 1
        return self._queue.popleft(), self._snapshot

    def drop_snapshot(self) -> None:
        self._covered = 0

    def note_those_left_to_favourites(self, decisions: list[Decision]) -> None:
        left = left_to_favourites(decisions)
        if not left.is_empty:
            self._left_to_favourites.append(left)

    def bring_back_those_left_to_favourites(self) -> bool:
        """Returns whether there were any."""
        self._queue = deque(self._left_to_favourites)
        self._left_to_favourites = []
        self.drop_snapshot()
        return not self.is_empty

    def _look_ahead(self, most: int) -> None:
        self._snapshots.await_backend(self._queue[0].candidates)
        ahead = list(islice(self._queue, most))
        self._snapshot = self._snapshots.refresh(together(ahead), self.tick)
        self._covered = len(ahead)
        self._served = 0


class Release(NamedTuple):
    writes: list[Write]
    on_error: Callable[[CronlockError], None]


class ForegroundChores:
    """In a thread of its own, it releases the jobs' leases, and tells the fleet if the tick is busy."""

    def __init__(self, connections: Connections, tick: int) -> None:
        self._connections = connections
        # Not the tick's connection, where the next claim would queue behind these requests.
        self._backend = connections.renewer.backend
        self._busy = BusyTick(os.urandom(16).hex(), server_name(), tick, job="")
        self._job_began = time.monotonic()
        # What the fleet was last told, and when.
        self._noted: BusyTick | None = None
        self._noted_at = self._job_began
        self._releases: deque[Release] = deque()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def note_job(self, job: Job) -> None:
        """That job begins, and others wait behind it."""
        self._busy = self._busy._replace(job=job.name)
        self._job_began = time.monotonic()
        if self._thread is None:
            with suppress(RuntimeError):  # Without a thread, `close` still releases.
                self._thread = in_thread(self._serve)

    def release_later(self, release: Release) -> None:
        self._releases.append(release)

    def close(self) -> None:
        self._closed.set()
        if self._thread and (self._noted or not self._connections.backend.outage):
            self._thread.join()
        self._release()
        if self._noted and not self._backend.outage:
            with suppress(CronlockError):  # It ends with its heartbeat then.
                end_busy_tick(self._backend, self._busy)

    def _serve(self) -> None:
        while not self._closed.wait(_GATHER):
            self._release()
            self._tell_if_busy()

    def _tell_if_busy(self) -> None:
        now = time.monotonic()
        busy = self._busy
        lease = self._connections.schedule.lease
        is_newly_held_up = busy != self._noted and now - self._job_began > _GATHER
        needs_renewing = now - self._noted_at > lease / RENEWALS_PER_LEASE
        if (is_newly_held_up or needs_renewing) and not self._connections.backend.outage:
            self._noted = busy
            self._noted_at = now
            with suppress(CronlockError):
                note_busy_tick(self._backend, busy, lease)

    def _release(self) -> None:
        # One by one, because the tick's thread may add another meanwhile.
        releases = [self._releases.popleft() for _ in range(len(self._releases))]
        writes = [write for release in releases for write in release.writes]
        if writes and (error := self._connections.deliver([], writes, self._backend)):
            for release in releases:
                release.on_error(error)
