"""One slot that this server has decided to start, from its `when` to its last hook."""

import errno
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

from cronlock.errors import CronlockError, Invalid
from cronlock.notices.notify import notify_end
from cronlock.records.leases import Lease
from cronlock.records.pauses import PAUSES_GOOD_FOR, read_pauses
from cronlock.records.renewer import KILL_WITHIN, Watch
from cronlock.records.run import Outcome, Run
from cronlock.records.slots import ResultKind
from cronlock.running import steps
from cronlock.running.environment import prepare_launch
from cronlock.running.execution import Execution
from cronlock.running.output import Output, Reader
from cronlock.running.shutdown import Shutdown
from cronlock.tick.connections import Connections
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.facts import Facts
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Clock
from cronlock.tick.reasons import paused, too_late
from cronlock.tick.releases import Release, Releases
from cronlock.tick.take import Locks, NotRun, Overtaken

# What `exec` prints when it skips its command inside a job.
SKIPPED_INSIDE = "so this job went on without it"
_RESULTS: dict[str, ResultKind] = {Outcome.SUCCEEDED: "succeeded", Outcome.DIED: "died"}
_LACK_OF_ROOM = tuple(map(os.strerror, [errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM]))


class Surroundings(NamedTuple):
    """The process in which slots run."""

    clock: Clock
    listener: Listener
    shutdown: Shutdown
    # Where foreground jobs' stdout goes. None if nobody reads this process's streams.
    stdout: int | None
    # The name of the one job of `exec`, which gets the caller's own streams.
    wrapped: str | None = None


