"""What a new time does to a job that is due once a day, week, month, quarter or year.

Such a job bills the day, or backs up the week, whatever its hour. So it is the period that must have one
run. This module only compares two timetables. `reconcile/moves.py` acts on what it finds.
"""

from datetime import date, datetime, time, timedelta
from enum import StrEnum
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from cronlock.calendar.timing import Timing
from cronlock.slots.timetable import Timetable

# So many slots in a row show how often a timing is due.
_SLOTS_TO_COMPARE = 14
# With a new time zone, a period's two slots can be more than a day apart.
_NEIGHBOURS = 2


class Unit(StrEnum):
    """The longest comes first."""

    YEAR = "year"
    QUARTER = "quarter"
    MONTH = "month"
    WEEK = "week"
    DAY = "day"


_MONTHS_IN = {Unit.YEAR: 12, Unit.QUARTER: 3, Unit.MONTH: 1}


class Period(NamedTuple):
    """It goes by the calendar of the job's time zone. A week begins on Monday."""

    unit: Unit
    first_day: date

    def start(self, timing: Timing) -> int:
        return int(datetime.combine(self.first_day, time(), timing.zone.rules).timestamp())

    def end(self, timing: Timing) -> int:
        """Its last second."""
        days = {Unit.DAY: 1, Unit.WEEK: 7}.get(self.unit) or 31 * _MONTHS_IN[self.unit]
        following = _period_of_day(self.unit, self.first_day + timedelta(days=days))
        return following.start(timing) - 1


class MovedSlot(NamedTuple):
    """A period whose slot has another time after an edit."""

    period: Period
    old_slot: int
    new_slot: int
    edit_time: int

    @property
    def would_run_twice(self) -> bool:
        return self.old_slot < self.edit_time <= self.new_slot

    @property
    def would_not_run(self) -> bool:
        return self.new_slot < self.edit_time <= self.old_slot


def moved_slots(old: Timetable, new: Timetable, edit_time: int) -> list[MovedSlot]:
    """Of the periods around an edit, oldest first. None unless both timings have one slot in such a period.

    It says what the timings alone would do. Ticks prevent that if `new.counts_periods`.
    """
    unit = _unit_of(old.timing, edit_time)
    if unit is None or unit != _unit_of(new.timing, edit_time):
        return []
    old_slots = _slots_around(old, unit, edit_time)
    moved = []
    for period, new_slot in _slots_around(new, unit, edit_time).items():
        if period in old_slots and old_slots[period] != new_slot:
            moved.append(MovedSlot(period, old_slots[period], new_slot, edit_time))
    return moved


def _unit_of(timing: Timing, instant: int) -> Unit | None:
    """The longest period in which it never has two slots. Holidays do not count."""
    days: list[date] = []
    for slot in islice(timing.unskipped.after(instant), _SLOTS_TO_COMPARE):
        day = timing.zone.local(slot).date()
        if day in days:
            return None
        days.append(day)
    if len(days) < 2:
        return None
    return next(unit for unit in Unit if _are_in_different_periods(days, unit))


def _are_in_different_periods(days: list[date], unit: Unit) -> bool:
    return all(_period_of_day(unit, day) != _period_of_day(unit, later) for day, later in pairwise(days))


def _slots_around(timetable: Timetable, unit: Unit, instant: int) -> dict[Period, int]:
    timing = timetable.timing
    slots = [*timing.latest(instant - 1, _NEIGHBOURS), *islice(timing.after(instant - 1), _NEIGHBOURS)]
    return {_period_of(unit, timing, slot): slot for slot in slots if timetable.has(slot)}


def _period_of(unit: Unit, timing: Timing, slot: int) -> Period:
    return _period_of_day(unit, timing.zone.local(slot).date())


@lru_cache(maxsize=4096)  # After an edit of many jobs, each asks about the same days.
def _period_of_day(unit: Unit, day: date) -> Period:
    if unit == Unit.DAY:
        return Period(unit, day)
    if unit == Unit.WEEK:
        return Period(unit, day - timedelta(days=day.weekday()))
    month = day.month - (day.month - 1) % _MONTHS_IN[unit]
    return Period(unit, date(day.year, month, 1))
