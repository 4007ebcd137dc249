"""A timing with a single slot."""

from collections.abc import Iterator
from datetime import datetime

from cronlock.calendar.timing import DAY, EPOCH, HOUR, MINUTE, WallClock
from cronlock.calendar.zones import Zone


class Once(WallClock):
    is_once = True

    def __init__(self, moment: datetime, zone: Zone) -> None:
        text, times = f"once on {moment:%Y-%m-%d at %H:%M}", [moment.hour * HOUR + moment.minute * MINUTE]
        super().__init__(text, zone, moment.date().__eq__, times, fixed=True)
        self._midnight = (moment.date() - EPOCH).days * DAY

    def _stretches(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        # No zone is a whole day from UTC, so the search can stay this close to the date.
        first, stop = self._midnight - DAY, self._midnight + 2 * DAY
        return super()._stretches(max(start, first), min(end, stop))

    def after(self, instant: float) -> Iterator[int]:
        return self.slots(int(instant // 1) + 1, self._midnight + 2 * DAY)

    def _search_back(self, end: int, how_many: int) -> list[int]:
        return list(self.slots(0, end))
