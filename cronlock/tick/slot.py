"""One slot of one job on this server, from its filters to its last hook."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from cronlock.errors import CronlockError, Invalid
from cronlock.notices.notify import notify_end
from cronlock.records.leases import Lease
from cronlock.records.run import Outcome, Run
from cronlock.running import steps
from cronlock.running.environment import prepare_launch
from cronlock.running.execution import Execution
from cronlock.running.output import Output
from cronlock.tick.gates import Gates, NotRun
from cronlock.tick.keeper import Watch
from cronlock.tick.plan import Due
from cronlock.tick.services import Services


class Slot:
    def __init__(self, due: Due, services: Services) -> None:
        self._job = due.job
        self._services = services
        self._run = Run(due.job.name, due.slot, trigger=due.trigger)
        self._gates = Gates(due, self._run, services)
        self._output: Output | None = None
        self._warnings: set[str] = set()
        # Set once the job is under way, or will not be.
        self.settled = threading.Event()

    def handle(self) -> None:
        with ExitStack() as cleanup:
            with self._outcome_reported():
                self._gates.check_filters()
                self._gates.check_pause()
                execution = self._prepare()
                with self._services.shutdown.passed_to(execution.pass_on):
                    self._gates.check_conditions(execution, self._warn)
                    self._gates.take_claim()
                    with self._kept(self._gates.take_lease(), execution):
                        self._open_output(cleanup)
                        steps.perform(execution, self._run, self._output, self._on_start, self._warn)
            if not self._run.is_skip:
                self._run_hooks()
                self._notify()

    def _prepare(self) -> Execution:
        """Before the claim, so that a server that cannot run the job leaves it to one that can."""
        keep_stdin = bool(self._services.wrapped)
        try:
            self._launch = prepare_launch(self._services.schedule, self._job, self._run, keep_stdin)
        except Invalid as error:
            raise NotRun(Outcome.FAILED, str(error)) from None
        return Execution(self._job, self._launch)

    @contextmanager
    def _kept(self, lease: Lease | None, execution: Execution) -> Iterator[None]:
        reports: dict[str, threading.Thread] = {}

        def on_lost(reason: str, for_certain: bool) -> None:
            self._run.reason = reason = f"lost its lease: {reason}"
            if stopping := self._job.on_lock_lost == "stop":
                execution.stop(reason)
            elif for_certain:
                execution.halt(reason)
            if reason not in reports:
                # Not on the caller's thread: a reader of stderr that stalls would stop every renewal.
                message = f"{reason}. {'It is being stopped' if stopping else 'It goes on'}"
                report = threading.Thread(target=self._warn, args=[message], daemon=True)
                report.start()
                reports[reason] = report

        execution.ends_with_runner = bool(lease)
        try:
            with self._services.keeper.watching(Watch(self._run.run_id, lease, execution.stop, on_lost)):
                yield
        finally:
            self._release(lease)
            for report in list(reports.values()):
                report.join()

    def _release(self, lease: Lease | None) -> None:
        try:
            if lease:
                lease.release(self._services.backend)
        except CronlockError as error:
            self._warn(f"its lease was not released, and will run out by itself: {error}", error.status)

    def _open_output(self, cleanup: ExitStack) -> None:
        if not self._services.wrapped:
            output = steps.open_output(self._job, self._launch, self._services.stdout, self._warn)
            self._output = cleanup.enter_context(closing(output))

    def _on_start(self, pid: int) -> None:
        self._run.pid = pid
        self._services.recorder.record(self._run)
        self._services.listener.started(self._run)
        self.settled.set()

    @contextmanager
    def _outcome_reported(self) -> Iterator[None]:
        run = self._run
        try:
            yield
        except NotRun as decision:
            run.outcome, run.reason, run.holder, run.filter = decision.facts
        except CronlockError as error:
            run.outcome, run.reason = Outcome.BACKEND_ERROR, str(error)
            self._services.listener.warn(None, str(error), error.status)
        # Such as no more threads or files. The other jobs must still get their turn.
        except Exception as error:
            run.outcome, run.reason = Outcome.FAILED, f"cronlock could not run it: {error!r}"
        self._services.recorder.record(run)
        self._services.listener.finished(run)
        self.settled.set()

    def _run_hooks(self) -> None:
        if self._output and self._job.has_later_hooks:
            # A new execution: these run however the job was ended.
            execution = Execution(self._job, self._launch)
            with self._only_a_warning("its hooks"), self._services.shutdown.passed_to(execution.pass_on):
                steps.run_hooks(execution, self._run, self._output, self._warn)

    def _notify(self) -> None:
        tail = self._output.tail if self._output else ""
        with self._only_a_warning("its ping or mail"):
            notify_end(self._job, self._run, tail, self._services.schedule.smtp, self._warn)

    @contextmanager
    def _only_a_warning(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(f"{what} could not be started: {error!r}")

    def _warn(self, message: str, status: int = 0) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._services.listener.warn(self._job.name, message, status)
