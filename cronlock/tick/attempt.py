"""One candidate that this server has decided to start, from its `when` to its last hook."""

import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from cronlock.errors import CronlockError, Invalid
from cronlock.notices.notify import notify_end
from cronlock.pids import this_process
from cronlock.processes import steps
from cronlock.processes.environment import prepare_launch
from cronlock.processes.execution import Execution
from cronlock.processes.output import Output, Reader
from cronlock.records.leases import Lease
from cronlock.records.pauses import PAUSES_GOOD_FOR, Pauses, pause_of
from cronlock.records.remembered_pauses import read_and_keep_pauses
from cronlock.records.renewer import Watch
from cronlock.records.run import Outcome
from cronlock.schedule.filters import filtered_at, filtered_here
from cronlock.schedule.for_run import job_for_run
from cronlock.slots.candidates import RecordedSlot, RequestedRun
from cronlock.slots.decide.reasons import LAST_MOMENT_REASONS
from cronlock.slots.decisions import Hold, Skip, Start, new_run, write_hold_into
from cronlock.slots.events import held_back, hooks_ended
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import SlotState, SlotStatus
from cronlock.text import listed
from cronlock.tick.acquire import locks_for
from cronlock.tick.acquire.locks import Locks, NotRun, Overtaken
from cronlock.tick.connections import Connections
from cronlock.tick.foreground import ForegroundChores, Release
from cronlock.tick.lease_guard import LeaseGuard
from cronlock.tick.listener import Process
from cronlock.tick.run_logs import RunLog

# What `exec` prints when it skips its command inside a job.
SKIPPED_INSIDE = "so this job went on without it"


