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

# In place of a day's number: the last one. It sorts after every other.
LAST = 32
_LONGEST_PERIOD = 120
_FEBRUARY = 1
# In a leap year.
_MONTH_LENGTHS = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
_DATE = r"(last|3[01]|[12][0-9]|0?[1-9])(?:st|nd|rd|th|\.)?"
_SUNDAY = 0
_SATURDAY = 6
_BUSINESS_DAY = "business day"
_WEEKDAY = "weekday"
_GROUPS = {frozenset({1, 2, 3, 4, 5}): "weekday", frozenset({0, 6}): "weekend day"}
_NAMED_PERIODS = {1: "month", 3: "quarter", 12: "year"}


class Days(NamedTuple):
    """The days on which a job runs."""

    words: str
    rule: DayRule
    warnings: Sequence[str] = ()


class DayOfMonth(NamedTuple):
    """A day such as the 15th, the weekday nearest to it, or the third business day."""

    # From 1 to 31, or LAST.
    number: int
    # Whether a Saturday or Sunday moves to the nearest Monday to Friday inside the month.
    to_weekday: bool = False
    # If only some days are counted: "business day", "weekday", or a name such as "Sunday".
    among: str = ""

    def falls_on(self, day: date, holidays: Container[date] = ()) -> bool:
        if self.among:
            return self._is_counted_to(day, holidays)
        if self.number != LAST and abs(day.day - self.number) > 2:  # No day moves further.
            return False
        length = _length_of_month(day)
        number = length if self.number == LAST else self.number
        if number > length:
            return False
        if self.to_weekday:
            number = _nearest_weekday(day.replace(day=number), length)
        return day.day == number

    def _is_counted_to(self, day: date, holidays: Container[date]) -> bool:
        """Whether `day` has this place among the days of its month that count."""
        if not self._counts(day, holidays):
            return False
        month = [day.replace(day=number) for number in range(1, _length_of_month(day) + 1)]
        counted = [each for each in month if self._counts(each, holidays)]
        if self.number == LAST:
            return day == counted[-1]
        return counted.index(day) + 1 == self.number

    def _counts(self, day: date, holidays: Container[date]) -> bool:
        if self.among in WEEKDAYS:
            return WEEKDAYS[weekday(day)] == self.among
        if weekday(day) in (_SATURDAY, _SUNDAY):
            return False
        return self.among != _BUSINESS_DAY or day not in holidays

    def __str__(self) -> str:
        if self.among:
            return f"{_place_in_words(self.number)} {self.among}"
        if not self.to_weekday:
            return _ordinal(self.number)
        if self.number in (1, LAST):
            return f"{_place_in_words(self.number)} weekday"
        return f"weekday nearest the {_ordinal(self.number)}"


# A month of a period (the first is 0), and a day of that month.
_DayOfPeriod = tuple[int, DayOfMonth]
_FIRST_WEEKDAY = DayOfMonth(1, to_weekday=True)


def _length_of_month(day: date) -> int:
    in_next_month = day.replace(day=28) + timedelta(days=4)
    return (in_next_month.replace(day=1) - timedelta(days=1)).day


def _nearest_weekday(day: date, length_of_month: int) -> int:
    """The number of the Monday to Friday that is nearest to `day`, inside its month."""
    if weekday(day) == _SATURDAY:
        return day.day + 2 if day.day == 1 else day.day - 1
    if weekday(day) == _SUNDAY:
        return day.day - 2 if day.day == length_of_month else day.day + 1
    return day.day


def find_day_of_month(text: str) -> DayOfMonth | None:
    """The day that the text names, if it does.

    It knows 15, 15th, last; 15W, LW, first weekday, last weekday; first sunday, third business day.
    """
    if plain := re.fullmatch(_DATE, text):
        return DayOfMonth(LAST if plain[1] == "last" else int(plain[1]))
    if end := re.fullmatch(r"(first|1st|last) week ?day", text):
        return DayOfMonth(_parse_place(end[1]), to_weekday=True)
    if moved := re.fullmatch(r"(l|3[01]|[12][0-9]|0?[1-9])w", text):
        return DayOfMonth(LAST if moved[1] == "l" else int(moved[1]), to_weekday=True)
    return _find_counted_day(text)


def _find_counted_day(text: str) -> DayOfMonth | None:
    found = re.fullmatch(f"({PLACE}) (?:(business|working|work|week) ?day|([a-z.]+))", text)
    if not found:
        return None
    place, kind, name = found.groups()
    if kind:
        among = _WEEKDAY if kind == "week" else _BUSINESS_DAY
        most_in_a_month = 23
    else:
        day_of_week = find_name(name, WEEKDAYS)
        if day_of_week is None:
            return None
        among = WEEKDAYS[day_of_week]
        most_in_a_month = 5
    number = _parse_place(place)
    if place != "last" and number > most_in_a_month:
        return None
    return DayOfMonth(number, among=among)


def _parse_place(place: str) -> int:
    """The number for third, 3rd or last."""
    if place == "last":
        return LAST
    if place in PLACES:
        return PLACES.index(place) + 1
    return int(place[:-2])


