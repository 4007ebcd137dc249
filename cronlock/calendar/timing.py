"""The instants at which a job is due. Clock changes follow Debian's cron."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from datetime import date, timedelta
from functools import lru_cache
from typing import Self

from cronlock.calendar.zones import Zone
from cronlock.text import listed

MINUTE, HOUR, DAY = 60, 3600, 86400
EPOCH = date(1970, 1, 1)
# The rarest day that comes at all, such as a fifth Monday in February, comes within 40 years.
_HORIZON_DAYS = 41 * 366
# Python's dates end with the year 9999, and a search looks up to two horizons ahead.
_LAST_SEARCH = (date(9900, 1, 1) - EPOCH).days * DAY

DayRule = Callable[[date], bool]


def is_last_of_month(day: date) -> bool:
    return (day + timedelta(days=1)).day == 1


def weekday(day: date) -> int:
    """Sunday is 0, as in cron."""
    return day.isoweekday() % 7


def ever_comes(rule: DayRule) -> bool:
    return _first_day(rule, 0) < _HORIZON_DAYS


class Timing(ABC):
    is_once = False

    def __init__(self, text: str, zone: Zone, on_day: DayRule) -> None:
        self._text = text
        self.zone = zone
        self._on_day = on_day
        self._doubts: tuple[str, ...] = ()
        # The dates on which it has no slot, in words.
        self.skipped: tuple[str, ...] = ()
        # The timing that it was made from by skipping those.
        self.unskipped: Timing = self

    @property
    def text(self) -> str:
        """It is stored, to tell when a job's timing has changed. Keep its spelling as it is."""
        return self._text + self._exceptions()

    @property
    @abstractmethod
    def _slots_a_day(self) -> float:
        """On a day on which it runs."""

    @property
    @abstractmethod
    def under_a_minute(self) -> bool:
        """Whether slots can fall inside a minute, not only at its start."""

    @abstractmethod
    def _slots_at_offset(self, start: int, end: int, offset: int) -> Iterator[int]:
        """`slots`, for a stretch in which the zone's offset does not change."""

    @abstractmethod
    def _count_at_offset(self, start: int, end: int, offset: int) -> int:
        """`count`, for such a stretch."""

    def in_words(self, most_dates: int | None = None) -> str:
        return self._rule_in_words() + self._exceptions(most_dates)

    def _rule_in_words(self) -> str:
        return self._text

    def _exceptions(self, most: int | None = None) -> str:
        if not (words := self.skipped):
            return ""
        return f", except {'some dates' if most is not None and words[most:] else listed(words)}"

    def except_on(self, skips: DayRule, words: tuple[str, ...]) -> Self:
        """A copy without the slots on those days."""
        result, rule = copy(self), self._on_day
        result._on_day, result.skipped = lambda day: rule(day) and not skips(day), words
        return result

    def ever_comes(self) -> bool:
        return ever_comes(self._on_day)

    def has_more_slots(self, limit: int, seconds: float) -> bool:
        """Whether a stretch of this length holds more slots than that, on average."""
        if (most := self._slots_a_day * seconds / DAY) <= limit:
            return False
        return most * _share_of_days(self._on_day) > limit

    def doubts(self) -> list[str]:
        """What is legal, but probably not what was meant."""
        return list(self._doubts)

    def doubting(self, doubts: Iterable[str]) -> Self:
        self._doubts = tuple(doubts)
        return self

    def slots(self, start: int, end: int) -> Iterator[int]:
        """In order, from `start` up to but not including `end`."""
        for stretch in self._stretches(start, end):
            yield from self._slots_at_offset(*stretch)

    def count(self, start: int, end: int) -> int:
        """How many `slots` there are. Its time grows with the number of days, not of slots."""
        return _count(self, start, end)

    def _stretches(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The parts that may hold a slot, each of at most a day, with the zone's offset throughout it."""
        while start < end:
            stop = min(end, start + DAY)
            offset = _offset(self.zone, start)
            if _offset(self.zone, stop - 1) != offset:
                stop = _clock_change(self.zone, start, stop)
            yield start, stop, offset
            # No zone is a whole day from UTC, so a day's margin on each side misses nothing.
            start = end if stop == end else max(stop, (_first_day(self._on_day, stop // DAY - 1) - 1) * DAY)

    def after(self, instant: float) -> Iterator[int]:
        for start in range(int(instant // 1) + 1, _LAST_SEARCH, _HORIZON_DAYS * DAY):
            slots = self.slots(start, start + _HORIZON_DAYS * DAY)
            if (first := next(slots, None)) is None:
                return
            yield first
            yield from slots

    def next_after(self, instant: float) -> int | None:
        return _next_after(self, int(instant // 1))

    def latest(self, instant: float, how_many: int = 1) -> list[int]:
        """The last slots up to and including `instant`, oldest first."""
        return list(_latest(self, int(instant // 1), how_many))

    def _search_back(self, end: int, how_many: int) -> list[int]:
        width = MINUTE
        found: list[int] = []
        while len(found) < how_many and end > 0:
            found[:0] = self.slots(max(0, end - width), end)
            end, width = end - width, width * 2
        return found[-how_many:]

    def _runs_on(self, day_number: int) -> bool:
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

    def _slots_at_offset(self, start: int, end: int, offset: int) -> Iterator[int]:
        if self._fixed and (before := _offset(self.zone, start - 1)) < offset:
            skipped = self._wall_times(start + before, start + offset)
            if next(skipped, None) is not None:
                yield start
                start += 1
        for wall in self._wall_times(start + offset, end + offset):
            if not (self._fixed and self.zone.local(wall - offset).fold):
                yield wall - offset

    def _count_at_offset(self, start: int, end: int, offset: int) -> int:
        if self._fixed and _offset(self.zone, start - DAY) != offset:  # A time may be skipped or shown twice.
            return sum(1 for _ in self._slots_at_offset(start, end, offset))
        return sum(len(times) for _, times in self._times_by_day(start + offset, end + offset))

    def _wall_times(self, start: int, end: int) -> Iterator[int]:
        return (day * DAY + time for day, times in self._times_by_day(start, end) for time in times)

    def _times_by_day(self, start: int, end: int) -> Iterator[tuple[int, Sequence[int]]]:
        for day in range(start // DAY, (end - 1) // DAY + 1):
            first, last = (bisect_left(self._times, edge - day * DAY) for edge in (start, end))
            if first < last and self._runs_on(day):
                yield day, self._times[first:last]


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
            for slot in (beat + delay for delay in delays):
                if start <= slot < end and self._runs_on((slot + offset) // DAY):
                    yield slot

    def _count_at_offset(self, start: int, end: int, offset: int) -> int:
        total = 0
        for day in filter(self._runs_on, range((start + offset) // DAY, (end - 1 + offset) // DAY + 1)):
            first, stop = max(start, day * DAY - offset), min(end, (day + 1) * DAY - offset)
            for delay in self._delays(offset):
                total += len(range(first + (delay - first) % self._step, stop, self._step))
        return total

    def _delays(self, offset: int) -> list[int]:
        return sorted((minute * MINUTE - offset) % HOUR for minute in self._minutes) or [0]


@lru_cache(maxsize=512)  # Thousands of jobs may share a timing, and each asks it the same.
def _next_after(timing: Timing, instant: int) -> int | None:
    return next(timing.after(instant), None)


@lru_cache(maxsize=512)
def _latest(timing: Timing, instant: int, how_many: int) -> list[int]:
    return timing._search_back(instant + 1, how_many)


@lru_cache(maxsize=512)
def _count(timing: Timing, start: int, end: int) -> int:
    return sum(timing._count_at_offset(*stretch) for stretch in timing._stretches(start, end))


@lru_cache(maxsize=4096)
def _share_of_days(rule: DayRule) -> float:
    days = 4 * 365 + 1
    return sum(rule(EPOCH + timedelta(days=day)) for day in range(days)) / days


@lru_cache(maxsize=4096)
def _offset(zone: Zone, instant: int) -> int:
    return int((zone.local(instant).utcoffset() or timedelta()).total_seconds())


def _clock_change(zone: Zone, start: int, end: int) -> int:
    before = _offset(zone, start)
    return start + bisect_left(range(start, end), True, key=lambda instant: _offset(zone, instant) != before)


@lru_cache(maxsize=4096)
def _first_day(rule: DayRule, start: int) -> int:
    end = start + _HORIZON_DAYS
    return next((day for day in range(start, end) if rule(EPOCH + timedelta(days=day))), end)
