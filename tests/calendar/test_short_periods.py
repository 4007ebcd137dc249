"""The quick answers that a tick gets about many timings are those of the full search."""

import pytest

from cronlock.calendar.timing import first_slot_after
from tests.calendar.support import cron, every, instant

AROUND_CLOCK_CHANGES = ["2026-03-28T22:00Z", "2026-10-24T21:00Z"]


def mixed_timings():
    expressions = ["30 2 * * *", "*/20 2 * * *", "0 0 * * *", "59 23 * * *", "0 3 1 1 *"]
    return [*(cron(text, "Europe/Berlin") for text in expressions), every("7 hours", zone="Asia/Kolkata")]


@pytest.mark.parametrize("start", AROUND_CLOCK_CHANGES)
@pytest.mark.parametrize("length", [60, 7 * 60, 3600])
def test_short_periods_hold_the_slots_of_the_long_one_that_they_make_up(start, length):
    starts = range(instant(start) + 30, instant(start) + 7 * 3600, length)
    for timing in mixed_timings():
        in_pieces = [slot for first in starts for slot in timing.slots(first, first + length)]
        assert in_pieces == list(timing.slots(starts[0], starts[-1] + length))


@pytest.mark.parametrize("start", AROUND_CLOCK_CHANGES)
def test_the_first_slot_of_several_timings_is_the_soonest_of_their_next_ones(start):
    timings = mixed_timings()
    for now in range(instant(start), instant(start) + 7 * 3600, 600):
        soonest = min(timing.next_after(now) for timing in timings)
        assert first_slot_after(timings, now) == first_slot_after(reversed(timings), now) == soonest
    assert first_slot_after([], instant(start)) is None