def missing_day_warnings(dates: Iterable[tuple[int, int]], cure: str) -> list[str]:
    """A warning if one of these months (January is 0) lacks its day, in some years or in all."""
    missing = [day for month, day in dates if day > _shortest_length(month)]
    if not missing:
        return []
    return [f"it is not due in a month that has no {_ordinal(min(missing))}. For the end of a month, {cure}"]


def _shortest_length(month: int) -> int:
    return 28 if month == _FEBRUARY else _MONTH_LENGTHS[month]


def weekdays_in_words(weekdays: set[int]) -> str:
    if group := _GROUPS.get(frozenset(weekdays)):
        return f"{group}s"
    from_monday = [1, 2, 3, 4, 5, _SATURDAY, _SUNDAY]
    return listed(WEEKDAYS[day] for day in from_monday if day in weekdays)


def in_weeks(weeks: int, weekdays: set[int]) -> Days:
    """Days of a period this many weeks long."""

    def rule(day: date) -> bool:
        if weekday(day) not in weekdays:
            return False
        # Weeks start on Sunday, and are counted from the one that holds the epoch.
        week = ((day - EPOCH).days + weekday(EPOCH)) // 7
        return week % weeks == 0

    if weeks == 1:
        return Days(f"every {_GROUPS.get(frozenset(weekdays)) or weekdays_in_words(weekdays)}", rule)
    return Days(f"every {weeks} weeks on {weekdays_in_words(weekdays)}", rule)


@lru_cache(maxsize=2048)  # Jobs that share a rule also share the search for its next day.
def in_months(months: int, days: tuple[str, ...], holidays: Container[date] = ()) -> Days:
    """Days of a period this many months long. Periods are counted from January 1970."""
    if months > _LONGEST_PERIOD:
        raise Invalid("that is more than ten years. Give a shorter period")
    chosen = sorted({_day_of_period(day, months) for day in days})
    if not chosen:
        chosen = [(0, DayOfMonth(1))]

    def rule(day: date) -> bool:
        month = ((day.year - EPOCH.year) * 12 + day.month - 1) % months
        return any(wanted == month and its_day.falls_on(day, holidays) for wanted, its_day in chosen)

    return Days(_months_in_words(months, chosen), rule, _month_warnings(months, chosen))


def _is_whole_years(months: int) -> bool:
    return months % 12 == 0


def _months_in_words(months: int, chosen: list[_DayOfPeriod]) -> str:
    if _is_whole_years(months):
        period = count(months // 12, "year")
        days = [f"{day} of {MONTHS[month % 12]}" for month, day in chosen]
    else:
        period = count(months, "month")
        days = [str(day) for _, day in chosen]
    return f"every {_NAMED_PERIODS.get(months, period)} on the {listed(days)}"


def _month_warnings(months: int, chosen: list[_DayOfPeriod]) -> list[str]:
    """A warning for days that some of their months lack."""
    dates = []
    warnings = []
    for month, day in chosen:
        if day.number == LAST:
            continue
        if day.among:
            fewest_in_a_month = 4 if day.among in WEEKDAYS else 19
            if day.number > fewest_in_a_month:
                cure = f"For the end, write 'last {day.among}'"
                warnings.append(f"it is not due in a month that has no {day}. {cure}")
        else:
            # Within twelve periods it comes to every month of the year that it ever will.
            dates += [((month + period * months) % 12, day.number) for period in range(12)]
    cure = "write 'days: february last'" if _is_whole_years(months) else "write 'days: last'"
    return missing_day_warnings(dates, cure) + warnings


def _day_of_period(text: str, months: int) -> _DayOfPeriod:
    """The day that the text names. A number counts in the first month, and `last` in the last one."""
    day = find_day_of_month(tidy(text))
    if day and day.number == LAST:
        return months - 1, day
    if day and (day.among or day == _FIRST_WEEKDAY):
        return 0, day
    if _is_whole_years(months):
        return day_of_year(text)
    if day:
        return 0, day
    raise Invalid(
        f"{quoted(text)} is not a day of the month. Use 1 to 31, last, first weekday, last weekday, 15W, "
        "first sunday or third business day; for days of the week, write 'every: week'"
    )


def day_of_year(text: str) -> tuple[int, DayOfMonth]:
    """The month (January is 0) and the day in a text such as june 1, or 1st of june."""
    words = [word for word in tidy(text).split() if word != "of"]
    orders = []
    if words:
        month_first = (words[0], words[1:])
        month_last = (words[-1], words[:-1])
        orders = [month_first, month_last]
    for name, rest in orders:
        month = find_name(name, MONTHS)
        day = find_day_of_month(" ".join(rest))
        if month is None or day is None:
            continue
        if day.number != LAST and day.number > _MONTH_LENGTHS[month]:
            raise Invalid(f"{MONTHS[month]} has no day {day.number}. For its end, write '{name} last'")
        return month, day
    raise Invalid(f"{quoted(text)} is not a day of the year. Write it like june 1")


def _place_in_words(number: int) -> str:
    if number == LAST:
        return "last"
    if number <= len(PLACES):
        return PLACES[number - 1]
    return _ordinal(number)


def _ordinal(day: int) -> str:
    if day == LAST:
        return "last day"
    if day in (11, 12, 13):
        return f"{day}th"
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(day % 10, "th")
    return f"{day}{suffix}"
