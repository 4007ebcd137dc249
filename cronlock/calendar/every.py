"""`every`, `at` and `days`: the readable alternative to a cron expression."""

import re
from collections.abc import Sequence
from datetime import date

from cronlock.calendar import days as day_rules
from cronlock.calendar.dates import Dates
from cronlock.calendar.timing import DAY, EPOCH, HOUR, MINUTE, EvenSpacing, Timing, WallClock, ever_comes
from cronlock.calendar.words import (
    WEEKDAYS,
    clock_face,
    parse_duration,
    parse_time_of_day,
    parse_weekdays,
    tidy,
)
from cronlock.calendar.zones import Zone
from cronlock.errors import Invalid
from cronlock.text import count, listed, quoted, suggestion

_WEEK = 7 * DAY
_UNITS = {"week": _WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1}
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_ADVERBS = {
    "hourly": "hour",
    "daily": "day",
    "weekly": "week",
    "monthly": "month",
    "quarterly": "quarter",
    "yearly": "year",
    "annually": "year",
}
_SUNDAY = 0


def parse_every(
    every: str, at: Sequence[str], days: Sequence[str], zone: Zone, holidays: Dates | None = None
) -> Timing:
    """The timing that the three keys give.

    `holidays` only tells which days are business days. It takes no slot away.
    """
    period = tidy(every)
    if with_time := re.fullmatch(r"(.+?) at (.+)", period):
        raise Invalid(
            f"the time has a key of its own. Write 'every: {with_time[1]}' and 'at: {with_time[2]}'"
        )
    if " " in period and day_rules.find_day_of_month(period):
        raise Invalid(f"that is a day of the month. Write 'every: month' and 'days: {period}'")
    period = _ADVERBS.get(period, period)
    if months := re.fullmatch(r"(?:([1-9][0-9]{0,8}) ?)?(month|quarter|year)s?", period):
        length = int(months[1] or 1) * _MONTHS_IN[months[2]]
        return _on_days(day_rules.in_months(length, tuple(days), holidays or ()), at, zone)
    if period[:1].isdigit() or period in _UNITS:
        return _interval(_seconds_in(period), at, days, zone)
    return _on_days(_named_days(period, days), at, zone)


def _seconds_in(period: str) -> int:
    seconds = _UNITS.get(period) or parse_duration(period)
    if seconds < 1 or seconds != int(seconds):
        raise Invalid("an interval is a whole number of seconds, at least one. Try 'every: second'")
    return int(seconds)


def _named_days(period: str, days: Sequence[str]) -> day_rules.Days:
    """The days of a period such as friday, or mon and wed."""
    try:
        weekdays = _weekdays_in(re.split(", ?| and ", period))
    except Invalid:
        known = [*_UNITS, *_MONTHS_IN, "weekday", "weekend", *map(str.lower, WEEKDAYS)]
        hint = suggestion(period, known) or " Use minute, 5 minutes, hour, day, friday, week, month or year"
        raise Invalid(f"not a known period.{hint}") from None
    if days:
        raise Invalid("it names its days already, so 'days' means nothing. Write 'every: week' with 'days'")
    return day_rules.in_weeks(1, weekdays)


def _weekdays_in(texts: Sequence[str]) -> set[int]:
    return {day for text in texts for day in parse_weekdays(text)}


def _interval(step: int, at: Sequence[str], days: Sequence[str], zone: Zone) -> Timing:
    """The timing of a period that is `step` seconds long."""
    unit = _largest_unit_of(step)
    if unit == "day" and days:
        raise Invalid("'days' does not go with it. Write 'every: week' or 'every: month' with 'days'")
    weekdays = _weekdays_in(days)
    if unit == "week":
        return _on_days(day_rules.in_weeks(step // _WEEK, weekdays or {_SUNDAY}), at, zone)
    if unit == "day" and (at or step == DAY):
        return _on_days(_every_nth_day(step), at, zone)
    if at and unit != "hour":
        raise Invalid("'at' does not go with it. Use 'every: hour' or 'every: day' with 'at', or 'between'")
    minutes = sorted(set(map(_minute_of_hour, at)))
    return _round_the_clock(step, minutes, weekdays, zone)


def _largest_unit_of(step: int) -> str:
    return next(unit for unit, size in _UNITS.items() if step % size == 0)


def _interval_in_words(step: int) -> str:
    unit = _largest_unit_of(step)
    amount = step // _UNITS[unit]
    return f"every {unit}" if amount == 1 else f"every {count(amount, unit)}"


def _every_nth_day(step: int) -> day_rules.Days:
    def rule(day: date) -> bool:
        return (day - EPOCH).days % (step // DAY) == 0

    return day_rules.Days(_interval_in_words(step), rule)


def _round_the_clock(step: int, minutes: list[int], weekdays: set[int], zone: Zone) -> Timing:
    """The timing that is due every `step` seconds, or at these minutes of the hour that starts then."""
    text = _interval_in_words(step)
    if minutes:
        text += f" at {listed(f':{minute:02}' for minute in minutes)}"
    if weekdays:
        text += f" on {day_rules.weekdays_in_words(weekdays)}"
    rule = day_rules.in_weeks(1, weekdays or set(range(7))).rule
    if DAY % step != 0:  # Its times differ from day to day.
        return EvenSpacing(text, zone, rule, step, minutes)
    times: Sequence[int] = range(0, DAY, step)
    if minutes:
        times = [hour + minute * MINUTE for hour in times for minute in minutes]
    return WallClock(text, zone, rule, times, fixed=False)


def _minute_of_hour(text: str) -> int:
    if minute := re.fullmatch(r":?([0-5]?[0-9])", text.strip()):
        return int(minute[1])
    raise Invalid(
        f"'at' takes minutes past the hour here, like :15, not {quoted(text)}. "
        "For a time of day, write 'every: day'"
    )


def _on_days(days: day_rules.Days, at: Sequence[str], zone: Zone) -> Timing:
    """The timing that is due on these days at these times, or else at midnight."""
    if not ever_comes(days.rule):
        raise Invalid("it can never be due: no such day exists. For the end of a month, write 'days: last'")
    times = sorted(set(map(parse_time_of_day, at))) or [0]
    text = f"{days.words} at {listed(map(clock_face, times))}"
    timing = WallClock(text, zone, days.rule, times, fixed=True)
    timing.set_warnings(days.warnings)
    return timing
