"""A job's slot record: the state of each slot, the runs that have begun, and what is wrong with the job.

They are one value, so a slot cannot end without its state, or go wrong without its trouble.
A store that forgets it forgets the starting point too, and then owes nothing.
"""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from cronlock.backend.shapes import NO_REVISION, Revision
from cronlock.slots.states import (
    DONE,
    FAILED,
    FOR_EVER,
    OPEN,
    USED_UP,
    WENT_WRONG,
    Cause,
    Fate,
    State,
    States,
    Stretch,
)
from cronlock.slots.timetable import Terms

_MOST_RUNS = 400
_MOST_TROUBLES = 24
_ENDS_REMEMBERED, _MARK = 12, 6


def is_ahead(slot: int, real_time: float) -> bool:
    """Whether it was run by a trial of a time to come."""
    return slot > real_time + 60


class Begun(NamedTuple):
    """A run that has no result yet, or that died and may be run again."""

    slot: int
    run_id: str = ""
    server: str = "an unknown server"
    trigger: str = "schedule"
    started_at: float = 0
    counts_for_slot: bool = True
    reruns: int = 0
    died: bool = False
    is_slow: bool = False
    # Only history knows of it, so only history will have its result.
    is_foreign: bool = False
    # What the slot was before, in case the command does not begin after all.
    before: State | None = None
    wanted: State | None = None

    @property
    def request(self) -> str | None:
        """The id of the retry that it is for."""
        return self.wanted.reason if self.wanted else None


class Success(NamedTuple):
    slot: int
    at: float
    server: str | None = None


class Trouble(NamedTuple):
    """The latest of its event. Alerts are copied from it, and it is what makes a job count as failing."""

    event: str
    slot: int
    # What follows the job's name, such as "timed out after 5m".
    what: str
    reason: str | None = None
    server: str | None = None
    # A success must end later than this.
    at: float = 0
    # A success on another server says nothing about it.
    only_there: bool = False
    run_id: str = ""
    exit_code: int | None = None
    output: str | None = None
    cause: Cause | None = None
    # The record's revision when it became news. It has none while fewer runs in a row have failed than these.
    number: Revision = NO_REVISION
    in_a_row: int = 1
    alert_after: int = 1
    # The latest slot for which its server ticked.
    ticked_for: int = 0
    # Whether it is about a request, a forced run or a trial, and not about a slot that has come due.
    is_extra: bool = False
    # Each request that goes wrong is told of. This is the latest, after so many others that were not yet.
    request: str | None = None
    untold_requests: int = 0
    # How it ended: recovered, given up or removed. One that cannot last is told.
    ending: str | None = None

    @property
    def kind(self) -> tuple[str, str | None, bool]:
        """A record keeps one of each."""
        return self.event, self.server if self.only_there else None, self.is_extra


class Result(NamedTuple):
    """What one server did about a slot. Applying it twice changes nothing."""

    job: str
    stretch: Stretch
    run_id: str
    # began, succeeded, failed, died, not_begun, noted for a slot that did not run, or given_up by a retry
    kind: str
    state: State | None = None
    trouble: Trouble | None = None
    server: str = "an unknown server"
    trigger: str = "schedule"
    at: float = 0
    counts_for_slot: bool = True
    replaces_success: bool = False
    # False for a success that says nothing about the job's health.
    ends_trouble: bool = True
    # Whether other jobs need this one, so that only the slot itself can make its failure good.
    is_needed: bool = False
    # If the record has another id by now, it has been forgotten, and with it whether the slot has run since.
    record_id: str | None = None
    is_foreign: bool = False


