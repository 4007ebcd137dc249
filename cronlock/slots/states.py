"""The states that a slot can be in, and a map that gives each slot at most one."""

import zlib
from binascii import a2b_base64, b2a_base64
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

FOR_EVER = 2**62
_MOST_PACKED_BYTES = 4 << 20

# From just after the slot before, up to the slot, so that the stretches of two slots in a row touch.
Stretch = tuple[int, int]


class Fate(StrEnum):
    SUCCEEDED = "succeeded"
    MARKED_DONE = "marked_done"
    FAILED = "failed"
    DIED = "died"
    # It began, and no result is on record.
    TAKEN = "taken"

    OVERLAPPED = "overlapped"
    PAUSED = "paused"
    REFUSED = "refused"
    FILTERED = "filtered"
    NEEDS_HELD = "needs_held"

    MISSED = "missed"
    BLOCKED = "blocked"
    # A server could not start it, and said so. Another one still may.
    NOT_STARTED = "not_started"
    # The backend may have forgotten that it ran.
    DOUBTED = "doubted"

    WAITING = "waiting"
    # It was owed under another schedule, and this one lacks it.
    LEFT_OUT = "left_out"
    # No schedule had it when it came due.
    NOT_OWED = "not_owed"

    # No slot has these as its state. They are worked out.
    RUNNING = "running"
    OWED = "owed"
    UNKNOWN = "unknown"


DONE = {Fate.SUCCEEDED, Fate.MARKED_DONE}
RAN = {*DONE, Fate.FAILED, Fate.DIED, Fate.TAKEN}
ON_PURPOSE = {Fate.OVERLAPPED, Fate.PAUSED, Fate.REFUSED, Fate.FILTERED, Fate.NEEDS_HELD}
MISSED = {Fate.MISSED, Fate.BLOCKED, Fate.DOUBTED}
FAILED = {Fate.FAILED, Fate.DIED}
WENT_WRONG = {*MISSED, *FAILED, Fate.NOT_STARTED}
# Not even a tick of its own minute may begin it.
USED_UP = {*RAN, Fate.OVERLAPPED, Fate.DOUBTED}
# It may still start, for as long as its window is open.
OPEN = {*ON_PURPOSE - USED_UP, Fate.WAITING, Fate.BLOCKED, Fate.NOT_STARTED}


class Cause(NamedTuple):
    """The first job up the chain that has not succeeded."""

    job: str
    fate: str
    is_direct: bool = True
    # Its slot, or for want of that a later time. The map of states leaves it out, so that its stretches join.
    slot: int = 0


class State(NamedTuple):
    fate: str
    reason: str | None = None
    # needs, pool, copy, earlier slots, or backfill for any run that gives way. Such a slot is owed
    # even without `catch_up`.
    waits_for: str | None = None
    # Whether it was a catch-up already when it began to wait.
    is_late: bool = False
    cause: Cause | None = None

    def for_map(self) -> "State":
        return self._replace(cause=self.cause._replace(slot=0)) if self.cause else self

    def after(self, old: "State") -> "State":
        """A slot that had to wait stays owed through a pause, and keeps its turn before a backfill."""
        if self.fate == Fate.FILTERED:  # Another server's environment may well be the right one.
            return old
        keeps = not self.waits_for or (
            old.waits_for == "backfill" and self.waits_for in ("copy", "earlier slots")
        )
        was_late = old.is_late if old.waits_for else self.is_late
        return self.for_map()._replace(waits_for=old.waits_for if keeps else self.waits_for, is_late=was_late)


class Packed(NamedTuple):
    """Each step is a gap, a length and a state. A hundred thousand slots in any pattern fit one value."""

    steps: list[tuple[int, int, State]]
    # The steps' numbers as characters, compressed. Without it, they follow each other once.
    order: str = ""


Entry = tuple[int, int, State]


class States:
    """Stretches of time with both ends included, so that a long row of slots takes the room of one."""

    def __init__(self, packed: Packed | None = None) -> None:
        self.entries: list[Entry] = []
        last = 0
        for gap, length, state in _steps_in(packed) if packed else ():
            if gap > 0 and length >= 0:
                self.entries.append((last + gap, last := last + gap + length, state))

    def packed(self) -> Packed | None:
        numbers: dict[tuple[int, int, State], int] = {}
        order, previous = [], 0
        for first, last, state in self.entries:
            order.append(chr(numbers.setdefault((first - previous, last - first, state), len(numbers))))
            previous = last
        if len(numbers) == len(order):
            return Packed(list(numbers)) if numbers else None
        data = zlib.compress("".join(order).encode(errors="surrogatepass"))
        return Packed(list(numbers), b2a_base64(data, newline=False).decode())

    def of(self, slot: int) -> State | None:
        place = bisect_left(self.entries, slot, key=itemgetter(1))
        is_inside = place < len(self.entries) and self.entries[place][0] <= slot
        return self.entries[place][2] if is_inside else None

    def between(self, first: int, last: int) -> Iterator[tuple[int, int, State | None]]:
        """All of that time in order, with None where there is no state."""
        for start, end, state in self.entries[self._touching(first, last)] if first <= last else ():
            if first < start:
                yield first, start - 1, None
            yield max(first, start), min(last, end), state
            first = end + 1
        if first <= last:
            yield first, last, None

    def change(self, first: int, last: int, change: Callable[[State | None], State | None]) -> None:
        if first > last:
            return
        around = self._touching(first - 1, last + 1)
        old = self.entries[around]
        pieces = [(start, first - 1, state) for start, _, state in old[:1] if start < first]
        pieces += [(a, b, new) for a, b, state in self.between(first, last) if (new := change(state))]
        pieces += [(last + 1, end, state) for _, end, state in old[-1:] if end > last]
        self.entries[around] = joined(pieces)

    def fill(self, first: int, last: int, state: State) -> None:
        self.change(first, last, lambda old: old or state)

    def put(self, stretch: Stretch, state: State | None) -> None:
        """The time before the slot may hold another schedule's slot, whose state stays."""
        first, slot = stretch
        old, state = self.of(slot), state and state.for_map()
        is_exact = old is not None and old.fate == Fate.LEFT_OUT
        self.change(
            first, slot - 1, lambda other: state if not other or (other == old and not is_exact) else other
        )
        self.change(slot, slot, lambda _: state)

    def _touching(self, first: int, last: int) -> slice:
        entries = self.entries
        return slice(
            bisect_left(entries, first, key=itemgetter(1)), bisect_right(entries, last, key=itemgetter(0))
        )


def joined(pieces: list[Entry]) -> list[Entry]:
    result: list[Entry] = []
    for state, same in groupby(pieces, key=itemgetter(2)):
        start = len(result)
        for first, last, _ in same:
            is_next = len(result) > start and result[-1][1] + 1 == first
            result.append((result.pop()[0] if is_next else first, last, state))
    return result


def _steps_in(packed: Packed) -> list[tuple[int, int, State]]:
    if not packed.order:
        return packed.steps
    with suppress(ValueError, IndexError, zlib.error):
        data = zlib.decompressobj().decompress(a2b_base64(packed.order), _MOST_PACKED_BYTES)
        return [packed.steps[ord(number)] for number in data.decode(errors="surrogatepass")]
    return []
