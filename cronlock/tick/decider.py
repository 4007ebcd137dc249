"""Around the pure `decide`: asks the store first, and afterwards reports and notes what does not start."""

import time
from collections.abc import Sequence

from cronlock.errors import BackendError, CronlockError
from cronlock.machine import server_name
from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.tick.connections import Connections
from cronlock.tick.decide import decide
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.facts import FactFinder, Facts
from cronlock.tick.owed import next_look
from cronlock.tick.plan import Due, Plan, tick_of
from cronlock.tick.slot import Surroundings
from cronlock.tick.waits import note_waits, update_queues

# Short jobs in a row share one look. Over a slow network, more of them do.
_FRESH_FOR, _FRESH_FOR_ROUND_TRIPS, _FRESH_AT_MOST = 0.1, 15, 1.0


class Decider:
    def __init__(self, schedule: Schedule, connections: Connections, surroundings: Surroundings) -> None:
        self.schedule = schedule
        # The settings in the file that `work` cannot follow.
        self.needs_restart: str | None = None
        # For each job that keeps its slots, when a tick next has to look at it.
        self.next_look: dict[str, float] = {}
        self.passed: dict[str, float] = {}
        self._connections = connections
        self._around = surroundings
        self._finder = FactFinder(connections.backend, connections.seen, bool(surroundings.clock.offset))
        self._look_seconds: list[float] = []
        self._reported_waits: dict[str, dict[int, str | None]] = {}

    def follow(self, schedule: Schedule, needs_restart: str | None) -> None:
        self.schedule, self.needs_restart, self.next_look = schedule, needs_restart, {}
        self._connections.recorder.lease = schedule.lease
        self._reported_waits = {}

    def begin_tick(self, plan: Plan) -> None:
        if plan.dues:
            self._connections.announce(self.schedule, [due.job for due in plan.dues], self.needs_restart)
        for job in plan.kept:
            self.passed.pop(job.name, None)
            self._finder.compared.discard(job.name)
        try:
            # First, or a slot whose result is still on this disk would be taken for dead.
            self._connections.recorder.deliver_left_over(self._connections.backend)
            if not self._around.wrapped:
                self._finder.retire(self.schedule)
        except CronlockError:
            pass  # The look that follows meets the same error, and knows whom it concerns.

    def await_backend(self, dues: Sequence[Due]) -> None:
        """Earlier slots may have used up the patience. These still get their own first seconds."""
        backend = self._connections.backend
        if starts := [due.start_at for due in dues if due.job.needs_backend]:
            backend.await_recovery(max(starts) + backend.patience - self._around.clock.now())

    def look(self, dues: Sequence[Due], jobs: Sequence[Job], tick: int | None = None) -> Situation:
        """Never raises: trouble with the backend is among the facts."""
        schedule, clock = self.schedule, self._around.clock
        now = clock.now()
        tick = tick or min([tick_of(now), *(tick_of(due.slot) for due in dues if due.trigger == "schedule")])
        try:
            facts = self._finder.look(schedule, dues, jobs, tick, now)
            self._look_seconds = [*self._look_seconds[-3:], time.monotonic() - facts.asked_at]
        except CronlockError as error:
            facts = Facts(error)
            self._report_trouble(error, dues, jobs)
        for name, record in facts.records.items():
            if job := schedule.find(name):
                self.next_look[name] = next_look(job, record, now)
        for run in facts.missed_to_report(schedule):
            self._around.listener.finished(run)
        return self.now(Situation(schedule, facts, now, server_name(), passed=self.passed))

    def now(self, situation: Situation) -> Situation:
        signal = self._around.shutdown.signal
        return situation._replace(now=self._around.clock.now(), stopped_by=signal.name if signal else None)

    def is_fresh(self, situation: Situation) -> bool:
        # The first look has also had to connect, so it says nothing about the network.
        round_trip = min(self._look_seconds) if self._look_seconds[1:] else 0
        fresh_for = min(max(_FRESH_FOR, _FRESH_FOR_ROUND_TRIPS * round_trip), _FRESH_AT_MOST)
        took = self._look_seconds[-1] if self._look_seconds else 0
        return (
            not situation.facts.error
            and time.monotonic() - situation.facts.asked_at < min(took, 0.5) + fresh_for
        )

    def decide(
        self, dues: Sequence[Due], jobs: Sequence[Job], situation: Situation
    ) -> tuple[list[Decision], list[str]]:
        """Returns the decisions, and the pools whose queues need another look."""
        decisions, changed_pools = decide(dues, jobs, situation), []
        backend, listener = self._connections.backend, self._around.listener
        try:
            if situation.facts.records:
                note_waits(backend, self._connections.seen, decisions, situation)
            if situation.facts.pools:
                changed_pools = update_queues(
                    backend, decisions, [*jobs, *(due.job for due in dues)], situation
                )
        except CronlockError as error:
            listener.warn(None, f"cannot note which slots wait: {error}", error.status)
        for decision in filter(self._is_news, decisions):
            if decision.outcome == Outcome.BACKEND_ERROR and (cause := situation.facts.error):
                listener.warn(None, str(cause), cause.status)
            self._connections.recorder.record(run := decision.as_run())
            listener.finished(run)
        return decisions, changed_pools

    def _is_news(self, decision: Decision) -> bool:
        due = decision.due
        if not decision.outcome or decision.is_quiet or decision.outcome != Outcome.WAITING:
            return bool(decision.outcome) and not decision.is_quiet
        if due.is_patient and decision.waits_for != "needs":
            return False
        reported = self._reported_waits.setdefault(due.job.name, {})
        is_new, reported[due.slot] = reported.get(due.slot) != decision.reason, decision.reason
        if len(reported) > 200:
            del reported[min(reported)]
        return is_new

    def _report_trouble(self, error: CronlockError, dues: Sequence[Due], jobs: Sequence[Job]) -> None:
        if jobs or any(due.is_kept for due in dues):
            self._connections.seen.saw_backend(is_up=False)
            self._connections.recorder.wake()
        for job in [*jobs, *(due.job for due in dues)]:
            self.next_look.pop(job.name, None)
        if jobs:
            self._around.listener.warn(None, f"cannot look for slots to catch up: {error}", error.status)
        elif not isinstance(
            error, BackendError
        ):  # A malformed URL, which matters even to jobs without locks.
            self._around.listener.warn(None, str(error), error.status)
