"""A timing with a single slot."""

import math
from collections.abc import Iterator
from datetime import datetime

from cronlock.calendar.timing import DAY, EPOCH, HOUR, MINUTE, WallClock
from cronlock.calendar.zones import Zone


class Once(WallClock):
    is_once = True

    def __init__(self, moment: datetime, zone: Zone) -> None:
        text = f"once on {moment:%Y-%m-%d at %H:%M}"
        day = moment.date()
        time = moment.hour * HOUR + moment.minute * MINUTE
        super().__init__(text, zone, lambda other: other == day, [time], fixed=True)
        # No zone is a whole day from UTC, so a search can stay this close to the date.
        midnight = (day - EPOCH).days * DAY
        self._search_start = midnight - DAY
        self._search_end = midnight + 2 * DAY

    def _periods(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        return super()._periods(max(start, self._search_start), min(end, self._search_end))

    def after(self, instant: float) -> Iterator[int]:
        return self.slots(math.floor(instant) + 1, self._search_end)

    def _search_back(self, end: int, how_many: int) -> list[int]:
        return list(self.slots(0, end))
