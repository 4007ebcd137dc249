"""A job's slot record: the state of each slot, the runs that are open, and what is wrong with the job.

They are one stored value, so a slot cannot end without its state, or go wrong without its trouble.
A store that forgets it forgets the starting point too, and then owes nothing.
"""

import os
from collections.abc import Container
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

from cronlock.backend.shapes import NO_REVISION, Revision, stored_as
from cronlock.calendar.slot_map import END_OF_TIME, SlotRange
from cronlock.slots.slot_table import SlotTable
from cronlock.slots.states import FAILED, NOT_OWED, OPEN, TRIED, Mark, SlotState
from cronlock.slots.timetable import TimetableSpec
from cronlock.slots.trouble import Trouble

_ENDS_REMEMBERED = 12
_SHORT_ID_OF_0_3 = 6
_SHORT_ID = 10


@stored_as(is_from_history="is_foreign", state_before="before", mark="wanted")
class OpenRun(NamedTuple):
    """A run that has no result yet, or that died and may be run again."""

    slot: int
    run_id: str = ""
    server: str = "an unknown server"
    trigger: str = "schedule"
    started_at: float = 0
    counts_for_slot: bool = True
    # How many runs of this slot had died before it.
    reruns: int = 0
    died: bool = False
    # Whether it has outlasted `warn_after`.
    is_slow: bool = False
    # Whether it was found in history, so that only history will have its result.
    is_from_history: bool = False
    # What the slot had before, in case the command does not begin after all.
    state_before: SlotState | None = None
    mark: Mark | None = None
    params: dict[str, str] | None = None
    # Its runner's process, by which its own server can tell that it has ended.
    runner: str = ""

    @property
    def retry_id(self) -> str | None:
        return self.mark.retry_id if self.mark else None


class SilentRun(NamedTuple):
    """A run that counts as dead, and may still be running. The first fields are those of `OpenRun`."""

    slot: int
    run_id: str = ""
    server: str = "an unknown server"
    trigger: str = "schedule"
    started_at: float = 0
    counts_for_slot: bool = True
    runner: str = ""
    # The real time at which a tick found it silent. It is 0 while its runner is heard from again.
    silent_since: float = 0

    @classmethod
    def of(cls, run: OpenRun) -> "SilentRun":
        return cls(
            run.slot, run.run_id, run.server, run.trigger, run.started_at, run.counts_for_slot, run.runner
        )


class Success(NamedTuple):
    slot: int
    at: float
    # None for a slot that was marked as done.
    server: str | None = None


