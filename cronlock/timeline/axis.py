"""Round times on the wall clock, to label the axis with."""

import math

from cronlock.calendar.timing import DAY, HOUR
from cronlock.calendar.zones import Zone
from cronlock.timeline.layout import Window

STEPS = [
    *(amount * unit for unit in (1, 60) for amount in (1, 2, 5, 10, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 7, 14, 28, 56, 91, 182, 364)),
]


def labels(window: Window, zone: Zone, columns: int) -> list[tuple[float, str]]:
    """As many as fit side by side."""
    fitting = (step for step in STEPS if step / window.seconds * columns >= (11 if step < 60 else 9))
    step = next(fitting, None) or math.ceil(window.seconds / DAY) * DAY
    offset = _offset(window.start, zone)
    first = math.ceil((window.start + offset) / step) * step - offset
    instants = range(first, math.floor(window.end) + 1, step)
    # Long steps must stay on round hours after the clocks change.
    moved = [at + offset - _offset(at, zone) if step > HOUR else at for at in instants]
    return [(at, _label(at, zone, step, window)) for at in moved if window.start <= at <= window.end]


def offset_changes(window: Window, zone: Zone) -> list[tuple[int, int, str]]:
    """From when each UTC offset holds, with its name. A browser may not know the zone."""
    at = math.floor(window.start)
    changes = [(at, _offset(at, zone), zone.local(at).strftime("%Z"))]
    for day in range(at + DAY, math.ceil(window.end) + DAY, DAY):
        if _offset(day, zone) != changes[-1][1]:
            minutes = range((day - DAY) // 60 * 60, day + 60, 60)
            at = next(minute for minute in minutes if _offset(minute, zone) != changes[-1][1])
            changes.append((at, _offset(at, zone), zone.local(at).strftime("%Z")))
    return changes


def _offset(instant: float, zone: Zone) -> int:
    offset = zone.local(instant).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _label(instant: float, zone: Zone, step: int, window: Window) -> str:
    moment = zone.local(instant)
    if step >= 182 * DAY:
        return f"{moment:%Y-%m}"
    if step >= DAY or (window.seconds > HOUR and moment.hour == moment.minute == 0):
        return f"{moment:%b} {moment.day}"
    return f"{moment:%H:%M:%S}" if step < 60 else f"{moment:%H:%M}"
