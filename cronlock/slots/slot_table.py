"""A value for each slot of one job, which stays that slot's whatever becomes of the job's timing.

Slots in a row share one range of time, and only a timing says which seconds of a range are slots. So the
table knows its present timing, and for the ranges from before an edit, the timing that they were written for.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from functools import lru_cache
from typing import Self

from cronlock.calendar.slot_map import END_OF_TIME, SlotMap, SlotRange, Value
from cronlock.slots.timetable import Timetable, TimetableSpec, latest_slot, range_of, timetable_from

# In place of a timing's keys: each second is a slot. That is for one that the present timing lacks.
EXACT = ""


class SlotTable(SlotMap[Value]):
    def __init__(self, entries: Iterable[tuple[int, int, Value]] = (), no_slot: Value | None = None) -> None:
        """`no_slot` is the value of a time that lies in a range, and is no slot of that range's timing."""
        super().__init__(entries)
        self._no_slot = no_slot
        # Timings go by their keys, as in `TimetableSpec`.
        self.timing_keys: str | None = None
        self.other_timings: SlotMap[str] = SlotMap()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SlotTable):
            return False
        return self.entries == other.entries and self.other_timings == other.other_timings

    def copy(self) -> Self:
        other = copy(self)
        other.entries = list(self.entries)
        other.other_timings = self.other_timings.copy()
        return other

    # Reading

    def at(self, slot: int) -> Value | None:
        value = super().at(slot)
        if value is None:
            return None
        other_keys = self.other_timings.at(slot)
        written_for = _timetable(self.timing_keys if other_keys is None else other_keys)
        if written_for is None or written_for.has(slot):
            return value
        # 0.3.0 keeps a slot that its timing lacks as one second, with no note of that.
        is_one_second = value not in (super().at(slot - 1), super().at(slot + 1))
        return value if is_one_second and other_keys is None else self._no_slot

    def slots(self, first: int, last: int, present: Timetable | None = None) -> Iterator[int]:
        """The slots for which that time stands. `present` spares reading the present timing's keys."""
        for start, end, keys in self.other_timings.between(first, last):
            if keys == EXACT:
                yield from range(start, end + 1)
            elif timetable := _timetable(keys) or present or _timetable(self.timing_keys):
                yield from timetable.slots(start, end)

    def of_present_timing(self, first: int, last: int) -> Iterator[tuple[int, int, Value | None]]:
        """As `between`, without the ranges of earlier timings."""
        for start, end, keys in self.other_timings.between(first, last):
            if keys in (None, EXACT):
                yield from self.between(start, end)

    def latest_of_other_timing(self, first: int, last: int) -> int | None:
        """The last slot in that time that an earlier timing had."""
        for start, end, keys in reversed(list(self.other_timings.between(first, last))):
            if keys == EXACT:
                return end
            earlier = _timetable(keys)
            slot = latest_slot(earlier.timing, end) if earlier else None
            if slot and slot >= start:
                return slot
        return None

    def range_of(self, slot_range: SlotRange) -> SlotRange:
        """The range of that slot under the present timing. Whoever asks may have another."""
        _, slot = slot_range
        present = _timetable(self.timing_keys)
        if present is None:
            return slot_range
        return range_of(present.timing, slot) if present.has(slot) else (slot, slot)

    # Writing

    def put(self, slot_range: SlotRange, value: Value | None) -> None:
        """Sets the value of the one slot at the end of that range, and of no other."""
        first, slot = self.range_of(slot_range)
        self._take_from_other_timing(slot)
        old = self.at(slot)
        for start, end, keys in list(self.other_timings.between(first, slot - 1)):
            if keys is None:
                self.change(start, end, lambda other: value if other in (None, old) else other)
        present = _timetable(self.timing_keys)
        if present and not present.has(slot):
            self.put_exactly(slot, value)
        else:
            self.overwrite(slot, slot, value)

    def put_exactly(self, slot: int, value: Value | None) -> None:
        """For a slot that the present timing lacks."""
        self.other_timings.overwrite(slot, slot, EXACT)
        self.overwrite(slot, slot, value)

    def change(self, first: int, last: int, change: Callable[[Value | None], Value | None]) -> None:
        super().change(first, last, change)
        if self.other_timings.entries:
            for start, end, value in self.between(first, last):
                if value is None:
                    self.other_timings.overwrite(start, end, None)

    def _take_from_other_timing(self, slot: int) -> None:
        """With all of its range. The rest of that would stand for no slot, and so could never change."""
        keys = self.other_timings.at(slot)
        if keys is None:
            return
        earlier = _timetable(keys)
        first, _ = range_of(earlier.timing, slot) if earlier and earlier.has(slot) else (slot, slot)
        for start, end, its_keys in list(self.other_timings.between(first, slot)):
            if its_keys == keys:
                self.other_timings.overwrite(start, end, None)
                self.overwrite(start, end, self._no_slot)

    # Edits

    def change_timing(self, keys: str, edit_time: int) -> None:
        """All that has been written so far stays with the timing that it was written for."""
        old_keys = self.timing_keys
        if old_keys and old_keys != keys:
            self._make_exact_from(edit_time)
            for first, last, value in self.entries:
                if value != self._no_slot:
                    self.other_timings.fill(first, last, old_keys)
        self.timing_keys = keys
        self._take_back_own_slots()

    def forget_timings(self, timings: Collection[str]) -> int:
        """Drops the values that were written for these. Returns the last second that had one, or 0."""
        ranges = [(first, last) for first, last, keys in self.other_timings.entries if keys in timings]
        for first, last in ranges:
            self.other_timings.overwrite(first, last, None)
            self.overwrite(first, last, self._no_slot)
        return max((last for _, last in ranges), default=0)

    def _make_exact_from(self, first: int) -> None:
        """No range may cover the time to come, in which the new timing's slots must be open."""
        values: dict[int, Value | None] = {}
        for start, end, value in self.between(first, END_OF_TIME):
            if value not in (None, self._no_slot):
                values |= dict.fromkeys(self.slots(start, end), value)
        self.overwrite(first, END_OF_TIME, None)
        for slot, value in values.items():
            self.put_exactly(slot, value)

    def _take_back_own_slots(self) -> None:
        """What the present timing can stand for needs no note of another."""
        present = _timetable(self.timing_keys)
        for first, last, keys in list(self.other_timings.entries):
            if keys == self.timing_keys:
                self.other_timings.overwrite(first, last, None)
            elif keys == EXACT and present:
                for slot in present.slots(first, last):
                    self.other_timings.overwrite(slot, slot, None)


@lru_cache(maxsize=1024)
def _timetable(keys: str | None) -> Timetable | None:
    return timetable_from(TimetableSpec(keys)) if keys else None
