"""The tick: refresh a snapshot, decide, and run what may start. Then the same for whatever that wakes."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from cronlock.errors import FAILED
from cronlock.processes.detach import allow_open_files
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate
from cronlock.slots.decide import decide
from cronlock.slots.decide.pools import with_places_taken
from cronlock.slots.decisions import Decision, Start, Wait, line_for
from cronlock.slots.local import Local
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import WaitsFor
from cronlock.tick.acquire.locks import Overtaken
from cronlock.tick.agenda import Agenda, Report
from cronlock.tick.attempt import Attempt
from cronlock.tick.connections import Connections
from cronlock.tick.foreground import ForegroundChores, ForegroundQueue
from cronlock.tick.holds import Holds
from cronlock.tick.housekeeping import Housekeeping
from cronlock.tick.listener import Process
from cronlock.tick.plan import Checklist, Plan, arrange, together
from cronlock.tick.snapshots import Snapshots
from cronlock.tick.wake import POLL_EVERY, Check, HandOver, Waker

_FILES_PER_RUN = 10
_SPARE_FILES = 100


class Runner:
    """`hand_over` is offered the jobs that have been woken, and returns those that are left to run here."""

    def __init__(self, schedule: Schedule, process: Process, hand_over: HandOver = lambda jobs: jobs) -> None:
        self._process = process
        self.connections = Connections(schedule, process)
        self.agenda: Agenda[Check] = Agenda(process.clock, process.shutdown, self._attend, self._on_error)
        self._snapshots = Snapshots(self.connections, process)
        self._housekeeping = Housekeeping(self.connections, self._snapshots, process.listener)
        self._holds = Holds(self.connections, process.listener)
        self.waker = Waker(self.agenda, self.connections, process, self._holds, self._housekeeping, hand_over)
        self._under_way: dict[tuple[str, int, str], Start] = {}

    def start(self, plan: Plan) -> None:
        """Returns at once."""
        self.agenda.start(lambda _: self._tick(plan))

    def finish(self) -> None:
        self.agenda.wait_for_end()
        self.connections.close()

    def _tick(self, plan: Plan) -> None:
        self._begin(plan)
        timed, at_once, in_order = arrange(plan)
        for candidate in timed:
            self.waker.at_its_moment(candidate)

        self._snapshots.await_backend(at_once.candidates)
        snapshot = self._snapshots.refresh(together([at_once, *in_order]), plan.start)
        self._decide_and_start(at_once, snapshot, gives_head_start=True)
        if plan.is_tick:
            self.agenda.start(lambda _: self.waker.wake(self._housekeeping.perform(plan)))
        self._wait_for_background_starts(at_once)
        if in_order:
            self._run_in_order(ForegroundQueue(in_order, self._snapshots, snapshot))

    def _attend(self, checks: list[Check]) -> None:
        """The same steps, for what has been woken since the tick began."""
        for checklist, gives_head_start in self.waker.checklists_for(checks):
            snapshot = self._snapshots.refresh(checklist)
            self._decide_and_start(checklist, snapshot, gives_head_start=gives_head_start)

    def _decide_and_start(self, checklist: Checklist, snapshot: Snapshot, *, gives_head_start: bool) -> None:
        """Each run gets a thread, so they go on beside each other."""
        decisions = self._decide(checklist, snapshot, gives_head_start=gives_head_start)
        for decision in decisions:
            if isinstance(decision, Start) and self._enter(decision):
                self.agenda.start(partial(self._attempt, decision, snapshot), is_prompt=True)
        self.waker.after_head_start(decisions)

    def _decide(self, checklist: Checklist, snapshot: Snapshot, *, gives_head_start: bool) -> list[Decision]:
        """Also writes down what is held back, and sees to it that each wait is checked again."""
        under_way = list(self._under_way.values())
        snapshot = with_places_taken(snapshot, under_way)
        local = self._local(checklist, under_way, gives_head_start)
        decisions = decide(checklist.candidates, checklist.jobs, snapshot, local)
        committed = self._holds.commit(decisions, checklist, snapshot, local)
        self.waker.after_decisions(decisions, committed)
        return decisions

    def _attempt(
        self, start: Start, snapshot: Snapshot, report: Report, chores: ForegroundChores | None = None
    ) -> Run | None:
        """Acquires, runs and records. None if the backend has changed, and it must be decided again."""
        candidate = start.candidate
        attempt = Attempt(start, snapshot, self.connections, self._process)

        def on_start() -> None:
            self.waker.after_start(candidate)
            report()

        try:
            try:
                attempt.perform(on_start, chores)
            finally:
                del self._under_way[candidate.key]
        except Overtaken:
            self.waker.decide_again(candidate)
            return None
        self.waker.after_attempt(candidate, attempt.run, attempt.hold)
        if candidate.job.has_later_hooks:
            report()
        attempt.run_hooks()
        self.waker.after_hooks(candidate, attempt.run)
        report()
        attempt.notify()
        return attempt.run

    # Foreground jobs

    def _run_in_order(self, queue: ForegroundQueue) -> None:
        """Each is claimed only when the one before it has ended, so that an idle server can take it."""
        head_start_ends = time.monotonic() + queue.head_start
        with closing(ForegroundChores(self.connections, queue.tick)) as chores:
            self._run_through(queue, chores, head_start_ends)
            if queue.bring_back_those_left_to_favourites():
                self._process.shutdown.wait(max(0, head_start_ends - time.monotonic()))
                self._run_through(queue, chores, head_start_ends=0)

    def _run_through(self, queue: ForegroundQueue, chores: ForegroundChores, head_start_ends: float) -> None:
        while not queue.is_empty:
            checklist, snapshot = queue.take_next()
            decisions = self._decide(checklist, snapshot, gives_head_start=time.monotonic() < head_start_ends)
            queue.note_those_left_to_favourites(decisions)
            for decision in decisions:
                if not isinstance(decision, Start):
                    continue
                if queue.is_empty:
                    run = self._run_here(decision, snapshot)
                else:
                    chores.note_job(decision.candidate.job)
                    run = self._run_here(decision, snapshot, chores)
                if run and run.outcome == Outcome.SKIPPED_OTHER_SERVER:
                    # Another server is ahead in the same list. One snapshot shows all that it has taken.
                    queue.drop_snapshot()

    def _run_here(
        self, start: Start, snapshot: Snapshot, chores: ForegroundChores | None = None
    ) -> Run | None:
        """In the caller's thread."""
        if not self._enter(start):
            return None
        return self._attempt(start, snapshot, lambda: None, chores)

    # For `exec`, `backfill` and `--with-dependants`

    def run_when_free(
        self, candidate: Candidate, seconds: float, on_wait: Callable[[Run], None] = lambda run: None
    ) -> Run:
        """Waits for up to this long for the lease and the pool, and runs it in the caller's thread."""
        deadline = time.monotonic() + seconds
        last_reason = None
        while True:
            checklist = Checklist(
                [candidate.for_waiting_caller(has_time_left=time.monotonic() < deadline)], []
            )
            snapshot = self._snapshots.refresh(checklist)
            [decision] = self._decide(checklist, snapshot, gives_head_start=False)
            if isinstance(decision, Start):
                if run := self._run_here(decision, snapshot):
                    return run
            elif isinstance(decision, Wait) and decision.waits_for != WaitsFor.NEEDS:
                if decision.reason != last_reason:
                    on_wait(line_for(decision))
                last_reason = decision.reason
                self._process.shutdown.wait(POLL_EVERY)
            else:
                return line_for(decision)

    # Small parts

    def hear_requests(self, is_own: Callable[[Job], bool] = lambda job: True) -> None:
        """Wakes the jobs that have a request due. Returns at once."""

        def hear(_: Report) -> None:
            jobs = self._housekeeping.poll_requests()
            self.waker.wake([job.name for job in jobs if is_own(job)])

        if self._housekeeping.reserve_poll():
            self.agenda.start(hear)

    def _begin(self, plan: Plan) -> None:
        runs = self.agenda.threads + len(plan.candidates) + len(plan.jobs)
        allow_open_files(_FILES_PER_RUN * runs + _SPARE_FILES)
        self.waker.begin_tick(plan)
        self.connections.begin_tick(plan)

    def _wait_for_background_starts(self, at_once: Checklist) -> None:
        if any(candidate.job.run_in_background for candidate in at_once.candidates):
            # Longer than a dead backend takes to fail them. A slow `when` gets no more.
            self.agenda.wait_for_prompt_reports(self.connections.backend.patience + 1)
        self._process.listener.background_started()

    def _local(self, checklist: Checklist, under_way: list[Start], gives_head_start: bool) -> Local:
        return self._process.local()._replace(
            gives_head_start=gives_head_start,
            left_through=self.waker.left_through,
            requests=self._housekeeping.requests_for(checklist.jobs, under_way),
        )

    def _enter(self, start: Start) -> bool:
        """False if another thread has that candidate under way already."""
        return self._under_way.setdefault(start.candidate.key, start) is start

    def _on_error(self, error: Exception) -> None:
        # Whatever was left to do there is lost, and that must not pass for success.
        self._process.listener.warn(None, f"the tick was cut short: {error!r}", FAILED)
