"""Timings that are legal, but lose a slot or wait for another than the one that is meant."""

import shlex
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice, pairwise

from cronlock.calendar.timing import DAY, HOUR, MINUTE, Timing
from cronlock.schedule.filters import coming_slots
from cronlock.schedule.job import Job
from cronlock.schedule.needs_key import Need
from cronlock.text import iso, quoted

_YEAR = 366 * DAY
# In this time, a date falls on each day of the week.
_YEARS_AHEAD = 12
_SLOTS_COMPARED = 12
# Slots this far apart count as monthly. Holidays can bring those of two months closer than four weeks.
_MONTHLY = timedelta(days=22)


def timing_warnings(job: Job, now: float) -> Iterator[tuple[str, str]]:
    """Each warning about when the job is due, after the key at fault."""
    yield from _in_spelling(job)
    if not job.enabled:
        return
    if job.once:
        if warning := _once_warning(job, job.once, now):
            yield "once", warning
    elif warning := _dates_warning(job, now):
        yield "dates", warning
    elif warning := _skip_dates_warning(job, now):
        yield "skip_dates", warning
    if job.timing.next_after(now) and not any(coming_slots(job, now)):
        key = "between" if job.between else "unless_between"
        yield key, "it rules out every slot, so the job never runs"


def _in_spelling(job: Job) -> Iterator[tuple[str, str]]:
    if job.has_own_timing:
        key = "cron" if job.cron else "days"
        for warning in job.timing.warnings():
            yield key, warning


def _once_warning(job: Job, once: datetime, now: float) -> str | None:
    if job.timing.next_after(now - MINUTE):
        return None
    slots = job.timing.latest(now)
    if job.dates and not job.dates.holds(once.date()):
        return f"{once:%Y-%m-%d} is not within its dates, so the job will never be due"
    if not slots:
        return f"{once:%Y-%m-%d} is one of its skip_dates, so the job will never be due"
    late = ", not even by 'catch_up'" if job.catch_up else ""
    return (
        f"{once:%Y-%m-%d %H:%M} is past. If the job was deployed after that, it is never started{late}: "
        f"run it with `cronlock {_command_to_run(job, slots[0])}`. Once it has run, remove it"
    )


def _command_to_run(job: Job, slot: int) -> str:
    """The arguments with which cronlock runs the job for a past slot."""
    name = shlex.quote(job.name)
    # Such a name has to come last, after a --.
    resembles_an_option = job.name.startswith("-")
    if not job.on_request:
        return f"run --force -- {name}" if resembles_an_option else f"run --force {name}"
    if resembles_an_option:
        return f"retry --at {iso(slot)} -- {name}"
    return f"retry {name} --at {iso(slot)}"


def _dates_warning(job: Job, now: float) -> str | None:
    if not job.dates or not job.has_timing or job.timing.next_after(now - MINUTE):
        return None
    if job.timing.latest(now):
        return "its last slot is past, so the job is never due again. Remove it, or give a later end"
    return "the job has no slot on these days, so it is never due"


def _skip_dates_warning(job: Job, now: float) -> str | None:
    if not job.has_own_timing and "skip_dates" not in job.own_keys:
        return None
    day = _rare_day_lost(job.timing, now)
    if day is None:
        return None
    return (
        f"they take away the slot of {day}, and no other day takes its place. "
        "For a slot that a holiday moves, write 'days' like 'last business day'"
    )


@lru_cache(maxsize=4096)
def _rare_day_lost(timing: Timing, now: float) -> date | None:
    """The first day that `skip_dates` takes from a timing that is due once a month, or less often."""
    if not timing.skipped or timing.is_once:
        return None
    lost = None
    previous_day = None
    slot = timing.unskipped.next_after(now)
    while slot and slot < now + _YEARS_AHEAD * _YEAR:
        day = timing.zone.local(slot).date()
        if previous_day and day - previous_day < _MONTHLY:
            return None
        is_within_dates = not timing.dates or timing.dates.holds(day)
        if lost is None and is_within_dates and timing.count(slot, slot + 1) == 0:
            lost = day
        previous_day = day
        end_of_day = datetime.combine(day, time.max, timing.zone.rules).timestamp()
        slot = timing.unskipped.next_after(end_of_day)
    return lost


def need_warnings(job: Job, need: Need, needed: Job, now: float) -> Iterator[str]:
    """Warns if the job waits for other slots of `needed` than its author would expect."""
    ours = job.timing.unskipped
    theirs = needed.timing.unskipped
    if ours is theirs:
        return
    if not need.slots_is_written and _is_due_more_often(theirs, ours, now):
        yield (
            f"{quoted(need.job)} is due more often than this job, and only its latest slot counts. "
            f"Write {{job: {need.job}, slots: all}} to wait for each, or else 'slots: latest'"
        )
    if ours.zone.name == theirs.zone.name:
        return
    if slot := _first_swap(ours, theirs, now):
        yield (
            f"{quoted(need.job)} goes by {theirs.zone.name}, and this job by {ours.zone.name}. "
            f"After the clocks change, by {ours.zone.local(slot):%Y-%m-%d}, the two are due in the other "
            "order, so this job waits for another day's slot. Give both one zone"
        )


@lru_cache(maxsize=4096)
def _is_due_more_often(theirs: Timing, ours: Timing, now: float) -> bool:
    slots = list(islice(ours.after(now), _SLOTS_COMPARED + 1))
    # One more proves nothing: a change of the clocks can shift a slot across the edge.
    return bool(slots) and theirs.count(slots[0], slots[-1]) > len(slots)


@lru_cache(maxsize=4096)
def _first_swap(ours: Timing, theirs: Timing, now: float) -> int | None:
    """A slot of the coming year that needs another slot than it would if the zones kept their distance."""
    distance_now = _distance_of_zones(ours, theirs, now)
    # The zones of Europe and America differ for only a week in autumn.
    for instant in range(int(now), int(now) + _YEAR, 3 * DAY):
        slot = ours.next_after(instant)
        if not slot:
            continue
        shift = _distance_of_zones(ours, theirs, slot) - distance_now
        if shift == 0:
            continue
        around = theirs.latest(max(slot, slot + shift), 2)
        is_daily = all(later - earlier > 12 * HOUR for earlier, later in pairwise(around))
        if is_daily and theirs.latest(slot) != theirs.latest(slot + shift):
            return slot
    return None


def _distance_of_zones(ours: Timing, theirs: Timing, instant: float) -> float:
    """How many seconds our clocks are ahead of theirs."""
    our_offset = ours.zone.local(instant).utcoffset() or timedelta()
    their_offset = theirs.zone.local(instant).utcoffset() or timedelta()
    return (our_offset - their_offset).total_seconds()