class Attempt:
    def __init__(self, start: Start, snapshot: Snapshot, connections: Connections, process: Process) -> None:
        self.candidate = start.candidate
        self.run = new_run(start.candidate)
        self.run.runner = this_process()
        # What has held it back after all, if anything has.
        self.hold: Hold | None = None
        self._start = start
        self._snapshot = snapshot
        self._job = job_for_run(start.candidate.job, self.run.slot, self.run.run_id)
        self._connections = connections
        self._process = process
        self._output: Output | None = None
        self._log: RunLog | None = None
        self._warned_of: set[str] = set()
        # What has gone wrong with its hooks, pings and mail.
        self._hook_failures: list[str] = []
        self._has_locks = False
        # Whether a signal has ended it, so that a failure is no fault of the command's.
        self._is_cut_short = False
        self._is_in_record = False
        self._held_for_hooks = ExitStack()
        self._cleanup = ExitStack()

    def perform(self, on_start: Callable[[], None], chores: ForegroundChores | None) -> None:
        """Up to its result and the release, which it may leave to the `chores`. Raises `Overtaken`."""
        run = self.run
        try:
            self._acquire_and_run(on_start, chores)
        except NotRun as not_run:
            self.hold = not_run.hold
            write_hold_into(run, not_run.hold)
        except Overtaken:
            raise
        except CronlockError as error:
            run.outcome = Outcome.BACKEND_ERROR
            run.reason = str(error)
            self._process.listener.warn(None, str(error), error.status)
        except Exception as error:
            # Such as no more threads or files. The other jobs must still run.
            run.outcome = Outcome.FAILED
            run.reason = f"cronlock could not run it: {error!r}"
        self._report()

    def run_hooks(self) -> None:
        """They hold no lock, except in a backlog."""
        with self._held_for_hooks:
            if self.run.is_skip or not self._output or not self._job.has_later_hooks:
                return
            # A new execution: these run however the job was ended.
            execution = Execution(self._job, self._launch)
            on_signal = partial(self._on_signal, execution)
            with self._without_failing_the_run("its hooks"), self._process.shutdown.passed_to(on_signal):
                steps.run_hooks(execution, self.run, self._output, self._on_hook_failure)

    def notify(self) -> None:
        """Pings and mail, and then the log is put away."""
        with self._cleanup:
            if not self.run.is_skip:
                with self._without_failing_the_run("its ping or mail"):
                    tail = self._output.tail if self._output else ""
                    notify_end(self._job, self.run, tail, self._snapshot.schedule.smtp, self._on_hook_failure)
        self._connections.logs.put_away(self._log, self._report_hooks_and_log)

    def _acquire_and_run(self, on_start: Callable[[], None], chores: ForegroundChores | None) -> None:
        if not self.candidate.obeys_guards:
            self._warn_of_guards_passed_over()
        execution = self._prepare()
        with self._process.shutdown.passed_to(partial(self._on_signal, execution)):
            self._ask_conditions(execution)
            self._check_that_it_may_start(self._snapshot.pauses)
            self.run.started_at = round(time.time(), 3)
            locks = locks_for(self._start, self._snapshot, self.run, self._connections)
            try:
                locks.acquire()
                self._check_that_it_may_start(self._present_pauses())
                with self._connections.storing_output(self._job, self.run) as storing:
                    self._run_command(locks, execution, on_start, storing)
            except Exception:
                if self.run.pid is None:
                    self._give_back(locks)
                else:
                    self._finish(locks)
                raise
            if chores and self._can_release_later(locks):
                releases = [lease.give_up() for lease in locks.leases]
                chores.release_later(Release(releases, self._on_failed_release))
            else:
                self._finish(locks)

    # Before the locks

    def _warn_of_guards_passed_over(self) -> None:
        job = self._job
        guards = []
        if pause := pause_of(self._snapshot.pauses, job, self.run.server):
            guards.append(f"the pause ({pause.in_words()})")
        for key, reason in filter(None, [filtered_here(job), filtered_at(job, self.candidate.slot)]):
            guards.append(f"'{key}' ({reason})")
        keys = {"enabled: false": not job.enabled, "when": job.when, "unless": job.unless, "needs": job.needs}
        guards += [f"'{key}'" for key, is_set in keys.items() if is_set]
        if guards:
            self._warn(f"--force passes over {listed(guards)}")

    def _prepare(self) -> Execution:
        """Before the claim, so that a server that cannot run the job leaves it to one that can."""
        is_wrapped = bool(self._process.wrapped)
        try:
            self._launch = prepare_launch(self._snapshot.schedule, self._job, self.run, is_wrapped)
        except Invalid as error:
            raise NotRun(Skip(self.candidate, Outcome.FAILED, str(error))) from None
        return Execution(self._job, self._launch)

    def _ask_conditions(self, execution: Execution) -> None:
        """Runs `when` and `unless`."""
        candidate = self.candidate
        # A signal that has come already would not reach them, and their answer would be thrown away.
        self._check_that_it_may_start(self._snapshot.pauses)
        refusal = steps.check_conditions(execution) if candidate.obeys_guards else None
        if refusal is None:
            return
        self._check_that_it_may_start(self._snapshot.pauses)
        if refusal.is_broken:
            raise NotRun(Skip(candidate, Outcome.FAILED, refusal.reason, filter=refusal.key))
        skip = Skip(candidate, Outcome.SKIPPED_FILTER, refusal.reason, filter=refusal.key)
        if candidate.is_owed and self._was_refused_before():
            raise NotRun(skip._replace(is_quiet=True))
        raise NotRun(skip._replace(state=SlotState(SlotStatus.REFUSED, refusal.reason)))

    def _was_refused_before(self) -> bool:
        record = self._snapshot.tracked[self._job.id].record
        return record.has_status(self.candidate.slot, {SlotStatus.REFUSED})

    def _check_that_it_may_start(self, pauses: Pauses) -> None:
        """Time has passed since the decision: a `when` may be slow, and this process may have been frozen."""
        snapshot = self._snapshot
        if pauses is not snapshot.pauses:
            snapshot = snapshot._replace(pauses=pauses)
        local = self._process.local()
        for reason in LAST_MOMENT_REASONS:
            if hold := reason(self.candidate, snapshot, local):
                raise NotRun(hold)

    def _present_pauses(self) -> Pauses:
        is_recent = time.monotonic() - self._snapshot.moment.monotonic <= PAUSES_GOOD_FOR
        if is_recent or not self.candidate.obeys_guards:
            return self._snapshot.pauses
        try:
            return read_and_keep_pauses(self._connections.backend)
        except CronlockError:
            if self._job.needs_backend:
                raise
            return self._snapshot.pauses

    # Under the locks

    def _run_command(
        self, locks: Locks, execution: Execution, on_start: Callable[[], None], storing: list[Reader]
    ) -> None:
        run = self.run

        def started(pid: int) -> None:
            is_first_try = run.pid is None
            run.pid = pid
            self._connections.record(self.candidate, run, is_in_record=locks.records_beginning)
            self._process.listener.started(run)
            if is_first_try:
                on_start()

        if not self._process.wrapped:
            self._open_output(storing)
        guard = LeaseGuard(self.candidate, self._snapshot, run, locks, execution, self._warn_once)
        guard.set_watchdog()
        execution.keep_notes(locks.notes)
        self._has_locks = True
        self._connections.renewer.watch(guard.watch)
        try:
            steps.perform(execution, run, self._output, started, self._on_hook_failure)
        finally:
            self._connections.renewer.forget(guard.watch)
        if run.pid is None and guard.has_cut_it_short:
            # This process was held up just before the command, and the slot may be another's by now.
            self._cleanup.close()
            raise Overtaken
        if run.pid is None and (execution.halted_because or execution.lacked_resources):
            self._check_that_it_may_start(self._snapshot.pauses)
            raise NotRun(Skip(self.candidate, Outcome.FAILED, run.reason or ""))
        is_cut_short = self._is_cut_short or guard.has_cut_it_short
        if run.outcome == Outcome.FAILED and is_cut_short and guard.copy.is_rerun_if_dead:
            run.outcome = Outcome.DIED
        elif self._output and (skip := re.search(f"cronlock: (.*), {SKIPPED_INSIDE}", self._output.tail)):
            run.reason = run.reason or f"inside it, {skip[1]}"

    def _open_output(self, storing: list[Reader]) -> None:
        printer = self._process.listener.output_reader(self.run)
        stdout = self._process.stdout
        output = steps.open_output(self._job, self._launch, stdout, self._warn, storing, printer)
        if self._job.store_output and not output.is_in_own_file:
            self._log = RunLog(self._snapshot.schedule, self._job.id, self.run)
            self._cleanup.callback(self._log.close)
            output.add_reader(self._log.add)
        self._output = self._cleanup.enter_context(closing(output))
        # The output refers back to this attempt, and `run` hardly ever collects such cycles.
        self._cleanup.callback(setattr, self, "_output", None)

    def _on_signal(self, execution: Execution, number: int) -> None:
        is_first_sigterm = number == signal.SIGTERM and self._process.shutdown.sigterms == 1
        if self._job.on_shutdown == "finish" and self._has_locks and is_first_sigterm:
            return
        if not execution.halted_because:
            self._is_cut_short = True
        execution.forward_signal(number)

    # Afterwards

    def _give_back(self, locks: Locks) -> None:
        self.run.seconds = None
        self.run.exit_code = None
        self.run.attempts = None
        locks.give_back()

    def _can_release_later(self, locks: Locks) -> bool:
        """Whether it has a lease, and nothing waits for its end."""
        if locks.is_announced_first or locks.records_result:
            return False
        return bool(locks.leases) and not self._job.pool and not self._job.has_later_hooks

    def _finish(self, locks: Locks) -> None:
        if self.run.outcome == Outcome.RUNNING:  # cronlock itself has failed.
            self.run.outcome = Outcome.FAILED
        self._is_in_record = locks.records_result
        # A hook may pause the job, and no server may start the backlog's next slot before it has.
        kept = locks.job_lease if self.candidate.is_in_backlog and self._job.has_later_hooks else None
        if kept:
            self._held_for_hooks.enter_context(self._holding(kept, locks.heartbeat))
        if error := locks.finish(keep=kept):
            self._on_failed_release(error)

    @contextmanager
    def _holding(self, lease: Lease, heartbeat: Lease) -> Iterator[None]:
        """The command has ended, so nothing has to be stopped if the lease is lost."""
        watch = Watch(self.run.run_id, heartbeat, [lease])
        self._connections.renewer.watch(watch)
        try:
            yield
        finally:
            self._connections.renewer.forget(watch)
            self._connections.deliver([], [lease.give_up()])

    def _on_failed_release(self, error: CronlockError) -> None:
        if self._is_in_record:
            self._warn(f"its result is kept until the backend takes it: {error}", error.status)
        else:
            self._warn(f"its lease was not released, and will run out by itself: {error}", error.status)

    def _report(self) -> None:
        """Tells the slot record, history and the listener what came of it."""
        candidate = self.candidate
        run = self.run
        hold = self.hold
        if hold and candidate.request and hold.outcome != Outcome.FAILED:
            return  # The request waits, or another server has it.
        if hold and isinstance(candidate, RequestedRun):
            self._fail_request(candidate)
        state = hold.state if hold else None
        # Other servers go by the record for such a slot, so that cannot be left to the background.
        must_be_known = isinstance(candidate, RecordedSlot) or run.outcome == Outcome.WAITING
        has_news = state is not None or run.outcome == Outcome.FAILED
        if must_be_known and has_news and not self._is_in_record:
            self._connections.deliver([held_back(candidate, run, state)], [])
            self._is_in_record = True
        if not (hold and hold.is_quiet):
            self._connections.record(candidate, run, state, is_in_record=self._is_in_record)
            self._process.listener.finished(run)

    def _report_hooks_and_log(self, log_failure: str | None) -> None:
        """Tells the slot record whether all that follows the command has worked."""
        run = self.run
        if log_failure:
            self._warn(log_failure)
        if run.is_skip or not run.has_begun or self._process.wrapped:
            return
        if self._job.has_hooks_or_notices or run.has_log:
            at = round(time.time(), 3)
            event = hooks_ended(self.candidate.job, run, self._hook_failures, at, log_failure)
            self._connections.recorder.record_event(event)

    def _fail_request(self, candidate: RequestedRun) -> None:
        """It cannot start, and whoever asked for it should not wait a day to hear that."""
        from cronlock.records.requests import fail_unless_begun

        with suppress(CronlockError):
            fail_unless_begun(self._connections.backend, candidate.request, self.run.reason)

    @contextmanager
    def _without_failing_the_run(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._on_hook_failure(f"{what} could not be started: {error!r}")

    def _on_hook_failure(self, message: str) -> None:
        if message not in self._hook_failures:
            self._hook_failures.append(message)
        self._warn(message)

    def _warn(self, message: str, status: int = 0) -> None:
        self._warn_once(message, message, status)

    def _warn_once(self, message: str, topic: str, status: int = 0) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            self._process.listener.warn(self._job.name, message, status)
