"""The coming slots that one timetable has and another lacks."""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

from cronlock.calendar.timing import DAY
from cronlock.schedule.filters import coming_slots
from cronlock.slots.periods import MovedSlot, moved_slots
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


class Difference(NamedTuple):
    added: Slots = Slots()
    lost: Slots = Slots()
    moved: Sequence[MovedSlot] = ()


class SlotComparer:
    """Compares each two timings once, however many jobs have them. None stands for a job with no slots."""

    def __init__(self, edit_time: int) -> None:
        self._first = edit_time
        self._last = edit_time + DAYS_AHEAD * DAY - 1
        self._known: dict[tuple[str | None, str | None], Difference] = {}

    def difference(self, old: Timetable | None, new: Timetable | None) -> Difference:
        old_keys = old.spec.timing_keys if old else None
        new_keys = new.spec.timing_keys if new else None
        if old_keys == new_keys:
            return Difference()
        if (old_keys, new_keys) not in self._known:
            self._known[old_keys, new_keys] = self._compare(old, new)
        return self._known[old_keys, new_keys]

    def _compare(self, old: Timetable | None, new: Timetable | None) -> Difference:
        old_slots = self._in_days_ahead(old)
        new_slots = self._in_days_ahead(new)
        added = self._only_in(new, new_slots, old, old_slots)
        lost = self._only_in(old, old_slots, new, new_slots)
        moved = moved_slots(old, new, self._first) if old and new else []
        return Difference(added, lost, moved)

    def _in_days_ahead(self, timetable: Timetable | None) -> set[int]:
        return set(timetable.slots(self._first, self._last)) if timetable else set()

    def _only_in(
        self, ours: Timetable | None, our_slots: set[int], theirs: Timetable | None, their_slots: set[int]
    ) -> Slots:
        slots = sorted(our_slots - their_slots)
        if ours and len(our_slots) < FEWEST_COMPARED:
            later = islice(coming_slots(ours.job, self._last), FEWEST_COMPARED - len(our_slots))
            slots += [slot for slot in later if not (theirs and theirs.has(slot))]
        return Slots(tuple(slots[:_MOST_KEPT]), len(slots))
