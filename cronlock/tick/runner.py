"""The tick: find the slots, decide, take, run, record."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import islice

from cronlock.errors import FAILED, CronlockError
from cronlock.records.run import Outcome, Run
from cronlock.running.detach import allow_open_files
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.tick.connections import Connections
from cronlock.tick.decider import Decider
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.plan import Due, Group, Plan, arrange, together
from cronlock.tick.releases import Releases
from cronlock.tick.slot import Slot, Surroundings
from cronlock.tick.take import Overtaken
from cronlock.tick.tasks import HasNews, Tasks
from cronlock.tick.what_next import after_slot, first_in_queue, replace_copy

_FILES_PER_RUN = 8
# The claims of this many foreground jobs are read at once.
_LOOK_AHEAD = 100
_POLL_EVERY = 0.25


class Runner:
    """`hand_over` is offered the jobs that may have become free to start, and returns those that are left."""

    def __init__(
        self,
        schedule: Schedule,
        surroundings: Surroundings,
        hand_over: Callable[[list[Job]], list[Job]] = lambda jobs: jobs,
    ) -> None:
        listener = surroundings.listener
        self._around = surroundings
        self._hand_over = hand_over
        self.connections = Connections(schedule, partial(listener.warn, None), surroundings.wrapped)
        self.decider = Decider(schedule, self.connections, surroundings)
        # Whatever such a task had left to do is lost, and that must not pass for success.
        self.tasks = Tasks(lambda error: listener.warn(None, f"the tick was cut short: {error!r}", FAILED))
        self._under_way: dict[tuple[str, int], Slot] = {}

    def start(self, plan: Plan) -> None:
        """Returns at once."""
        self.tasks.start(lambda _: self._tick(plan))

    def finish(self) -> None:
        self.tasks.wait_for_end()
        self.connections.close()

    def _tick(self, plan: Plan) -> None:
        self.decider.begin_tick(plan)
        allow_open_files(_FILES_PER_RUN * (len(self.tasks) + len(plan.dues) + len(plan.kept)) + 100)
        timed, beside, turns = arrange(plan)
        self._start_on_time(timed)

        self.decider.await_backend(beside.dues)
        situation = self.decider.look(*together([beside, *turns]), plan.start)._replace(gives_head_start=True)
        self._decide_and_start(*beside, situation)
        if any(due.job.run_in_background for due in beside.dues):
            # Longer than a dead backend takes to fail them. A slow `when` gets no more.
            self.tasks.wait_for_prompt_news(self.connections.backend.patience + 1)
        self._around.listener.background_started()

        with closing(Releases(self.connections, self.tasks)) as releases:
            self._take_turns(deque(turns), situation, plan.start, releases)

    def _decide_and_start(self, dues: Sequence[Due], jobs: Sequence[Job], situation: Situation) -> None:
        """The slots run beside each other."""
        decisions = self._decide(dues, jobs, situation)
        for decision in decisions:
            if not decision.outcome:
                self.tasks.start(partial(self._run, decision, situation), is_prompt=True)
        if later := _left_to_favourites(decisions):
            self.tasks.start(partial(self._after_head_start, later))

    def _take_turns(self, turns: deque[Group], situation: Situation, tick: int, releases: Releases) -> None:
        """Each is claimed only when its turn comes, so that a server with nothing to do can take it."""
        head_start_ends = time.monotonic() + situation.schedule.head_start
        covered, later = len(turns), deque[Group]()
        while turns or later:
            if not turns:
                self._around.shutdown.wait(max(0, head_start_ends - time.monotonic()))
                turns, later, covered, head_start_ends = later, deque(), 0, 0
            if not covered or not self.decider.is_fresh(situation):
                self.decider.await_backend(turns[0].dues)
                ahead = list(islice(turns, _LOOK_AHEAD))
                situation, covered = self.decider.look(*together(ahead), tick), len(ahead)
            situation = self.decider.now(situation)._replace(
                gives_head_start=time.monotonic() < head_start_ends
            )
            decisions, covered = self._decide(*turns.popleft(), situation), covered - 1
            later += filter(None, [_left_to_favourites(decisions)])
            for decision in (decision for decision in decisions if not decision.outcome):
                run = self._run(decision, situation, lambda: None, releases if turns else None)
                # Another server is ahead in the same list. One look passes over all that it has taken.
                covered = 0 if run and run.outcome == Outcome.SKIPPED_OTHER_SERVER else covered

    def _decide(self, dues: Sequence[Due], jobs: Sequence[Job], situation: Situation) -> list[Decision]:
        decisions, changed_pools = self.decider.decide(dues, jobs, situation)
        for decision in decisions:
            if decision.stops:
                self.tasks.start(partial(self._replace_copy, decision))
            elif decision.outcome == Outcome.SKIPPED_NEEDS and not decision.is_quiet and decision.due.is_kept:
                self.wake(decision.due.job.needed_by)
        self.wake((), changed_pools)
        return decisions

    def _run(
        self,
        decision: Decision,
        situation: Situation,
        has_news: HasNews,
        releases: Releases | None = None,
        is_alone: bool = False,
    ) -> Run | None:
        """None if the slot must be decided again. Unless it `is_alone`, that has been seen to."""
        due, slot = decision.due, Slot(decision, situation, self.connections, self._around)
        if self._under_way.setdefault((due.job.name, due.slot), slot) is not slot:
            return None
        try:
            try:
                slot.perform(has_news, releases)
            finally:
                del self._under_way[due.job.name, due.slot]
        except Overtaken:
            if not is_alone:
                self._consider(*(([], [due.job]) if due.is_owed else ([due], [])))
            return None
        has_news()
        self.wake(*after_slot(due, slot.run, situation, self.decider.passed))
        slot.follow_up()
        return slot.run

    def wake(self, names: Sequence[str], pools: Sequence[str] = ()) -> None:
        """Looks at once at these jobs, and at those whose turn it is in these pools."""

        def look(_: HasNews) -> None:
            schedule = self.decider.schedule
            try:
                queued = [
                    name
                    for pool in pools
                    for name in first_in_queue(self.connections.backend, schedule, pool)
                ]
            except CronlockError:
                queued = []  # They stay owed.
            jobs = (schedule.find(name) for name in dict.fromkeys([*names, *queued]))
            if own := self._hand_over([job for job in jobs if job and job.keeps_slots]):
                self._consider([], own)

        if (names or pools) and not self._around.shutdown.signal and not self._around.wrapped:
            self.tasks.start(look)

    def run_when_free(
        self, due: Due, seconds: float, on_wait: Callable[[Run], None] = lambda run: None
    ) -> Run:
        """Waits for up to this long for the slot's lease and pool, and runs it in the caller's thread."""
        deadline, told = time.monotonic() + seconds, None
        while True:
            due = due._replace(is_patient=time.monotonic() < deadline)
            situation = self.decider.look([due], [])
            [decision] = self._decide([due], [], situation)
            if decision.outcome == Outcome.WAITING and decision.waits_for != "needs":
                if decision.reason != told:
                    on_wait(decision.as_run())
                told = decision.reason
                self._around.shutdown.wait(_POLL_EVERY)
            elif decision.outcome:
                return decision.as_run()
            elif run := self._run(decision, situation, lambda: None, is_alone=True):
                return run

    def _consider(self, dues: list[Due], jobs: list[Job], gives_head_start: bool = False) -> None:
        self.decider.await_backend(dues)
        situation = self.decider.look(dues, jobs)._replace(gives_head_start=gives_head_start)
        self._decide_and_start(dues, jobs, situation)

    def _start_on_time(self, dues: list[Due]) -> None:
        def wait_for_each(waiting: deque[Due], has_news: HasNews) -> None:
            clock, shutdown = self._around.clock, self._around.shutdown
            while waiting:
                if not any(due.job.timing.under_a_minute for due in waiting):
                    has_news()  # `run` does not stay for the jitter of a background job.
                while (early := waiting[0].start_at - clock.now()) > 0 and not shutdown.wait(min(early, 1)):
                    pass
                ripe = [waiting.popleft()]
                while waiting and (waiting[0].start_at <= clock.now() or shutdown.signal):
                    ripe.append(waiting.popleft())
                self._in_background(partial(self._consider, ripe, [], gives_head_start=True))

        if dues:
            self.tasks.start(partial(wait_for_each, deque(sorted(dues, key=lambda due: due.start_at))))

    def _after_head_start(self, later: Group, _: HasNews) -> None:
        self._around.shutdown.wait(self.decider.schedule.head_start)
        self._consider(*later)

    def _replace_copy(self, decision: Decision, has_news: HasNews) -> None:
        has_news()
        if replace_copy(self.connections.backend, self.decider.schedule, decision, self._around.shutdown):
            self.wake([decision.due.job.name])

    def _in_background(self, work: Callable[[], object]) -> None:
        self.tasks.start(lambda _: work())


def _left_to_favourites(decisions: list[Decision]) -> Group | None:
    dues = [decision.due for decision in decisions if decision.waits_for == "favourite"]
    present, owed = [due for due in dues if not due.is_owed], [due.job for due in dues if due.is_owed]
    return Group(present, owed) if dues else None
