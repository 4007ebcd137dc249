"""The keys that make a job due when its event is, and notes on where it is not."""

import re
import time
from collections.abc import Iterable, Iterator
from functools import cache

from cronlock.calendar.cron import Cron
from cronlock.calendar.timing import DAY, HOUR, MINUTE, weekday
from cronlock.calendar.words import MONTHS, WEEKDAYS, Window, find_name
from cronlock.calendar.zones import UTC_ZONE, Zone, find_zone
from cronlock.crontab.jobs import Keys
from cronlock.errors import Invalid
from cronlock.laravel.application import Event
from cronlock.text import quoted

_HOURS, _DATES, _WEEKDAYS = 1, 2, 4
_FIELDS = [range(60), range(24), range(1, 32), range(1, 13), range(8)]


def with_last_day(today: Event, other_month: Event, days_in_other_month: int) -> Event:
    """`lastDayOfMonth()` writes the present month's length into the expression. This writes L for it."""
    ours = today.expression.split()
    theirs = other_month.expression.split()
    if len(ours) != 5 or len(theirs) != 5:
        return today
    if ours[_DATES] == theirs[_DATES] or theirs[_DATES] != str(days_in_other_month):
        return today
    ours[_DATES] = "L"
    return today._replace(expression=" ".join(ours))


def timing_keys(event: Event) -> Keys:
    """Raises `Invalid` for a timing that no job can have."""
    try:
        find_zone(event.zone)
    except Invalid as error:
        raise Invalid(f"its zone {quoted(event.zone)} is {error}") from None
    expressions = _expressions(event)
    for expression in expressions:
        try:
            Cron(expression, UTC_ZONE)
        except Invalid as error:
            raise Invalid(f"its time {quoted(expression)}: {error}") from None
    if event.repeat_seconds:
        return _every_few_seconds(event)
    return {"cron": expressions[0] if len(expressions) == 1 else expressions}


def _expressions(event: Event) -> list[str]:
    """Laravel takes either of two day fields, also where cron wants both. Two expressions say that."""
    fields = event.expression.split()
    if len(fields) != 5 or {fields[_DATES], fields[_WEEKDAYS]} & {"*", "?"}:
        return [" ".join(fields)]
    minutes, hours, dates, months, weekdays = fields
    return [f"{minutes} {hours} {dates} {months} *", f"{minutes} {hours} * {months} {weekdays}"]


def _every_few_seconds(event: Event) -> Keys:
    *others, weekdays = event.expression.split()
    if others != ["*"] * 4 or not re.fullmatch(r"[\d*,/-]+", weekdays):
        raise Invalid(
            f"it repeats every {event.repeat_seconds} seconds, but only during {quoted(event.expression)}. "
            "Write it by hand, with 'every', 'days' and 'between'"
        )
    keys: Keys = {"every": "second" if event.repeat_seconds == 1 else f"{event.repeat_seconds} seconds"}
    if weekdays != "*":
        midnights = Cron(f"0 0 * * {weekdays}", UTC_ZONE).slots(0, 7 * DAY)
        numbers = sorted(weekday(UTC_ZONE.local(midnight).date()) for midnight in midnights)
        keys["days"] = [WEEKDAYS[number][:3].lower() for number in numbers]
    return keys


def timing_differences(event: Event, windows: Iterable[Window], application_zone: str) -> Iterator[str]:
    if any(_has_an_end_in_a_clock_change(window, event.zone) for window in windows):
        yield (
            "its window begins or ends at a time that a clock change touches. On those days it can be "
            "longer or shorter than in Laravel"
        )
    fields = event.expression.split()
    if len(fields) != 5:  # A nickname.
        return
    for place, field in enumerate(fields):
        for term in field.split(","):
            if difference := _misreading(term, place):
                yield difference
    if fields[_DATES] == "L" and event.zone != application_zone:
        yield (
            "due on the last day of each month in its own zone. Laravel's lastDayOfMonth() goes by the month "
            "in the application's zone, and so can miss it"
        )
    if _meets_a_clock_change(event, application_zone):
        yield (
            "due at a time that a clock change touches. On those days Laravel can skip it, move it or repeat "
            "it. Here a fixed time runs once, and an interval follows the clock"
        )


def _misreading(term: str, place: int) -> str | None:
    """How Laravel reads this term of an expression, if that is not as cron does."""
    span, _, step = term.lower().partition("/")
    values = _FIELDS[place]
    if step.isdigit() and int(step) > values[-1]:
        read_as = values[int(step) % len(values)]
        if span != "*" or read_as != values[0]:
            return f"Laravel reads {term} as {read_as}. Here it is the first value of its range"
    if "-" not in span:
        return None
    if "sun" in span or (step and re.search("[a-z]", span)):
        return f"Laravel misreads the names in {term}, and leaves some out. Here all of them count"
    first, _, last = span.partition("-")
    has_sunday_at_an_end = place == _WEEKDAYS and (first == "7" or last == "0")
    if _number(first) > _number(last) and not has_sunday_at_an_end:
        return f"Laravel never matches {term}, which runs backwards. Here it wraps around"
    return None


def _number(end_of_range: str) -> int:
    if end_of_range.isdigit():
        return int(end_of_range)
    month = find_name(end_of_range, MONTHS)
    if month is not None:
        return month + 1
    return find_name(end_of_range, WEEKDAYS) or 0


def _meets_a_clock_change(event: Event, application_zone: str) -> bool:
    hours = event.expression.split()[_HOURS]
    if hours == "*":
        return False
    on_the_clock = [Cron(expression, UTC_ZONE) for expression in _expressions(event)]
    periods = list(_skipped_or_repeated(find_zone(event.zone)))
    # Laravel reads the event's time of day as one in the application's zone. There, it can also take the
    # hour of a change for the one after it.
    periods += [(start, end + HOUR) for start, end in _skipped_or_repeated(find_zone(application_zone))]
    return any(cron.count(start, end) for cron in on_the_clock for start, end in periods)


def _has_an_end_in_a_clock_change(window: Window, zone: str) -> bool:
    opens, last_minute = window
    ends = (opens, last_minute + MINUTE)
    periods = _skipped_or_repeated(find_zone(zone))
    return any((time_of_day - start) % DAY < end - start for time_of_day in ends for start, end in periods)


@cache
def _skipped_or_repeated(zone: Zone) -> tuple[tuple[int, int], ...]:
    """The times on the zone's clocks that do not come once, in seven years. Each is given as if in UTC.

    In seven years, the changes come on nearly every date on which they can.
    """

    def offset(instant: int) -> int:
        moment = zone.local(instant)
        return int(moment.replace(tzinfo=UTC_ZONE.rules).timestamp()) - instant

    today = int(time.time()) // DAY * DAY
    step = 15 * MINUTE
    periods = []
    for day in range(today, today + 7 * 366 * DAY, DAY):
        before, after = offset(day), offset(day + DAY)
        if before != after:
            change = next(instant for instant in range(day, day + DAY + 1, step) if offset(instant) == after)
            periods.append((change + min(before, after), change + max(before, after)))
    return tuple(periods)
