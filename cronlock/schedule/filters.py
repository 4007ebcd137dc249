"""The filters that need neither the backend nor a command."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache

from cronlock.calendar.timing import DAY, HOUR, MINUTE, Timing
from cronlock.calendar.words import Window
from cronlock.machine import server_name
from cronlock.schedule.job import Job
from cronlock.text import listed

# After so long without a slot inside `between`, none is expected.
_LONGEST_SEARCH = 4 * 366 * DAY


def filtered_here(job: Job) -> tuple[str, str] | None:
    """The key that rules this server out, and why."""
    if not job.is_for_host(server_name()):
        return "hosts", f"it is for {listed(job.hosts, 'or')}, and this is {server_name()}"
    if is_for_another_environment(job):
        return (
            "environments",
            f"it is for {listed(job.environments, 'or')}, and this is {job.environment_here}",
        )
    return None


def is_for_another_environment(job: Job) -> bool:
    here = job.environment_here
    return bool(here and here.lower() not in map(str.lower, job.environments))


def filtered_at(job: Job, instant: int) -> tuple[str, str] | None:
    """The key that rules this time out, and why."""
    if not job.between and not job.unless_between:
        return None
    local = job.timing.zone.local(instant)
    if job.between and not job.between.holds(local.hour, local.minute):
        return "between", f"{local:%H:%M} is outside {job.between}"
    if job.unless_between and job.unless_between.holds(local.hour, local.minute):
        return "unless_between", f"{local:%H:%M} is within {job.unless_between}"
    return None


def coming_slots(job: Job, after: float) -> Iterator[int]:
    """The slots after that instant, less those that `enabled`, `between` and `unless_between` hold back."""
    if not job.enabled:
        return
    if not job.between and not job.unless_between:
        yield from job.timing.after(after)
        return
    slot = _nearest_slot(job.timing, job.between, job.unless_between, math.floor(after), forward=True)
    while slot is not None:
        yield slot
        slot = _nearest_slot(job.timing, job.between, job.unless_between, slot, forward=True)


def previous_slot(job: Job, slot: int) -> int | None:
    """The last earlier slot that `between` and `unless_between` let run, so that periods leave no gap."""
    return _nearest_slot(job.timing, job.between, job.unless_between, slot, forward=False)


@lru_cache(maxsize=512)
def _nearest_slot(
    timing: Timing, between: Window | None, unless: Window | None, instant: int, forward: bool
) -> int | None:
    """The nearest slot after `instant`, or before it, that the two windows let run."""
    first = _neighbour(timing, instant, forward)
    if first is None or not (between or unless):
        return first
    open_minutes = _open_minutes(between, unless)
    if not open_minutes:
        return None
    slot: int | None = first
    while slot is not None and abs(slot - first) < _LONGEST_SEARCH:
        local = timing.zone.local(slot)
        if _is_open(between, unless, local.hour * 60 + local.minute):
            return slot
        # Leap to the edge of the window, unless the clocks change on the way and may open it sooner.
        edge = slot + _seconds_to_edge(open_minutes, local, forward)
        clocks_change = timing.zone.local(edge).utcoffset() != local.utcoffset()
        slot = _neighbour(timing, slot if clocks_change else edge, forward)
    return None


def _neighbour(timing: Timing, instant: int, forward: bool) -> int | None:
    """The nearest slot after `instant`, or before it."""
    if forward:
        return timing.next_after(instant)
    earlier = timing.latest(instant - 1)
    return earlier[0] if earlier else None


def _seconds_to_edge(open_minutes: list[int], local: datetime, forward: bool) -> int:
    """From a closed time of day to the last closed second in that direction. Backwards, it is negative."""
    time = local.hour * HOUR + local.minute * MINUTE + local.second
    place = bisect_left(open_minutes, time)
    if forward:
        opens = open_minutes[place % len(open_minutes)]
        return (opens - 1 - time) % DAY
    closed = open_minutes[place - 1] + MINUTE
    return -((time - closed) % DAY)


def _is_open(between: Window | None, unless: Window | None, minute_of_day: int) -> bool:
    if between and not between.holds(0, minute_of_day):
        return False
    return not (unless and unless.holds(0, minute_of_day))


@lru_cache(maxsize=64)
def _open_minutes(between: Window | None, unless: Window | None) -> list[int]:
    """The start of each minute that the two windows let run, in seconds since midnight."""
    return [minute * MINUTE for minute in range(DAY // MINUTE) if _is_open(between, unless, minute)]
