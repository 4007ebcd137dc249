"""When Laravel itself finds its events due, under the names that the import gives them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from cronlock.calendar.timing import DAY, MINUTE
from cronlock.calendar.zones import Zone, find_zone
from cronlock.laravel.application import BOOT_SECONDS, boot
from cronlock.laravel.convert import NamedEvent, Reading

_SECONDS_FOR_A_DAY = 20


def due_times(reading: Reading, first: int, last: int) -> Iterator[tuple[int, str]]:
    """Each instant from `first` to `last`, with the job's name. They are in the order of `list`."""
    application = reading.application
    for start, end in _months(first // MINUTE * MINUTE, last + 1, find_zone(application.zone)):
        seconds = BOOT_SECONDS + _SECONDS_FOR_A_DAY * (end - start) / DAY
        then = boot(application.folder, start, end, seconds)
        found = []
        for named, event in zip(reading.events, application.counterparts(then), strict=True):
            if event is not None:
                found += [(instant, named.name) for instant in _instants(named, event.due)]
        yield from ((instant, name) for instant, name in sorted(found) if first <= instant <= last)


def _months(start: int, end: int, zone: Zone) -> Iterator[tuple[int, int]]:
    """Each month needs a boot of its own, because `lastDayOfMonth()` holds only for the present one."""
    while start < end:
        in_next_month = zone.local(start).replace(day=1) + timedelta(days=31)
        next_month = datetime(in_next_month.year, in_next_month.month, 1, tzinfo=zone.rules)
        stop = min(end, int(next_month.timestamp()))
        yield start, stop
        start = stop


def _instants(named: NamedEvent, minutes: list[int]) -> Iterator[int]:
    """`isDue` knows only of whole minutes, and nothing of windows."""
    for minute in minutes:
        if _is_in_windows(named, minute):
            yield from range(minute, minute + MINUTE, named.event.repeat_seconds or MINUTE)


def _is_in_windows(named: NamedEvent, minute: int) -> bool:
    for key, window in named.filters.windows.items():
        local = find_zone(named.event.zone).local(minute)
        if window.holds(local.hour, local.minute) != (key == "between"):
            return False
    return True
