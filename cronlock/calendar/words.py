"""Durations, times of day and names of days, as people type them."""

import re
from typing import NamedTuple

from cronlock.calendar.timing import DAY, HOUR, MINUTE
from cronlock.errors import Invalid
from cronlock.text import quoted, suggestion

WEEKDAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
MONTHS = ["January", "February", "March", "April", "May", "June", "July"]
MONTHS += ["August", "September", "October", "November", "December"]

PLACES = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
PLACE = "|".join([*PLACES, "last", "[1-9][0-9]?(?:st|nd|rd|th)"])

# A business day is a weekday that `skip_dates` leaves.
_GROUPS = {"weekday": {1, 2, 3, 4, 5}, "business day": {1, 2, 3, 4, 5}, "weekend": {6, 0}}
_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]+) ?"
_LONGEST_DURATION = 3660 * DAY
_TIME = r"([0-9]{1,2})(?:[:.h]?([0-9]{2})(?::00)?|h)? ?(?:([ap])\.? ?m?\.?)?"


def tidy(text: str) -> str:
    return " ".join(text.lower().split())


def parse_duration(text: str) -> float:
    text = tidy(text)
    parts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT}){{1,5}}", text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise Invalid("not a duration. Give a number with its unit, like 90s, 10m, 1h30m, 2d or 10 minutes")
    seconds = round(sum(float(amount) * _UNITS[unit] for amount, unit in parts), 6)
    if seconds > _LONGEST_DURATION:
        raise Invalid("that is more than ten years. Give a shorter duration")
    return seconds


def parse_time_of_day(text: str) -> int:
    """Seconds since midnight."""
    spelling = tidy(text)
    if match := re.fullmatch(_TIME, {"noon": "12:00", "midnight": "0:00"}.get(spelling, spelling)):
        hour, minute, half = int(match[1]), int(match[2] or 0), match[3]
        if minute < 60 and (1 <= hour <= 12 if half else hour < 24):
            hour = hour % 12 + 12 * (half == "p") if half else hour
            return hour * HOUR + minute * MINUTE
    raise Invalid(f"{quoted(text)} is not a time of day. Write it like 17:00 or 5pm, from 00:00 to 23:59")


def clock_face(seconds: int) -> str:
    return f"{seconds // HOUR:02}:{seconds % HOUR // MINUTE:02}"


def find_name(word: str, names: list[str]) -> int | None:
    """The place of the name that starts with this word of three letters or more."""
    word = word.lower().rstrip(".")
    matches = (place for place, name in enumerate(names) if f"{name.lower()}s".startswith(word))
    return next(matches, None) if len(word) >= 3 else None


def parse_weekdays(text: str) -> set[int]:
    spelling = tidy(text)
    if group := _GROUPS.get(spelling.removesuffix("s")):
        return set(group)
    if re.fullmatch(rf"({PLACE}) [a-z ]+|(l|[0-9]+)w", spelling):
        raise Invalid(f"{quoted(text)} is a day of the month. Write 'every: month' with 'days'")
    ends = [find_name(end, WEEKDAYS) for end in re.split(" ?- ?| to ", spelling, maxsplit=1)]
    first, last = ends[0], ends[-1]
    if first is None or last is None:
        hint = suggestion(text, map(str.lower, WEEKDAYS)) or " Use names like mon, mon-fri or weekdays"
        raise Invalid(f"{quoted(text)} is not a day of the week.{hint}")
    return {(first + step) % 7 for step in range((last - first) % 7 + 1)}


class Window(NamedTuple):
    """A part of each day, in whole minutes, both ends included. It may cross midnight."""

    start: int
    end: int

    def holds(self, hour: int, minute: int) -> bool:
        return (hour * HOUR + minute * MINUTE - self.start) % DAY <= (self.end - self.start) % DAY

    def __str__(self) -> str:
        return f"{clock_face(self.start)}-{clock_face(self.end)}"


def parse_window(text: str) -> Window:
    ends = re.split(" ?[-\N{EN DASH}] ?| to | and ", tidy(text))
    if len(ends) != 2:
        raise Invalid("it needs two times of day, like 22:00-06:00")
    if ends[1].endswith("m") and re.fullmatch(r"([1-9]|1[0-2])(:\d\d)?", ends[0]):
        raise Invalid(f"{quoted(ends[0])} could be morning or evening. Add am or pm")
    return Window(parse_time_of_day(ends[0]), parse_time_of_day("23:59" if ends[1] == "24:00" else ends[1]))
