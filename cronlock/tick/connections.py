"""A runner's connections to the backend: for its tick, renewals, history, alerts and stored output."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from cronlock.accounts.accounts import Accounts
from cronlock.accounts.seen_here import SeenHere
from cronlock.backend.client import Backend, may_write_late
from cronlock.calendar.timing import first_slot_after
from cronlock.errors import CronlockError
from cronlock.records.actions import action_line
from cronlock.records.files import announcing_file, name_clashes
from cronlock.records.lists import Entries, announcing_exec
from cronlock.records.renewer import Renewer
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.records.servers import announcing_server
from cronlock.running.output import Reader
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.record import Result
from cronlock.slots.results import note_for, result_for
from cronlock.slots.rules import Due
from cronlock.slots.states import State
from cronlock.stores import Write
from cronlock.tick.listener import Process
from cronlock.tick.plan import Plan
from cronlock.tick.recorder import Recorder

if TYPE_CHECKING:
    from cronlock.alerts.sender import AlertSender
    from cronlock.records.outputs import OutputWriter

_ANNOUNCE_EVERY = 55


class Connections:
    """Nothing connects before it is used."""

    def __init__(self, schedule: Schedule, process: Process) -> None:
        self.schedule = schedule
        self.backend = Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)
        self.seen = process.seen or SeenHere(schedule)
        self.accounts = Accounts(self.backend, schedule, self.seen, self._tell_of)
        self.renewer = Renewer(self.backend.another())
        recording = Accounts(self.backend.another(), schedule, self.seen, self._tell_of)
        self.recorder = Recorder(recording, process.clock.offset, self._chores)
        self._process = process
        self._teller: AlertSender | None = None
        self._output_writer: OutputWriter | None = None
        self._due_jobs: Sequence[Job] | None = None
        # The settings in the file that `work` cannot follow.
        self._needs_restart: str | None = None
        self._announce_at = 0.0
        self._turn = threading.Lock()

    def follow(self, schedule: Schedule, needs_restart: str | None) -> None:
        """Running jobs end under the schedule with which they started."""
        self.schedule = self.accounts.schedule = self.recorder.accounts.schedule = schedule
        if self._teller:
            self._teller.schedule = schedule
        if needs_restart != self._needs_restart:
            self._needs_restart, self._announce_at = needs_restart, 0
        self._announce([])

    def begin_tick(self, plan: Plan) -> None:
        if plan.dues:
            self._announce([due.job for due in plan.dues])
        for name, by in dict.fromkeys(
            (due.job.group or due.job.name, due.by) for due in plan.dues if not due.rules.obeys_guards
        ):
            self.recorder.record(action_line("force", name, by), None, calls=False)
        # First, or a slot whose result is still on this disk would be taken for dead.
        with suppress(
            CronlockError
        ):  # The look that follows meets the same error, and knows whom it concerns.
            self.recorder.deliver_left_over(self.accounts)
        if (
            plan.is_tick
            and (self.schedule.problems or self.seen.is_telling_of_backend)
            and (teller := self._alerts())
        ):
            teller.tick()

    def record(self, due: Due, run: Run, state: State | None = None, *, is_in_account: bool = False) -> None:
        """Into history and, unless it `is_in_account` already, into the job's account. In the background."""
        result = None
        if not is_in_account and not self._process.wrapped:
            if not run.is_skip and (run.pid or run.attempts):
                result = result_for(due, run)
            elif state or run.outcome in FAILURES:
                result = note_for(due, run, state)
        # No other server expects it, so none would notice its death or send its alert again.
        is_unexpected = (due.rules.is_by_hand and not run.is_skip and self.schedule.alerts) or (
            state and state.waits_for
        )
        self.recorder.record(run, result, calls=bool(is_unexpected))
        if run.outcome == Outcome.RUNNING and self._due_jobs is None and (due.rules.is_owed or due.request):
            self._announce([due.job])
        if run.outcome == Outcome.BACKEND_ERROR:
            self.tell_of_backend(run.reason or "")

    def deliver(
        self,
        results: list[Result],
        releases: list[Write],
        backend: Backend | None = None,
        run: Run | None = None,
    ) -> CronlockError | None:
        """Writes these now, in this order, or else leaves them to the recorder and says why."""
        try:
            self.accounts.apply(results, [run] if run else [])
            (backend or self.backend).write(*([release] for release in releases))
        except CronlockError as error:
            if run:
                self.recorder.record(run, None, calls=False)
            self.recorder.deliver_later(results, releases)
            return error
        if releases and may_write_late():
            self.recorder.deliver_later([], releases)
        return None

    def tell_of_backend(self, trouble: str) -> None:
        if teller := self._alerts():
            teller.hear_of_backend(trouble)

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
        if self._teller:
            self._teller.close()
        self.seen.save()
        self.backend.close()

    def _tell_of(self, job_id: str) -> None:
        if teller := self._alerts():
            teller.hear_of(job_id)

    def _alerts(self) -> "AlertSender | None":
        if not self.schedule.alerts or self._process.wrapped:
            return None
        from cronlock.alerts.sender import AlertSender

        with self._turn:
            if not self._teller:
                warn = partial(self._process.listener.warn, None)
                self._teller = AlertSender(
                    self.backend.another(), self.schedule, self.seen, self._process.clock.offset, warn
                )
            return self._teller

    def _announce(self, due: Sequence[Job]) -> None:
        """Tells the fleet of this server, about once a minute, in the background."""
        if time.monotonic() >= self._announce_at:
            self._due_jobs = due
            self.recorder.wake()

    def _chores(self, backend: Backend) -> None:
        with self._turn:
            due, self._due_jobs = self._due_jobs, None
            if due is None:
                return
            self._announce_at = time.monotonic() + _ANNOUNCE_EVERY
        schedule, wrapped, files = self.schedule, self._process.wrapped, Entries()
        # A job that is due sooner causes no announcement.
        after = time.time() + _ANNOUNCE_EVERY
        timings = {job.timing for job in [*due, *schedule.jobs] if job.enabled}
        next_due = first_slot_after(timings, after)
        updates = [announcing_server(backend, None if wrapped else schedule, self._needs_restart, next_due)]
        if wrapped:
            updates.append(announcing_exec(backend, wrapped))
        elif schedule.path and any(job.needs_backend for job in due):
            updates.append(announcing_file(backend, schedule.path, due, files))
        backend.update(*updates)
        for clash in name_clashes(files, schedule.path):
            self._process.listener.warn(None, clash)
        backend.call(lambda store: store.sweep())
