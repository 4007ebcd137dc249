"""A runner's connections to the backend: for its tick, renewals, history, alerts and stored output.

Each has its own, so that none waits for another.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from cronlock.backend.client import Backend, may_write_late
from cronlock.calendar.timing import first_slot_after
from cronlock.errors import FAILED, CronlockError
from cronlock.processes.output import Reader
from cronlock.records.actions import action_line
from cronlock.records.identity import IdentityCheck
from cronlock.records.lists import Entries, announcing_exec
from cronlock.records.renewer import Renewer
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.records.schedule_files import announcing_file, name_clashes
from cronlock.records.schedule_versions import announcing_version
from cronlock.records.servers import Promise, announcing_server
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate
from cronlock.slots.events import Event, began_or_ended, held_back
from cronlock.slots.states import SlotState
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble
from cronlock.stores import Write
from cronlock.tick.listener import Process, prints_missed_slots
from cronlock.tick.plan import Plan
from cronlock.tick.recorder import Recorder
from cronlock.tick.rivals import Rivals
from cronlock.tick.run_logs import RunLogs
from cronlock.tracking.memory import ServerMemory
from cronlock.tracking.slot_records import SlotRecords
from cronlock.tracking.starts import end_starts
from cronlock.troubles.listed import ListedTrouble

if TYPE_CHECKING:
    from cronlock.alerts.sender import AlertSender
    from cronlock.records.outputs import OutputWriter

_ANNOUNCE_EVERY = 55


class Connections:
    """Nothing connects before it is used."""

    def __init__(self, schedule: Schedule, process: Process) -> None:
        self.schedule = schedule
        self.backend = Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)
        self.memory = process.memory or ServerMemory(schedule)
        self.records = SlotRecords(
            self.backend, schedule, self.memory, self._tell_of, self._print_without_alerts
        )
        self.renewer = Renewer(self.backend.another())
        for_recorder = SlotRecords(
            self.backend.another(), schedule, self.memory, self._tell_of, self._print_without_alerts
        )
        self.recorder = Recorder(for_recorder, process.clock.offset, self._send_announcement)
        self.logs = RunLogs(partial(process.listener.warn, None))
        self._process = process
        self._sender: AlertSender | None = None
        self._output_writer: OutputWriter | None = None
        # The jobs that were due, while an announcement of this server waits to be sent.
        self._to_announce: Sequence[Job] | None = None
        self._next_announcement = 0.0
        # The settings in the file that `work` cannot follow.
        self._needs_restart: str | None = None
        # Whether it ticks for the job with an id. None unless its ticks are regular ones.
        self._ticks_for: Callable[[str], bool] | None = None
        self._rivals = Rivals()
        self._keeps_trying_until = 0.0
        self._lock = threading.Lock()

    def follow(self, schedule: Schedule, needs_restart: str | None) -> None:
        """Takes a new schedule. Running jobs end under the one with which they started."""
        self.schedule = schedule
        self.records.schedule = schedule
        self.recorder.records.schedule = schedule
        if self._sender:
            self._sender.schedule = schedule
        if needs_restart != self._needs_restart:
            self._needs_restart = needs_restart
            self._next_announcement = 0
        self.announce_regular_tick()

    def begin_tick(self, plan: Plan) -> None:
        if plan.is_tick and not self._process.clock.offset:
            self._ticks_for = plan.includes
        # With alerts, others go by what this server last said. And an outage may have cost an announcement.
        must_be_heard = self.schedule.alerts or self.memory.saw_outage_within(0)
        if plan.candidates or (plan.is_tick and must_be_heard):
            self._announce([candidate.job for candidate in plan.candidates])
        forced = [
            (each.job.group or each.job.name, each.by) for each in plan.candidates if not each.obeys_guards
        ]
        for name, by in dict.fromkeys(forced):
            self.recorder.record(action_line("force", name, by))
        # Before the first snapshot, or a slot whose result is still on this disk would be taken for dead.
        # If it fails, that snapshot meets the same error, and knows whom it concerns.
        with suppress(CronlockError):
            self.recorder.deliver_left_over(self.records)
        if plan.is_tick:
            self.logs.begin_tick(self.schedule)
        has_own_errors = self.schedule.problems or self.memory.is_telling_of_backend
        if plan.is_tick and has_own_errors and (sender := self._alert_sender()):
            sender.check_own_errors()

    def try_backend(self) -> None:
        """Raises `CronlockError` if it does not answer."""
        self.backend.read(self.backend.key("pauses"))

    def close(self) -> None:
        self.renewer.close()
        self.logs.close()  # Before the recorder, which takes the news of a log that was not kept.
        # The tick has waited for a dead backend once already.
        self.recorder.close(wait=not self.backend.outage, keeps_trying=self._keeps_trying)
        if self._output_writer:
            self._output_writer.close(wait=not self.backend.outage)
        if self._sender:
            self._sender.close()
        self._warn_of_rivals()
        self.memory.save()
        self.backend.close()

    # Results

    def _keep_trying_from_now(self) -> None:
        self._keeps_trying_until = time.monotonic() + self.schedule.lease

    def _keeps_trying(self) -> bool:
        """Whether to wait for the backend to take a result: for a lease after a run that had locks.

        Once this process has gone, it would not be delivered before its server's next tick. The other
        servers would take the run for dead, and a container has no next tick.
        """
        is_interrupted = self._process.shutdown.signal == signal.SIGINT
        return time.monotonic() < self._keeps_trying_until and not is_interrupted

    def record(
        self, candidate: Candidate, run: Run, state: SlotState | None = None, *, is_in_record: bool = False
    ) -> None:
        """In the background: into history and, unless it `is_in_record` already, into the slot record."""
        if run.has_begun and candidate.job.needs_backend and not self._process.wrapped:
            self._keep_trying_from_now()
        event = None
        if not is_in_record and not self._process.wrapped:
            event = _event_for(candidate, run, state)
        # No other server expects these, so none would notice a death, or send an alert again.
        is_run_by_hand = candidate.is_by_hand and not run.is_skip and bool(self.schedule.alerts)
        is_plain_slot_that_waits = state is not None and bool(state.waits_for)
        self.recorder.record(run, event, orders_recheck=is_run_by_hand or is_plain_slot_that_waits)
        was_not_planned = candidate.is_owed or candidate.request
        if run.outcome == Outcome.RUNNING and was_not_planned and self._to_announce is None:
            self._announce([candidate.job])
        self._rivals.note(candidate.job, run)
        if run.outcome == Outcome.BACKEND_ERROR:
            self.tell_of_backend(run.reason or "")

    def deliver(
        self,
        events: list[Event],
        releases: list[Write],
        backend: Backend | None = None,
        run: Run | None = None,
    ) -> CronlockError | None:
        """Writes these now, in this order. If it cannot, it leaves them to the recorder and returns why."""
        try:
            if events:
                runs = [run] if run else []
                self.records.apply(events, runs)
                end_starts(self.records, runs)
            (backend or self.backend).write(*([release] for release in releases))
        except CronlockError as error:
            if run:
                self.recorder.record(run)
            if events:
                self._keep_trying_from_now()
            self.recorder.deliver_later(events, releases)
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

        with self._lock:
            if self._output_writer is None:
                self._output_writer = OutputWriter(self.backend.another())
        output = LiveOutput(run)
        self._output_writer.watch(output)
        try:
            yield [output.add]
        finally:
            self._output_writer.end(output)

    # Alerts

    def tell_of_backend(self, trouble: str) -> None:
        if sender := self._alert_sender():
            sender.report_backend_error(trouble)

    def tell_of_fleet(self, troubles: dict[str, ListedTrouble | None]) -> None:
        if sender := self._alert_sender():
            sender.queue_fleet_troubles(troubles)

    def _print_without_alerts(self, tracked: TrackedJob, trouble: Trouble) -> None:
        """Then stderr is the receiver, for what this tick is the first to find."""
        if self.schedule.alerts or self._process.wrapped:
            return
        from cronlock.troubles.of_jobs import listed_trouble, may_follow_unseen_edit

        clock = self._process.clock
        # A trial skips slots on purpose.
        if trouble.event == "missed" and (clock.offset or prints_missed_slots(tracked.job)):
            return
        if may_follow_unseen_edit(trouble, tracked, self.schedule):
            return
        self._process.listener.warn(None, listed_trouble(trouble, tracked, self.schedule, clock.now()).line)

    def _warn_of_rivals(self) -> None:
        for warning in self._rivals.warnings(self.schedule):
            self._process.listener.warn(None, warning, FAILED)

    def _tell_of(self, job_id: str) -> None:
        if sender := self._alert_sender():
            sender.queue_job(job_id)

    def _alert_sender(self) -> "AlertSender | None":
        if not self.schedule.alerts or self._process.wrapped:
            return None
        from cronlock.alerts.sender import AlertSender

        with self._lock:
            if self._sender is None:
                warn = partial(self._process.listener.warn, None)
                offset = self._process.clock.offset
                self._sender = AlertSender(self.backend.another(), self.schedule, self.memory, offset, warn)
            return self._sender

    # Telling the fleet of this server

    def announce_regular_tick(self) -> None:
        """For one that has no plan, or none yet."""
        self._ticks_for = lambda job_id: True
        self._announce([])

    def _announce(self, due: Sequence[Job]) -> None:
        """About once a minute, in the background."""
        if time.monotonic() >= self._next_announcement:
            self._to_announce = due
            self.recorder.wake()

    def _send_announcement(self, backend: Backend) -> None:
        with self._lock:
            due = self._to_announce
            if due is None:
                return
            self._to_announce = None
            self._next_announcement = time.monotonic() + _ANNOUNCE_EVERY
        schedule = self.schedule
        wrapped = self._process.wrapped
        next_due = _next_due([*due, *schedule.jobs])
        files = Entries()
        ticks_for = None if wrapped else schedule
        is_trial = bool(self._process.clock.offset)
        promise = self._promise(schedule)
        check = IdentityCheck(backend, self.memory.saw_identity)
        announcement = announcing_server(
            backend,
            ticks_for,
            self._needs_restart,
            next_due,
            is_trial=is_trial,
            ahead=lambda: check.clock_ahead,
            promise=promise,
        )
        updates = [check.as_update(), announcement]
        if promise or schedule.error:
            updates.append(announcing_version(backend, schedule, due, next_due, self._rivals.versions))
        if wrapped:
            updates.append(announcing_exec(backend, wrapped))
        elif schedule.path and any(job.needs_backend for job in due):
            updates.append(announcing_file(backend, schedule.path, due, files))
        backend.update(*updates)
        for clash in name_clashes(files, schedule.path):
            self._process.listener.warn(None, clash)
        backend.call(lambda store: store.sweep())

    def _promise(self, schedule: Schedule) -> Promise | None:
        if self._ticks_for is None:
            return None
        jobs = [job for job in schedule.jobs if job.enabled and self._ticks_for(job.id)]
        own = (job for job in jobs if not job.on_one_server and job.has_timing and not filtered_here(job))
        return Promise(_next_due(jobs), list(dict.fromkeys(job.group or job.name for job in own)))


def _event_for(candidate: Candidate, run: Run, state: SlotState | None) -> Event | None:
    if run.has_begun and not run.is_skip:
        return began_or_ended(candidate, run)
    if state or run.outcome in FAILURES:
        return held_back(candidate, run, state)
    return None


def _next_due(jobs: Sequence[Job]) -> int | None:
    """When the fleet can expect to hear of this server again. A sooner slot causes no announcement."""
    after = time.time() + _ANNOUNCE_EVERY
    timings = {job.timing for job in jobs if job.enabled}
    return first_slot_after(timings, after)
