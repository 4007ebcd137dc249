"""Cron expressions. croniter parses the terms; the matching is Debian cron's, which croniter's is not."""

import re
from array import array
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

from cronlock.calendar.days import DayOfMonth, find_day_of_month, missing_day_warnings
from cronlock.calendar.timing import HOUR, MINUTE, DayRule, WallClock, ever_comes, is_last_of_month, weekday
from cronlock.calendar.words import MONTHS, WEEKDAYS, find_name
from cronlock.calendar.zones import Zone
from cronlock.errors import Invalid
from cronlock.text import listed, printable, quoted

_LONGEST = 1000
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SUNDAY_IS_0 = "Sunday is 0 here, but 1 in EventBridge and Quartz, so write days of the week by name"
_LONG_NAME = re.compile("[a-z]{4,}")
_LAST = "l"
# A number, _LAST, a weekday with its place in the month, or a day such as 15W.
_Value = int | str | tuple[int, int | str] | DayOfMonth


class _Field(NamedTuple):
    """What one of the five fields may hold."""

    position: int
    name: str
    values: range
    help: str


_MINUTES = _Field(0, "minute", range(60), "0-59")
_HOURS = _Field(1, "hour", range(24), "0-23")
_DATES = _Field(2, "day of the month", range(1, 32), "1-31, L, 15W or LW")
_MONTHS = _Field(3, "month", range(1, 13), "1-12 or jan-dec")
_WEEKDAYS = _Field(4, "day of the week", range(7), "0-7, sun-sat, mon#2 or 5L")


class _Fields(NamedTuple):
    """The five fields of an expression, in lower case, with names cut to three letters and * for ?."""

    minutes: str
    hours: str
    dates: str
    months: str
    weekdays: str


class Cron(WallClock):
    """The timing of one cron expression."""

    def __init__(self, text: str, zone: Zone) -> None:
        fields = _split(text)
        times = _times(fields.minutes, fields.hours)
        on_day = _day_rule(fields.dates, fields.months, fields.weekdays)
        if not ever_comes(on_day):
            raise Invalid("it can never be due: no such day exists. For the end of a month, use L as the day")
        fixed = not fields.minutes.startswith("*") and not fields.hours.startswith("*")
        super().__init__(" ".join(text.split()), zone, on_day, times, fixed=fixed)
        self._fields = fields

    def _rule_in_words(self) -> str:
        return self._words

    @cached_property
    def _words(self) -> str:
        from cronsim import CronSim, CronSimError

        fields = self._fields
        days = [find_day_of_month("last" if term == _LAST else term) for term in fields.dates.split(",")]
        # cronsim knows no 15W. It is asked about the last day instead, and those words are replaced.
        needs_stand_in = "w" in fields.dates and all(days)
        for_cronsim = fields._replace(
            dates=_LAST if needs_stand_in else fields.dates,
            weekdays=re.sub(r"\bl(\d)", r"\1l", fields.weekdays),
        )
        try:
            words = CronSim(" ".join(for_cronsim), datetime.min).explain()
        except CronSimError:  # Nor does it know a range that wraps around, such as fri-mon.
            return self._text
        if needs_stand_in:
            words = words.replace("last day", listed(map(str, days)), 1)
        return words[0].lower() + words[1:]

    def warnings(self) -> list[str]:
        minutes, hours, dates, months, weekdays = self._fields
        found = _uneven_step_warnings(self._fields)
        if minutes == "*" and hours != "*" and "-" not in hours:
            found.append("it is due every minute of those hours. For once in each, make the first field 0")
        if not dates.startswith("*") and not weekdays.startswith("*"):
            found.append("it is due when either day field matches, not only when both do. See also mon#1")
        if self._has_question_mark_as_date():
            found += _weekday_number_warnings(weekdays)
        if re.fullmatch(r"[\d,w]+", dates):
            day_numbers = _numbers(_DATES, dates.replace("w", ""))
            months_from_0 = [month - 1 for month in _numbers(_MONTHS, months)]
            found += missing_day_warnings(product(months_from_0, day_numbers), "use L as the day")
        return found

    def _has_question_mark_as_date(self) -> bool:
        """That is how EventBridge and Quartz write it, so the expression probably comes from there."""
        written = self._text.split()
        return len(written) > _DATES.position and written[_DATES.position] == "?"


