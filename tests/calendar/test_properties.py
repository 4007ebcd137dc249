"""The calendar against cronsim, which follows Debian's cron, and against itself."""

from datetime import datetime
from functools import cache
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cronlock.calendar.dates import parse_dates, skipping
from cronlock.errors import Invalid
from tests.calendar.support import cron, every, instant

HOUR, DAY = 3600, 86400
PLAIN_ZONES = ["Europe/Berlin", "America/New_York", "Australia/Sydney", "Europe/Dublin", "Asia/Kathmandu"]
# Their clocks change at midnight, by half an hour, at a quarter to the hour or by two hours.
ODD_ZONES = [
    "America/Santiago",
    "America/Havana",
    "Australia/Lord_Howe",
    "Pacific/Chatham",
    "Antarctica/Troll",
]


@cache
def clock_changes(zone):
    def offset(moment):
        return datetime.fromtimestamp(moment, ZoneInfo(zone)).utcoffset()

    days = range(instant("2023-01-01T00:00Z"), instant("2026-01-01T00:00Z"), DAY)
    changing = [day for day in days if offset(day) != offset(day + DAY)]
    return [next(t for t in range(day, day + DAY + 1, 900) if offset(t) != offset(day)) for day in changing]


@st.composite
def places(draw, zones):
    """A zone, and an instant that is mostly just before one of its clock changes."""
    zone = draw(st.sampled_from(zones))
    change = draw(st.sampled_from(clock_changes(zone) or [instant("2024-02-29T00:00Z")]))
    return zone, change - draw(st.integers(-HOUR, 3 * HOUR) | st.integers(0, DAY) | st.integers(0, 200 * DAY))


def field(low, high, *others):
    number = st.integers(low, high)
    span = st.tuples(number, number).map(lambda ends: f"{min(ends)}-{max(ends)}")
    step = st.integers(1, high).map("/{}".format)
    stepped = st.tuples(st.just("*") | span, step).map("".join)
    term = st.one_of(number.map(str), span, stepped, *map(st.just, others))
    return st.just("*") | st.lists(term, min_size=1, max_size=3).map(",".join)


times = st.tuples(field(0, 59, "0", "30"), field(0, 23, "0", "1", "2", "3"))
dates = st.tuples(
    field(1, 31, "L"), field(1, 12, "mar", "OCT"), field(0, 7, "sun", "0#5", "mon#2", "0L", "5L")
)
daily_expressions = times.map(lambda fields: " ".join(fields) + " * * *")
expressions = daily_expressions | st.tuples(times, dates).map(lambda parts: " ".join(parts[0] + parts[1]))


def oracle(expression, zone, start, how_many):
    # In the second pass of an hour cronsim names times from the first, and several for one gap.
    found = [start]
    for moment in CronSim(expression, datetime.fromtimestamp(start, ZoneInfo(zone))):
        if moment.timestamp() > found[-1]:
            found.append(int(moment.timestamp()))
        if len(found) > how_many:
            break
    return found[1:]


@settings(max_examples=400)
@given(expressions, places(PLAIN_ZONES + ODD_ZONES))
def test_cron_expressions_are_due_when_cronsim_says(expression, place):
    zone, start = place
    starred = any(part.startswith("*") for part in expression.split()[:2])
    assume(zone in PLAIN_ZONES or not starred)  # There cronsim has quirks; the next test covers them.
    try:
        expected = oracle(expression, zone, start, 12)
    except CronSimError:
        expected = []
    try:
        timing = cron(expression, zone)
    except Invalid:
        assert expected == []
    else:
        assert list(islice(timing.after(start), 12)) == expected
        assert timing.in_words()


