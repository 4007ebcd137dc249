"""Cron expressions. croniter parses the terms; the matching is Debian cron's, which croniter's is not."""

import re
from array import array
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

from cronlock.calendar.days import DayOfMonth, find_day_of_month, lacking_dates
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
_LAST = "l"
# A number, _LAST, a weekday with its place in the month, or a day such as 15W.
_Value = int | str | tuple[int, int | str] | DayOfMonth


class _Field(NamedTuple):
    position: int
    name: str
    values: range
    help: str


_MINUTES = _Field(0, "minute", range(60), "0-59")
_HOURS = _Field(1, "hour", range(24), "0-23")
_DATES = _Field(2, "day of the month", range(1, 32), "1-31, L, 15W or LW")
_MONTHS = _Field(3, "month", range(1, 13), "1-12 or jan-dec")
_WEEKDAYS = _Field(4, "day of the week", range(7), "0-7, sun-sat, mon#2 or 5L")


class Cron(WallClock):
    def __init__(self, text: str, zone: Zone) -> None:
        self._fields = minutes, hours, dates, months, weekdays = _split(text)
        times = _times(minutes, hours)
        on_day = _day_rule(dates, months, weekdays)
        if not ever_comes(on_day):
            raise Invalid("it can never be due: no such day exists. For the end of a month, use L as the day")
        fixed = not minutes.startswith("*") and not hours.startswith("*")
        super().__init__(" ".join(text.split()), zone, on_day, times, fixed=fixed)

    def _rule_in_words(self) -> str:
        return self._words

    @cached_property
    def _words(self) -> str:
        from cronsim import CronSim, CronSimError

        minutes, hours, dates, months, weekdays = self._fields
        days = [find_day_of_month("last" if term == _LAST else term) for term in dates.split(",")]
        # cronsim knows no 15W. It is asked about the last day instead, and those words are replaced.
        stand_in = _LAST if "w" in dates and all(days) else dates
        fields = [minutes, hours, stand_in, months, re.sub(r"\bl(\d)", r"\1l", weekdays)]
        try:
            words = CronSim(" ".join(fields), datetime.min).explain()
        except CronSimError:  # Nor does it know a range that wraps around, such as fri-mon.
            return self._text
        if stand_in != dates:
            words = words.replace("last day", listed(map(str, days)), 1)
        return words[0].lower() + words[1:]

    def doubts(self) -> list[str]:
        minutes, hours, dates, months, weekdays = self._fields
        found = []
        # Months differ in length, so no step but 1 divides them all.
        cycles = [
            (minutes, "minutes", "hour", 60),
            (hours, "hours", "day", 24),
            (months, "months", "year", 12),
        ]
        for text, unit, cycle, length in cycles + [(dates, "days", "month", 1)] * (weekdays == "*"):
            if (step := re.fullmatch(r"\*/(\d+)", text)) and length % int(step[1]):
                found.append(
                    f"{text} starts again each {cycle}, so it is not due every {step[1]} {unit}. "
                    f"For an even spacing, write 'every: {step[1]} {unit}'"
                )
        if minutes == "*" and hours != "*" and "-" not in hours:
            found.append("it is due every minute of those hours. For once in each, make the first field 0")
        if not dates.startswith("*") and not weekdays.startswith("*"):
            found.append("it is due when either day field matches, not only when both do. See also mon#1")
        if self._text.split()[2:3] == ["?"] and _by_name(weekdays, sunday=0) != weekdays:
            here, there = _by_name(weekdays, sunday=0), _by_name(weekdays, sunday=1)
            found.append(f"{_SUNDAY_IS_0}: {weekdays} is {here} here, and {there} there")
        if re.fullmatch(r"[\d,w]+", dates):
            numbers = _numbers(_DATES, dates.replace("w", ""))
            days = product([month - 1 for month in _numbers(_MONTHS, months)], numbers)
            found += lacking_dates(days, "use L as the day")
        return found


def _by_name(weekdays: str, sunday: int) -> str:
    def name(number: re.Match[str]) -> str:
        return WEEKDAYS[(int(number[0]) - sunday) % 7][:3]

    return re.sub(r"(?<![#/0-9])[0-9]+", name, weekdays)


