"""Durations, times of day and names of days, as people type them."""

import re
from typing import NamedTuple

from cronlock.calendar.timing import DAY, HOUR, MINUTE
from cronlock.errors import Invalid
from cronlock.text import quoted, suggestion

WEEKDAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
MONTHS = [
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
]  # fmt: skip

PLACES = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
# A pattern for third, 3rd or last.
PLACE = "|".join([*PLACES, "last", "[1-9][0-9]?(?:st|nd|rd|th)"])

# A business day is a weekday that `skip_dates` leaves.
_GROUPS = {"weekday": {1, 2, 3, 4, 5}, "business day": {1, 2, 3, 4, 5}, "weekend": {6, 0}}
_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], MINUTE),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], HOUR),
    **dict.fromkeys(["d", "day", "days"], DAY),
    **dict.fromkeys(["w", "week", "weeks"], 7 * DAY),
}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]+) ?"
_LONGEST_DURATION = 3660 * DAY
_TIME = r"([0-9]{1,2})(?:[:.h]?([0-9]{2})(?::00)?|h)? ?(?:([ap])\.? ?m?\.?)?"
_NAMED_TIMES = {"noon": "12:00", "midnight": "0:00"}


def tidy(text: str) -> str:
    """The text in lower case, with single spaces."""
    return " ".join(text.lower().split())


def parse_duration(text: str) -> float:
    """The duration in seconds."""
    text = tidy(text)
    is_only_amounts = re.fullmatch(f"(?:{_AMOUNT}){{1,5}}", text)
    parts = re.findall(_AMOUNT, text) if is_only_amounts else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise Invalid("not a duration. Give a number with its unit, like 90s, 10m, 1h30m, 2d or 10 minutes")
    seconds = round(sum(float(amount) * _UNITS[unit] for amount, unit in parts), 6)
    if seconds > _LONGEST_DURATION:
        raise Invalid("that is more than ten years. Give a shorter duration")
    return seconds


def parse_time_of_day(text: str) -> int:
    """The time in seconds since midnight."""
    spelling = tidy(text)
    if match := re.fullmatch(_TIME, _NAMED_TIMES.get(spelling, spelling)):
        hour = _hour_of_day(int(match[1]), half=match[3])
        minute = int(match[2] or 0)
        if hour is not None and minute < 60:
            return hour * HOUR + minute * MINUTE
    raise Invalid(f"{quoted(text)} is not a time of day. Write it like 17:00 or 5pm, from 00:00 to 23:59")


def _hour_of_day(hour: int, half: str | None) -> int | None:
    """The hour from 0 to 23, or None if there is no such hour. `half` is the a of am or the p of pm."""
    if half is None:
        return hour if hour < 24 else None
    if not 1 <= hour <= 12:
        return None
    return hour % 12 + 12 if half == "p" else hour % 12


def clock_face(seconds: int) -> str:
    """A time in seconds since midnight, as 17:00."""
    return f"{seconds // HOUR:02}:{seconds % HOUR // MINUTE:02}"


def find_name(word: str, names: list[str]) -> int | None:
    """The place of the name that starts with this word of three letters or more."""
    word = word.lower().rstrip(".")
    if len(word) < 3:
        return None
    for place, name in enumerate(names):
        plural = f"{name.lower()}s"
        if plural.startswith(word):
            return place
    return None


def parse_weekdays(text: str) -> set[int]:
    """The days in a text such as mon, mon-fri or weekends. Sunday is 0."""
    spelling = tidy(text)
    if group := _GROUPS.get(spelling.removesuffix("s")):
        return set(group)
    if re.fullmatch(rf"({PLACE}) [a-z ]+|(l|[0-9]+)w", spelling):
        raise Invalid(f"{quoted(text)} is a day of the month. Write 'every: month' with 'days'")
    ends = re.split(" ?- ?| to ", spelling, maxsplit=1)
    first = find_name(ends[0], WEEKDAYS)
    last = find_name(ends[-1], WEEKDAYS)
    if first is None or last is None:
        hint = suggestion(text, map(str.lower, WEEKDAYS)) or " Use names like mon, mon-fri or weekdays"
        raise Invalid(f"{quoted(text)} is not a day of the week.{hint}")
    length = (last - first) % 7 + 1  # A range may run across the weekend.
    return {(first + step) % 7 for step in range(length)}


class Window(NamedTuple):
    """A part of each day, in whole minutes, both ends included. It may cross midnight."""

    # In seconds since midnight.
    start: int
    end: int

    def holds(self, hour: int, minute: int) -> bool:
        since_start = (hour * HOUR + minute * MINUTE - self.start) % DAY
        length = (self.end - self.start) % DAY
        return since_start <= length

    def __str__(self) -> str:
        return f"{clock_face(self.start)}-{clock_face(self.end)}"


def parse_window(text: str) -> Window:
    ends = re.split(" ?[-\N{EN DASH}] ?| to | and ", tidy(text))
    if len(ends) != 2:
        raise Invalid("it needs two times of day, like 22:00-06:00")
    start, end = ends
    if end.endswith("m") and re.fullmatch(r"([1-9]|1[0-2])(:\d\d)?", start):
        raise Invalid(f"{quoted(start)} could be morning or evening. Add am or pm")
    if end == "24:00":
        end = "23:59"
    return Window(parse_time_of_day(start), parse_time_of_day(end))
