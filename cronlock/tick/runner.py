"""The tick: look, decide, take, run, record. What may have come free by that goes on the agenda."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from cronlock.backend.keys import encode
from cronlock.calendar.timing import MINUTE
from cronlock.errors import FAILED, CronlockError
from cronlock.records.leases import waiter_key
from cronlock.records.run import Outcome, Run
from cronlock.running.detach import allow_open_files
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.decide import decide
from cronlock.slots.reading import Reading
from cronlock.slots.reasons import Decision
from cronlock.slots.rules import Due
from cronlock.slots.states import Fate
from cronlock.slots.timetable import tick_of
from cronlock.tick.agenda import Agenda, Report, Urgency
from cronlock.tick.attempt import Attempt
from cronlock.tick.connections import Connections
from cronlock.tick.listener import Process
from cronlock.tick.look import Looks
from cronlock.tick.plan import Group, Plan, arrange, together
from cronlock.tick.take import Overtaken
from cronlock.tick.turns import Turns
from cronlock.tick.waits import Waits, replace_copy

_FILES_PER_RUN = 8
# The claims of so many foreground jobs are read at once: twice as many as the last look was good for.
_FEWEST_AHEAD, _MOST_AHEAD = 10, 100
_POLL_EVERY = 0.25
# Under `work`, for a slot that another server may set free.
_WATCH_EVERY = 2.0
# A job that needs many is decided again only now and then, and not after each of them.
_FEW_NEEDS, _SECONDS_PER_NEED = 10, 0.002
# After one of them has ended here it can wait longer, because it is looked at once nothing else runs.
_UNHURRIED_PER_NEED = 0.01


class _Item(NamedTuple):
    """A slot, a job or a pool to look at."""

    due: Due | None = None
    job: str | None = None
    pool: str | None = None
    gives_head_start: bool = False


class Runner:
    """`hand_over` is offered the jobs that may have become free to start, and returns those that are left."""

    def __init__(
        self,
        schedule: Schedule,
        process: Process,
        hand_over: Callable[[list[Job]], list[Job]] = lambda jobs: jobs,
    ) -> None:
        listener = process.listener
        self._process = process
        self._hand_over = hand_over
        self.connections = Connections(schedule, process)
        self.looks = Looks(self.connections, process)
        self._waits = Waits(self.connections, listener)
        # Whatever was left to do there is lost, and that must not pass for success.
        cut_short = partial(listener.warn, None, status=FAILED)
        self.agenda: Agenda[_Item] = Agenda(
            process.clock,
            process.shutdown,
            self._attend,
            lambda error: cut_short(f"the tick was cut short: {error!r}"),
        )
        self._under_way: dict[tuple[str, int, str], Decision] = {}
        self._put_off: set[_Item] = set()
        self._tick_ends = math.inf
        self._hears_again_at = 0.0

    def start(self, plan: Plan) -> None:
        """Returns at once."""
        self.agenda.start(lambda _: self._tick(plan))

    def hear_requests(self, is_own: Callable[[Job], bool] = lambda job: True) -> None:
        """Returns at once. With many requests open, it does nothing until the last look has been paid for."""

        def hear(_: Report) -> None:
            began = time.monotonic()
            try:
                jobs = filter(None, map(self.connections.schedule.find, self.looks.at_the_requests()))
                self.wake([job.name for job in jobs if is_own(job)])
            finally:
                self._hears_again_at = time.monotonic() + 5 * min(time.monotonic() - began, 1)

        if time.monotonic() >= self._hears_again_at:
            self._hears_again_at = math.inf
            self.agenda.start(hear)

    def finish(self) -> None:
        self.agenda.wait_for_end()
        self.connections.close()

    def _tick(self, plan: Plan) -> None:
        self._begin(plan)
        timed, beside, turns = arrange(plan)
        for due in timed:
            # `run` does not stay for the jitter of a background job.
            urgency: Urgency = "awaited" if due.job.timing.under_a_minute else "later"
            self.agenda.add(_Item(due, gives_head_start=True), due.start_at, urgency)

        self.looks.await_backend(beside.dues)
        reading = self.looks.at(together([beside, *turns]), plan.start, gives_head_start=True)
        self._start_beside(self._decide(beside, reading), reading)
        if plan.is_tick:
            self.agenda.start(lambda _: self.wake(self.looks.at_the_file(plan)))
        if any(due.job.run_in_background for due in beside.dues):
            # Longer than a dead backend takes to fail them. A slow `when` gets no more.
            self.agenda.wait_for_prompt_reports(self.connections.backend.patience + 1)
        self._process.listener.background_started()
        if turns:
            self._take_turns(deque(turns), reading)

    def _attend(self, items: list[_Item]) -> None:
        """The same steps, for what has come up since the tick began."""
        self._put_off.difference_update(items)
        for gives_head_start in (True, False):
            group = self._group_of([item for item in items if item.gives_head_start == gives_head_start])
            if group.dues or group.jobs:
                reading = self.looks.at(group, gives_head_start=gives_head_start)
                self._start_beside(self._decide(group, reading), reading)

    def _take_turns(self, turns: deque[Group], reading: Reading) -> None:
        """Each is claimed only when its turn comes, so that a server with nothing to do can take it."""
        head_start_ends, tick = time.monotonic() + reading.schedule.head_start, reading.tick
        covered, used, later = len(turns), 0, deque[Group]()
        with closing(Turns(self.connections, tick)) as beside:
            while turns or later:
                if not turns:
                    self._process.shutdown.wait(max(0, head_start_ends - time.monotonic()))
                    turns, later, covered, head_start_ends = later, deque(), 0, 0
                if not covered or not self.looks.is_fresh(reading):
                    self.looks.await_backend(turns[0].dues)
                    likely = max(_FEWEST_AHEAD, 2 * used) if covered else _MOST_AHEAD
                    ahead = list(islice(turns, min(likely, _MOST_AHEAD)))
                    reading, covered, used = self.looks.at(together(ahead), tick), len(ahead), 0
                reading = self.looks.now(reading, gives_head_start=time.monotonic() < head_start_ends)
                decisions, covered, used = self._decide(turns.popleft(), reading), covered - 1, used + 1
                later += filter(None, [_left_to_favourites(decisions)])
                for decision in (decision for decision in decisions if not decision.outcome):
                    beside.begin(decision.due.job, others_wait=bool(turns))
                    run = self._run(decision, reading, lambda: None, beside if turns else None)
                    # Another server is ahead in the same list. One look passes over all that it has taken.
                    covered = 0 if run and run.outcome == Outcome.SKIPPED_OTHER_SERVER else covered

    def _decide(self, group: Group, reading: Reading) -> list[Decision]:
        self._waits.leave_out(under_way := list(self._under_way.values()), reading)
        if requests := self.looks.requests:
            begun = [each.due for each in under_way if each.due.request]
            reading.requests = {
                job.name: requests.next_for(job, begun) for job in group.jobs if requests.has_any(job)
            }
        decisions = decide(group.dues, group.jobs, reading)
        for pool in self._waits.note(decisions, group, reading):
            self.agenda.add(_Item(pool=pool))
        for decision in decisions:
            job = decision.due.job
            if decision.stops:
                self.agenda.start(partial(self._replace_copy, decision))
            elif (
                decision.state
                and decision.state.fate != Fate.WAITING
                and not decision.is_quiet
                and not self._waits.could_not_note
            ):
                self.wake([*job.needed_by, *[job.name] * bool(decision.due.request and decision.waits_for)])
            elif decision.waits_for == "the schedule" and decision.due.rules.caller_waits:
                self.wake([job.name])
            elif decision.waits_for in ("backfill", "copy") and not decision.due.rules.is_for_one_server:
                self._wait_here(decision.due, is_behind_copy=decision.waits_for == "copy")
            elif self._process.stays and decision.outcome == Outcome.WAITING and decision.state:
                self._watch(decision)
        return decisions

    def _start_beside(self, decisions: list[Decision], reading: Reading) -> None:
        for decision in decisions:
            if not decision.outcome and self._enter(decision):
                self.agenda.start(partial(self._attempt, decision, reading), is_prompt=True)
        if later := _left_to_favourites(decisions):
            for item in [*map(_Item, later.dues), *(_Item(job=job.name) for job in later.jobs)]:
                self.agenda.add(item, reading.now + reading.schedule.head_start)

    def _run(
        self, decision: Decision, reading: Reading, report: Report, turns: Turns | None = None
    ) -> Run | None:
        return self._attempt(decision, reading, report, turns) if self._enter(decision) else None

    def _attempt(
        self, decision: Decision, reading: Reading, report: Report, turns: Turns | None = None
    ) -> Run | None:
        """Take, run and record. None if the store has changed, and the slot must be decided again."""
        due, attempt = decision.due, Attempt(decision, reading, self.connections, self._process)
        try:
            try:
                attempt.perform(partial(self._on_start, due, report), turns)
            finally:
                del self._under_way[due.key]
        except Overtaken:
            if due.rules.is_owed or due.request:
                self.agenda.add(_Item(job=due.job.name))
            elif not due.rules.caller_waits:
                self.agenda.add(_Item(due))
            return None
        self._after(due, attempt.run)
        report()
        attempt.follow_up()
        return attempt.run

    def _after(self, due: Due, run: Run) -> None:
        """Looks at once at whatever may have come free."""
        job, left_through = due.job, self.looks.left_through
        if (requests := self.looks.requests) and due.request:
            is_held_back = not (run.pid or run.attempts) and run.outcome != Outcome.SKIPPED_OTHER_SERVER
            if run.is_skip or is_held_back or due.request.trigger == "start":
                requests.leave(job, due.request, MINUTE - 5 if is_held_back else 0)
        if run.outcome == Outcome.WAITING and not due.rules.is_for_one_server:
            self._wait_here(due, is_behind_copy=False)
        # A backfill that it waits for may have ended before it could know.
        if run.outcome == Outcome.WAITING or (requests and requests.has_any(job)):
            self.wake([job.name])
        if not (due.rules.begins_if or due.request) or run.outcome in _NOTHING_CHANGED:
            return
        if due.rules.is_by_hand:
            pass
        elif run.outcome == Outcome.SKIPPED_FILTER:
            left_through[job.name] = due.slot
        # It cannot start here. Or it is a later tick's, and a job that always overruns would keep
        # `run` for ever.
        elif (
            run.outcome == Outcome.FAILED and not run.pid and not run.attempts
        ) or due.slot >= self._tick_ends:
            left_through[job.name] = math.inf
        more_may_wait = job.catch_up_all or job.on_overlap != "skip" or job.rerun_if_died or job.needs
        is_owed_more = (more_may_wait or due.rules.waits_for_lease) and not due.rules.caller_waits
        self.wake([*[job.name] * bool(is_owed_more), *job.needed_by])
        if job.pool:
            self.agenda.add(_Item(pool=job.pool))

    def wake(self, names: Iterable[str]) -> None:
        for job in filter(None, map(self.connections.schedule.find, names)):
            if len(job.needs) > _FEW_NEEDS:
                self._add_once(_Item(job=job.name), len(job.needs) * _UNHURRIED_PER_NEED, "unhurried")
            else:
                self.agenda.add(_Item(job=job.name))

    def run_when_free(
        self, due: Due, seconds: float, on_wait: Callable[[Run], None] = lambda run: None
    ) -> Run:
        """Waits for up to this long for the slot's lease and pool, and runs it in the caller's thread."""
        deadline, told = time.monotonic() + seconds, None
        while True:
            rules = (
                due.rules.waiting() if time.monotonic() < deadline else due.rules._replace(caller_waits=True)
            )
            group = Group([due._replace(rules=rules)], [])
            reading = self.looks.at(group)
            [decision] = self._decide(group, reading)
            if decision.outcome == Outcome.WAITING and decision.waits_for != "needs":
                if decision.reason != told:
                    on_wait(decision.as_run())
                told = decision.reason
                self._process.shutdown.wait(_POLL_EVERY)
            elif decision.outcome:
                return decision.as_run()
            elif run := self._run(decision, reading, lambda: None):
                return run

    def _begin(self, plan: Plan) -> None:
        allow_open_files(_FILES_PER_RUN * (self.agenda.threads + len(plan.dues) + len(plan.jobs)) + 100)
        self._tick_ends = math.inf if self._process.stays else tick_of(plan.start) + MINUTE
        for job in plan.jobs:
            self.looks.left_through.pop(job.name, None)
        self.connections.begin_tick(plan)

    def _group_of(self, items: Sequence[_Item]) -> Group:
        dues = [item.due for item in items if item.due and not self._awaits_backend(item, item.due)]
        if self._process.shutdown.signal or self._process.wrapped:
            return Group(dues, [])
        schedule, names = self.connections.schedule, [item.job for item in items if item.job]
        jobs = list(map(schedule.find, names))
        for pool in dict.fromkeys(item.pool for item in items if item.pool):
            with suppress(CronlockError):  # They stay owed.
                jobs += map(schedule.find_by_id, self._waits.next_in(pool))
            if self._process.stays and self._waits.has_waiters(pool):
                self._add_once(_Item(pool=pool), _WATCH_EVERY, "spare")
        return Group(dues, self._hand_over([job for job in dict.fromkeys(jobs) if job]))

    def _awaits_backend(self, item: _Item, due: Due) -> bool:
        """Earlier slots may have used up the patience. This one still gets its own first seconds."""
        backend, now = self.connections.backend, self._process.clock.now()
        has_time = now < due.start_at + backend.patience and not self._process.shutdown.signal
        if waits := bool(backend.outage and due.job.needs_backend and has_time):
            self.agenda.add(item, now + _POLL_EVERY / 5)
        return waits

    def _enter(self, decision: Decision) -> bool:
        return self._under_way.setdefault(decision.due.key, decision) is decision

    def _on_start(self, due: Due, report: Report) -> None:
        if due.job.warn_after and self.connections.schedule.alerts:
            # By then the recorder has put the run into its account.
            self.agenda.add(
                _Item(job=due.job.name), self._process.clock.now() + max(due.job.warn_after, 0.5), "spare"
            )
        if due.request and not due.job.without_overlapping:
            self.wake([due.job.name])
        report()

    def _wait_here(self, due: Due, is_behind_copy: bool) -> None:
        """A slot that each server runs cannot be left to another.

        It waits for a backfill until a newer one is due.
        """
        backend, job, now = self.connections.backend, due.job, self._process.clock.now()
        if (
            due.rules.is_in_own_minute
            and due.rules.counts_for_slot
            and now < (job.timing.next_after(due.slot) or math.inf)
        ):
            with suppress(CronlockError):
                backend.put(waiter_key(backend, job), encode({}), 4 * _POLL_EVERY)
            rules = due.rules._replace(if_lease_is_busy="skip" if is_behind_copy else "wait")
            self.agenda.add(_Item(due._replace(rules=rules)), now + _POLL_EVERY, "later")

    def _watch(self, decision: Decision) -> None:
        job = decision.due.job
        if decision.waits_for in ("needs", "pool"):
            item = _Item(pool=job.pool) if decision.waits_for == "pool" else _Item(job=job.name)
            self._add_once(item, max(_WATCH_EVERY, len(job.needs) * _SECONDS_PER_NEED), "spare")

    def _add_once(self, item: _Item, seconds: float, urgency: Urgency) -> None:
        if item not in self._put_off:
            self._put_off.add(item)
            self.agenda.add(item, self._process.clock.now() + seconds, urgency)

    def _replace_copy(self, decision: Decision, report: Report) -> None:
        report()
        if replace_copy(self.connections, decision, self._process.shutdown):
            self.wake([decision.due.job.name])


_NOTHING_CHANGED = {Outcome.SKIPPED_OTHER_SERVER, Outcome.SKIPPED_LATE, Outcome.SKIPPED_PAUSED}
_NOTHING_CHANGED |= {Outcome.BACKEND_ERROR, Outcome.WAITING}


def _left_to_favourites(decisions: list[Decision]) -> Group | None:
    dues = [decision.due for decision in decisions if decision.waits_for == "favourite"]
    present, owed = (
        [due for due in dues if not due.rules.is_owed],
        [due.job for due in dues if due.rules.is_owed],
    )
    return Group(present, owed) if dues else None
