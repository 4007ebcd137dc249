"""Which days of a week, month, quarter or year a job runs on."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from cronlock.calendar.timing import EPOCH, DayRule, is_last_of_month, weekday
from cronlock.calendar.words import MONTHS, WEEKDAYS, find_name, tidy
from cronlock.errors import Invalid
from cronlock.text import count, listed, quoted

LAST = 32
_LONGEST_PERIOD = 120
_MONTH_LENGTHS = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
_DATE = r"(last|3[01]|[12][0-9]|0?[1-9])(?:st|nd|rd|th|\.)?"
_GROUPS = {frozenset({1, 2, 3, 4, 5}): "weekday", frozenset({0, 6}): "weekend day"}


class Days(NamedTuple):
    words: str
    rule: DayRule
    doubts: Sequence[str] = ()


def lacking_dates(dates: Iterable[tuple[int, int]], cure: str) -> list[str]:
    """A doubt if one of these months (January is 0) lacks its day, in some years or in all."""
    lacking = [day for month, day in dates if day > _MONTH_LENGTHS[month] - (month == 1)]
    if not lacking:
        return []
    return [f"it is not due in a month that has no {_ordinal(min(lacking))}. For the end of a month, {cure}"]


def weekdays_in_words(names: set[int]) -> str:
    group = _GROUPS.get(frozenset(names))
    return f"{group}s" if group else listed(WEEKDAYS[name] for name in sorted(names, key=lambda n: n or 7))


def in_weeks(weeks: int, names: set[int]) -> Days:
    def rule(day: date) -> bool:
        # Weeks start on Sunday, and are counted from the one that holds the epoch.
        return weekday(day) in names and ((day - EPOCH).days + weekday(EPOCH)) // 7 % weeks == 0

    if weeks == 1:
        return Days(f"every {_GROUPS.get(frozenset(names)) or weekdays_in_words(names)}", rule)
    return Days(f"every {weeks} weeks on {weekdays_in_words(names)}", rule)


@lru_cache(maxsize=2048)  # Jobs that share a rule also share the search for its next day.
def in_months(months: int, days: tuple[str, ...]) -> Days:
    """Days of a period this many months long. Periods are counted from January 1970."""
    if months > _LONGEST_PERIOD:
        raise Invalid("that is more than ten years. Give a shorter period")
    yearly = months % 12 == 0
    parse = day_of_year if yearly else _day_of_month
    # A number counts in the period's first month, and `last` is the end of the whole period.
    chosen = {(months - 1, LAST) if tidy(day) == "last" else parse(day) for day in days} or {(0, 1)}

    def rule(day: date) -> bool:
        month = ((day.year - EPOCH.year) * 12 + day.month - 1) % months
        return (month, day.day) in chosen or ((month, LAST) in chosen and is_last_of_month(day))

    period = {1: "month", 3: "quarter", 12: "year"}.get(months)
    period = period or (count(months // 12, "year") if yearly else count(months, "month"))
    named = (_ordinal(day) + (f" of {MONTHS[month % 12]}" if yearly else "") for month, day in sorted(chosen))
    dates = [((month + n * months) % 12, day) for month, day in chosen if day != LAST for n in range(12)]
    doubts = lacking_dates(dates, "write 'days: february last'" if yearly else "write 'days: last'")
    return Days(f"every {period} on the {listed(named)}", rule, doubts)


def _day_of_month(text: str) -> tuple[int, int]:
    if day := re.fullmatch(_DATE, tidy(text)):
        return 0, _number(day[1])
    raise Invalid(
        f"{quoted(text)} is not a day of the month. Use 1 to 31 or last; for weekdays, write 'every: week'"
    )


def day_of_year(text: str) -> tuple[int, int]:
    words = [word for word in tidy(text).split() if word != "of"]
    for name, number in [words, words[::-1]] if len(words) == 2 else []:
        month, day = find_name(name, MONTHS), re.fullmatch(_DATE, number)
        if month is not None and day:
            if day[1] != "last" and int(day[1]) > _MONTH_LENGTHS[month]:
                raise Invalid(f"{MONTHS[month]} has no day {day[1]}. For its end, write '{name} last'")
            return month, _number(day[1])
    raise Invalid(f"{quoted(text)} is not a day of the year. Write it like june 1")


def _number(text: str) -> int:
    return LAST if text == "last" else int(text)


def _ordinal(day: int) -> str:
    if day == LAST:
        return "last day"
    return f"{day}{'th' if 10 < day < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"
