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
    """As many round times as fit side by side, each with its label."""
    step = _shortest_step(window, columns)
    offset = _offset(window.start, zone)
    first = math.ceil((window.start + offset) / step) * step - offset
    instants = list(range(first, math.floor(window.end) + 1, step))
    if step > HOUR:
        # Long steps must stay on round hours after the clocks change.
        instants = [at + offset - _offset(at, zone) for at in instants]
    return [(at, _label(at, zone, step, window)) for at in instants if window.start <= at <= window.end]


def _shortest_step(window: Window, columns: int) -> int:
    """The fewest seconds from one label to the next that leave room for each."""
    for step in STEPS:
        columns_needed = 11 if step < 60 else 9
        if step / window.seconds * columns >= columns_needed:
            return step
    return math.ceil(window.seconds / DAY) * DAY


def offset_changes(window: Window, zone: Zone) -> list[tuple[int, int, str]]:
    """From when each UTC offset holds, with its name. A browser may not know the zone."""
    start = math.floor(window.start)
    instants = [start]
    for day_end in range(start + DAY, math.ceil(window.end) + DAY, DAY):
        offset = _offset(instants[-1], zone)
        if _offset(day_end, zone) != offset:
            minutes = range((day_end - DAY) // 60 * 60, day_end + 60, 60)
            instants.append(next(minute for minute in minutes if _offset(minute, zone) != offset))
    return [(at, _offset(at, zone), zone.local(at).strftime("%Z")) for at in instants]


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