@dataclass(eq=False, repr=False)
class Details:
    """All that version 0.2 does not know."""

    # The revision that these describe. If it is stale, version 0.2 has written since.
    revision: Revision = NO_REVISION
    terms: Terms | None = None
    # The real time at which this release first saw the job, and the first slot that a tick must have seen.
    first_seen: float = 0
    expected_from: int = 0
    # The tick since which the schedule has lacked the job, and when it last began to lack some of its slots.
    gone_at: int = 0
    left_out_at: int = 0
    # The real times at which a server last vouched for the record, and found that the backend had lost it.
    vouched_at: float = 0
    lost_at: float = 0
    # The real time before which its open slots may have run, although it does not say so.
    doubted_at: float = 0
    went_back_at: float = 0
    # For an item, the id of its job with `for_each`.
    group: str | None = None
    # The slots up to this one have been checked against `succeed_within`.
    late_through: int = 0
    # The latest slot that a trouble has called missed.
    missed_through: int = 0
    # For each retry, how many of the slots that it had tried a later one has taken over.
    taken_over: dict[str, int] = field(default_factory=dict)
    runs: list[Begun] = field(default_factory=list)
    # The starts of the ids of the latest runs that have ended.
    ended: str = ""
    last_success: Success | None = None
    troubles: list[Trouble] = field(default_factory=list)
    # The alerts have copied the troubles up to this number, and next have something to do at this time.
    told: Revision = NO_REVISION
    alert_at: float = 0


