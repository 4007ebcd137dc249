"""What a runner checks again without waiting for the next tick. There are two rules:

1. A `Wait` says when to check again.
2. After a run or a change of state, the job's dependants are woken, and so are the job and its pool if
   they may have more to start.

That only saves time. An owed slot is in its slot record, so the next tick of any server finds it too.
That is how a dependant hears of a success on a server that cannot run it.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cronlock.backend.keys import encode
from cronlock.calendar.timing import MINUTE
from cronlock.errors import CronlockError
from cronlock.machine import server_name
from cronlock.records.holder import Holder
from cronlock.records.leases import lease_key_here, waiter_key
from cronlock.records.run import Outcome, Run
from cronlock.records.stop_orders import order_stop
from cronlock.schedule.job import Job
from cronlock.slots.candidates import Candidate, RecordedSlot
from cronlock.slots.decisions import CheckAgain, Decision, Hold, Skip, Wait
from cronlock.slots.states import WaitsFor
from cronlock.slots.timetable import tick_of
from cronlock.text import iso
from cronlock.tick.agenda import Agenda, Report, Urgency
from cronlock.tick.connections import Connections
from cronlock.tick.holds import Committed, Holds
from cronlock.tick.housekeeping import Housekeeping
from cronlock.tick.listener import Process
from cronlock.tick.plan import Checklist, Plan, left_to_favourites

POLL_EVERY = 0.25
_POLL_STOPPED_COPY_EVERY = 0.5
# Under `work`, for a slot that another server may set free.
_WATCH_EVERY = 2.0
# A job that needs many is decided again only now and then, and not after each of them.
_FEW_NEEDS = 10
_WATCH_SECONDS_PER_NEED = 0.002
# After one of them has ended here it can wait longer, because it is checked as soon as nothing else runs.
_WAKE_SECONDS_PER_NEED = 0.01
# After these, the slot record says what it said before.
_NOTHING_CHANGED = {
    Outcome.SKIPPED_OTHER_SERVER,
    Outcome.SKIPPED_LATE,
    Outcome.SKIPPED_PAUSED,
    Outcome.BACKEND_ERROR,
    Outcome.WAITING,
}

HandOver = Callable[[list[Job]], list[Job]]


class Check(NamedTuple):
    """An entry of the agenda: a candidate, or the name of a job or a pool."""

    candidate: Candidate | None = None
    job: str | None = None
    pool: str | None = None
    gives_head_start: bool = False


class Waker:
    def __init__(
        self,
        agenda: Agenda[Check],
        connections: Connections,
        process: Process,
        holds: Holds,
        housekeeping: Housekeeping,
        hand_over: HandOver,
    ) -> None:
        # By the job's name: the slot up to which this runner leaves what is owed to a later tick.
        self.left_through: dict[str, float] = {}
        self._agenda = agenda
        self._connections = connections
        self._process = process
        self._holds = holds
        self._housekeeping = housekeeping
        self._hand_over = hand_over
        # The checks that are on the agenda for later, and must not be put there again.
        self._put_off: set[Check] = set()
        self._tick_ends = math.inf

    def begin_tick(self, plan: Plan) -> None:
        self._tick_ends = math.inf if self._process.stays else tick_of(plan.start) + MINUTE
        for job in plan.jobs:
            self.left_through.pop(job.name, None)

    def wake(self, names: Iterable[str]) -> None:
        """Has these jobs checked for slots that may start."""
        for job in filter(None, map(self._connections.schedule.find, names)):
            if len(job.needs) > _FEW_NEEDS:
                self._add_once(Check(job=job.name), len(job.needs) * _WAKE_SECONDS_PER_NEED, "unhurried")
            else:
                self._agenda.add(Check(job=job.name))

    def at_its_moment(self, candidate: Candidate) -> None:
        """For a slot with jitter, or within the minute."""
        # `run` does not stay for the jitter of a background job.
        urgency: Urgency = "awaited" if candidate.job.timing.under_a_minute else "later"
        self._agenda.add(Check(candidate, gives_head_start=True), candidate.start_at, urgency)

    def after_decisions(self, decisions: list[Decision], committed: Committed) -> None:
        for pool in committed.changed_pools:
            self._agenda.add(Check(pool=pool))
        for decision in decisions:
            if isinstance(decision, Wait):
                self._check_again(decision)
            # If the state was not written, another check would find the same and wake again, for ever.
            elif isinstance(decision, Skip) and decision.state and committed.has_states:
                self._after_new_state(decision)

    # Rule 1: a wait says when to check again.

    def _check_again(self, wait: Wait) -> None:
        match wait.check_again:
            case CheckAgain.AT_ONCE:
                self.wake([wait.candidate.job.name])
            case CheckAgain.IN_A_MOMENT:
                self._keep_asking(wait)
            case CheckAgain.POLL_UNDER_WORK if self._process.stays:
                self._watch(wait)
            case CheckAgain.AFTER_STOPPING_THE_COPY:
                self._agenda.start(partial(self._stop_copy_and_wake, wait))
            case CheckAgain.AFTER_HEAD_START:
                pass  # `after_head_start` sees to that, or for a foreground job its queue.
            case _:
                pass  # The next tick does.

    def after_head_start(self, decisions: list[Decision]) -> None:
        """For `CheckAgain.AFTER_HEAD_START`. Foreground jobs keep their order, in their own queue."""
        left = left_to_favourites(decisions)
        at = self._process.clock.now() + self._connections.schedule.head_start
        for candidate in left.candidates:
            self._agenda.add(Check(candidate), at)
        for job in left.jobs:
            self._agenda.add(Check(job=job.name), at)

    def _keep_asking(self, wait: Wait) -> None:
        """A slot that each server runs cannot be left to another. It waits until a newer one is due."""
        candidate = wait.candidate
        now = self._process.clock.now()
        next_slot = candidate.job.timing.next_after(candidate.slot) or math.inf
        if not candidate.is_in_own_minute or not candidate.counts_for_slot or now >= next_slot:
            return
        backend = self._connections.backend
        with suppress(CronlockError):
            # While this key is there, a backfill lets the slot go first.
            backend.put(waiter_key(backend, candidate.job), encode({}), 4 * POLL_EVERY)
        # It waits for a backfill. If an ordinary copy has taken that one's place, it is skipped as usual.
        again = candidate.on_busy_lease("wait" if wait.waits_for == WaitsFor.RUN_BY_HAND else "skip")
        self._agenda.add(Check(again), now + POLL_EVERY, "later")

    def _watch(self, wait: Wait) -> None:
        job = wait.candidate.job
        check = Check(pool=job.pool) if wait.waits_for == WaitsFor.POOL else Check(job=job.name)
        self._add_once(check, max(_WATCH_EVERY, len(job.needs) * _WATCH_SECONDS_PER_NEED), "spare")

    def _stop_copy_and_wake(self, wait: Wait, report: Report) -> None:
        """Ends the running copy, as `stop` does. If that takes too long, the slot stays owed."""
        report()
        backend = self._connections.backend
        job = wait.candidate.job
        # A dead runner's copy seems to run for a whole lease.
        deadline = time.monotonic() + 1.5 * self._connections.schedule.lease + job.kill_after
        by = f"the slot of {iso(wait.candidate.slot)} on {server_name()}, which replaces it"
        with suppress(CronlockError):
            order_stop(backend, wait.holder_run_id or "", by)
            while time.monotonic() < deadline and not self._process.shutdown.wait(_POLL_STOPPED_COPY_EVERY):
                [lease] = backend.read(lease_key_here(backend, job))
                if Holder.decoded(lease or "").run_id != wait.holder_run_id:
                    self.wake([job.name])
                    return

    # Rule 2: a run or a change of state wakes what may have waited for it.

    def _after_new_state(self, skip: Skip) -> None:
        """The dependants are held back or blocked in turn."""
        if skip.is_quiet:
            return
        job = skip.candidate.job
        self.wake(job.needed_by)
        if skip.candidate.request and skip.outcome == Outcome.SKIPPED_NEEDS:
            self.wake([job.name])  # The retry has given this slot up, and goes on with its next.

    def after_attempt(self, candidate: Candidate, run: Run, hold: Hold | None) -> None:
        job = candidate.job
        self._housekeeping.note_attempt(candidate, run)
        if isinstance(hold, Wait):
            self._check_again(hold)
            self.wake([job.name])  # The run that it waits for may have ended before the wait was written.
        if _has_changed_record(candidate, run):
            self._guard_against_loops(candidate, run)
            self.wake(job.needed_by)
            if job.pool:
                self._agenda.add(Check(pool=job.pool))

    def after_hooks(self, candidate: Candidate, run: Run) -> None:
        """The job's own next slot comes only now, because a hook may have paused the job."""
        may_be_owed_more = _has_changed_record(candidate, run) and _may_have_more_owed(candidate)
        if may_be_owed_more or self._housekeeping.has_requests(candidate.job):
            self.wake([candidate.job.name])

    def _guard_against_loops(self, candidate: Candidate, run: Run) -> None:
        """A slot that is still owed after this attempt would be woken and tried again, for ever."""
        if candidate.is_by_hand:
            return
        cannot_start_here = run.outcome == Outcome.FAILED and not run.has_begun
        # A job that always overruns would keep `run` busy with the slots of later ticks.
        is_of_later_tick = candidate.slot >= self._tick_ends
        if run.outcome == Outcome.SKIPPED_FILTER:
            self.left_through[candidate.job.name] = candidate.slot
        elif cannot_start_here or is_of_later_tick:
            self.left_through[candidate.job.name] = math.inf

    def after_start(self, candidate: Candidate) -> None:
        job = candidate.job
        if job.warn_after and self._connections.schedule.alerts:
            # To notice that it is slow. Half a second is for the recorder, to put the run into its record.
            at = self._process.clock.now() + max(job.warn_after, 0.5)
            self._agenda.add(Check(job=job.name), at, "spare")
        if candidate.request and not job.without_overlapping:
            self.wake([job.name])  # Its next request can run beside this one.

    def decide_again(self, candidate: Candidate) -> None:
        """For one that was overtaken."""
        if candidate.is_owed or candidate.request:
            self._agenda.add(Check(job=candidate.job.name))
        elif not candidate.caller_waits:
            self._agenda.add(Check(candidate))

    # From the agenda back to the runner

    def checklists_for(self, checks: list[Check]) -> Iterator[tuple[Checklist, bool]]:
        """What to decide for the checks whose time has come, and whether it gives favourites a head start."""
        self._put_off.difference_update(checks)
        for gives_head_start in (True, False):
            checklist = self._checklist(
                [each for each in checks if each.gives_head_start == gives_head_start]
            )
            if not checklist.is_empty:
                yield checklist, gives_head_start

    def _checklist(self, checks: list[Check]) -> Checklist:
        candidates = []
        for check in checks:
            if check.candidate and self._should_await_backend(check.candidate):
                self._agenda.add(check, self._process.clock.now() + POLL_EVERY / 5)
            elif check.candidate and (candidate := self._under_present_file(check.candidate)):
                candidates.append(candidate)
        if self._process.shutdown.cause or self._process.wrapped:
            return Checklist(candidates, [])
        schedule = self._connections.schedule
        jobs = [schedule.find(check.job) for check in checks if check.job]
        for pool in dict.fromkeys(check.pool for check in checks if check.pool):
            jobs += map(schedule.find_by_id, self._next_in(pool))
        return Checklist(candidates, self._hand_over([job for job in dict.fromkeys(jobs) if job]))

    def _under_present_file(self, candidate: Candidate) -> Candidate | None:
        """`work` may have read a new file while it waited, without the pool or the jobs that it needed."""
        if not candidate.job.needs and not candidate.job.pool:
            return candidate
        job = self._connections.schedule.find_by_id(candidate.job.id)
        return candidate.with_job(job) if job else None

    def _next_in(self, pool: str) -> list[str]:
        job_ids = []
        with suppress(CronlockError):  # They stay owed.
            job_ids = self._holds.next_in(pool)
        if self._process.stays and self._holds.has_waiters(pool):
            self._add_once(Check(pool=pool), _WATCH_EVERY, "spare")
        return job_ids

    def _should_await_backend(self, candidate: Candidate) -> bool:
        """Earlier slots may have used up the patience. This one still gets its own first seconds."""
        backend = self._connections.backend
        if not backend.outage or not candidate.job.needs_backend or self._process.shutdown.cause:
            return False
        return self._process.clock.now() < candidate.start_at + backend.patience

    def _add_once(self, check: Check, seconds: float, urgency: Urgency) -> None:
        if check not in self._put_off:
            self._put_off.add(check)
            self._agenda.add(check, self._process.clock.now() + seconds, urgency)


def _has_changed_record(candidate: Candidate, run: Run) -> bool:
    is_tracked = isinstance(candidate, RecordedSlot) or candidate.request is not None
    return is_tracked and run.outcome not in _NOTHING_CHANGED


def _may_have_more_owed(candidate: Candidate) -> bool:
    """Whether its own job may have another slot to start. If not, checking would be a wasted request."""
    if candidate.caller_waits:
        return False  # The command goes on to its next slot by itself.
    job = candidate.job
    slots_can_queue = job.catch_up_all or job.on_overlap != "skip" or job.rerun_if_died or job.needs
    return bool(slots_can_queue) or candidate.waits_for_lease
