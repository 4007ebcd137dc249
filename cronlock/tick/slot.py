"""One slot of one job on this server, from its filters to its last hook."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from cronlock.calendar.timing import DAY, HOUR
from cronlock.errors import BackendError, CronlockError, Invalid
from cronlock.fleet.pauses import pause_of
from cronlock.fleet.run import Outcome, Run
from cronlock.locks.claim import take_claim
from cronlock.locks.lease import Lease, lease_key
from cronlock.processes.output import Output
from cronlock.schedule.job import Job
from cronlock.text import duration
from cronlock.tick import steps
from cronlock.tick.environment import prepare_launch
from cronlock.tick.execution import Execution
from cronlock.tick.keeper import Watch
from cronlock.tick.notify import notify_end
from cronlock.tick.plan import Due, filtered
from cronlock.tick.services import Services

_LONGEST_CLAIM = 3660 * DAY
# How late a slot under a minute may start once the next one is due too.
_GRACE = 5


class _NotRun(Exception):
    def __init__(self, outcome: Outcome, reason: str, holder: str | None = None, key: str | None = None):
        self.facts = outcome, reason, holder, key


class Slot:
    def __init__(self, due: Due, services: Services) -> None:
        self._due = due
        self._job = due.job
        self._services = services
        self._run = Run(due.job.name, due.slot, trigger=due.trigger)
        self._output: Output | None = None
        self._warnings: set[str] = set()
        # Set once the job is under way, or will not be.
        self.settled = threading.Event()

    def handle(self) -> None:
        with ExitStack() as cleanup:
            with self._outcome_reported():
                self._check_filters()
                self._check_pause()
                execution = self._prepare()
                with self._services.shutdown.passed_to(execution.pass_on):
                    self._check_conditions(execution)
                    self._take_claim()
                    with self._lease_held(execution):
                        self._open_output(cleanup)
                        steps.perform(execution, self._run, self._output, self._on_start, self._warn)
            self._follow_up()

    def _check_filters(self) -> None:
        if excluded := filtered(self._due):
            raise _NotRun(Outcome.SKIPPED_FILTER, excluded[1], key=excluded[0])

    def _check_pause(self) -> None:
        if self._due.trigger == "force":
            return
        try:
            pauses = self._services.pauses.read()
        except CronlockError as error:
            if self._job.on_one_server or self._job.without_overlapping or self._job.catch_up:
                raise
            if not isinstance(error, BackendError):
                self._services.listener.warn(None, str(error), error.status)
            return
        if pause := pause_of(pauses, self._job.name, self._job.even_when_paused):
            raise _NotRun(Outcome.SKIPPED_PAUSED, pause.in_words())

    def _prepare(self) -> Execution:
        """Before the claim, so that a server that cannot run the job leaves it to one that can."""
        try:
            launch = prepare_launch(
                self._services.schedule, self._job, self._run, bool(self._services.wrapped)
            )
        except Invalid as error:
            raise _NotRun(Outcome.FAILED, str(error)) from None
        self._launch = launch
        return Execution(self._job, launch)

    def _check_conditions(self, execution: Execution) -> None:
        self._check_time()
        if self._due.trigger != "force" and (refusal := steps.refusal(execution, self._warn)):
            raise _NotRun(Outcome.SKIPPED_FILTER, refusal[1], key=refusal[0])

    def _check_time(self) -> None:
        if signal := self._services.shutdown.signal:
            raise _NotRun(Outcome.SKIPPED_LATE, f"the runner got {signal.name} before it could start")
        now = self._services.clock.now()
        late = now - self._due.start_at
        newer = self._job.timing.slots(self._due.slot + 1, int(now - self._due.delay) + 1)
        if self._due.is_timed and self._job.timing.under_a_minute and late > _GRACE and any(newer):
            raise _NotRun(Outcome.SKIPPED_LATE, f"it is {duration(late)} late, and a newer slot is due")

    def _take_claim(self) -> None:
        # With catch_up, a claim is written even without on_one_server, to show that the slot was taken.
        if self._due.trigger == "force" or not (self._job.on_one_server or self._job.catch_up):
            return
        self._check_time()
        kept_until = claim_kept_until(self._job, self._due.slot)
        now = self._check_claim_is_kept(kept_until)
        # With --at in the future, the claim must still be there when that time really comes.
        ttl = min(kept_until - min(now, time.time()), _LONGEST_CLAIM)
        other = take_claim(self._services.backend, self._job.name, self._run.as_holder(), ttl)
        if other and (self._job.on_one_server or "catch_up" in (other.trigger, self._due.trigger)):
            raise _NotRun(Outcome.SKIPPED_OTHER_SERVER, f"{other.server} took this slot", other.server)
        # Again: had this process been frozen meanwhile, it could have won a claim that had expired.
        self._check_claim_is_kept(kept_until)

    def _check_claim_is_kept(self, kept_until: float) -> float:
        if (now := self._services.clock.now()) >= kept_until:
            late = duration(now - self._due.slot)
            raise _NotRun(
                Outcome.SKIPPED_LATE, f"it is {late} late, too late to know if another server ran it"
            )
        return now

    @contextmanager
    def _lease_held(self, execution: Execution) -> Iterator[None]:
        def on_lost(reason: str) -> None:
            stopping = self._job.on_lock_lost == "stop"
            self._warn(f"lost its lease: {reason}. {'It is being stopped' if stopping else 'It goes on'}")
            (execution.stop if stopping else execution.halt)(f"lost its lease: {reason}")

        lease = self._take_lease()
        execution.guard = self._services.guard if lease else None
        try:
            with self._services.keeper.watching(Watch(self._run.run_id, lease, execution.stop, on_lost)):
                yield
        finally:
            self._release(lease)

    def _take_lease(self) -> Lease | None:
        job, run, backend = self._job, self._run, self._services.backend
        run.started_at = round(time.time(), 3)
        if not job.without_overlapping:
            return None
        key = lease_key(backend, job.name, run.server if job.overlap_scope == "server" else None)
        lease = Lease(key, run.as_holder(), self._services.schedule.lease, job.without_overlapping)
        if other := lease.take(backend):
            age = duration(max(0, time.time() - other.started_at))
            raise _NotRun(
                Outcome.SKIPPED_RUNNING, f"a copy has been running on {other.server} for {age}", other.server
            )
        return lease

    def _release(self, lease: Lease | None) -> None:
        try:
            if lease:
                lease.release(self._services.backend)
        except CronlockError as error:
            self._warn(f"its lease was not released, and will run out by itself: {error}", error.status)

    def _open_output(self, cleanup: ExitStack) -> None:
        if not self._services.wrapped:
            output = steps.open_output(self._job, self._services.stdout, self._warn)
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
        except _NotRun as decision:
            run.outcome, run.reason, run.holder, run.filter = decision.facts
        except CronlockError as error:
            run.outcome, run.reason = Outcome.BACKEND_ERROR, str(error)
            self._services.listener.warn(None, str(error), error.status)
        except (
            Exception
        ) as error:  # Such as no more threads or files. The other jobs must still get their turn.
            run.outcome, run.reason = Outcome.FAILED, f"cronlock could not run it: {error!r}"
        self._services.recorder.record(run)
        self._services.listener.finished(run)
        self.settled.set()

    def _follow_up(self) -> None:
        if self._run.is_skip:
            return
        tail = self._output.tail if self._output else ""
        if self._output:
            # A new execution: these run however the job was ended.
            execution = Execution(self._job, self._launch)
            with self._services.shutdown.passed_to(execution.pass_on):
                steps.run_hooks(execution, self._run, self._output, self._warn)
        notify_end(self._job, self._run, tail, self._services.schedule.smtp, self._warn)

    def _warn(self, message: str, status: int = 0) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._services.listener.warn(self._job.name, message, status)


def claim_kept_until(job: Job, slot: int) -> float:
    next_due = job.timing.next_after(slot) or slot + _LONGEST_CLAIM
    return min(next_due + job.jitter + HOUR, slot + _LONGEST_CLAIM)