def _uneven_step_warnings(fields: _Fields) -> list[str]:
    """A warning for each */N that does not divide the cycle of its field."""
    cycles = [
        (fields.minutes, "minutes", "hour", 60),
        (fields.hours, "hours", "day", 24),
        (fields.months, "months", "year", 12),
    ]
    if fields.weekdays == "*":
        # Months differ in length, so no step but 1 divides them all.
        cycles.append((fields.dates, "days", "month", 1))
    found = []
    for text, unit, cycle, length in cycles:
        step = re.fullmatch(r"\*/(\d+)", text)
        if step and length % int(step[1]) != 0:
            found.append(
                f"{text} starts again each {cycle}, so it is not due every {step[1]} {unit}. "
                f"For an even spacing, write 'every: {step[1]} {unit}'"
            )
    return found


def _weekday_number_warnings(weekdays: str) -> list[str]:
    here = _by_name(weekdays, sunday=0)
    if here == weekdays:
        return []
    there = _by_name(weekdays, sunday=1)
    return [f"{_SUNDAY_IS_0}: {weekdays} is {here} here, and {there} there"]


def _by_name(weekdays: str, sunday: int) -> str:
    """The field with a name in place of each day's number, if Sunday has the number `sunday`."""

    def name(number: re.Match[str]) -> str:
        return WEEKDAYS[(int(number[0]) - sunday) % 7][:3]

    return re.sub(r"(?<![#/0-9])[0-9]+", name, weekdays)


def _split(written: str) -> _Fields:
    text = written.strip().lower()
    _refuse_other_notations(text, written)
    expression = _LONG_NAME.sub(_abbreviated, _NICKNAMES.get(text, text))
    fields = ["*" if field == "?" else field for field in expression.split()]
    if len(fields) in (6, 7):
        raise Invalid(_about_extra_fields(text.split()))
    if len(fields) != 5:
        raise Invalid(f"it needs five fields (minute hour day month weekday), and has {len(fields)}")
    return _Fields(*fields)


def _refuse_other_notations(text: str, written: str) -> None:
    """`text` is `written` in lower case."""
    if len(text) > _LONGEST:
        raise Invalid(f"it is longer than {_LONGEST} characters. Use ranges and steps")
    if text == "@reboot":
        raise Invalid("that is an event, not a time. Leave this job in the crontab, or give it to systemd")
    if text.startswith("@") and text not in _NICKNAMES:
        raise Invalid(f"not a known nickname. Use one of {', '.join(_NICKNAMES)}, or the key 'every'")
    if text.startswith(("tz=", "cron_tz=")):
        name = written.split()[0].partition("=")[2]
        raise Invalid(f"the zone has a key of its own. Take it out, and write 'timezone: {printable(name)}'")
    if text.startswith(("cron(", "rate(")):
        raise Invalid(f"write only the five fields, or 'every: 5 minutes' for a rate. {_SUNDAY_IS_0}")


def _about_extra_fields(fields: list[str]) -> str:
    """Quartz and Spring put seconds first. Quartz and EventBridge put a year last, and a ? in a day field."""
    if len(fields) == 7:
        extra = "Drop the seconds at the start, and the year at the end"
    elif re.match(r"[0-9]{4}", fields[5]) or fields[2] == "?" or fields[4] == "?":
        extra = "Drop the year at the end. For a single time, write 'once'"
    else:
        extra = "If one counts seconds, drop it, or write 'every: N seconds' instead"
    number = "six" if len(fields) == 6 else "seven"
    sunday = f". {_SUNDAY_IS_0}" if "?" in fields else ""
    return f"it has {number} fields, and cron takes five (minute hour day month weekday). {extra}{sunday}"


def _abbreviated(match: re.Match[str]) -> str:
    word = match[0]
    is_name = find_name(word, MONTHS + WEEKDAYS) is not None
    return word[:3] if is_name else word


@lru_cache(maxsize=2048)
def _times(minutes_text: str, hours_text: str) -> Sequence[int]:
    """The times of day that the first two fields give, in seconds since midnight."""
    minutes = _numbers(_MINUTES, minutes_text)
    hours = _numbers(_HOURS, hours_text)
    return array("i", [hour * HOUR + minute * MINUTE for hour in hours for minute in minutes])


