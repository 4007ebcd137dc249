"""The coming slots that one timetable has and another lacks."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from cronlock.calendar.timing import DAY
from cronlock.schedule.filters import coming_slots
from cronlock.slots.timetable import Timetable

DAYS_AHEAD = 7
# A job with fewer slots in those days is compared by this many of its next ones.
FEWEST_COMPARED = 3
_MOST_KEPT = 100


class Slots(NamedTuple):
    # The earliest of them. An every-second job has too many to keep them all.
    first: tuple[int, ...] = ()
    total: int = 0

    def without(self, slots: Collection[int]) -> "Slots":
        kept = tuple(slot for slot in self.first if slot not in slots)
        return Slots(kept, self.total - (len(self.first) - len(kept)))


class SlotComparer:
    """Compares each two timings once, however many jobs have them. None stands for a job with no slots."""

    def __init__(self, edit_time: int) -> None:
        self._first = edit_time
        self._last = edit_time + DAYS_AHEAD * DAY - 1
        self._known: dict[tuple[str, str | None], Slots] = {}

    def only_in(self, ours: Timetable | None, theirs: Timetable | None) -> Slots:
        if ours is None:
            return Slots()
        our_keys = ours.spec.timing_keys
        their_keys = theirs.spec.timing_keys if theirs else None
        if our_keys == their_keys:
            return Slots()
        if (our_keys, their_keys) not in self._known:
            self._known[our_keys, their_keys] = self._compare(ours, theirs)
        return self._known[our_keys, their_keys]

    def _compare(self, ours: Timetable, theirs: Timetable | None) -> Slots:
        slots = list(ours.slots(self._first, self._last))
        if len(slots) < FEWEST_COMPARED:
            slots = list(islice(coming_slots(ours.job, self._first - 1), FEWEST_COMPARED))
            if theirs:
                slots = [slot for slot in slots if not theirs.has(slot)]
        elif theirs:
            slots = sorted(set(slots).difference(theirs.slots(self._first, self._last)))
        return Slots(tuple(slots[:_MOST_KEPT]), len(slots))