@dataclass(eq=False, repr=False)
class SlotRecord(Details):
    # A new id says that what was decided under the old one no longer holds.
    id: str = ""
    # The timing as the last tick saw it. Without one, the next tick starts the record afresh.
    timing: str | None = None
    # The starting point, and the time before which every slot has ended.
    since: int = 0
    owed_from: int = 0
    forgotten_through: int = 0
    # `within` and `all`, as version 0.2 keeps them.
    old_window: tuple[float, bool] = (0, False)
    states: States = field(default_factory=States)
    # The slots that a backfill or a retry wants. OWED until it has tried, and then TAKEN. `reason`
    # is the retry's id.
    wanted: States = field(default_factory=States)

    def snapshot(self) -> object:
        """To tell whether anything has changed."""
        return [
            value.entries[:] if type(value) is States else value[:] if type(value) is list else value
            for name, value in vars(self).items()
            if name != "vouched_at"
        ]

    def renew_id(self) -> None:
        self.id = os.urandom(6).hex()

    def doubt(self, real_time: float) -> None:
        self.doubted_at = self.went_back_at = round(real_time, 3)
        self.renew_id()

    def running(self, slot: int) -> Begun | None:
        return next(
            (run for run in self.runs if run.slot == slot and run.counts_for_slot and not run.died), None
        )

    def dead(self, slot: int) -> Begun | None:
        return next((run for run in self.runs if run.slot == slot and run.died), None)

    def has_fate(self, slot: int, fates: set[Fate]) -> bool:
        return (state := self.states.of(slot)) is not None and state.fate in fates

    def is_open(self, slot: int) -> bool:
        return slot >= self.owed_from and ((state := self.states.of(slot)) is None or state.fate in OPEN)

    def has_heard_of(self, run_id: str) -> bool:
        return f"{run_id[:_MARK]} " in self.ended or any(run.run_id == run_id for run in self.runs)

    def begin(self, result: Result, reruns: int = 0) -> None:
        slot = result.stretch[1]
        run = Begun(
            slot, result.run_id, result.server, result.trigger, result.at, result.counts_for_slot, reruns
        )
        run = run._replace(is_foreign=result.is_foreign)
        if run.counts_for_slot:
            run = run._replace(before=self.states.of(slot), wanted=self.wanted.of(slot))
            self.runs = [other for other in self.runs if not (other.died and other.slot == slot)]
            self.take_wanted(result.stretch)
            if result.replaces_success or not self.has_fate(slot, DONE):
                self.states.put(result.stretch, State(Fate.TAKEN))
        self.runs = [*self.runs[-_MOST_RUNS:], run]

    def take_wanted(self, stretch: Stretch) -> None:
        """A retry's mark stays, so that it can tell in the end what became of its slots."""
        if mark := self.wanted.of(stretch[1]):
            self.wanted.put(stretch, State(Fate.TAKEN, mark.reason) if mark.reason else None)

    def clear_wanted(self, request_id: str) -> None:
        self.wanted.change(0, FOR_EVER, lambda mark: None if mark and mark.reason == request_id else mark)
        self.runs = [run for run in self.runs if not (run.died and run.request == request_id)]
        self.taken_over = {each: number for each, number in self.taken_over.items() if each != request_id}

    def mark_done(self, stretch: Stretch, real_time: float) -> None:
        self.states.put(stretch, State(Fate.MARKED_DONE))
        self.take_wanted(stretch)
        self.runs = [run for run in self.runs if not (run.died and run.slot == stretch[1])]
        self._note_success(Success(stretch[1], round(real_time, 3)), leaves_blocked=False)

    def apply(self, result: Result) -> None:
        own = next((run for run in self.runs if run.run_id == result.run_id), None)
        if result.kind == "noted":
            self._note(result)
        elif result.kind == "given_up":
            self.take_wanted(result.stretch)
            self._note(result)
        elif result.kind == "began":
            if not self.has_heard_of(result.run_id):
                self.begin(result)
        elif result.kind == "not_begun":
            if own and not own.died:  # Otherwise it is about to be run again.
                self._take_back(own, result.stretch)
            elif not own and self.has_heard_of(result.run_id):
                self._take_death_back(result)
            elif not own:  # Its "begun" may still be on the way, and must find the record changed.
                self._note_end(result.run_id)
        elif own or not self.has_heard_of(result.run_id):
            self._end(result, own)

    def add_trouble(self, new: Trouble) -> None:
        old = next((each for each in self.troubles if each.kind == new.kind), None)
        if old and new.run_id and old.run_id == new.run_id:
            return
        if old and old.number > self.told and new.request:
            new = new._replace(untold_requests=old.untold_requests + 1)
        elif old and not old.ending and not new.is_extra:
            new = max(new, old, key=lambda each: each.slot)
        # Those of all servers count, because a container has a new name each time.
        in_a_row = (each.in_a_row for each in self.lasting_troubles if each.event == new.event)
        new, success = new._replace(in_a_row=1 + max(in_a_row, default=0)), self.last_success
        is_news = new.in_a_row >= new.alert_after
        new = new._replace(number=self.next_number() if is_news else old.number if old else NO_REVISION)
        if (
            success
            and success.slot > new.slot
            and success.at >= new.at
            and not (new.only_there or new.is_extra)
        ):
            new = self._after_success(new)
        others = [
            each._replace(output=None) if each.only_there else each
            for each in self.troubles
            if each is not old
        ]
        # Only a fleet has many, one for each server.
        self.troubles = [*sorted(others, key=lambda each: not each.only_there)[-_MOST_TROUBLES:], new]

    def end_trouble(self, trouble: Trouble, ending: str) -> None:
        self.troubles[self.troubles.index(trouble)] = trouble._replace(ending=ending)

    def next_number(self) -> Revision:
        return Revision(self.revision + 1)

    @property
    def lasting_troubles(self) -> list[Trouble]:
        return [trouble for trouble in self.troubles if not trouble.ending]

    @property
    def has_untold_news(self) -> bool:
        return any(trouble.ending or trouble.number > self.told for trouble in self.troubles)

    def _note(self, result: Result) -> None:
        slot, state = result.stretch[1], result.state
        self.troubles = [
            each._replace(ticked_for=max(slot, each.ticked_for))
            if each.only_there and each.server == result.server
            else each
            for each in self.troubles
        ]
        old = self.states.of(slot)
        # A runner that comes late may still run a missed slot. If it waited, it would be missed twice.
        reopens = state and state.fate in (Fate.WAITING, Fate.BLOCKED) and self.has_fate(slot, {Fate.MISSED})
        if result.record_id not in (None, self.id) or self.has_fate(slot, USED_UP) or reopens:
            state = None
        elif state and old and state.fate in OPEN:
            state = state.after(old)
        if state:
            self.states.put(result.stretch, state)
            if state.fate in OPEN and slot >= self.since:
                self.owed_from = min(self.owed_from, slot)
        is_blocked_already = old and old.fate == Fate.BLOCKED
        if result.trouble and (result.trouble.run_id or (state and not is_blocked_already)):
            self.add_trouble(result.trouble)

    def _end(self, result: Result, own: Begun | None) -> None:
        slot, has_succeeded = result.stretch[1], result.kind == "succeeded"
        self._note_end(result.run_id)
        counts = result.counts_for_slot and (not own or own.counts_for_slot)
        # A success that comes late also spares the slot a rerun.
        is_spared = counts and has_succeeded
        self.runs = [
            run for run in self.runs if run is not own and not (is_spared and run.died and run.slot == slot)
        ]
        if own and counts and result.kind == "died":
            self.runs.append(own._replace(died=True))
        if counts and (has_succeeded or result.replaces_success or not self.has_fate(slot, DONE)):
            self.states.put(result.stretch, State(result.kind))
            if result.stretch[0] <= self.owed_from <= slot:
                self.owed_from = slot + 1
        if is_spared:
            self.take_wanted(result.stretch)
        if result.trouble:
            self.add_trouble(result.trouble)
        if has_succeeded and result.ends_trouble:
            self._note_success(Success(slot, result.at, result.server), result.is_needed and not counts)

    def _note_success(self, success: Success, leaves_blocked: bool) -> None:
        def is_followed(trouble: Trouble) -> bool:
            is_there = not trouble.only_there or success.server in (None, trouble.server)
            blocks = leaves_blocked and self.has_fate(trouble.slot, WENT_WRONG)
            is_later = trouble.is_extra or success.slot >= trouble.slot
            return is_there and not blocks and is_later and success.at >= trouble.at

        if not is_ahead(success.slot, success.at):
            self.last_success = max(success, self.last_success or success, key=lambda each: each[:2])
        self.troubles = [self._after_success(each) if is_followed(each) else each for each in self.troubles]

    def _after_success(self, trouble: Trouble) -> Trouble:
        """Where every slot counts, a failure lasts until its own slot is made good."""
        terms, latest = self.terms, max(trouble.slot, self.last_success.slot if self.last_success else 0)
        counts = terms and terms.all and trouble.event in ("failed", "died") and not trouble.is_extra
        lasts = terms and counts and self.failed_since(min(trouble.slot, int(latest - terms.within)))
        return trouble._replace(in_a_row=0, ending=trouble.ending or (None if lasts else "recovered"))

    def failed_since(self, oldest: int) -> list[Stretch]:
        stretches = self.states.between(oldest, FOR_EVER)
        return [(a, b) for a, b, state in stretches if state and state.fate in FAILED]

    def _note_end(self, run_id: str) -> None:
        self.ended = f"{self.ended}{run_id[:_MARK]} "[-_ENDS_REMEMBERED * (_MARK + 1) :]

    def _take_death_back(self, result: Result) -> None:
        """Its runner was taken for dead before the command began, and lived to say so."""
        slot, is_first_try = result.stretch[1], result.trigger in ("schedule", "catch_up")
        is_its_death = any(each.run_id == result.run_id for each in self.lasting_troubles)
        can_catch_up = is_first_try and self.terms and self.terms.is_owed_unseen
        if can_catch_up and is_its_death and self.has_fate(slot, {Fate.DIED}):
            self.states.put(result.stretch, None)
            self.owed_from = max(self.since, min(self.owed_from, slot))

    def _take_back(self, run: Begun, stretch: Stretch) -> None:
        self.runs.remove(run)
        if run.reruns:
            self.runs.append(run._replace(run_id="", reruns=run.reruns - 1, died=True))
        if run.wanted:
            self.wanted.put(stretch, run.wanted)
        if run.counts_for_slot and self.has_fate(run.slot, {Fate.TAKEN}) and not self.running(run.slot):
            self.states.put(stretch, run.before)
            if not run.wanted:
                self.owed_from = max(self.since, min(self.owed_from, run.slot))
