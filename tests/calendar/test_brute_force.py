"""Counted days, lists of expressions, and `between`, against a look at every day and minute."""

import calendar
from datetime import date, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cronlock.calendar.cron_list import CronList
from cronlock.calendar.dates import parse_dates, skipping
from cronlock.calendar.every import parse_every
from cronlock.calendar.words import Window
from cronlock.calendar.zones import find_zone
from cronlock.errors import Invalid
from cronlock.schedule.filters import coming_slots, filtered_at, previous_slot
from cronlock.schedule.job import Job
from tests.calendar.support import cron, every
from tests.calendar.test_business_days import DAY, TIMES, ZONES, days_near_a_change, first_instant
from tests.calendar.test_properties import ODD_ZONES, PLAIN_ZONES, daily_expressions, places

PLACES = {"first": 0, "2nd": 1, "third": 2, "Fifth": 4, "last": -1}
KINDS = {"sunday": [6], "Fri": [4], "weekday": range(5), "business day": range(5)}


@settings(max_examples=60)
@given(
    st.sampled_from(list(PLACES)),
    st.sampled_from(list(KINDS)),
    st.sets(
        st.tuples(st.integers(1, 12), st.sampled_from([1, 2, 3, 4, 26, 27, 28, 29, 30, 31])), min_size=25
    ),
    st.integers(2023, 2030),
    TIMES,
    ZONES,
)
def test_a_counted_day_is_found_by_counting(place, kind, pairs, year, time, zone):
    holidays = {date(year, month, min(day, calendar.monthrange(year, month)[1])) for month, day in pairs}
    days = []
    for month in range(1, 13):
        counted = [
            day
            for day in calendar.Calendar().itermonthdates(year, month)
            if day.month == month and day.weekday() in KINDS[kind]
            if kind != "business day" or day not in holidays
        ]
        days += counted[PLACES[place] :][:1]
    expected = [first_instant(day, time, zone) for day in days if day not in holidays]

    dates, at = parse_dates(tuple(map(str, holidays))), ["{}:{:02}".format(*time)]
    timing = skipping(parse_every("month", at, [f"{place} {kind}"], find_zone(zone), dates), dates)
    start, end = (first_instant(date(each, 1, 1), (0, 0), zone) for each in (year, year + 1))
    assert (list(timing.slots(start, end)), timing.count(start, end)) == (expected, len(expected))
    job = Job({"timing": timing})
    assert [previous_slot(job, slot) for slot in expected[1:]] == expected[:-1]


def test_counted_days_in_longer_periods_and_their_stored_text():
    assert every("quarter", days="3rd working day").text == "every quarter on the third business day at 00:00"
    assert every("year", days="2nd sun of may").text == "every year on the second Sunday of May at 00:00"
    assert every("year", days="last friday").text == "every year on the last Friday of December at 00:00"
    assert every("business day").text == every("weekday").text


@settings(max_examples=80)
@given(
    st.lists(st.tuples(daily_expressions, st.sampled_from(["*", "*", "0", "6"])), min_size=2, max_size=3),
    days_near_a_change(),
    st.booleans(),
)
def test_a_list_has_the_slots_of_each_expression_once(parts, place, skips_the_day):
    zone, day = place
    expressions = [expression[:-1] + weekday for expression, weekday in parts]
    start, end = (first_instant(day + timedelta(step), (0, 0), zone) for step in (-1, 2))
    clocks = {
        t: datetime.fromtimestamp(t, ZoneInfo(zone)).replace(tzinfo=None) for t in range(start - 60, end, 60)
    }
    expected = set()
    for expression in expressions:
        try:
            cron(expression)
        except Invalid:
            assume(False)
        wanted, latest = CronSim(expression, datetime.min), clocks[start - 60]
        is_fixed = not any(field.startswith("*") for field in expression.split()[:2])
        for instant in range(start, end, 60):
            clock = clocks[instant]
            # A fixed time is due when the clocks first reach or pass it.
            passed = [clock - timedelta(minutes=n) for n in range((clock - latest) // timedelta(minutes=1))]
            latest = max(latest, clock)
            for each in passed if is_fixed else [clock]:
                on_day = each.isoweekday() % 7 in wanted.weekdays and not (
                    skips_the_day and each.date() == day
                )
                if on_day and each.minute in wanted.minutes and each.hour in wanted.hours:
                    expected.add(instant)

    timing = CronList([cron(expression, zone) for expression in expressions])
    assert timing.text == CronList([cron(expression, zone) for expression in reversed(expressions)]).text
    timing = skipping(timing, parse_dates((str(day),))) if skips_the_day else timing
    assert (list(timing.slots(start, end)), timing.count(start, end)) == (sorted(expected), len(expected))


windows = st.none() | st.builds(
    Window, *[st.sampled_from([0, 90, 120, 135, 150, 180, 200, 1439]).map((60).__mul__)] * 2
)


@settings(max_examples=80)
@given(
    st.sampled_from(["50 seconds", "7 minutes", "15 minutes", "hour"]),
    places(PLAIN_ZONES + ODD_ZONES),
    windows,
    windows,
)
def test_the_coming_and_the_previous_slots_are_those_that_the_filters_let_run(period, place, between, unless):
    zone, start = place
    job = Job({"timing": every(period, zone=zone), "between": between, "unless_between": unless})
    end = start + 2 * DAY
    expected = [slot for slot in job.timing.slots(start + 1, end) if not filtered_at(job, slot)]
    assert list(takewhile(end.__gt__, coming_slots(job, start))) == expected
    assert [previous_slot(job, slot) for slot in expected[1:]] == expected[:-1]
