"""The one account of a job's slots: what became of each, which are owed, and when to look again.

Ticks, commands, alerts and pages all ask here, and only word the answer.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from cronlock.backend.shapes import NEVER
from cronlock.calendar.timing import MINUTE
from cronlock.schedule.filters import filtered_at, previous_slot
from cronlock.schedule.job import Job
from cronlock.schedule.need_key import Need
from cronlock.slots.record import Begun, SlotRecord
from cronlock.slots.rules import Due, due_for
from cronlock.slots.states import (
    DONE,
    FOR_EVER,
    MISSED,
    ON_PURPOSE,
    OPEN,
    RAN,
    WENT_WRONG,
    Cause,
    Fate,
    State,
)
from cronlock.slots.timetable import Timetable, jitter_of, latest_slot, tick_of

# Servers may hold two schedules for a while. After this long, one that no server has offered is gone.
LEFT_AFTER = 10 * MINUTE
_UNDER_WAY = {Fate.RUNNING, Fate.OWED, Fate.WAITING}
FATES_IN_WORDS: dict[str, str] = {
    Fate.FAILED: "failed",
    Fate.NOT_STARTED: "could not start",
    Fate.DIED: "died",
    Fate.MISSED: "was missed",
    Fate.DOUBTED: "was missed",
    Fate.BLOCKED: "is blocked",
    Fate.UNKNOWN: "never had that slot",
    Fate.PAUSED: "was paused",
    Fate.RUNNING: "is still running",
    **dict.fromkeys(ON_PURPOSE - {Fate.PAUSED}, "was skipped"),
}


class Answer(NamedTuple):
    """What became of a slot."""

    state: State
    # If a tick may still start it, when its window closes.
    owed_until: float | None = None

    @property
    def fate(self) -> str:
        return self.state.fate

    @property
    def has_ended(self) -> bool:
        return self.owed_until is None and self.fate not in _UNDER_WAY

    @property
    def is_at_rest(self) -> bool:
        """It has ended, or only a person can get it going."""
        return self.has_ended or self.fate in (Fate.PAUSED, Fate.BLOCKED, Fate.NEEDS_HELD)

    @property
    def is_missed(self) -> bool:
        return self.has_ended and self.fate in MISSED

    @property
    def can_be_repaired(self) -> bool:
        """It went wrong, and nothing will start it by itself."""
        return self.has_ended and self.fate in WENT_WRONG


@dataclass(eq=False, repr=False)
class Account:
    name: str
    id: str
    # None if this schedule lacks the job. Its timetable then comes from the record, if at all.
    job: Job | None
    timetable: Timetable | None
    record: SlotRecord
    needs: list["Account"] = field(default_factory=list)

    def fate(self, slot: int, now: float) -> Answer:
        record, table = self.record, self.timetable
        state = record.states.of(slot)
        if record.running(slot):
            return Answer(State(Fate.RUNNING))
        if state and state.fate in RAN:
            is_rerun = table and (dead := record.dead(slot)) and self.will_rerun(dead, now)
            return Answer(state, table.window_end(slot, state) if table and is_rerun else None)
        if state and state.fate == Fate.LEFT_OUT:
            return Answer(state._replace(fate=Fate.WAITING), record.left_out_at + LEFT_AFTER)
        if table and (excluded := filtered_at(table.job, slot)):
            return Answer(State(Fate.FILTERED, excluded[1]))
        if table and record.timing and record.is_open(slot):
            if table.oldest_owed(now, state) <= slot <= now:
                return Answer(state or State(Fate.OWED), table.window_end(slot, state))
            return Answer(state or State(Fate.OWED))
        if not state or state.fate == Fate.NOT_OWED:
            is_disabled = self.job and not self.job.enabled
            return Answer(
                State(Fate.FILTERED, "it has 'enabled: false'") if is_disabled else State(Fate.UNKNOWN)
            )
        return Answer(State(Fate.MISSED, "its window closed") if state.fate == Fate.WAITING else state)

    def unmet_need(self, slot: int, now: float, retry: str | None = None) -> State | None:
        """What the jobs that it needs make of this slot. None if they let it start."""
        found: dict[str, State] = {}
        for name in self.job.empty_needs if self.job else ():
            found[Fate.BLOCKED] = State(Fate.BLOCKED, f"it needs {name}, which has no items", "needs")
        for needed, its_slot, answer in self.unmet(slot, now, retry):
            state = _behind(needed, answer, its_slot or slot)
            found.setdefault(state.fate, state)
        return found.get(Fate.BLOCKED) or found.get(Fate.NEEDS_HELD) or found.get(Fate.WAITING)

    def first_unmet(self, slot: int, now: float) -> tuple["Account", int] | None:
        """The needed job and slot that hold this one up, and of those one that has gone wrong."""
        unmet = sorted(self.unmet(slot, now), key=lambda each: not each[2].has_ended)
        return next(((needed, its_slot) for needed, its_slot, _ in unmet if its_slot), None)

    def unmet(
        self, slot: int, now: float, retry: str | None = None
    ) -> Iterator[tuple["Account", int | None, Answer]]:
        """Each needed slot that holds this one up. Within a `retry`, so does one that it has yet to run."""
        has_had_slot: dict[str, bool] = {}
        first_items: dict[str, tuple[Account, int | None, Answer]] = {}
        for needed in self.needs if (job := self.job) else ():
            need = job.need_of(needed.name) if job else Need(needed.name)
            for its_slot in needed.slots_needed(
                slot, previous_slot(job, slot) if job and need.slots == "all" else None
            ):
                answer = needed.fate(its_slot, now) if its_slot else Answer(State(Fate.UNKNOWN))
                if retry and its_slot and needed.record.wanted.of(its_slot) == State(Fate.OWED, retry):
                    answer = Answer(State(Fate.OWED))
                if need.group:  # An item that was added after that slot is not waited for.
                    has_had_slot[need.group] = (
                        has_had_slot.get(need.group, False) or answer.fate != Fate.UNKNOWN
                    )
                    first_items.setdefault(need.group, (needed, its_slot, answer))
                is_unknown = answer.fate == Fate.UNKNOWN
                is_met = (
                    bool(need.group)
                    if is_unknown
                    else answer.fate in DONE or (need.outcome == "any" and answer.is_at_rest)
                )
                if not is_met:
                    yield needed, its_slot, answer
        yield from (first_items[group] for group, has_had in has_had_slot.items() if not has_had)

    def slots_needed(self, slot: int, after: int | None) -> Iterator[int | None]:
        """The latest at or before that one and, with `after`, the others since then that may be unmet."""
        table, record = self.timetable, self.record
        latest = latest_slot(table.timing, slot) if table else None
        if not table or after is None or not any(table.slots(after + 1, slot)):
            yield latest
            return
        for first, last, state in record.states.between(after + 1, slot):
            is_done = state and state.fate in DONE and not record.wanted.entries
            yield from islice(table.slots(first, last), 1 if is_done else None)

    def left_out(self) -> Iterator[int]:
        """The slots that were owed under another schedule, and that this one lacks."""
        entries = self.record.states.entries if self.record.left_out_at else ()
        return (
            slot
            for first, last, state in entries
            if state.fate == Fate.LEFT_OUT
            for slot in range(first, last + 1)
        )

    def count_owed(self, now: float) -> int:
        stretches = self.owed_stretches(now)
        never_begun = (
            sum(self.timetable.count_slots(first, last) for first, last, _ in stretches)
            if self.timetable
            else 0
        )
        return (
            never_begun
            + sum(self.will_rerun(run, now) for run in self.record.runs)
            + len(list(self.left_out()))
        )

    def count_missed(self, now: float, among: int) -> int:
        """Among that many of the latest slots."""
        if not (table := self.timetable) or not (latest := table.timing.latest(now, among)):
            return 0
        found = 0
        for first, last, state in self.record.states.between(latest[0] * (len(latest) == among), int(now)):
            if state and state.fate in MISSED:
                slots = list(table.slots(first, last)) or [last] * (
                    first == last
                )  # One that an edit took away.
                found += sum(self.fate(slot, now).is_missed for slot in slots)
        return found

    def open_stretches(self, last: int = FOR_EVER) -> Iterator[tuple[int, int, State | None]]:
        stretches = self.record.states.between(self.record.owed_from, last) if self.record.timing else ()
        return ((first, end, state) for first, end, state in stretches if not state or state.fate in OPEN)

    def owed_stretches(self, now: float) -> Iterator[tuple[int, int, State | None]]:
        if (table := self.timetable) and self.job and self.job.enabled:
            for first, last, state in self.open_stretches(int(now)):
                # Where each server runs the job, the one that met the backfill waits for it by itself.
                is_one_servers_own = state and state.waits_for == "backfill" and not self.job.on_one_server
                if (first := max(first, table.oldest_owed(now, state))) <= last and not is_one_servers_own:
                    yield first, last, state

    def owed(self, now: float, after: float = 0) -> Iterator[Due]:
        """The slots that a tick may start, oldest first, and lazily: there may be very many."""
        if not (job := self.job) or not (table := self.timetable) or not job.enabled or after > now:
            return iter(())
        dead = sorted(run for run in self.record.runs if run.slot > after and self.will_rerun(run, now))
        never_begun = (
            _owed_as(job, slot, state, self.record.wanted.of(slot), now)
            for first, last, state in self.owed_stretches(now)
            for slot in table.slots(max(first, int(after) + 1), last)
            if state or _has_had_its_moment(job, slot, now)
        )
        reruns = (due_for(job, run.slot, "rerun", replaces=run.run_id) for run in dead)
        return heapq.merge(reruns, never_begun, key=lambda due: due.slot)

    def will_rerun(self, run: Begun, now: float) -> bool:
        table, state = self.timetable, self.record.states.of(run.slot)
        if (
            not table
            or not run.died
            or run.reruns >= table.terms.reruns
            or not state
            or state.fate != Fate.DIED
        ):
            return False
        return bool(run.request) or run.slot >= max(self.record.since, table.oldest_owed(now, state))

    def first_open(self, now: float) -> int | None:
        """The first slot so far that has not ended."""
        if table := self.timetable:
            for first, last, state in self.open_stretches(int(now)):
                is_undecided = not state or state.fate == Fate.WAITING
                for slot in table.slots(
                    first if is_undecided else max(first, table.oldest_owed(now, state)), last
                ):
                    return slot
        return None

    def failed_slots(self, now: float) -> list[tuple[int, int]]:
        """The stretches that keep a job with `slots: all` failing."""
        return self.record.failed_since(self.timetable.oldest_owed(now, None)) if self.timetable else []

    def next_look(self, now: float, has_alerts: bool) -> float:
        """Until then, no tick has anything to do for this job. Whatever is open means: look again."""
        record, table, job = self.record, self.timetable, self.job
        alert_at = (
            now if record.has_untold_news else math.inf if record.alert_at >= NEVER else record.alert_at
        )
        times = [alert_at if has_alerts else math.inf]
        if not job and not record.gone_at:  # It is another schedule's, or has an error.
            return times[0]
        if record.runs or record.left_out_at or self.first_open(now) is not None:
            return now
        if not job and record.lasting_troubles:
            times.append(record.gone_at + LEFT_AFTER)
        elif table and job and job.enabled:
            times.append(table.timing.next_after(now) or math.inf)
            if job.succeed_within and has_alerts:
                stretches = record.states.between(record.late_through + 1, int(now))
                unmet = (
                    slot
                    for a, b, state in stretches
                    if state and state.fate not in DONE
                    for slot in table.slots(a, b)
                )
                times.append(max(now, next(unmet, math.inf) + job.succeed_within))
            if any(trouble.only_there for trouble in record.lasting_troubles) and record.last_success:
                times += [
                    at
                    for each in record.lasting_troubles
                    if (at := self.server_is_gone_at(each.ticked_for)) > now
                ]
            if table.terms.all and (failed := self.failed_slots(now)):
                times.append(max(now, failed[-1][1] + table.terms.within + MINUTE))
        return min(times)

    def has_left(self, now: float) -> bool:
        """Whether the job has been out of the schedule for so long that no server has it any more."""
        return not self.job and 0 < self.record.gone_at <= now - LEFT_AFTER and not self.record.runs

    def server_is_gone_at(self, ticked_for: int) -> float:
        """A server that lets the slot after this one go by no longer counts."""
        table = self.timetable
        next_slot = table and next(table.slots(ticked_for + 1, ticked_for + 400 * 86400), None)
        return next_slot + table.terms.jitter + 2 * MINUTE if table and next_slot else math.inf


def _behind(needed: Account, answer: Answer, its_slot: int) -> State:
    cause = Cause(needed.name, answer.fate, slot=its_slot)
    if further := answer.state.cause:
        known = (each.cause.slot for each in needed.record.troubles if each.cause and each.slot == its_slot)
        cause = further._replace(is_direct=False, slot=next(known, its_slot))
    # One that is held back, and has `catch_up`, runs as soon as it is let.
    if not answer.has_ended and answer.fate not in (Fate.BLOCKED, Fate.NEEDS_HELD):
        return State(
            Fate.WAITING, f"it needs {needed.name}, which has not succeeded yet", "needs", cause=cause
        )
    reason = f"it needs {needed.name}, which {FATES_IN_WORDS.get(answer.fate, 'did not succeed')}"
    return State(Fate.NEEDS_HELD if answer.fate in ON_PURPOSE else Fate.BLOCKED, reason, "needs", cause=cause)


def _owed_as(job: Job, slot: int, state: State | None, mark: State | None, now: float) -> Due:
    has_waited_since_due = state and state.fate == Fate.WAITING and not state.is_late
    is_on_time = slot >= tick_of(now) or (has_waited_since_due and latest_slot(job.timing, now) == slot)
    due = due_for(job, slot, "catch_up" if job.catch_up and not is_on_time else "freed")
    if mark and mark.reason and mark.fate == Fate.OWED:  # It is owed anyway, and a retry wants it too.
        return due._replace(rules=due.rules._replace(trigger="retry"), for_retry=mark.reason)
    if state and state.waits_for == "backfill" and not due.rules.waits_for_lease:
        return due._replace(rules=due.rules._replace(if_lease_is_busy="wait"))
    return due


def _has_had_its_moment(job: Job, slot: int, now: float) -> bool:
    if job.on_one_server:
        return slot + jitter_of(job, slot) <= now
    # Every server runs the slot in its own minute. A catch-up before that is over would shut them out.
    return slot + job.jitter < tick_of(now)
