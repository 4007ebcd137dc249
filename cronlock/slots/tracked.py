"""A job with its slot record: what became of each slot, which are owed, and when to check again.

Ticks, commands, alerts and pages all ask here, and only put the answer into words.
"""

import heapq
import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cronlock.backend.shapes import NEVER
from cronlock.calendar.slot_map import END_OF_TIME, SlotRange
from cronlock.calendar.timing import DAY, HOUR, MINUTE
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.slots.candidates import OwedSlot, Rerun
from cronlock.slots.record import OpenRun, SlotRecord
from cronlock.slots.states import (
    DONE,
    MISSED,
    NOT_OWED,
    OPEN,
    RAN,
    WENT_WRONG,
    SlotState,
    SlotStatus,
    StateRange,
    WaitsFor,
    is_undecided,
)
from cronlock.slots.timetable import GRACE, Timetable, jitter_of, latest_slot, range_of, tick_of

# Servers may have two schedules during a deploy. One that no tick has had for this long is gone.
LONGEST_DEPLOY = 10 * MINUTE
_LONGEST_PERIOD = 400 * DAY


class CurrentState(NamedTuple):
    """What has become of a slot so far."""

    state: SlotState
    # If a tick may still start it, when its window closes.
    owed_until: float | None = None

    @property
    def status(self) -> str:
        return self.state.status

    @property
    def has_ended(self) -> bool:
        is_under_way = self.status in (SlotStatus.RUNNING, SlotStatus.OWED, SlotStatus.WAITING)
        return self.owed_until is None and not is_under_way

    @property
    def is_at_rest(self) -> bool:
        """It has ended, or only a person can get it going."""
        return self.has_ended or self.status in (SlotStatus.PAUSED, SlotStatus.BLOCKED, SlotStatus.NEEDS_HELD)

    @property
    def is_missed(self) -> bool:
        return self.has_ended and self.status in MISSED

    @property
    def can_be_repaired(self) -> bool:
        """It went wrong, and nothing will start it by itself."""
        return self.has_ended and self.status in WENT_WRONG


