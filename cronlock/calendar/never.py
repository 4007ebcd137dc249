"""The timing of a job that runs only on request."""

from collections.abc import Iterator

from cronlock.calendar.timing import WallClock
from cronlock.calendar.zones import Zone


class Never(WallClock):
    def __init__(self, zone: Zone) -> None:
        super().__init__("only on request", zone, lambda _: False, (), fixed=False)

    def _periods(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        return iter(())

    def _search_back(self, end: int, how_many: int) -> list[int]:
        return []