def _split(written: str) -> list[str]:
    text = written.strip().lower()
    if len(text) > _LONGEST:
        raise Invalid(f"it is longer than {_LONGEST} characters. Use ranges and steps")
    if text == "@reboot":
        raise Invalid("that is an event, not a time. Leave this job in the crontab, or give it to systemd")
    if text.startswith("@") and text not in _NICKNAMES:
        raise Invalid(f"not a known nickname. Use one of {', '.join(_NICKNAMES)}, or the key 'every'")
    if zone := re.match(r"(?:cron_)?tz=\S*", text):
        name = written.strip()[: zone.end()].partition("=")[2]
        raise Invalid(f"the zone has a key of its own. Take it out, and write 'timezone: {printable(name)}'")
    if text.startswith(("cron(", "rate(")):
        raise Invalid(f"write only the five fields, or 'every: 5 minutes' for a rate. {_SUNDAY_IS_0}")
    fields = ["*" if field == "?" else field for field in _NICKNAMES.get(text, text).split()]
    if len(fields) in (6, 7):
        raise Invalid(_about_extra_fields(text.split()))
    if len(fields) != 5:
        raise Invalid(f"it needs five fields (minute hour day month weekday), and has {len(fields)}")
    return [re.sub("[a-z]{4,}", _abbreviated, field) for field in fields]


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


def _abbreviated(name: re.Match[str]) -> str:
    return name[0] if find_name(name[0], MONTHS + WEEKDAYS) is None else name[0][:3]


@lru_cache(maxsize=2048)
def _times(minutes: str, hours: str) -> Sequence[int]:
    past, hour_list = _numbers(_MINUTES, minutes), _numbers(_HOURS, hours)
    return array("i", [hour * HOUR + minute * MINUTE for hour in hour_list for minute in past])


@lru_cache(maxsize=2048)
def _day_rule(dates_text: str, months_text: str, weekdays_text: str) -> DayRule:
    dates, months = _expand(_DATES, dates_text), _expand(_MONTHS, months_text)
    weekdays = _expand(_WEEKDAYS, weekdays_text)
    moved = [value for value in dates if isinstance(value, DayOfMonth)]
    both_must_match = dates_text.startswith("*") or weekdays_text.startswith("*")

    def on_day(day: date) -> bool:
        if day.month not in months:
            return False
        name = weekday(day)
        by_date = day.day in dates or (_LAST in dates and is_last_of_month(day))
        by_date = by_date or (bool(moved) and any(value.falls_on(day) for value in moved))
        by_weekday = (
            name in weekdays
            or (name, (day.day + 6) // 7) in weekdays
            or ((name, _LAST) in weekdays and (day + timedelta(days=7)).month != day.month)
        )
        return by_date and by_weekday if both_must_match else by_date or by_weekday

    return on_day


def _numbers(field: _Field, text: str) -> list[int]:
    values = _expand(field, text)
    return [number for number in field.values if number in values]


@lru_cache(maxsize=2048)
def _expand(field: _Field, text: str) -> frozenset[_Value]:
    if text == "*":
        return frozenset(field.values)
    if "," in text:
        return frozenset().union(*(_expand(field, term) for term in text.split(",")))
    if plain := _plain_numbers(field, text):
        return frozenset(plain)
    if field is _DATES and "w" in text:  # croniter would drop the W.
        if day := find_day_of_month(text):
            return frozenset([day])
        raise Invalid(f"{quoted(text)}: a W follows a single day from 1 to 31, or L. Write 15W or LW")
    if re.match(r"[rh]\b", text):
        raise Invalid(f"{quoted(text)}: servers would not agree on a random {field.name}. Use 'jitter'")
    values = _ask_croniter(field, text)
    # croniter reads a range with equal ends as the whole field. Only 0-7 is that.
    if (ends := re.fullmatch(r"(\w+)-(\w+)(/\d+|#\d)?", text)) and (first := _expand(field, ends[1])):
        whole_week = field is _WEEKDAYS and ends[2].lstrip("0") == "7" != ends[1].lstrip("0")
        if first == _expand(field, ends[2]) and not whole_week:
            return _expand(field, ends[1] + ends[3]) if "#" in text else first
    return values


def _plain_numbers(field: _Field, term: str) -> range | None:
    """5, 1-5 and */5, the commonest terms. They spare a tick the slow import of croniter."""
    if step := re.fullmatch(r"\*/([1-9][0-9]?)", term):
        return field.values[:: int(step[1])]
    if ends := re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", term):
        first, last = int(ends[1]), int(ends[2] or ends[1])
        return range(first, last + 1) if first in field.values and last in field.values else None
    return None


def _ask_croniter(field: _Field, term: str) -> frozenset[_Value]:
    from croniter import croniter

    fields = ["*"] * 5
    fields[field.position] = re.sub(r"^(\d)l$", r"l\1", term) if field is _WEEKDAYS else term
    try:
        if not re.fullmatch(r"[a-z0-9*/#-]+", term):
            raise ValueError(term)
        expanded, places = croniter.expand(" ".join(fields), strict=True)
    except ValueError:
        raise Invalid(
            f"{quoted(term)} is not a valid {field.name}. Use {field.help}, lists, ranges, and steps from 1"
        ) from None
    if places:
        return frozenset((name, place) for name in places for place in places[name])
    values = expanded[field.position]
    return frozenset(field.values if values == ["*"] else values)
