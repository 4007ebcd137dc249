"""Which days of a week, month, quarter or year a job runs on."""

import re
from collections.abc import Container, Iterable, Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from cronlock.calendar.timing import EPOCH, DayRule, weekday
from cronlock.calendar.words import MONTHS, PLACE, PLACES, WEEKDAYS, find_name, tidy
from cronlock.errors import Invalid
from cronlock.text import count, listed, quoted

LAST = 32
_LONGEST_PERIOD = 120
_MONTH_LENGTHS = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
_DATE = r"(last|3[01]|[12][0-9]|0?[1-9])(?:st|nd|rd|th|\.)?"
_BUSINESS_DAY, _WEEKDAY = "business day", "weekday"
_GROUPS = {frozenset({1, 2, 3, 4, 5}): "weekday", frozenset({0, 6}): "weekend day"}


class Days(NamedTuple):
    words: str
    rule: DayRule
    doubts: Sequence[str] = ()


class DayOfMonth(NamedTuple):
    # From 1 to 31, or LAST.
    number: int
    # Whether a Saturday or Sunday moves to the nearest Monday to Friday inside the month.
    to_weekday: bool = False
    # If only some days are counted: "business day", "weekday", or a name such as "Sunday".
    among: str = ""

    def falls_on(self, day: date, holidays: Container[date] = ()) -> bool:
        if self.among:
            if not self._counts(day, holidays):
                return False
            month = (day.replace(day=1) + timedelta(days=step) for step in range(31))
            counted = [each for each in month if each.month == day.month and self._counts(each, holidays)]
            return day == counted[-1] if self.number == LAST else counted.index(day) + 1 == self.number
        if self.number != LAST and abs(day.day - self.number) > 2:
            return False
        length = ((day.replace(day=28) + timedelta(days=4)).replace(day=1) - timedelta(days=1)).day
        number = length if self.number == LAST else self.number
        if number > length or not self.to_weekday:
            return day.day == number
        saturday, sunday = 2 if number == 1 else -1, -2 if number == length else 1
        return day.day == number + {6: saturday, 0: sunday}.get(weekday(day.replace(day=number)), 0)

    def _counts(self, day: date, holidays: Container[date]) -> bool:
        if self.among in WEEKDAYS:
            return WEEKDAYS[weekday(day)] == self.among
        return day.weekday() < 5 and not (self.among == _BUSINESS_DAY and day in holidays)

    def __str__(self) -> str:
        if self.among:
            place = {LAST: "last", **dict(enumerate(PLACES, 1))}.get(self.number) or _ordinal(self.number)
            return f"{place} {self.among}"
        if not self.to_weekday:
            return _ordinal(self.number)
        ends = {1: "first weekday", LAST: "last weekday"}
        return ends.get(self.number) or f"weekday nearest the {_ordinal(self.number)}"


def find_day_of_month(text: str) -> DayOfMonth | None:
    """15, 15th, last; 15W, LW, first weekday, last weekday; first sunday, third business day."""
    if plain := re.fullmatch(_DATE, text):
        return DayOfMonth(_number(plain[1]))
    if end := re.fullmatch(r"(first|1st|last) week ?day", text):
        return DayOfMonth(LAST if end[1] == "last" else 1, True)
    if moved := re.fullmatch(r"(l|3[01]|[12][0-9]|0?[1-9])w", text):
        return DayOfMonth(LAST if moved[1] == "l" else int(moved[1]), True)
    if counted := re.fullmatch(f"({PLACE}) (?:(business|working|work|week) ?day|([a-z.]+))", text):
        place, kind, name = counted.groups()
        number = PLACES.index(place) + 1 if place in PLACES else LAST if place == "last" else int(place[:-2])
        if kind and (number <= 23 or place == "last"):
            return DayOfMonth(number, among=_WEEKDAY if kind == "week" else _BUSINESS_DAY)
        if name and (found := find_name(name, WEEKDAYS)) is not None and (number <= 5 or place == "last"):
            return DayOfMonth(number, among=WEEKDAYS[found])
    return None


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
def in_months(months: int, days: tuple[str, ...], holidays: Container[date] = ()) -> Days:
    """Days of a period this many months long. Periods are counted from January 1970."""
    if months > _LONGEST_PERIOD:
        raise Invalid("that is more than ten years. Give a shorter period")
    yearly = months % 12 == 0
    chosen = {_day_of_period(day, months) for day in days} or {(0, DayOfMonth(1))}

    def rule(day: date) -> bool:
        month = ((day.year - EPOCH.year) * 12 + day.month - 1) % months
        return any(wanted == month and its_day.falls_on(day, holidays) for wanted, its_day in chosen)

    period = {1: "month", 3: "quarter", 12: "year"}.get(months)
    period = period or (count(months // 12, "year") if yearly else count(months, "month"))
    named = (str(day) + (f" of {MONTHS[month % 12]}" if yearly else "") for month, day in sorted(chosen))
    numbered = [(month, day.number) for month, day in chosen if day.number != LAST and not day.among]
    dates = [((month + n * months) % 12, number) for month, number in numbered for n in range(12)]
    doubts = lacking_dates(dates, "write 'days: february last'" if yearly else "write 'days: last'")
    for _, day in sorted(chosen):
        if day.among and (4 if day.among in WEEKDAYS else 19) < day.number != LAST:
            doubts.append(
                f"it is not due in a month that has no {day}. For the end, write 'last {day.among}'"
            )
    return Days(f"every {period} on the {listed(named)}", rule, doubts)


def _day_of_period(text: str, months: int) -> tuple[int, DayOfMonth]:
    """A number counts in the period's first month, and `last` is the end of the whole period."""
    day = find_day_of_month(tidy(text))
    if day and day.number == LAST:
        return months - 1, day
    if months % 12 == 0 and day != DayOfMonth(1, True) and not (day and day.among):
        return day_of_year(text)
    if day:
        return 0, day
    raise Invalid(
        f"{quoted(text)} is not a day of the month. Use 1 to 31, last, first weekday, last weekday, 15W, "
        "first sunday or third business day; for days of the week, write 'every: week'"
    )


def day_of_year(text: str) -> tuple[int, DayOfMonth]:
    words = [word for word in tidy(text).split() if word != "of"]
    for name, rest in [(words[0], words[1:]), (words[-1], words[:-1])] if words else []:
        month, day = find_name(name, MONTHS), find_day_of_month(" ".join(rest))
        if month is not None and day:
            if LAST != day.number > _MONTH_LENGTHS[month]:
                raise Invalid(f"{MONTHS[month]} has no day {day.number}. For its end, write '{name} last'")
            return month, day
    raise Invalid(f"{quoted(text)} is not a day of the year. Write it like june 1")


def _number(text: str) -> int:
    return LAST if text == "last" else int(text)


def _ordinal(day: int) -> str:
    if day == LAST:
        return "last day"
    return f"{day}{'th' if 10 < day < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"
