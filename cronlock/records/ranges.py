"""A set of slots, kept as stretches of time, so that a long row of slots takes no more room than one."""

from bisect import bisect_left, bisect_right
from typing import Any

from cronlock.backend.keys import is_whole
from cronlock.calendar.timing import Timing

Stretch = tuple[int, int]


def stretch_of(timing: Timing, slot: int) -> Stretch:
    """From just after the slot before, so that the stretches of two slots in a row touch."""
    return next(iter(timing.latest(slot - 1)), slot - 1) + 1, slot


class Ranges:
    """Both ends of a stretch are included."""

    def __init__(self, stored: Any = None) -> None:
        self.stretches: list[Stretch] = []
        for item in stored if type(stored) is list else []:
            if type(item) is list and len(item) == 2 and all(map(is_whole, item)) and item[0] <= item[1]:
                self.add((item[0], item[1]))

    def __contains__(self, slot: int) -> bool:
        return self.end_of(slot) is not None

    def end_of(self, slot: int) -> int | None:
        """The end of the stretch that holds this slot."""
        place = bisect_left(self.stretches, slot, key=_end)
        is_inside = place < len(self.stretches) and self.stretches[place][0] <= slot
        return self.stretches[place][1] if is_inside else None

    def add(self, stretch: Stretch) -> None:
        first, last = stretch
        touching = self._overlapping(first - 1, last + 1)
        joined = [stretch, *self.stretches[touching]]
        self.stretches[touching] = [(min(map(_start, joined)), max(map(_end, joined)))]

    def remove(self, stretch: Stretch) -> None:
        first, last = stretch
        if hit := self.stretches[overlapping := self._overlapping(first, last)]:
            rests = [(hit[0][0], first - 1), (last + 1, hit[-1][1])]
            self.stretches[overlapping] = [(start, end) for start, end in rests if start <= end]

    def drop_oldest(self, keep: int) -> Stretch | None:
        """Returns the time from the first to the last slot that was dropped."""
        dropped, self.stretches = self.stretches[:-keep], self.stretches[-keep:]
        return (dropped[0][0], dropped[-1][1]) if dropped else None

    def _overlapping(self, first: int, last: int) -> slice:
        stretches = self.stretches
        return slice(bisect_left(stretches, first, key=_end), bisect_right(stretches, last, key=_start))


def _start(stretch: Stretch) -> int:
    return stretch[0]


def _end(stretch: Stretch) -> int:
    return stretch[1]
