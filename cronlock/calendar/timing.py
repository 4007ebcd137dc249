"""The instants at which a job is due. Clock changes follow Debian's cron."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple, Self

from cronlock.calendar.zones import Zone
from cronlock.text import listed

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EPOCH = date(1970, 1, 1)
# The rarest day that comes at all, such as a fifth Monday in February, comes within 40 years.
_HORIZON_DAYS = 41 * 366
_HORIZON = _HORIZON_DAYS * DAY
# Python's dates end with the year 9999, and a search looks up to two horizons ahead.
_LAST_SEARCH = (date(9900, 1, 1) - EPOCH).days * DAY
_NO_END = 2**62

# Whether a timing has slots on a day.
DayRule = Callable[[date], bool]


class DateRange(NamedTuple):
    """The days of `dates`, with both ends. None is an open end."""

    first: date | None
    last: date | None

    def holds(self, day: date) -> bool:
        return (self.first or day) <= day <= (self.last or day)

    def in_words(self) -> str:
        ends = []
        if self.first:
            ends.append(f"from {self.first}")
        if self.last:
            ends.append(f"until {self.last}")
        return " ".join(ends)

    def __str__(self) -> str:
        return f"{self.first or ''}..{self.last or ''}"


def is_last_of_month(day: date) -> bool:
    return (day + timedelta(days=1)).day == 1


def weekday(day: date) -> int:
    """Sunday is 0, as in cron."""
    return day.isoweekday() % 7


def ever_comes(rule: DayRule) -> bool:
    """Whether there is any day that the rule accepts."""
    return _first_day(rule, 0) < _HORIZON_DAYS


class Timing(ABC):
    """When a job is due. A slot is one such instant, in whole seconds since the epoch."""

    is_once = False

    def __init__(self, text: str, zone: Zone, on_day: DayRule) -> None:
        self._text = text
        self.zone = zone
        self._on_day = on_day
        self._warnings: tuple[str, ...] = ()
        # The dates on which it has no slot, in words.
        self.skipped: tuple[str, ...] = ()
        # The only days on which it has slots, and the instants at which those begin and are over.
        self.dates: DateRange | None = None
        self._begins_at = 0
        self._ends_at = _NO_END
        # The timing that it was made from by skipping days, and by limiting it to `dates`.
        self.unskipped: Timing = self

    @property
    def text(self) -> str:
        """The timing as it is stored, to tell when a job's has changed. Keep its spelling as it is."""
        return self._text + self._exceptions()

    @property
    @abstractmethod
    def _slots_a_day(self) -> float:
        """How many slots there are on a day on which it runs."""

    @property
    @abstractmethod
    def under_a_minute(self) -> bool:
        """Whether slots can fall inside a minute, not only at its start."""

    @abstractmethod
    def _slots_at_offset(self, start: int, end: int, offset: int) -> Iterator[int]:
        """`slots`, for a period in which the zone's offset does not change."""

    @abstractmethod
    def _count_at_offset(self, start: int, end: int, offset: int) -> int:
        """`count`, for such a period."""

    def in_words(self, most_dates: int | None = None) -> str:
        """The timing for people. If it skips more than `most_dates`, they are not listed."""
        return self._rule_in_words() + self._exceptions(most_dates)

    def _rule_in_words(self) -> str:
        return self._text

    def _exceptions(self, most_dates: int | None = None) -> str:
        limits = f", {self.dates.in_words()}" if self.dates else ""
        if not self.skipped:
            return limits
        if most_dates is not None and len(self.skipped) > most_dates:
            return f"{limits}, except some dates"
        return f"{limits}, except {listed(self.skipped)}"

    def only_on(self, dates: DateRange) -> Self:
        """A copy without the slots before and after those days."""
        result = copy(self)
        result.dates = dates
        if dates.first:
            result._begins_at = _start_of(dates.first, self.zone)
        if dates.last:
            result._ends_at = _start_of(dates.last + timedelta(days=1), self.zone)
        return result

    def except_on(self, skips: DayRule, words: tuple[str, ...]) -> Self:
        """A copy without the slots on those days."""
        on_day = self._on_day
        result = copy(self)
        result._on_day = lambda day: on_day(day) and not skips(day)
        result.skipped = words
        return result

    def ever_comes(self) -> bool:
        return ever_comes(self._on_day)

    def has_more_slots(self, limit: int, seconds: float) -> bool:
        """Whether a period of this length holds more than `limit` slots, on average."""
        if_every_day = self._slots_a_day * seconds / DAY
        if if_every_day <= limit:
            return False
        return if_every_day * _share_of_days(self._on_day) > limit

    def warnings(self) -> list[str]:
        """What is legal, but probably not what was meant."""
        return list(self._warnings)

    def set_warnings(self, warnings: Iterable[str]) -> None:
        self._warnings = tuple(warnings)

    def slots(self, start: int, end: int) -> Iterator[int]:
        """The slots in order, from `start` up to but not including `end`."""
        for first, stop, offset in self._periods(start, end):
            yield from self._slots_at_offset(first, stop, offset)

    def has(self, slot: int) -> bool:
        return _has(self, slot)

    def count(self, start: int, end: int) -> int:
        """How many `slots` there are. Its time grows with the number of days, not of slots."""
        return _count(self, start, end)

    def _periods(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Cuts the time into the periods that may hold a slot, and gives each one's start, end and offset.

        A period lasts a day at most, and the zone's offset from UTC is the same throughout it.
        """
        if self.dates:
            start = max(start, self._begins_at)
            end = min(end, self._ends_at)
        while start < end:
            stop = min(end, start + DAY)
            offset = _offset(self.zone, start)
            if _offset(self.zone, stop - 1) != offset:
                stop = _clock_change(self.zone, start, stop)
            yield start, stop, offset
            if stop == end:
                return
            # Leap over the days without slots. No zone is a whole day from UTC, so a day's margin on each
            # side misses nothing.
            next_day = _first_day(self._on_day, stop // DAY - 1)
            start = max(stop, (next_day - 1) * DAY)

    def after(self, instant: float) -> Iterator[int]:
        """All slots after `instant`, in order."""
        earliest = max(math.floor(instant) + 1, self._begins_at)
        for start in range(earliest, _LAST_SEARCH, _HORIZON):
            slots = self.slots(start, start + _HORIZON)
            first = next(slots, None)
            if first is None:
                return
            yield first
            yield from slots

    def next_after(self, instant: float) -> int | None:
        """The first slot after `instant`, if there is one."""
        return _next_after(self, math.floor(instant))

    def latest(self, instant: float, how_many: int = 1) -> list[int]:
        """The last slots up to and including `instant`, oldest first."""
        return list(_latest(self, math.floor(instant), how_many))

    def _search_back(self, end: int, how_many: int) -> list[int]:
        """The last slots before `end`. Each step goes twice as far back as the one before."""
        end = min(end, self._ends_at)
        width = max(MINUTE, math.ceil(how_many * DAY / self._slots_a_day))
        found: list[int] = []
        while len(found) < how_many and end > self._begins_at:
            found = [*self.slots(max(0, end - width), end), *found]
            end -= width
            width *= 2
        return found[-how_many:]

    def _runs_on(self, day_number: int) -> bool:
        """Whether it has slots on that day, counted from the epoch."""
        return self._on_day(EPOCH + timedelta(days=day_number))


class WallClock(Timing):
    """Due whenever the zone's clocks show one of `times`, in seconds since midnight.

    If the times are `fixed`, one that the clocks skip is due right after the gap, and one that they
    show twice is due only the first time.
    """

    def __init__(self, text: str, zone: Zone, on_day: DayRule, times: Sequence[int], *, fixed: bool) -> None:
        super().__init__(text, zone, on_day)
        self._times = times
        self._fixed = fixed

    @property
    def under_a_minute(self) -> bool:
        return len(self._times) > 1 and self._times[1] % MINUTE != 0

    @property
    def _slots_a_day(self) -> float:
        return len(self._times)

    def slots(self, start: int, end: int) -> Iterator[int]:
        # Every tick asks every timing about one minute, and nearly all have no slot in it.
        if 0 < end - start <= HOUR and self._surely_has_no_slot(start, end):
            return iter(())
        return super().slots(start, end)

    def _surely_has_no_slot(self, start: int, end: int) -> bool:
        """Whether the clocks show none of its times in a short period, with no change or midnight in it."""
        offset = _offset(self.zone, start - 1)
        if offset != _offset(self.zone, end - 1):
            return False
        first = (start + offset) % DAY
        stop = first + (end - start)
        return stop <= DAY and bisect_left(self._times, first) == bisect_left(self._times, stop)

    def _slots_at_offset(self, start: int, end: int, offset: int) -> Iterator[int]:
        if self._fixed and self._clocks_skip_a_time_at(start, offset):
            yield start
            start += 1
        for day, times in self._times_by_day(start + offset, end + offset):
            for time in times:
                slot = day * DAY + time - offset
                is_repeat = self._fixed and self.zone.local(slot).fold
                if not is_repeat:
                    yield slot

    def _clocks_skip_a_time_at(self, instant: int, offset: int) -> bool:
        """Whether the clocks go forward at this very instant, over one of its times."""
        offset_before = _offset(self.zone, instant - 1)
        if offset_before >= offset:
            return False
        return self._count_on_the_clock(instant + offset_before, instant + offset) > 0

    def _count_at_offset(self, start: int, end: int, offset: int) -> int:
        if self._fixed and _offset(self.zone, start - DAY) != offset:  # A time may be skipped or shown twice.
            return sum(1 for _ in self._slots_at_offset(start, end, offset))
        return self._count_on_the_clock(start + offset, end + offset)

    def _count_on_the_clock(self, start: int, end: int) -> int:
        return sum(len(times) for _, times in self._times_by_day(start, end))

    def _times_by_day(self, start: int, end: int) -> Iterator[tuple[int, Sequence[int]]]:
        """Each day's number with its times. `start` and `end` are what the clocks show, not instants."""
        for day in _days_between(start, end):
            midnight = day * DAY
            first = bisect_left(self._times, start - midnight)
            stop = bisect_left(self._times, end - midnight)
            if first < stop and self._runs_on(day):
                yield day, self._times[first:stop]


class EvenSpacing(Timing):
    """Due every `step` seconds since the epoch, or at the given `minutes` of the hour that starts then."""

    def __init__(self, text: str, zone: Zone, on_day: DayRule, step: int, minutes: Sequence[int]) -> None:
        super().__init__(text, zone, on_day)
        self._step = step
        self._minutes = minutes

    @property
    def under_a_minute(self) -> bool:
        return self._step % MINUTE != 0

    @property
    def _slots_a_day(self) -> float:
        return DAY / self._step * max(1, len(self._minutes))

    def _slots_at_offset(self, start: int, end: int, offset: int) -> Iterator[int]:
        delays = self._delays(offset)
        for beat in range(start - start % self._step, end, self._step):
            for delay in delays:
                slot = beat + delay
                if start <= slot < end and self._runs_on((slot + offset) // DAY):
                    yield slot

    def _count_at_offset(self, start: int, end: int, offset: int) -> int:
        total = 0
        for day in filter(self._runs_on, _days_between(start + offset, end + offset)):
            midnight = day * DAY - offset
            first = max(start, midnight)
            stop = min(end, midnight + DAY)
            for delay in self._delays(offset):
                first_slot = first + (delay - first) % self._step
                total += len(range(first_slot, stop, self._step))
        return total

    def _delays(self, offset: int) -> list[int]:
        """How many seconds after each multiple of the step its slots are, in order."""
        if not self._minutes:
            return [0]
        return sorted((minute * MINUTE - offset) % HOUR for minute in self._minutes)


def first_slot_after(timings: Iterable[Timing], instant: float) -> int | None:
    """The soonest slot that any of the timings has after `instant`."""
    soonest = None
    for timing in timings:
        if soonest is None:
            soonest = timing.next_after(instant)
        else:  # To search only up to the soonest so far is much quicker.
            soonest = next(timing.slots(math.floor(instant) + 1, soonest), soonest)
    return soonest


def _start_of(day: date, zone: Zone) -> int:
    return int(datetime(day.year, day.month, day.day, tzinfo=zone.rules).timestamp())


def _days_between(start: int, end: int) -> range:
    """The numbers of the days that the time from `start` up to `end` touches."""
    return range(start // DAY, (end - 1) // DAY + 1)


@lru_cache(maxsize=512)  # Thousands of jobs may share a timing, and each asks it the same.
def _next_after(timing: Timing, instant: int) -> int | None:
    return next(timing.after(instant), None)


@lru_cache(maxsize=512)
def _latest(timing: Timing, instant: int, how_many: int) -> list[int]:
    return timing._search_back(instant + 1, how_many)


@lru_cache(maxsize=512)
def _has(timing: Timing, slot: int) -> bool:
    return slot in timing.slots(slot, slot + 1)


@lru_cache(maxsize=512)
def _count(timing: Timing, start: int, end: int) -> int:
    return sum(timing._count_at_offset(*period) for period in timing._periods(start, end))


@lru_cache(maxsize=4096)
def _share_of_days(rule: DayRule) -> float:
    """The fraction of all days that the rule accepts."""
    days = 4 * 365 + 1
    return sum(rule(EPOCH + timedelta(days=day)) for day in range(days)) / days


@lru_cache(maxsize=4096)
def _offset(zone: Zone, instant: int) -> int:
    """How many seconds the zone's clocks are ahead of UTC."""
    return int((zone.local(instant).utcoffset() or timedelta()).total_seconds())


def _clock_change(zone: Zone, start: int, end: int) -> int:
    """The first instant after `start` at which the zone has another offset."""
    before = _offset(zone, start)
    return start + bisect_left(range(start, end), True, key=lambda instant: _offset(zone, instant) != before)


@lru_cache(maxsize=4096)
def _first_day(rule: DayRule, start: int) -> int:
    """The number of the first day from `start` on that the rule accepts, or else that of the horizon."""
    end = start + _HORIZON_DAYS
    return next((day for day in range(start, end) if rule(EPOCH + timedelta(days=day))), end)
