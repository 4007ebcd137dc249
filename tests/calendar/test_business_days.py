"""`once`, `skip_dates` and the weekday rules, against a calendar that looks at every day and minute."""

import calendar
import re
from datetime import date, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cronlock.calendar.dates import parse_date_and_time, parse_dates, skipping
from cronlock.calendar.once import Once
from cronlock.calendar.zones import find_zone
from cronlock.errors import Invalid
from tests.calendar.support import cron, every, instant, upcoming
from tests.calendar.test_properties import ODD_ZONES, PLAIN_ZONES, clock_changes

DAY = 86400
# Cairo's clocks change on the last Friday of April, which can be the month's last weekday.
ZONES = st.sampled_from([*PLAIN_ZONES, *ODD_ZONES, "Africa/Cairo"])
TIMES = st.sampled_from([(0, 0), (0, 30), (1, 30), (2, 0), (2, 15), (2, 30), (3, 0), (12, 0), (23, 30)])


def first_instant(day, time, zone):
    """When the clocks first show that time, or a later one."""
    wanted = datetime(day.year, day.month, day.day, *time)
    around = int(wanted.replace(tzinfo=ZoneInfo(zone)).timestamp())
    quarters = range(around - 3 * 3600, around + 3 * 3600, 900)
    return next(
        t for t in quarters if datetime.fromtimestamp(t, ZoneInfo(zone)).replace(tzinfo=None) >= wanted
    )


def nearest_weekday(year, month, number):
    days = [day for day in calendar.Calendar().itermonthdates(year, month) if day.month == month]
    if number != "L" and number > len(days):
        return None
    target = len(days) if number == "L" else number
    return min((day for day in days if day.weekday() < 5), key=lambda day: abs(day.day - target))


@settings(max_examples=120)
@given(
    st.sampled_from([1, 2, 15, 28, 29, 30, 31, "L"]),
    st.sampled_from([*range(2023, 2033), 2100]),
    TIMES,
    ZONES,
)
@example("L", 2027, (0, 30), "Africa/Cairo")
def test_a_day_moves_to_the_nearest_weekday_inside_its_month(number, year, time, zone):
    days = filter(None, (nearest_weekday(year, month, number) for month in range(1, 13)))
    expected = [first_instant(day, time, zone) for day in days]
    start, end = (first_instant(date(each, 1, 1), (0, 0), zone) for each in (year, year + 1))
    in_words = {1: "first weekday", "L": "Last Weekday"}.get(number, f"{number}W")
    assert list(cron(f"{time[1]} {time[0]} {number}W * *", zone).slots(start, end)) == expected
    assert every("month", "{}:{:02}".format(*time), in_words, zone).latest(end - 1, len(expected)) == expected


@st.composite
def days_near_a_change(draw):
    zone = draw(ZONES)
    change = draw(
        st.sampled_from([*clock_changes(zone), *map(instant, ["2024-02-29T12:00Z", "2025-01-01T00:00Z"])])
    )
    return zone, datetime.fromtimestamp(change, ZoneInfo(zone)).date() + timedelta(draw(st.integers(-1, 1)))


@settings(max_examples=150)
@given(days_near_a_change(), TIMES)
def test_once_has_exactly_one_slot(place, time):
    zone, day = place
    timing, slot = (
        Once(datetime(day.year, day.month, day.day, *time), find_zone(zone)),
        first_instant(day, time, zone),
    )
    assert list(timing.after(0)) == list(timing.slots(0, 1 << 37)) == timing.latest(1 << 37, 5) == [slot]
    assert (timing.next_after(slot - 1), timing.next_after(slot)) == (slot, None)
    assert (timing.latest(slot - 1), timing.latest(slot)) == ([], [slot])


@settings(max_examples=150)
@given(
    days_near_a_change(),
    TIMES,
    st.lists(st.tuples(st.integers(-4, 4), st.integers(0, 3), st.booleans()), max_size=3),
)
def test_no_slot_falls_on_a_skipped_date_and_no_other_is_lost(place, time, ranges):
    zone, middle = place
    texts, skipped = ["1999-01-01"], set()
    for offset, length, yearly in ranges:
        days = [middle + timedelta(offset + step) for step in range(length + 1)]
        spelling = "%B %d" if yearly else "%Y-%m-%d"
        texts.append("..".join(day.strftime(spelling) for day in dict.fromkeys([days[0], days[-1]])))
        skipped.update(days)
    dates, days = parse_dates(tuple(texts)), [middle + timedelta(step) for step in range(-6, 10)]
    start, end = first_instant(days[0], (0, 0), zone), first_instant(days[-1], (0, 0), zone)

    daily = skipping(every("day", "{}:{:02}".format(*time), zone=zone), dates)
    expected = [first_instant(day, time, zone) for day in days[:-1] if day not in skipped]
    assert list(daily.slots(start, end)) == daily.latest(end - 1, len(expected)) == expected

    for timing in [cron("15 * * * *", zone), every("5 hours", zone=zone)]:
        kept = [
            t
            for t in timing.slots(start, end)
            if datetime.fromtimestamp(t, ZoneInfo(zone)).date() not in skipped
        ]
        assert list(takewhile(end.__gt__, skipping(timing, dates).after(start - 1))) == kept


def test_the_last_of_february_and_the_29th_differ_outside_leap_years():
    def next_after_the_27th(text):
        return upcoming(skipping(every("day"), parse_dates((text,))), "2027-02-27T00:00Z", 1)[0][:10]

    assert (next_after_the_27th("february last"), next_after_the_27th("feb 29")) == (
        "2027-03-01",
        "2027-02-28",
    )


def test_the_stored_text_names_the_dates_in_one_order_and_leaves_the_plain_timing_alone():
    plain = cron("0 3 * * *")
    one = skipping(plain, parse_dates(("25 Dec", "2026-12-28 to 2026-12-31", "2026-12-27")))
    other = skipping(plain, parse_dates(("2026-12-27..2026-12-31", "december 25th")))
    assert one.text == other.text == "0 3 * * *, except 2026-12-27..2026-12-31 and December 25"
    assert plain.text == "0 3 * * *"


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-15 15:00",
        "2027-01-15T15:00:00",
        "2027/1/15 at 3 PM",
        "15 Jan 2027 15:00",
        "15.01.2027, 15:00",
        "January 15th, 2027 at 3pm",
        "Fri, 15th of January 2027 15:00",
        "1/15/2027 3 PM",
        "15-JAN-2027 15:00",
    ],
)
def test_a_date_and_time_is_read_as_people_write_it(text):
    assert parse_date_and_time(text) == datetime(2027, 1, 15, 15)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("1/2/2027", "could be 2027-02-01 or 2027-01-02. Write it with the year first"),
        ("01.02.2027", "could be"),
        ("15 Mai 2027", "names no month"),
        ("Mon 15 Jan 2027", "is a Friday"),
        ("13/13/2027", "no such day"),
        ("last monday of may..june 5", "not a fixed date"),
        ("12-24", "december 24 for every year"),
        ("2027-02-29", "no such day"),
        ("2027-01-02..2026-12-24", "ends before it starts"),
        ("2026-12-24..january 2", "both ends alike"),
        ("february 30", "has no day 30"),
        ("last weekday of june", "not a fixed date"),
        ("january 1..december 31", "cover every day"),
    ],
)
def test_a_date_is_never_guessed(text, said):
    with pytest.raises(Invalid, match=re.escape(said)):
        skipping(every("day"), parse_dates((text,)))