class TrackedJob(NamedTuple):
    name: str
    id: str
    # None if this schedule lacks the job. Its timetable then comes from the record, if at all.
    job: Job | None
    timetable: Timetable | None
    record: SlotRecord

    def with_record(self, record: SlotRecord) -> "TrackedJob":
        return self._replace(record=record)

    # What became of a slot

    def state_of(self, slot: int, now: float) -> CurrentState:
        record = self.record
        state = record.states.at(slot)
        if record.running(slot):
            return CurrentState(SlotState(SlotStatus.RUNNING))
        if state and state.status in RAN:
            return CurrentState(state, self._rerun_owed_until(slot, now))
        if state and state.status == SlotStatus.SET_ASIDE:
            waiting = state._replace(status=SlotStatus.WAITING)
            return CurrentState(waiting, record.set_aside_at + LONGEST_DEPLOY)
        if self.timetable:
            if excluded := filtered_at(self.timetable.job, slot):
                _, reason = excluded
                return CurrentState(SlotState(SlotStatus.FILTERED, reason))
            if record.timing and record.is_open(slot):
                return _while_open(self.timetable, slot, state, now)
        return CurrentState(self._once_closed(state))

    def slot_in_force(self, instant: int) -> int | None:
        """Its latest slot by then. After an edit, that may be one which only an earlier timing had."""
        slot = latest_slot(self.timetable.timing, instant) if self.timetable else None
        if not self.timetable or not slot:
            return None
        states = self.record.states
        first = slot + 1
        is_held = slot < instant and self.record.has_status(slot, {SlotStatus.SAME_PERIOD})
        if is_held or states.at(slot) == NOT_OWED:
            first, _ = range_of(self.timetable.timing, slot)
        earlier = states.latest_of_other_timing(first, instant)
        return earlier if earlier and self.record.has_status(earlier, RAN) else slot

    def _once_closed(self, state: SlotState | None) -> SlotState:
        """Of a slot that never began, and no longer can."""
        if state and state.status == SlotStatus.WAITING:
            return SlotState(SlotStatus.MISSED, "its window closed")
        if state and state.status != SlotStatus.NOT_OWED:
            return state
        if self.job and not self.job.enabled:
            return SlotState(SlotStatus.FILTERED, "it has 'enabled: false'")
        return SlotState(SlotStatus.UNKNOWN)

    def is_lost(self, slot: int) -> bool:
        """Whether the slot is from before the backend lost the job's record."""
        return bool(self.record.lost_at) and slot < self.record.since

    def _rerun_owed_until(self, slot: int, now: float) -> float | None:
        dead = self.record.dead(slot)
        if self.timetable and dead and self.will_rerun(dead, now):
            return self.timetable.window_end(slot, self.record.states.at(slot))
        return None

    def will_rerun(self, run: OpenRun, now: float) -> bool:
        timetable = self.timetable
        if not timetable or not run.died or run.reruns >= timetable.spec.reruns:
            return False
        if not self.record.has_status(run.slot, {SlotStatus.DIED}):
            return False
        if run.retry_id:
            return True  # A retry has no window.
        oldest = timetable.oldest_owed(now, self.record.states.at(run.slot))
        return run.slot >= max(self.record.since, oldest)

    def count_missed(self, now: float, among: int) -> int:
        """Among that many of the latest slots."""
        starts = (first for first, _, state in self.record.states.entries if state.status in MISSED)
        oldest = next(starts, None)
        if not self.timetable or oldest is None:
            return 0
        slots_since = self.timetable.timing.slots(oldest, int(now) + 1)
        if any(islice(slots_since, among, None)):
            oldest = self.timetable.timing.latest(now, among)[0]
        missed = 0
        for first, last, state in self.record.states.between(oldest, int(now)):
            if state and state.status in MISSED:
                slots = list(self.record.states.slots(first, last, self.timetable))
                if not slots and first == last:
                    slots = [last]  # One that an edit took away.
                missed += len([slot for slot in slots if self.state_of(slot, now).is_missed])
        return missed

    def failed_ranges(self, now: float) -> list[SlotRange]:
        """The slots that keep a job with `slots: all` failing."""
        if not self.timetable:
            return []
        return self.record.failed_since(self.timetable.oldest_owed(now, None))

    # Which slots are owed

    def open_ranges(self, last: int = END_OF_TIME) -> Iterator[StateRange]:
        """The slots up to that time that have neither begun nor been given their final state."""
        if not self.record.timing:
            return
        for first, end, state in self.record.states.of_present_timing(self.record.owed_from, last):
            if state is None or state.status in OPEN:
                yield first, end, state

    def owed_ranges(self, now: float) -> Iterator[StateRange]:
        """The open slots whose windows have not closed."""
        if not self.timetable or not self.job or not self.job.enabled:
            return
        for first, last, state in self.open_ranges(int(now)):
            if state and state.waits_for == WaitsFor.RUN_BY_HAND and not self.job.on_one_server:
                continue  # Each server runs the job, so the one that met the backfill waits by itself.
            first = max(first, self.timetable.oldest_owed(now, state))
            if first <= last:
                yield first, last, state

    def owed(self, now: float, after: float = 0) -> Iterator[OwedSlot | Rerun]:
        """The slots that a tick may start, oldest first, and lazily: there may be very many."""
        job = self.job
        if not job or not self.timetable or not job.enabled or after > now:
            return iter(())
        dead = sorted(run for run in self.record.open_runs if run.slot > after and self.will_rerun(run, now))
        reruns = [
            Rerun(job, run.slot, run.run_id).with_params(self.record.params_for(run.slot)) for run in dead
        ]
        never_begun = self._never_begun(job, self.timetable, now, int(after))
        return heapq.merge(reruns, never_begun, key=lambda candidate: candidate.slot)

    def _never_begun(self, job: Job, timetable: Timetable, now: float, after: int) -> Iterator[OwedSlot]:
        for first, last, state in self.owed_ranges(now):
            for slot in timetable.slots(max(first, after + 1), last):
                if state or _has_had_its_moment(job, slot, now):
                    yield self._owed_slot(job, slot, state, now)

    def _owed_slot(self, job: Job, slot: int, state: SlotState | None, now: float) -> OwedSlot:
        is_late = bool(job.catch_up) and not _is_still_on_time(job, slot, state, now)
        mark = self.record.marks.at(slot)
        if mark and mark.retry_id and mark.is_pending:
            return OwedSlot(job, slot, is_late=is_late, retry_id=mark.retry_id).with_params(mark.params)
        owed = OwedSlot(job, slot, is_late=is_late)
        if state and state.waits_for == WaitsFor.RUN_BY_HAND and not owed.waits_for_lease:
            return owed.on_busy_lease("wait")
        return owed

    def set_aside_slots(self) -> list[int]:
        """The slots that were owed under another schedule, and that this one lacks."""
        slots: list[int] = []
        if self.record.set_aside_at:
            for first, last, state in self.record.states.entries:
                if state.status == SlotStatus.SET_ASIDE:
                    slots += range(first, last + 1)
        return slots

    def count_owed(self, now: float) -> int:
        reruns = [run for run in self.record.open_runs if self.will_rerun(run, now)]
        owed = len(reruns) + len(self.set_aside_slots())
        if self.timetable:
            for first, last, _ in self.owed_ranges(now):
                owed += self.timetable.count_slots(first, last)
        return owed

    def first_open(self, now: float) -> int | None:
        """The first slot so far that may still start, or that has yet to get its final state."""
        if not self.timetable:
            return None
        for first, last, state in self.open_ranges(int(now)):
            if not is_undecided(state):
                first = max(first, self.timetable.oldest_owed(now, state))
            for slot in self.timetable.slots(first, last):
                return slot
        return None

    def taken_unseen(self, now: float) -> Iterator[int]:
        """The recent slots of which the record knows only that some server has their claim."""
        states = self.record.states
        for first, last, state in states.between(int(now) - HOUR, int(now)):
            if state and state.status == SlotStatus.BEGUN:
                slots = states.slots(first, last, self.timetable)
                yield from (slot for slot in slots if not self.record.running(slot))

    # When to check again

    def next_check(self, now: float, has_alerts: bool) -> float:
        """Returns when a tick must next check this job."""
        record = self.record
        for_alerts = self._next_for_alerts(now) if has_alerts else math.inf
        if not self.job and not record.removed_at:
            return for_alerts  # It is another schedule's, or has an error.
        if record.open_runs or record.set_aside_at or self.first_open(now) is not None:
            return now
        if any(self.taken_unseen(now)):
            return now
        if not self.job and record.lasting_troubles:
            return min(for_alerts, record.removed_at + LONGEST_DEPLOY)
        next_expiry = min((trouble.expires_at for trouble in record.lasting_troubles), default=math.inf)
        if not self.job or not self.job.enabled or not self.timetable:
            return min(for_alerts, next_expiry)
        next_slot = self.timetable.timing.next_after(now) or math.inf
        next_late = self._next_late(self.timetable, now) if has_alerts else math.inf
        return min(
            for_alerts, next_expiry, next_slot, next_late, *self._ends_of_troubles(self.timetable, now)
        )

    def _next_for_alerts(self, now: float) -> float:
        if self.record.has_untold_news:
            return now
        return self.record.alert_at if self.record.alert_at < NEVER else math.inf

    def _next_late(self, timetable: Timetable, now: float) -> float:
        """When the first slot that has not succeeded will have overrun `succeed_within`."""
        limit = timetable.job.succeed_within
        if not limit:
            return math.inf
        for first, last, state in self.record.states.between(self.record.late_through + 1, int(now)):
            if state and state.status not in DONE:
                for slot in timetable.slots(first, last):
                    return max(now, slot + limit)
        return math.inf

    def _ends_of_troubles(self, timetable: Timetable, now: float) -> Iterator[float]:
        """The times at which a trouble may end without any run."""
        troubles = self.record.lasting_troubles
        if self.record.last_success and any(trouble.only_there for trouble in troubles):
            gone_at = (self.server_is_gone_at(trouble.ticked_for) for trouble in troubles)
            yield from (at for at in gone_at if at > now)
        if timetable.spec.all_slots and (failed := self.failed_ranges(now)):
            _, latest = failed[-1]
            yield max(now, latest + timetable.spec.within + MINUTE)

    def ends_gap(self, tick: int) -> bool:
        """Whether this tick has a job that another lacked. A `run` from before that deploy does not count."""
        return self.job is not None and self.job.enabled and 0 < self.record.removed_at <= tick

    def has_left(self, now: float) -> bool:
        """Whether the job has been out of the schedule for so long that no server has it any more."""
        if self.job or self.record.open_runs:
            return False
        return 0 < self.record.removed_at <= now - LONGEST_DEPLOY

    def server_is_gone_at(self, ticked_for: int) -> float:
        """A server that last ticked for that slot counts as gone once it has let the next one go by."""
        if not self.timetable:
            return math.inf
        for next_slot in self.timetable.slots(ticked_for + 1, ticked_for + _LONGEST_PERIOD):
            return next_slot + self.timetable.spec.jitter + GRACE
        return math.inf


def _while_open(timetable: Timetable, slot: int, state: SlotState | None, now: float) -> CurrentState:
    is_in_window = timetable.oldest_owed(now, state) <= slot <= now
    owed_until = timetable.window_end(slot, state) if is_in_window else None
    return CurrentState(state or SlotState(SlotStatus.OWED), owed_until)


def _is_still_on_time(job: Job, slot: int, state: SlotState | None, now: float) -> bool:
    if slot >= tick_of(now):
        return True
    has_waited_since_due = state is not None and state.status == SlotStatus.WAITING and not state.is_late
    return has_waited_since_due and latest_slot(job.timing, now) == slot


def _has_had_its_moment(job: Job, slot: int, now: float) -> bool:
    if job.on_one_server:
        return slot + jitter_of(job, slot) <= now
    # Every server runs the slot in its own minute. A catch-up before that is over would shut them out.
    return slot + job.jitter < tick_of(now)
