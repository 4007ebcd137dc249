"""A map from slots to values, in which a long row of slots with one value takes the room of one."""

import zlib
from binascii import a2b_base64, b2a_base64
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import itemgetter
from typing import Generic, TypeVar

Value = TypeVar("Value", bound=Hashable)

# The first and the last second, both included. The range of one slot begins just after the slot before it,
# so that the ranges of two slots in a row touch, and can be joined.
SlotRange = tuple[int, int]
END_OF_TIME = 2**62
_MOST_UNPACKED_BYTES = 4 << 20


class SlotMap(Generic[Value]):
    def __init__(self, entries: Iterable[tuple[int, int, Value]] = ()) -> None:
        # Each is a range and its value. They are in order, and do not overlap.
        self.entries = list(entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SlotMap) and self.entries == other.entries

    def copy(self) -> "SlotMap[Value]":
        return SlotMap(self.entries)

    def at(self, slot: int) -> Value | None:
        place = bisect_left(self.entries, slot, key=itemgetter(1))
        if place == len(self.entries):
            return None
        first, _, value = self.entries[place]
        return value if first <= slot else None

    def between(self, first: int, last: int) -> Iterator[tuple[int, int, Value | None]]:
        """All of that time as ranges in order, with None for those that have no value."""
        if first > last:
            return
        for start, end, value in self.entries[self._touching(first, last)]:
            if first < start:
                yield first, start - 1, None
            yield max(first, start), min(last, end), value
            first = end + 1
        if first <= last:
            yield first, last, None

    def change(self, first: int, last: int, change: Callable[[Value | None], Value | None]) -> None:
        """Gives each part of that time what `change` makes of its value."""
        if first > last:
            return
        # With the neighbours, to which the new entries may be joined.
        place = self._touching(first - 1, last + 1)
        old = self.entries[place]
        before = [(start, first - 1, value) for start, _, value in old if start < first]
        after = [(last + 1, end, value) for _, end, value in old if end > last]
        changed = []
        for start, end, value in self.between(first, last):
            new = change(value)
            if new is not None:
                changed.append((start, end, new))
        self.entries[place] = _joined([*before, *changed, *after])

    def overwrite(self, first: int, last: int, value: Value | None) -> None:
        self.change(first, last, lambda _: value)

    def fill(self, first: int, last: int, value: Value) -> None:
        """Gives the value to those parts of that time that have none."""
        self.change(first, last, lambda old: value if old is None else old)

    def packed(self) -> tuple[list[tuple[int, int, Value]], str]:
        """Returns steps and their order. So a hundred thousand slots in any pattern fit one stored value.

        A step is a gap, a length and a value. The order is the steps' numbers as characters, compressed.
        It is empty if each step comes just once.
        """
        numbers: dict[tuple[int, int, Value], int] = {}
        order = []
        previous = 0
        for first, last, value in self.entries:
            step = (first - previous, last - first, value)
            number = numbers.setdefault(step, len(numbers))
            order.append(chr(number))
            previous = last
        steps = list(numbers)
        if len(steps) == len(order):
            return steps, ""
        compressed = zlib.compress("".join(order).encode(errors="surrogatepass"))
        return steps, b2a_base64(compressed, newline=False).decode()

    @classmethod
    def unpacked(cls, steps: list[tuple[int, int, Value]], order: str) -> "SlotMap[Value]":
        entries = []
        last = 0
        for gap, length, value in _in_order(steps, order):
            if gap > 0 and length >= 0:
                first = last + gap
                last = first + length
                entries.append((first, last, value))
        return cls(entries)

    def _touching(self, first: int, last: int) -> slice:
        start = bisect_left(self.entries, first, key=itemgetter(1))
        stop = bisect_right(self.entries, last, key=itemgetter(0))
        return slice(start, stop)


def _joined(entries: list[tuple[int, int, Value]]) -> list[tuple[int, int, Value]]:
    """Makes one entry of those that touch and have the same value."""
    joined = entries[:1]
    for first, last, value in entries[1:]:
        previous_first, previous_last, previous_value = joined[-1]
        if previous_last + 1 == first and previous_value == value:
            joined[-1] = (previous_first, last, value)
        else:
            joined.append((first, last, value))
    return joined


def _in_order(steps: list[tuple[int, int, Value]], order: str) -> list[tuple[int, int, Value]]:
    if not order:
        return steps
    try:
        numbers = zlib.decompressobj().decompress(a2b_base64(order), _MOST_UNPACKED_BYTES)
        return [steps[ord(number)] for number in numbers.decode(errors="surrogatepass")]
    except (ValueError, IndexError, zlib.error):
        return []