class Slot:
    def __init__(
        self, decision: Decision, situation: Situation, connections: Connections, surroundings: Surroundings
    ) -> None:
        self.due = due = decision.due
        self.run = Run(due.job.name, due.slot, trigger=due.trigger)
        self._decision = decision
        self._situation = situation
        self._job = due.job
        self._connections = connections
        self._around = surroundings
        self._output: Output | None = None
        self._warnings: set[str] = set()
        self._is_under_way = self._is_cut_short = False
        self._cleanup = ExitStack()

    def perform(self, on_start: Callable[[], None], later: Releases | None) -> None:
        """Up to its result and the release, which it may leave to `later`. Raises `Overtaken`."""
        with self._outcome_reported():
            execution = self._prepare()
            with self._around.shutdown.passed_to(partial(self._on_signal, execution)):
                self._ask_conditions(execution)
                self._check_that_it_may_start(look_at_pauses=False)
                self.run.started_at = round(time.time(), 3)
                locks = Locks(self._decision, self._situation, self.run, self._connections)
                try:
                    locks.take()
                    self._check_that_it_may_start(look_at_pauses=True)
                    with self._connections.storing_output(self._job, self.run) as storing:
                        self._run_under(locks, execution, on_start, storing)
                except Exception:
                    self._give_back(locks) if self.run.pid is None else self._release(locks, None)
                    raise
                self._release(locks, later)

    def follow_up(self) -> None:
        """Hooks, pings and mail. They hold no lock."""
        with self._cleanup:
            if self.run.is_skip:
                return
            if self._output and self._job.has_later_hooks:
                # A new execution: these run however the job was ended.
                execution = Execution(self._job, self._launch)
                on_signal = partial(self._on_signal, execution)
                with self._only_a_warning("its hooks"), self._around.shutdown.passed_to(on_signal):
                    steps.run_hooks(execution, self.run, self._output, self._warn)
            with self._only_a_warning("its ping or mail"):
                tail = self._output.tail if self._output else ""
                notify_end(self._job, self.run, tail, self._situation.schedule.smtp, self._warn)

    def _prepare(self) -> Execution:
        """Before the claim, so that a server that cannot run the job leaves it to one that can."""
        try:
            self._launch = prepare_launch(
                self._situation.schedule, self._job, self.run, bool(self._around.wrapped)
            )
        except Invalid as error:
            raise NotRun(Decision(self.due, Outcome.FAILED, str(error))) from None
        return Execution(self._job, self._launch)

    def _ask_conditions(self, execution: Execution) -> None:
        if self.due.trigger == "force" or not (refusal := steps.refusal(execution)):
            return
        self._check_that_it_may_start(look_at_pauses=False)
        if refusal.is_broken:
            raise NotRun(Decision(self.due, Outcome.FAILED, refusal.reason, filter=refusal.key))
        if self.due.is_kept:
            Locks(self._decision, self._situation, self.run, self._connections).note("refused")
        raise NotRun(Decision(self.due, Outcome.SKIPPED_FILTER, refusal.reason, filter=refusal.key))

    def _check_that_it_may_start(self, *, look_at_pauses: bool) -> None:
        """Time has passed since the decision: a `when` may be slow, and this process may have been frozen."""
        stopped_by, facts = self._around.shutdown.signal, self._situation.facts
        if (
            look_at_pauses
            and self.due.trigger != "force"
            and time.monotonic() - facts.asked_at > PAUSES_GOOD_FOR
        ):
            try:
                facts = Facts(pauses=read_pauses(self._connections.backend))
            except CronlockError:
                if self._job.needs_backend:
                    raise
        now = self._around.clock.now()
        situation = self._situation._replace(
            facts=facts, now=now, stopped_by=stopped_by.name if stopped_by else None
        )
        if held_back := paused(self.due, situation) or too_late(self.due, situation):
            raise NotRun(held_back)

    def _run_under(
        self, locks: Locks, execution: Execution, on_start: Callable[[], None], storing: list[Reader]
    ) -> None:
        job, run, listener = self._job, self.run, self._around.listener

        def started(pid: int) -> None:
            run.pid = pid
            self._connections.recorder.record(run)
            listener.started(run)
            on_start()

        if not self._around.wrapped:
            printing = list(filter(None, [listener.output_reader(run)]))
            output = steps.open_output(
                job, self._launch, self._around.stdout, self._warn, printing + storing, not printing
            )
            self._output = self._cleanup.enter_context(closing(output))
            # The output refers back to this slot, and `run` hardly ever collects such cycles.
            self._cleanup.callback(setattr, self, "_output", None)
        leases = [*locks.leases, *([locks.heartbeat] if job.rerun_if_died and self.due.is_kept else [])]
        stops_when_lost = job.on_lock_lost == "stop" or locks.heartbeat in leases
        on_lost = partial(self._on_lost, execution, stops_when_lost)
        watch = Watch(run.run_id, locks.heartbeat, leases, stops_when_lost, execution.stop, on_lost)
        execution.ends_with_runner, self._is_under_way = bool(leases), True
        self._connections.renewer.watch(watch)
        try:
            steps.perform(execution, run, self._output, started, self._warn)
        finally:
            self._connections.renewer.forget(watch)
        if run.pid is None and (execution.halted_because or (run.reason or "").endswith(_LACK_OF_ROOM)):
            self._check_that_it_may_start(look_at_pauses=False)
            raise NotRun(Decision(self.due, Outcome.FAILED, run.reason))
        if run.outcome == Outcome.FAILED and self._is_cut_short and locks.heartbeat in leases:
            run.outcome = Outcome.DIED
        elif self._output and (skip := re.search(f"cronlock: (.*), {SKIPPED_INSIDE}", self._output.tail)):
            run.reason = run.reason or f"inside it, {skip[1]}"

    def _on_signal(self, execution: Execution, number: int) -> None:
        is_first_sigterm = number == signal.SIGTERM and self._around.shutdown.sigterms == 1
        if not (self._job.on_shutdown == "finish" and self._is_under_way and is_first_sigterm):
            self._is_cut_short |= not execution.halted_because
            execution.pass_on(number)

    def _on_lost(self, execution: Execution, stops: bool, lease: Lease, cause: str, is_certain: bool) -> None:
        self.run.reason = reason = f"lost its {lease.name}: {cause}"
        is_unlocked = cause.startswith("it was unlocked")
        if stops := self._job.on_lock_lost == "stop" if is_unlocked else stops:
            self._is_cut_short |= not execution.halted_because and not is_unlocked
            execution.stop(reason, float("inf") if is_certain else lease.seconds * KILL_WITHIN)
        elif is_certain:
            execution.halt(reason)
        self._warn(
            f"{reason}. {'It is being stopped' if stops else 'It goes on'}", topic=reason.partition(" (")[0]
        )

    def _give_back(self, locks: Locks) -> None:
        self.run.seconds = self.run.exit_code = self.run.attempts = None
        locks.give_back()

    def _release(self, locks: Locks, later: Releases | None) -> None:
        job, due = self._job, self.due
        is_awaited = due.is_kept or due.settles or job.pool or job.has_later_hooks
        if later and locks.leases and not is_awaited:
            later.add(Release([lease.give_up() for lease in locks.leases], self._on_failed_release))
        elif error := locks.release(_RESULTS.get(self.run.outcome, "failed")):
            self._on_failed_release(error)

    def _on_failed_release(self, error: CronlockError) -> None:
        what = "its result is kept for the next tick" if self.due.is_kept else "its lease was not released"
        self._warn(f"{what}, and its locks will run out by themselves: {error}", error.status)

    @contextmanager
    def _outcome_reported(self) -> Iterator[None]:
        run, is_quiet = self.run, False
        try:
            yield
        except NotRun as held_back:
            _, outcome, run.reason, run.holder, run.filter, _, is_quiet, *_ = held_back.decision
            run.outcome = outcome or Outcome.FAILED
        except Overtaken:
            raise
        except CronlockError as error:
            run.outcome, run.reason = Outcome.BACKEND_ERROR, str(error)
            self._around.listener.warn(None, str(error), error.status)
        # Such as no more threads or files. The other jobs must still get their turn.
        except Exception as error:
            run.outcome, run.reason = Outcome.FAILED, f"cronlock could not run it: {error!r}"
        if not is_quiet:
            self._connections.recorder.record(run)
            self._around.listener.finished(run)

    @contextmanager
    def _only_a_warning(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(f"{what} could not be started: {error!r}")

    def _warn(self, message: str, status: int = 0, topic: str | None = None) -> None:
        if (topic := topic or message) not in self._warnings:
            self._warnings.add(topic)
            self._around.listener.warn(self._job.name, message, status)
