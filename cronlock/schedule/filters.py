"""The filters that need neither the backend nor a command."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache

from cronlock.calendar.timing import DAY, HOUR, MINUTE, Timing
from cronlock.calendar.words import Window
from cronlock.machine import environment_name, server_name
from cronlock.schedule.job import Job
from cronlock.text import listed

# After so long without a slot inside `between`, none is expected.
_LONGEST_SEARCH = 4 * 366 * DAY


def filtered_here(job: Job) -> tuple[str, str] | None:
    """The key that rules this server out, and why."""
    if not job.is_for_host(server_name()):
        return "hosts", f"it is for {listed(job.hosts, 'or')}, and this is {server_name()}"
    if job.environments and environment_name().lower() not in map(str.lower, job.environments):
        return "environments", f"it is for {listed(job.environments, 'or')}, and this is {environment_name()}"
    return None


def filtered_at(job: Job, instant: int) -> tuple[str, str] | None:
    """The key that rules this time out, and why."""
    if job.between or job.unless_between:
        local = job.timing.zone.local(instant)
        if job.between and not job.between.holds(local.hour, local.minute):
            return "between", f"{local:%H:%M} is outside {job.between}"
        if job.unless_between and job.unless_between.holds(local.hour, local.minute):
            return "unless_between", f"{local:%H:%M} is within {job.unless_between}"
    return None


def coming_slots(job: Job, after: float) -> Iterator[int]:
    """The slots after that instant, less those that `enabled`, `between` and `unless_between` hold back."""
    if job.enabled and not job.between and not job.unless_between:
        yield from job.timing.after(after)
    elif job.enabled:
        slot: int | None = int(after // 1)
        while slot is not None:
            if (slot := _nearest_slot(job.timing, job.between, job.unless_between, slot, 1)) is not None:
                yield slot


def previous_slot(job: Job, slot: int) -> int | None:
    """The last earlier one that `between` and `unless_between` let run, so that periods leave no gap."""
    return _nearest_slot(job.timing, job.between, job.unless_between, slot, -1)


@lru_cache(maxsize=512)
def _nearest_slot(
    timing: Timing, between: Window | None, unless: Window | None, instant: int, direction: int
) -> int | None:
    def neighbour(instant: int) -> int | None:
        return timing.next_after(instant) if direction > 0 else next(iter(timing.latest(instant - 1)), None)

    first = slot = neighbour(instant)
    if first is None or not (between or unless):
        return first
    minutes = _open_minutes(between, unless)
    while minutes and slot is not None and abs(slot - first) < _LONGEST_SEARCH:
        local = timing.zone.local(slot)
        time = local.hour * HOUR + local.minute * MINUTE + local.second
        place = bisect_left(minutes, time - local.second)
        if minutes[place % len(minutes)] == time - local.second:
            return slot
        # Leap to the edge of the window, unless the clocks change on the way and may open it sooner.
        edge = minutes[place % len(minutes)] - 1 if direction > 0 else minutes[place - 1] + MINUTE
        leap = slot + direction * (direction * (edge - time) % DAY)
        slot = neighbour(leap if timing.zone.local(leap).utcoffset() == local.utcoffset() else slot)
    return None


@lru_cache(maxsize=64)
def _open_minutes(between: Window | None, unless: Window | None) -> list[int]:
    """Their starts, in seconds since midnight."""
    return [
        minute * MINUTE
        for minute in range(DAY // MINUTE)
        if (not between or between.holds(0, minute)) and not (unless and unless.holds(0, minute))
    ]
