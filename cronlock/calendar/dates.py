"""Dates on the calendar: the one of `once`, and those of `dates` and `skip_dates`."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from cronlock.calendar.days import LAST, DayOfMonth, day_of_year
from cronlock.calendar.public_holidays import holidays_in, parse_place
from cronlock.calendar.timing import DateRange, Timing, is_last_of_month, weekday
from cronlock.calendar.words import MONTHS, WEEKDAYS, find_name, parse_time_of_day, tidy
from cronlock.errors import Invalid
from cronlock.text import quoted

_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?"
# As spreadsheets and Oracle write it: 04-Jan-27.
_SHORT_YEAR = "[0-9]{1,2}-[a-z]{3}-[0-9]{2}"
_DATE = rf"""(?x)
    (?: (?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)\.?,?\ )?
    (?P<date> [0-9]{{4}} [-/.] [0-9]{{1,2}} [-/.] [0-9]{{1,2}}
            | [0-9]{{1,2}} (?:[-/]|\.\ ?) [0-9]{{1,2}} (?:[-/]|\.\ ?) [0-9]{{4}}
            | {_DAY} [-\ ]? (?:of\ )? [a-z]{{3,9}} \.?,? [-\ ]? [0-9]{{4}}
            | [a-z]{{3,9}} \.?\  {_DAY} ,?\ [0-9]{{4}}
            | {_SHORT_YEAR} )
    (?![0-9])"""
_RANGE = " ?\\.\\.\\.? ?| to | - | ?\N{EN DASH} ?"
# A database or a spreadsheet exports a date with this time.
_MIDNIGHT = r"(0?0:00(:00(\.0+)?)?|12:00(:00)? ?am) ?(z|utc|[+-][0-9:]{2,5})?"
_DOTTED = r"(?<![0-9])([0-9]{1,2})\. ?([0-9]{1,2})\. ?([0-9]{4})(?![0-9])"
_HOLIDAYS_OF = "the holidays of "

# A month (January is 0) and a day of it, which may be LAST.
_Yearly = tuple[int, int]
# A month, and a day such as its last Monday.
_Moving = tuple[int, DayOfMonth]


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
        if re.fullmatch(_SHORT_YEAR, text):
            year += 2000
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


def _parse_day(text: str) -> date:
    """A date, which may have midnight as its time."""
    day, rest = split_date(text)
    if re.fullmatch(_MIDNIGHT, rest):
        return parse_date(day)
    if re.match("[0-9]{1,2}:[0-9]{2}", rest):
        raise Invalid(f"{quoted(text)} has a time of day, and only whole days count here. Remove the time")
    return parse_date(text)


def parse_date_range(text: str) -> DateRange:
    """A range that may lack one of its ends. A single date is a range of one day."""
    [settled] = with_dots_settled([text])
    start, end = _ends_of(settled)
    if not (start or end) or not all(has_year(each) for each in (start, end) if each):
        raise Invalid("write it with years, like 2027-01-01..2027-06-30, 2027-01-01.. or ..2027-06-30")
    first = _parse_day(start) if start else None
    last = _parse_day(end) if end else None
    if first and last and last < first:
        raise Invalid("it ends before it starts. Put the earlier date first")
    return DateRange(first, last)


@lru_cache(maxsize=4096)  # Jobs that share a timing and their dates share the result too.
def limited(timing: Timing, dates: DateRange) -> Timing:
    """The same timing, with slots only on these days."""
    if inherited := timing.dates:
        first = max(filter(None, [dates.first, inherited.first]), default=None)
        last = min(filter(None, [dates.last, inherited.last]), default=None)
        if first and last and last < first:
            raise Invalid(f"the job that it needs is due only {inherited.in_words()}. Give days within that")
        dates = DateRange(first, last)
    return timing if dates == inherited else timing.only_on(dates)


class Dates:
    """Dates and ranges, with both ends. Some have a year, and some come back every year."""

    def __init__(
        self,
        dated: Iterable[tuple[date, date]],
        yearly: Iterable[tuple[_Yearly, _Yearly]],
        moving: Iterable[_Moving],
        places: Iterable[str],
    ) -> None:
        self._dated = _merged(dated)
        self._yearly = sorted(set(yearly))
        self._moving = sorted(set(moving))
        # Those whose public holidays count.
        self._places = sorted(set(places))
        # In a fixed order and spelling: it is stored, and another text counts as a changed timing.
        # `parse_dates` reads each of them.
        self.words = (
            *(_range_in_words(str(first), str(last)) for first, last in self._dated),
            *(_range_in_words(_yearly_words(first), _yearly_words(last)) for first, last in self._yearly),
            *(f"{day} of {MONTHS[month]}" for month, day in self._moving),
            *map(holidays_in_words, self._places),
        )

    def __contains__(self, day: object) -> bool:
        assert isinstance(day, date)
        return self._has_with_its_year(day) or self.has_every_year(day) or self._is_public_holiday(day)

    def _is_public_holiday(self, day: date) -> bool:
        return any(day in holidays_in(place, day.year) for place in self._places)

    def _has_with_its_year(self, day: date) -> bool:
        ranges_begun = bisect_right(self._dated, (day, date.max))
        if not ranges_begun:
            return False
        _, last = self._dated[ranges_begun - 1]
        return day <= last

    def has_every_year(self, day: date) -> bool:
        """Whether the day is in one of the dates and ranges that have no year."""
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
        return any(wanted == month and its_day.falls_on(day) for wanted, its_day in self._moving)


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
    builder = DatesBuilder()
    for text in with_dots_settled(texts):
        builder.add(text)
    return builder.build()


class DatesBuilder:
    """Takes one entry at a time, so that a caller can tell which one is wrong."""

    def __init__(self) -> None:
        self._dated: list[tuple[date, date]] = []
        self._yearly: list[tuple[_Yearly, _Yearly]] = []
        self._moving: list[_Moving] = []
        self._places: list[str] = []

    def add(self, text: str) -> None:
        if text.startswith(_HOLIDAYS_OF):
            self._places.append(parse_place(text.removeprefix(_HOLIDAYS_OF)))
            return
        start, end = _ends_of(text)
        if not start or not end or has_year(start) != has_year(end):
            raise Invalid(f"{quoted(text)} is not a range. Write both ends alike: 2026-12-24..2027-01-02")
        if has_year(start):
            first = _parse_day(start)
            last = _parse_day(end)
            if last < first:
                raise Invalid(f"{quoted(text)} ends before it starts. Put the earlier date first")
            self._dated.append((first, last))
            return
        month, day = _parse_day_of_year(start)
        if start == end and day.among in WEEKDAYS:
            self._moving.append((month, day))
        else:
            self._yearly.append((_parse_yearly(start), _parse_yearly(end)))

    def build(self) -> Dates:
        return Dates(self._dated, self._yearly, self._moving, self._places)


def holidays_in_words(place: str) -> str:
    return _HOLIDAYS_OF + place


def _ends_of(text: str) -> tuple[str, str]:
    """A single date is both."""
    ends = re.split(_RANGE, tidy(text), maxsplit=1)
    return ends[0], ends[-1]


def has_year(text: str) -> bool:
    return re.search(f"[0-9]{{4}}|{_SHORT_YEAR}", text, re.IGNORECASE) is not None


def is_shaped_like_dates(text: str) -> bool:
    """Whether it is meant as a date or a range, even if it is no valid one."""
    start, _ = _ends_of(text)
    if re.match(_DATE, start):
        _, rest = split_date(start)
        return not rest[:1].isalpha()
    if re.match("[0-9]+[-./][0-9]", start):
        return True
    try:
        day_of_year(start)
    except Invalid:
        return False
    return True


def with_dots_settled(texts: Sequence[str]) -> Sequence[str]:
    """Beside 25.12.2027, 01.05.2027 is the first of May. Such dates get a spelling that leaves no doubt.

    Slashes settle nothing: a spreadsheet in another locale swaps only those dates that it can.
    """
    numbers = [(int(first), int(second)) for text in texts for first, second, _ in re.findall(_DOTTED, text)]
    has_day_first = any(first > 12 for first, _ in numbers)
    has_month_first = any(second > 12 for _, second in numbers)
    if has_day_first == has_month_first:
        return texts

    def settle(found: re.Match[str]) -> str:
        first, second, year = found.groups()
        if max(int(first), int(second)) > 12:
            return found[0]
        return f"{year}-{second}-{first}" if has_day_first else f"{year}-{first}-{second}"

    return [re.sub(_DOTTED, settle, text) for text in texts]


def without_inner_commas(text: str) -> str:
    """The commas in "Monday, January 4, 2027" separate no dates."""
    text = re.sub(r", ?([0-9]{4})(?![-/][0-9]|\.[0-9]|[0-9])", r" \1", text)
    weekday_name = r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?"
    named_date = rf"(?:{_DAY} (?:of )?[a-z]{{3,9}}\.?|[a-z]{{3,9}}\.? {_DAY}) [0-9]{{4}}"
    return re.sub(rf"({weekday_name}), ?({named_date})", r"\1 \2", text, flags=re.IGNORECASE)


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


def _parse_day_of_year(text: str) -> tuple[int, DayOfMonth]:
    if not re.search("[a-z]", text):
        raise Invalid(f"{quoted(text)} is not a date. Write 2026-12-24, or december 24 for every year")
    return day_of_year(text)


def _parse_yearly(text: str) -> _Yearly:
    month, day = _parse_day_of_year(text)
    if day.to_weekday or day.among:
        raise Invalid(f"{quoted(text)} is not a fixed date. List the date for each year, like 2026-12-24")
    return month, day.number


def _yearly_words(yearly: _Yearly) -> str:
    month, day = yearly
    return f"{MONTHS[month]} {'last' if day == LAST else day}"
