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
    """Only what can be read in a single way."""
    if not (found := re.fullmatch(_DATE, tidy(text))):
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
    *others, last = map(int, re.findall("[0-9]+", text))
    if not others[1:]:
        months = (find_name(word, MONTHS) for word in re.findall("[a-z]{3,}", text))
        if (month := next(months)) is None:
            raise Invalid(
                f"{quoted(text)} names no month. Write it like 24 Dec 2026, in English, or 2026-12-24"
            )
        return last, month + 1, others[0]
    first, second = others
    if text[:4].isdigit():
        return first, second, last
    if first != second and max(first, second) <= 12:
        one, other = (f"{last}-{month:02}-{day:02}" for month, day in [(second, first), (first, second)])
        raise Invalid(f"{quoted(text)} could be {one} or {other}. Write it with the year first")
    return last, min(first, second), max(first, second)


def parse_date_and_time(text: str) -> datetime:
    """A time on the clock, without a zone. A date alone means midnight."""
    day, rest = split_date(text)
    midnight = datetime.combine(parse_date(day), time())
    if re.search(r"(z|utc|[+-][0-9:]+)$", rest):
        raise Invalid("leave the zone out, and give it in the key 'timezone'")
    return midnight + timedelta(seconds=parse_time_of_day(rest) if rest else 0)


def split_date(text: str) -> tuple[str, str]:
    """The date that it starts with, and the time that follows."""
    found = re.match(_DATE, text := tidy(text))
    return (found[0], re.sub("^(t(?=[0-9])|,? (at )?)", "", text[found.end() :])) if found else (text, "")


class Dates:
    """Ranges of dates, both ends included. Some have a year, and some come back every year."""

    def __init__(self, dated: Iterable[tuple[date, date]], yearly: Iterable[tuple[_Yearly, _Yearly]]) -> None:
        self._dated: list[tuple[date, date]] = []
        for first, last in sorted(dated):
            if self._dated and (first - self._dated[-1][1]).days <= 1:
                earlier = self._dated.pop()
                first, last = earlier[0], max(last, earlier[1])
            self._dated.append((first, last))
        self._yearly = sorted(set(yearly))
        # In a fixed order and spelling: it is stored, and another text counts as a changed timing.
        self.words = (
            *(f"{first}" if first == last else f"{first}..{last}" for first, last in self._dated),
            *("..".join(map(_yearly_words, dict.fromkeys(ends))) for ends in self._yearly),
        )

    def __contains__(self, day: object) -> bool:
        assert isinstance(day, date)
        place = bisect_right(self._dated, (day, date.max))
        return (place > 0 and day <= self._dated[place - 1][1]) or self.has_every_year(day)

    def has_every_year(self, day: date) -> bool:
        today, last_of_month = (day.month - 1, day.day), is_last_of_month(day)
        for first, last in self._yearly:
            begun = first <= today or (last_of_month and first == (today[0], LAST))
            # A range that ends before it starts runs across New Year.
            if (begun and today <= last) if first <= last else (begun or today <= last):
                return True
        return False


@lru_cache(maxsize=256)  # Jobs that share their dates can then share a timing.
def parse_dates(texts: tuple[str, ...]) -> Dates:
    dated, yearly = [], []
    for text in texts:
        ends = re.split(_RANGE, tidy(text), maxsplit=1)
        with_year = [bool(re.search("[0-9]{4}", end)) for end in ends]
        if not all(ends) or with_year[0] != with_year[-1]:
            raise Invalid(f"{quoted(text)} is not a range. Write both ends alike: 2026-12-24..2027-01-02")
        if with_year[0]:
            first, last = parse_date(ends[0]), parse_date(ends[-1])
            if last < first:
                raise Invalid(f"{quoted(text)} ends before it starts. Put the earlier date first")
            dated.append((first, last))
        else:
            yearly.append((_parse_yearly(ends[0]), _parse_yearly(ends[-1])))
    return Dates(dated, yearly)


@lru_cache(maxsize=4096)  # Jobs that share a timing and their dates share the result too.
def skipping(timing: Timing, dates: Dates) -> Timing:
    """The same timing, without its slots on these dates."""
    dates = parse_dates(timing.skipped + dates.words) if timing.skipped else dates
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


def _yearly_words(day: _Yearly) -> str:
    return f"{MONTHS[day[0]]} {'last' if day[1] == LAST else day[1]}"
