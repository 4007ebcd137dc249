"""Dates on the calendar: the one of `once`, and those of `skip_dates`."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from cronlock.calendar.days import LAST, day_of_year
from cronlock.calendar.timing import Timing, is_last_of_month, weekday
from cronlock.calendar.words import MONTHS, WEEKDAYS, find_name, parse_time_of_day, tidy
from cronlock.errors import Invalid
from cronlock.text import quoted

_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?"
_DATE = rf"""(?x)
    (?: (?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)\.?,?\ )?
    (?P<date> [0-9]{{4}} [-/.] [0-9]{{1,2}} [-/.] [0-9]{{1,2}}
            | [0-9]{{1,2}} (?:[-/]|\.\ ?) [0-9]{{1,2}} (?:[-/]|\.\ ?) [0-9]{{4}}
            | {_DAY} [-\ ]? (?:of\ )? [a-z]{{3,9}} \.?,? [-\ ]? [0-9]{{4}}
            | [a-z]{{3,9}} \.?\  {_DAY} ,?\ [0-9]{{4}} )
    (?![0-9])"""
_RANGE = " ?\\.\\.\\.? ?| to | - | ?\N{EN DASH} ?"

# A month (January is 0) and a day of it, which may be LAST.
_Yearly = tuple[int, int]


def parse_date(text: str) -> date:
    """The date in the text. A spelling that could mean two dates is refused."""
    found = re.fullmatch(_DATE, tidy(text))
    if not found:
        raise Invalid(f"{quoted(text)} is not a date. Write it like 2026-12-24 or 24 Dec 2026")
    year, month, number = _year_month_day(found["date"])
    if not 1971 <= year <= 9000:
        raise Invalid(f"{quoted(text)}: the year must be from 1971 to 9000")
    try:
        day = date(year, month, number)
    except ValueError:
        order = ". The order is year, month, day" if found["date"].startswith(str(year)) else ""
        raise Invalid(f"there is no such day as {quoted(text)}{order}") from None
    if found["weekday"] and find_name(found["weekday"], WEEKDAYS) != weekday(day):
        raise Invalid(f"{quoted(text)}: {day} is a {WEEKDAYS[weekday(day)]}. Correct the date or the day")
    return day


def _year_month_day(text: str) -> tuple[int, int, int]:
    numbers = [int(digits) for digits in re.findall("[0-9]+", text)]
    if len(numbers) == 2:
        day, year = numbers
        return year, _month_named_in(text), day
    if text[:4].isdigit():
        year, month, day = numbers
        return year, month, day
    first, second, year = numbers
    if first != second and max(first, second) <= 12:
        day_first = f"{year}-{second:02}-{first:02}"
        month_first = f"{year}-{first:02}-{second:02}"
        raise Invalid(f"{quoted(text)} could be {day_first} or {month_first}. Write it with the year first")
    # Only the smaller number can be the month.
    return year, min(first, second), max(first, second)


def _month_named_in(text: str) -> int:
    """January is 1."""
    words = re.findall("[a-z]{3,}", text)
    month = find_name(words[0], MONTHS)
    if month is None:
        raise Invalid(f"{quoted(text)} names no month. Write it like 24 Dec 2026, in English, or 2026-12-24")
    return month + 1


def parse_date_and_time(text: str) -> datetime:
    """A time on the clock, without a zone. A date alone means midnight."""
    day, rest = split_date(text)
    midnight = datetime.combine(parse_date(day), time())
    if re.search(r"(z|utc|[+-][0-9:]+)$", rest):
        raise Invalid("leave the zone out, and give it in the key 'timezone'")
    if not rest:
        return midnight
    return midnight + timedelta(seconds=parse_time_of_day(rest))


def split_date(text: str) -> tuple[str, str]:
    """The date that the text starts with, and the time that follows."""
    text = tidy(text)
    found = re.match(_DATE, text)
    if not found:
        return text, ""
    rest = text[found.end() :]
    return found[0], re.sub("^(t(?=[0-9])|,? (at )?)", "", rest)


class Dates:
    """Ranges of dates, both ends included. Some have a year, and some come back every year."""

    def __init__(self, dated: Iterable[tuple[date, date]], yearly: Iterable[tuple[_Yearly, _Yearly]]) -> None:
        self._dated = _merged(dated)
        self._yearly = sorted(set(yearly))
        # In a fixed order and spelling: it is stored, and another text counts as a changed timing.
        self.words = (
            *(_range_in_words(str(first), str(last)) for first, last in self._dated),
            *(_range_in_words(_yearly_words(first), _yearly_words(last)) for first, last in self._yearly),
        )

    def __contains__(self, day: object) -> bool:
        assert isinstance(day, date)
        return self._has_with_its_year(day) or self.has_every_year(day)

    def _has_with_its_year(self, day: date) -> bool:
        ranges_begun = bisect_right(self._dated, (day, date.max))
        if not ranges_begun:
            return False
        _, last = self._dated[ranges_begun - 1]
        return day <= last

    def has_every_year(self, day: date) -> bool:
        """Whether the day is in one of the ranges that have no year."""
        month = day.month - 1
        today = (month, day.day)
        for first, last in self._yearly:
            has_begun = first <= today or (first == (month, LAST) and is_last_of_month(day))
            has_not_ended = today <= last
            if has_begun and has_not_ended:
                return True
            runs_across_new_year = last < first
            if runs_across_new_year and (has_begun or has_not_ended):
                return True
        return False


def _merged(ranges: Iterable[tuple[date, date]]) -> list[tuple[date, date]]:
    """The ranges in order, with those that overlap or touch made one."""
    merged: list[tuple[date, date]] = []
    for first, last in sorted(ranges):
        if merged:
            earlier_first, earlier_last = merged[-1]
            if (first - earlier_last).days <= 1:
                merged[-1] = (earlier_first, max(last, earlier_last))
                continue
        merged.append((first, last))
    return merged


def _range_in_words(first: str, last: str) -> str:
    return first if first == last else f"{first}..{last}"


@lru_cache(maxsize=256)  # Jobs that share their dates can then share a timing.
def parse_dates(texts: tuple[str, ...]) -> Dates:
    """Each text is a date or a range, with or without a year."""
    dated = []
    yearly = []
    for text in texts:
        ends = re.split(_RANGE, tidy(text), maxsplit=1)
        start, end = ends[0], ends[-1]
        if not start or not end or _has_year(start) != _has_year(end):
            raise Invalid(f"{quoted(text)} is not a range. Write both ends alike: 2026-12-24..2027-01-02")
        if _has_year(start):
            first = parse_date(start)
            last = parse_date(end)
            if last < first:
                raise Invalid(f"{quoted(text)} ends before it starts. Put the earlier date first")
            dated.append((first, last))
        else:
            yearly.append((_parse_yearly(start), _parse_yearly(end)))
    return Dates(dated, yearly)


def _has_year(text: str) -> bool:
    return re.search("[0-9]{4}", text) is not None


@lru_cache(maxsize=4096)  # Jobs that share a timing and their dates share the result too.
def skipping(timing: Timing, dates: Dates) -> Timing:
    """The same timing, without its slots on these dates."""
    if timing.skipped:
        dates = parse_dates(timing.skipped + dates.words)
    if dates.words == timing.skipped:
        return timing
    if not timing.is_once and not timing.except_on(dates.has_every_year, ()).ever_comes():
        raise Invalid("they cover every day on which the job could be due. Skip fewer days")
    return timing.except_on(dates.__contains__, dates.words)


def _parse_yearly(text: str) -> _Yearly:
    if not re.search("[a-z]", text):
        raise Invalid(f"{quoted(text)} is not a date. Write 2026-12-24, or december 24 for every year")
    month, day = day_of_year(text)
    if day.to_weekday or day.among:
        raise Invalid(f"{quoted(text)} is not a fixed date. List the date for each year, like 2026-12-24")
    return month, day.number


def _yearly_words(yearly: _Yearly) -> str:
    month, day = yearly
    return f"{MONTHS[month]} {'last' if day == LAST else day}"
