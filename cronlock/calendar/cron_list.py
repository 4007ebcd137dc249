"""Several cron expressions for one job."""

from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import groupby
from typing import Self

from cronlock.calendar.cron import Cron
from cronlock.calendar.timing import DayRule, WallClock


class CronList(WallClock):
    """The slots of all its expressions, each once. When the clocks change, each keeps its own rule."""

    def __init__(self, parts: Sequence[Cron]) -> None:
        # In a fixed order, because another text counts as a changed timing.
        parts = sorted(parts, key=lambda part: part.text)
        self._parts = parts
        super().__init__(
            "; ".join(part.text for part in parts),
            parts[0].zone,
            lambda day: any(part._on_day(day) for part in parts),
            sorted({time for part in parts for time in part._times}),
            fixed=any(part._fixed for part in parts),
        )

    def except_on(self, skips: DayRule, words: tuple[str, ...]) -> Self:
        result = super().except_on(skips, words)
        result._parts = [part.except_on(skips, words) for part in self._parts]
        return result

    def has_more_slots(self, limit: int, seconds: float) -> bool:
        return self.count(self._begins_at, self._begins_at + int(seconds)) > limit

    def warnings(self) -> list[str]:
        return [f"in {part._text}, {warning}" for part in self._parts for warning in part.warnings()]

    def _rule_in_words(self) -> str:
        return ", and ".join(part._rule_in_words() for part in self._parts)

    def _slots_at_offset(self, start: int, end: int, offset: int) -> Iterator[int]:
        slots = merge(*(part._slots_at_offset(start, end, offset) for part in self._parts))
        return (slot for slot, _ in groupby(slots))

    def _times_by_day(self, start: int, end: int) -> Iterator[tuple[int, Sequence[int]]]:
        by_day: dict[int, set[int]] = {}
        for part in self._parts:
            for day, times in part._times_by_day(start, end):
                by_day.setdefault(day, set()).update(times)
        return ((day, sorted(by_day[day])) for day in sorted(by_day))