# Those with None are left to `stored.py`.
@stored_as(
    spec="terms",
    removed_at="gone_at",
    set_aside_at="left_out_at",
    open_runs="runs",
    recent_ends="ended",
    alerted_through="told",
    rolled_back_at="went_back_at",
    unsettled_rollback="doubted_at",
    id=None,
    timing=None,
    since=None,
    owed_from=None,
    states=None,
    marks=None,
)
@dataclass(repr=False)
class SlotRecord:
    """Whoever wants to change one changes a `copy`."""

    # The schedule, as the last tick had it.

    # Without a timing, the next tick starts the record afresh.
    timing: str | None = None
    spec: TimetableSpec | None = None
    # For an item, the id of its job with `for_each`.
    group: str | None = None
    # The real time at which a tick first saw the job, and the first slot that a tick must have seen.
    first_seen: float = 0
    expected_from: int = 0
    # The tick since which the job is disabled or not in the file, and the one at which it last came back.
    removed_at: int = 0
    returned_at: int = 0
    # When an edit last set slots aside.
    set_aside_at: int = 0
    # A slot that is held back for its period, until that has been told.
    untold_hold: int = 0

    # The slots and their runs.

    # The starting point: no earlier slot is owed.
    since: int = 0
    # Every slot before this time has ended.
    owed_from: int = 0
    # The states up to this slot have been dropped, to keep the record small.
    forgotten_through: int = 0
    states: SlotTable[SlotState] = field(default_factory=lambda: SlotTable(no_slot=NOT_OWED))
    marks: SlotTable[Mark] = field(default_factory=SlotTable)
    # The real time at which a person last marked slots.
    marked_at: float = 0
    # Only 0.3.0 adds to this: for each retry, how many of its marks a later one has taken away.
    taken_over: dict[str, int] = field(default_factory=dict)
    open_runs: list[OpenRun] = field(default_factory=list)
    # The short ids of the latest runs that have ended, each followed by a space.
    recent_ends: str = ""
    # The latest runs that have only gone silent, and whose results may still come. With each short
    # id goes its slot, or 0 once another run has begun for that.
    silent_runs: dict[str, int] = field(default_factory=dict)
    # Those of them that are not known to have ended.
    may_still_run: list[SilentRun] = field(default_factory=list)
    last_success: Success | None = None

    # What is wrong, and how much of that the alerts know.

    troubles: list[Trouble] = field(default_factory=list)
    # The slots up to this one have been checked against `succeed_within`.
    late_through: int = 0
    # The latest slot that a trouble has called missed.
    missed_through: int = 0
    # The alerts have copied the troubles up to this number, and next have something to do at this time.
    alerted_through: Revision = NO_REVISION
    alert_at: float = 0

    # What shows that the backend has forgotten the record, or has gone back to an older copy of it.

    # A new id says that what was decided under the old one no longer holds.
    id: str = ""
    # It grows with each write.
    revision: Revision = NO_REVISION
    # The backend's latest `restored_at` after which a server has vouched for it, or put it in doubt.
    restore_settled: int = 0
    # The real times at which a server found that the backend had forgotten it, and had gone back.
    lost_at: float = 0
    rolled_back_at: float = 0
    # The copy to which it went back was made before this time.
    copy_is_before: float = 0
    # The time of that rollback, until the slots that were open then have been ended.
    unsettled_rollback: float = 0

    def copy(self) -> "SlotRecord":
        other = copy(self)
        other.states = self.states.copy()
        other.marks = self.marks.copy()
        other.taken_over = dict(self.taken_over)
        other.silent_runs = dict(self.silent_runs)
        other.may_still_run = list(self.may_still_run)
        other.open_runs = list(self.open_runs)
        other.troubles = list(self.troubles)
        return other

    def renew_id(self) -> None:
        self.id = os.urandom(6).hex()

    def next_revision(self) -> Revision:
        return Revision(self.revision + 1)

    # Slots

    def has_status(self, slot: int, statuses: Container[str]) -> bool:
        state = self.states.at(slot)
        return state is not None and state.status in statuses

    def is_open(self, slot: int) -> bool:
        """Whether the slot has neither begun nor ended."""
        state = self.states.at(slot)
        return slot >= self.owed_from and (state is None or state.status in OPEN)

    def failed_since(self, oldest: int) -> list[SlotRange]:
        ranges = self.states.between(oldest, END_OF_TIME)
        return [(first, last) for first, last, state in ranges if state and state.status in FAILED]

    def set_state(self, slot_range: SlotRange, state: SlotState | None) -> None:
        """Of the one slot at the end of that range."""
        self.states.put(slot_range, state.for_any_slot() if state else None)

    def reopen(self, slot: int) -> None:
        """Moves `owed_from` back to this slot, but never before the starting point."""
        self.owed_from = max(self.since, min(self.owed_from, slot))

    def use_up_mark(self, slot_range: SlotRange) -> None:
        """A backfill's mark goes. A retry's stays as tried, so that it can tell how its slots ended."""
        _, slot = slot_range
        mark = self.marks.at(slot)
        if mark:
            self.marks.put(slot_range, Mark(TRIED, mark.retry_id) if mark.retry_id else None)

    def is_tried(self, slot: int) -> bool:
        """Whether a retry has marked the slot, and is through with it."""
        mark = self.marks.at(slot)
        return mark is not None and not mark.is_pending and not self.running(slot)

    def params_for(self, slot: int) -> dict[str, str] | None:
        """Those with which a person wants the slot to run, or else those of its run that is open."""
        mark = self.marks.at(slot)
        if mark and mark.is_pending:
            return mark.params
        run = self.running(slot) or self.dead(slot)
        return run.params if run else None

    # Runs

    def open_run(self, run_id: str) -> OpenRun | None:
        return next((run for run in self.open_runs if run.run_id == run_id), None)

    @property
    def live_runs(self) -> list[OpenRun]:
        return [run for run in self.open_runs if not run.died]

    def awaited_retry(self, slot: int) -> str | None:
        """The id of the retry that has marked this slot, and has not tried it yet."""
        mark = self.marks.at(slot)
        return mark.retry_id if mark and mark.is_pending else None

    def running(self, slot: int) -> OpenRun | None:
        return next((run for run in self.live_runs if run.slot == slot and run.counts_for_slot), None)

    def dead(self, slot: int) -> OpenRun | None:
        return next((run for run in self.open_runs if run.slot == slot and run.died), None)

    def remember_end(self, run_id: str) -> None:
        self.silent_runs.pop(_short(run_id), None)
        self.may_still_run = [run for run in self.may_still_run if run.run_id != run_id]
        ends = [*self.recent_ends.split(), _short(run_id)]
        self.recent_ends = "".join(f"{end} " for end in ends[-_ENDS_REMEMBERED:])

    def has_ended(self, run_id: str) -> bool:
        ends = self.recent_ends.split()
        return _short(run_id) in ends or run_id[:_SHORT_ID_OF_0_3] in ends

    def remember_silence(self, run_id: str, slot: int) -> None:
        self.silent_runs[_short(run_id)] = slot
        self.silent_runs = dict(list(self.silent_runs.items())[-_ENDS_REMEMBERED:])

    def remember_that_it_may_still_run(self, run: OpenRun) -> None:
        self.may_still_run = [*self.may_still_run, SilentRun.of(run)][-_ENDS_REMEMBERED:]

    def has_gone_silent(self, run_id: str) -> bool:
        """Whether it counts as dead only for want of a heartbeat."""
        return _short(run_id) in self.silent_runs

    def is_last_run_and_silent(self, run_id: str, slot: int) -> bool:
        return self.silent_runs.get(_short(run_id)) == slot

    def supersede_runs(self, slot: int) -> None:
        """Another run has begun for that slot, or has made it good. It is not run again for earlier ones."""
        self.open_runs = [run for run in self.open_runs if not (run.died and run.slot == slot)]
        self.silent_runs = {each: 0 if its == slot else its for each, its in self.silent_runs.items()}

    def has_heard_of(self, run_id: str) -> bool:
        return self.has_ended(run_id) or self.has_gone_silent(run_id) or self.open_run(run_id) is not None

    # Troubles

    @property
    def lasting_troubles(self) -> list[Trouble]:
        return [trouble for trouble in self.troubles if not trouble.ending]

    @property
    def has_untold_news(self) -> bool:
        return any(trouble.ending or trouble.number > self.alerted_through for trouble in self.troubles)


def _short(run_id: str) -> str:
    """With only six characters, one run in a million would pass for an earlier one, and lose its result.

    Those six come last, where 0.3.0 looks for them.
    """
    return run_id[_SHORT_ID_OF_0_3:_SHORT_ID] + run_id[:_SHORT_ID_OF_0_3]
