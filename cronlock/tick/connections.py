"""A runner's connections to the backend: for its tick, for renewals, for history, and for stored output."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cronlock.backend.client import Backend, may_write_late
from cronlock.errors import CronlockError
from cronlock.records.files import announcing_file, name_clashes
from cronlock.records.lists import Entries, announcing_exec
from cronlock.records.recorder import Recorder
from cronlock.records.renewer import Renewer
from cronlock.records.run import Run
from cronlock.records.seen_here import SeenHere
from cronlock.records.servers import announcing_server
from cronlock.records.slots import Result, apply_results
from cronlock.running.output import Reader
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.stores import Write

if TYPE_CHECKING:
    from cronlock.records.outputs import OutputWriter

_ANNOUNCE_EVERY = 55


class Connections:
    """Nothing connects before it is used. `wrapped` names the one job of `exec`."""

    def __init__(self, schedule: Schedule, warn: Callable[[str], None], wrapped: str | None) -> None:
        self.backend = Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)
        self.seen = SeenHere(schedule)
        self.renewer = Renewer(self.backend.another())
        self.recorder = Recorder(self.backend.another(), schedule, self.seen, self._chores)
        self._output_writer: OutputWriter | None = None
        self._warn = warn
        self._wrapped = wrapped
        self._announcement: tuple[Schedule, Sequence[Job]] | None = None
        self._needs_restart: str | None = None
        self._announce_at = 0.0
        self._turn = threading.Lock()

    def announce(self, schedule: Schedule, due: Sequence[Job], needs_restart: str | None = None) -> None:
        """Tells the fleet of this server, about once a minute, in the background."""
        with self._turn:
            if needs_restart != self._needs_restart:
                self._needs_restart, self._announce_at = needs_restart, 0
            if time.monotonic() >= self._announce_at:
                self._announcement = schedule, due
                self.recorder.wake()

    def deliver(self, backend: Backend, results: list[Result], releases: list[Write]) -> CronlockError | None:
        """Writes these now, in this order, or else leaves them to the recorder and says why."""
        try:
            apply_results(backend, self.seen, results)
            backend.write(*([release] for release in releases))
        except CronlockError as error:
            self.recorder.deliver_later(results, releases)
            return error
        if releases and may_write_late():
            self.recorder.deliver_later([], releases)
        return None

    @contextmanager
    def storing_output(self, job: Job, run: Run) -> Iterator[list[Reader]]:
        """The reader that `store_output: always` needs. Other jobs get none, and start no thread."""
        if job.store_output != "always":
            yield []
            return
        from cronlock.records.outputs import LiveOutput, OutputWriter

        with self._turn:
            writer = self._output_writer = self._output_writer or OutputWriter(self.backend.another())
        writer.watch(output := LiveOutput(run))
        try:
            yield [output.add]
        finally:
            writer.end(output)

    def close(self) -> None:
        self.renewer.close()
        # The tick has waited for a dead backend once already.
        self.recorder.close(wait=not self.backend.outage)
        if self._output_writer:
            self._output_writer.close(wait=not self.backend.outage)
        self.backend.close()

    def _chores(self, backend: Backend) -> None:
        with self._turn:
            announcement, self._announcement = self._announcement, None
            if not announcement:
                return
            self._announce_at = time.monotonic() + _ANNOUNCE_EVERY
        (schedule, due), files = announcement, Entries()
        updates = [announcing_server(backend, None if self._wrapped else schedule, self._needs_restart)]
        if self._wrapped:
            updates.append(announcing_exec(backend, self._wrapped))
        elif schedule.path and any(job.needs_backend for job in due):
            updates.append(announcing_file(backend, schedule.path, due, files))
        backend.update(*updates)
        for clash in name_clashes(files, schedule.path):
            self._warn(clash)
        backend.call(lambda store: store.sweep())
