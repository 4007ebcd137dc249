"""One slot that this server has decided to start, from its `when` to its last hook."""

import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from cronlock.errors import CronlockError, Invalid
from cronlock.notices.notify import notify_end
from cronlock.records.leases import Lease
from cronlock.records.pauses import PAUSES_GOOD_FOR, read_pauses
from cronlock.records.renewer import KILL_WITHIN, Loss, Watch
from cronlock.records.requests import Request, change_request
from cronlock.records.run import Outcome
from cronlock.running import steps
from cronlock.running.environment import prepare_launch
from cronlock.running.execution import Execution
from cronlock.running.output import Output, Reader
from cronlock.slots.reading import Reading
from cronlock.slots.reasons import Decision, guards_passed_over, new_run, paused, too_late
from cronlock.slots.results import note_for, result_for
from cronlock.slots.states import Fate, State
from cronlock.text import listed
from cronlock.tick.connections import Connections
from cronlock.tick.listener import Process
from cronlock.tick.take import Locks, NotRun, Overtaken
from cronlock.tick.turns import Release, Turns

# What `exec` prints when it skips its command inside a job.
SKIPPED_INSIDE = "so this job went on without it"


class Attempt:
    def __init__(
        self, decision: Decision, reading: Reading, connections: Connections, process: Process
    ) -> None:
        self.due = due = decision.due
        self.run = new_run(due)
        self._decision = decision
        self._reading = reading
        self._job = due.job
        self._connections = connections
        self._process = process
        self._output: Output | None = None
        self._warnings: set[str] = set()
        self._is_under_way = self._is_cut_short = self._is_in_account = False
        self._cleanup = ExitStack()

    def perform(self, on_start: Callable[[], None], later: Turns | None) -> None:
        """Up to its result and the release, which it may leave to `later`. Raises `Overtaken`."""
        with self._outcome_reported():
            if not self.due.rules.obeys_guards and (guards := guards_passed_over(self.due, self._reading)):
                self._warn(f"--force passes over {listed(guards)}")
            execution = self._prepare()
            with self._process.shutdown.passed_to(partial(self._on_signal, execution)):
                self._ask_conditions(execution)
                self._check_that_it_may_start(look_at_pauses=False)
                self.run.started_at = round(time.time(), 3)
                locks = Locks(self._decision, self._reading, self.run, self._connections)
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
                with self._only_a_warning("its hooks"), self._process.shutdown.passed_to(on_signal):
                    steps.run_hooks(execution, self.run, self._output, self._warn)
            with self._only_a_warning("its ping or mail"):
                tail = self._output.tail if self._output else ""
                notify_end(self._job, self.run, tail, self._reading.schedule.smtp, self._warn)

    def _prepare(self) -> Execution:
        """Before the claim, so that a server that cannot run the job leaves it to one that can."""
        try:
            self._launch = prepare_launch(
                self._reading.schedule, self._job, self.run, bool(self._process.wrapped)
            )
        except Invalid as error:
            raise NotRun(Decision(self.due, Outcome.FAILED, str(error))) from None
        return Execution(self._job, self._launch)

    def _ask_conditions(self, execution: Execution) -> None:
        if not self.due.rules.obeys_guards or not (refusal := steps.refusal(execution)):
            return
        self._check_that_it_may_start(look_at_pauses=False)
        if refusal.is_broken:
            raise NotRun(Decision(self.due, Outcome.FAILED, refusal.reason, filter=refusal.key))
        account = self._reading.accounts.get(self._job.name)
        is_old_news = self.due.rules.is_owed and bool(
            account and account.record.has_fate(self.due.slot, {Fate.REFUSED})
        )
        decision = Decision(
            self.due, Outcome.SKIPPED_FILTER, refusal.reason, filter=refusal.key, is_quiet=is_old_news
        )
        raise NotRun(decision._replace(state=None if is_old_news else State(Fate.REFUSED, refusal.reason)))

    def _check_that_it_may_start(self, *, look_at_pauses: bool) -> None:
        """Time has passed since the decision: a `when` may be slow, and this process may have been frozen."""
        stopped_by, pauses = self._process.shutdown.signal, self._reading.pauses
        is_stale = time.monotonic() - self._reading.asked_at > PAUSES_GOOD_FOR
        if look_at_pauses and self.due.rules.obeys_guards and is_stale:
            try:
                pauses = read_pauses(self._connections.backend)
            except CronlockError:
                if self._job.needs_backend:
                    raise
        now, name = self._process.clock.now(), stopped_by.name if stopped_by else None
        reading = self._reading.changed(pauses=pauses, now=now, stopped_by=name)
        if held_back := paused(self.due, reading) or too_late(self.due, reading):
            raise NotRun(held_back)

    def _run_under(
        self, locks: Locks, execution: Execution, on_start: Callable[[], None], storing: list[Reader]
    ) -> None:
        job, run, listener = self._job, self.run, self._process.listener

        def started(pid: int) -> None:
            is_first, run.pid = run.pid is None, pid
            self._connections.record(self.due, run, is_in_account=bool(self.due.rules.begins_if))
            listener.started(run)
            if is_first:
                on_start()

        if not self._process.wrapped:
            printing = list(filter(None, [listener.output_reader(run)]))
            output = steps.open_output(
                job, self._launch, self._process.stdout, self._warn, printing + storing, not printing
            )
            self._output = self._cleanup.enter_context(closing(output))
            # The output refers back to this slot, and `run` hardly ever collects such cycles.
            self._cleanup.callback(setattr, self, "_output", None)
        leases = [
            *locks.leases,
            *(
                [locks.heartbeat]
                if job.rerun_if_died and (self.due.rules.begins_if or self.due.request)
                else []
            ),
        ]
        stops_when_lost = job.on_lock_lost == "stop" or locks.heartbeat in leases
        on_lost = partial(self._on_lost, execution, stops_when_lost)
        watch = Watch(run.run_id, locks.heartbeat, leases, stops_when_lost, execution.stop, on_lost)
        execution.ends_with_runner, self._is_under_way = bool(leases), True
        self._connections.renewer.watch(watch)
        try:
            steps.perform(execution, run, self._output, started, self._warn)
        finally:
            self._connections.renewer.forget(watch)
        if run.pid is None and (execution.halted_because or execution.lacked_room):
            self._check_that_it_may_start(look_at_pauses=False)
            raise NotRun(Decision(self.due, Outcome.FAILED, run.reason))
        if run.outcome == Outcome.FAILED and self._is_cut_short and locks.heartbeat in leases:
            run.outcome = Outcome.DIED
        elif self._output and (skip := re.search(f"cronlock: (.*), {SKIPPED_INSIDE}", self._output.tail)):
            run.reason = run.reason or f"inside it, {skip[1]}"

    def _on_signal(self, execution: Execution, number: int) -> None:
        is_first_sigterm = number == signal.SIGTERM and self._process.shutdown.sigterms == 1
        if not (self._job.on_shutdown == "finish" and self._is_under_way and is_first_sigterm):
            self._is_cut_short |= not execution.halted_because
            execution.pass_on(number)

    def _on_lost(self, execution: Execution, stops: bool, lease: Lease, loss: Loss) -> None:
        self.run.reason = reason = f"lost its {lease.name}: {loss.words}"
        is_unlocked, is_certain = loss.kind == "unlocked", loss.kind != "lapsed"
        if stops := self._job.on_lock_lost == "stop" if is_unlocked else stops:
            self._is_cut_short |= not execution.halted_because and not is_unlocked
            execution.stop(reason, float("inf") if is_certain else lease.seconds * KILL_WITHIN)
        elif is_certain:
            execution.halt(reason)
        self._warn(
            f"{reason}. {'It is being stopped' if stops else 'It goes on'}", topic=f"{lease.name} {loss.kind}"
        )

    def _give_back(self, locks: Locks) -> None:
        self.run.seconds = self.run.exit_code = self.run.attempts = None
        locks.give_back()

    def _release(self, locks: Locks, later: Turns | None) -> None:
        job, rules = self._job, self.due.rules
        # Another job may be waiting for this result.
        self._is_in_account = bool(rules.begins_if) or rules.replaces_success
        if (
            later
            and locks.leases
            and not (self._is_in_account or self.due.request or job.pool or job.has_later_hooks)
        ):
            later.release_later(Release([lease.give_up() for lease in locks.leases], self._on_failed_release))
            return
        if self.run.outcome == Outcome.RUNNING:  # cronlock itself has failed.
            self.run.outcome = Outcome.FAILED
        if error := locks.release([result_for(self.due, self.run)] if self._is_in_account else []):
            self._on_failed_release(error)

    def _on_failed_release(self, error: CronlockError) -> None:
        what = "its result is kept for the next tick" if self._is_in_account else "its lease was not released"
        self._warn(f"{what}, and its locks will run out by themselves: {error}", error.status)

    @contextmanager
    def _outcome_reported(self) -> Iterator[None]:
        due, run, decision = self.due, self.run, Decision(self.due)
        try:
            yield
        except NotRun as held_back:
            (decision := held_back.decision).explain(run)
        except Overtaken:
            raise
        except CronlockError as error:
            run.outcome, run.reason = Outcome.BACKEND_ERROR, str(error)
            self._process.listener.warn(None, str(error), error.status)
        # Such as no more threads or files. The other jobs must still get their turn.
        except Exception as error:
            run.outcome, run.reason = Outcome.FAILED, f"cronlock could not run it: {error!r}"
        if due.request and decision.outcome:
            if run.outcome != Outcome.FAILED:  # It waits, or another server has it.
                return
            self._fail_request(due.request)
        must_be_known = due.rules.begins_if or run.outcome == Outcome.WAITING
        if must_be_known and not self._is_in_account and (decision.state or run.outcome == Outcome.FAILED):
            self._connections.deliver([note_for(due, run, decision.state)], [])
            self._is_in_account = True
        if not decision.is_quiet:
            self._connections.record(due, run, decision.state, is_in_account=self._is_in_account)
            self._process.listener.finished(run)

    def _fail_request(self, request: Request) -> None:
        """It cannot start, and whoever asked for it should not wait a day to hear that."""
        if request.trigger == "start":
            with suppress(CronlockError):
                failed = request._replace(state=Outcome.FAILED, reason=self.run.reason)
                change_request(
                    self._connections.backend, request.id, lambda old: old if old.run_id else failed
                )

    @contextmanager
    def _only_a_warning(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(f"{what} could not be started: {error!r}")

    def _warn(self, message: str, status: int = 0, topic: str | None = None) -> None:
        if (topic := topic or message) not in self._warnings:
            self._warnings.add(topic)
            self._process.listener.warn(self._job.name, message, status)