@lru_cache(maxsize=2048)
def _day_rule(dates_text: str, months_text: str, weekdays_text: str) -> DayRule:
    """The days that the last three fields give."""
    dates = _expand(_DATES, dates_text)
    months = _expand(_MONTHS, months_text)
    weekdays = _expand(_WEEKDAYS, weekdays_text)
    movable_dates = [value for value in dates if isinstance(value, DayOfMonth)]
    both_must_match = dates_text.startswith("*") or weekdays_text.startswith("*")

    def matches_date(day: date) -> bool:
        if day.day in dates or (_LAST in dates and is_last_of_month(day)):
            return True
        return bool(movable_dates) and any(value.falls_on(day) for value in movable_dates)

    def matches_weekday(day: date) -> bool:
        number = weekday(day)
        place_in_month = (day.day + 6) // 7
        if number in weekdays or (number, place_in_month) in weekdays:
            return True
        return (number, _LAST) in weekdays and (day + timedelta(days=7)).month != day.month

    def on_day(day: date) -> bool:
        if day.month not in months:
            return False
        if both_must_match:
            return matches_date(day) and matches_weekday(day)
        return matches_date(day) or matches_weekday(day)

    return on_day


@lru_cache(maxsize=2048)
def _numbers(field: _Field, text: str) -> Sequence[int]:
    """The plain numbers that a field stands for, in order."""
    values = _expand(field, text)
    return [number for number in field.values if number in values]


@lru_cache(maxsize=2048)
def _expand(field: _Field, text: str) -> frozenset[_Value]:
    """The values that a field stands for."""
    if text == "*":
        return frozenset(field.values)
    if "," in text:
        return frozenset(value for term in text.split(",") for value in _expand(field, term))
    return _expand_term(field, text)


def _expand_term(field: _Field, term: str) -> frozenset[_Value]:
    if plain := _plain_numbers(field, term):
        return frozenset(plain)
    if field is _DATES and "w" in term:  # croniter would drop the W.
        if day := find_day_of_month(term):
            return frozenset([day])
        raise Invalid(f"{quoted(term)}: a W follows a single day from 1 to 31, or L. Write 15W or LW")
    if re.match(r"[rh]\b", term):
        raise Invalid(f"{quoted(term)}: servers would not agree on a random {field.name}. Use 'jitter'")
    values = _ask_croniter(field, term)
    return _expand_range_with_equal_ends(field, term) or values


def _expand_range_with_equal_ends(field: _Field, term: str) -> frozenset[_Value] | None:
    """The one value of a range such as 5-5, which croniter reads as the whole field. Only 0-7 is that."""
    found = re.fullmatch(r"(\w+)-(\w+)(/\d+|#\d)?", term)
    if not found:
        return None
    first, last, suffix = found.groups(default="")
    if _expand(field, first) != _expand(field, last):
        return None
    is_whole_week = field is _WEEKDAYS and first.lstrip("0") != "7" and last.lstrip("0") == "7"
    if is_whole_week:
        return None
    if suffix.startswith("#"):
        return _expand(field, first + suffix)
    return _expand(field, first)


def _plain_numbers(field: _Field, term: str) -> range | None:
    """The values of 5, 1-5 or */5, the commonest terms. They spare a tick the slow import of croniter."""
    if step := re.fullmatch(r"\*/([1-9][0-9]?)", term):
        return field.values[:: int(step[1])]
    if ends := re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", term):
        first = int(ends[1])
        last = int(ends[2] or ends[1])
        if first in field.values and last in field.values:
            return range(first, last + 1)
    return None


def _ask_croniter(field: _Field, term: str) -> frozenset[_Value]:
    from croniter import croniter

    fields = ["*"] * 5
    fields[field.position] = term
    if field is _WEEKDAYS:  # croniter spells 5L as L5.
        fields[field.position] = re.sub(r"^(\d)l$", r"l\1", term)
    try:
        if not re.fullmatch(r"[a-z0-9*/#-]+", term):
            raise ValueError(term)
        expanded, places = croniter.expand(" ".join(fields), strict=True)
    except ValueError:
        raise Invalid(
            f"{quoted(term)} is not a valid {field.name}. Use {field.help}, lists, ranges, and steps from 1"
        ) from None
    if places:
        return frozenset((day, place) for day in places for place in places[day])
    values = expanded[field.position]
    return frozenset(field.values if values == ["*"] else values)
