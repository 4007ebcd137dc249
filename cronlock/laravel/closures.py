"""Which of an event's filters and callbacks have a key: the windows and the pings."""

import re
from typing import NamedTuple

from cronlock.calendar.timing import DAY, HOUR, MINUTE
from cronlock.calendar.words import Window
from cronlock.laravel.application import Closure, Event

# Some versions keep a time as it was written, and others as a date with a zone.
_TIME = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?(?: (\S+/\S+|UTC))?")
_PING_KEYS = {"onSuccess": "on_success", "onFailure": "on_failure"}


class Filters(NamedTuple):
    # Under `between` and `unless_between`.
    windows: dict[str, Window]
    needs_php: bool


def filters_of(event: Event, on_another_day: Event | None) -> Filters:
    """A window that was another on another day is worked out by PHP, so it gets no key."""
    other = on_another_day or event
    windows: dict[str, Window] = {}
    needs_php = False
    for key, closures, others in [
        ("between", event.filters, other.filters),
        ("unless_between", event.rejects, other.rejects),
    ]:
        lasting = [_window(closure, event.zone) for closure in others]
        for closure in closures:
            window = _window(closure, event.zone)
            if window and window in lasting and key not in windows:
                windows[key] = window
            elif _method(closure) != "withoutOverlapping":
                needs_php = True
    return Filters(windows, needs_php)


def _method(closure: Closure) -> str | None:
    return closure["method"] if isinstance(closure, dict) else None


def _window(closure: Closure, zone: str) -> Window | None:
    if closure is None or _method(closure) != "inTimeInterval":
        return None
    start = _first_minute_from(closure.get("startTime"), zone)
    end = _first_minute_from(closure.get("endTime"), zone)
    if start is None or end is None or start == end:
        return None
    # Laravel looks at the clock a moment after 17:00, so a window that ends then does not hold that minute.
    return Window(start, (end - MINUTE) % DAY)


def _first_minute_from(time: str | None, zone: str) -> int | None:
    """In seconds since midnight. None for a time in another zone, or in words."""
    found = _TIME.fullmatch(time or "")
    if not found or found[4] not in (None, zone):
        return None
    rounding = MINUTE if int(found[3] or 0) else 0
    return (int(found[1]) * HOUR + int(found[2]) * MINUTE + rounding) % DAY


def pings_of(event: Event) -> dict[str, str] | None:
    """The URLs, under the keys of `ping`. None if its callbacks do anything else."""
    callbacks = [("before", closure) for closure in event.before]
    for closure in event.after:
        if closure and (key := _PING_KEYS.get(_method(closure) or "")):
            callbacks.append((key, closure.get("callback")))
        else:
            callbacks.append(("after", closure))
    pings: dict[str, str] = {}
    for key, closure in callbacks:
        if closure is None or _method(closure) != "pingCallback" or key in pings:
            return None
        url = closure.get("url") or ""
        if not re.fullmatch(r"https?://[^\s/]\S*", url):
            return None
        pings[key] = url
    return pings