@settings(max_examples=80)
@given(daily_expressions, places(ODD_ZONES))
def test_a_starred_job_is_due_whenever_the_wall_clock_matches(expression, place):
    zone, start = place
    assume(any(part.startswith("*") for part in expression.split()[:2]))
    wanted = CronSim(expression, datetime.min)
    minutes = range(start - start % 60, start + DAY, 60)
    clocks = {minute: datetime.fromtimestamp(minute, ZoneInfo(zone)) for minute in minutes}
    expected = [
        t for t, clock in clocks.items() if clock.minute in wanted.minutes and clock.hour in wanted.hours
    ]
    assert list(cron(expression, zone).slots(minutes.start, minutes.stop)) == expected


spellings = st.sampled_from(
    [
        ("7 seconds",),
        ("90 seconds", "", "sun"),
        ("7 minutes", "", "weekend"),
        ("90 minutes",),
        ("2 hours", ":15,:45"),
        ("5 hours", ":00,:50", "sat,sun"),
        ("day", "0:00,2:00,2:30,3:00,23:30"),
        ("3 days",),
        ("2 weeks", "2:30"),
        ("quarter", "1:30", "last"),
    ]
)


@settings(max_examples=200)
@given(expressions | spellings, places(PLAIN_ZONES + ODD_ZONES))
def test_a_tick_and_looking_ahead_and_looking_back_all_agree(spelling, place):
    zone, start = place
    try:
        timing = cron(spelling, zone) if isinstance(spelling, str) else every(*spelling, zone=zone)
    except Invalid:
        assume(False)
    ahead = list(islice(timing.after(start), 6))
    assert all(earlier < later for earlier, later in pairwise([start, *ahead]))
    assert list(timing.slots(start + 1, ahead[-1] + 1)) == ahead
    assert timing.latest(ahead[-1], 6) == ahead
    assert timing.latest(ahead[-1] - 0.5, 5) == ahead[:5]
    assert all(list(timing.slots(slot, slot + 1)) == [slot] for slot in ahead)

    ticks = range(start - start % 60, start + 4 * HOUR, 60)
    one_by_one = [slot for tick in ticks for slot in timing.slots(tick, tick + 60)]
    assert one_by_one == list(takewhile(lambda slot: slot < ticks[-1] + 60, timing.after(ticks[0] - 1)))
    assert timing.under_a_minute or all(slot % 60 == 0 for slot in one_by_one)


@settings(max_examples=200)
@given(expressions | spellings, places(PLAIN_ZONES + ODD_ZONES), st.integers(-9, 3 * DAY), st.booleans())
def test_count_is_the_number_of_slots(spelling, place, length, skips_a_day):
    zone, start = place
    try:
        timing = cron(spelling, zone) if isinstance(spelling, str) else every(*spelling, zone=zone)
    except Invalid:
        assume(False)
    if skips_a_day:
        timing = skipping(timing, parse_dates((f"{timing.zone.local(start + DAY):%Y-%m-%d}",)))
    for end in (start + length, start + 2 * DAY):
        assert timing.count(start, end) == len(list(timing.slots(start, end)))


def test_years_of_seconds_are_counted_without_going_through_them():
    start, end = instant("2026-01-01T00:00Z"), instant("2036-01-01T00:00Z")
    assert every("second", zone="Europe/Berlin").count(start, end) == end - start
    assert every("7 seconds").count(start, end) == len(range(start + -start % 7, end, 7))


def test_a_caller_cannot_change_what_the_next_one_is_told():
    timing = every("hour")
    timing.latest(2 * HOUR, 2).clear()
    assert timing.latest(2 * HOUR + 0.5, 2) == [HOUR, 2 * HOUR]


@settings(max_examples=300)
@given(
    st.integers(0, 4), st.lists(st.sampled_from([*"*/-,#lwh?0157\u0663 ", "31", "sun", "feb"]), max_size=6)
)
def test_a_garbled_field_is_understood_or_refused_with_a_message(position, pieces):
    fields = ["*"] * 5
    fields[position] = "".join(pieces)
    try:
        timing = cron(" ".join(fields))
    except Invalid as error:
        assert str(error)
    else:
        assert timing.next_after(0) and timing.in_words()
        assert all(timing.warnings())
