"""Timings that are legal, but lose a slot or wait for another than the one that is meant."""

import re
import shlex
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice, pairwise

from cronlock.calendar.timing import DAY, HOUR, MINUTE, Timing
from cronlock.schedule.filters import coming_slots
from cronlock.schedule.job import Job
from cronlock.schedule.need_key import Need
from cronlock.text import iso, quoted

_YEAR = 366 * DAY
# In this time, a date falls on each day of the week.
_YEARS_AHEAD = 12
_SLOTS_COMPARED = 12


def timing_doubts(job: Job, now: float) -> Iterator[tuple[str, str]]:
    for doubt in job.timing.doubts() if job.has_own_timing else ():
        yield "cron" if job.cron else "days", doubt
    if job.every and (amount := re.fullmatch(r"([0-9]+) ?M", job.every[0])):
        cure = f"Write '{amount[1]} months' or '{amount[1]} minutes'"
        yield "every", f"M means minutes here, but months in systemd. {cure}"
    if not job.enabled:
        return
    if job.once:
        yield from (("once", doubt) for doubt in _about_once(job, job.once, now))
    elif (job.has_own_timing or "skip_dates" in job.own_keys) and (day := _rare_day_lost(job.timing, now)):
        yield (
            "skip_dates",
            f"they take away the slot of {day}, and no other day takes its place. "
            "For a slot that a holiday moves, write 'days' like 'last business day'",
        )
    if job.timing.next_after(now) and not any(coming_slots(job, now)):
        yield "between" if job.between else "unless_between", "it rules out every slot, so the job never runs"


def _about_once(job: Job, once: datetime, now: float) -> Iterator[str]:
    if job.timing.next_after(now - MINUTE):
        return
    if not (slots := job.timing.latest(now)):
        yield f"{once:%Y-%m-%d} is one of its skip_dates, so the job will never be due"
        return
    name, at = f"{'-- ' * job.name.startswith('-')}{shlex.quote(job.name)}", f"--at {iso(slots[0])}"
    retry = f"retry {at} {name}" if job.name.startswith("-") else f"retry {name} {at}"
    command = retry if job.on_request else f"run --force {name}"
    late = ", not even by 'catch_up'" if job.catch_up else ""
    yield (
        f"{once:%Y-%m-%d %H:%M} is past. If the job was deployed after that, it is never started{late}: "
        f"run it with `cronlock {command}`. Once it has run, remove it"
    )


@lru_cache(maxsize=4096)
def _rare_day_lost(timing: Timing, now: float) -> date | None:
    """The first day that `skip_dates` takes from a timing that is due once a month, or less often."""
    if not timing.skipped or timing.is_once:
        return None
    days: list[date] = []
    after, lost = now, None
    while (slot := timing.unskipped.next_after(after)) and slot < now + _YEARS_AHEAD * _YEAR:
        days.append(day := timing.zone.local(slot).date())
        # Holidays can bring the slots of two months closer than four weeks.
        if days[1:] and day - days[-2] < timedelta(days=22):
            return None
        lost = lost or (None if timing.count(slot, slot + 1) else day)
        after = datetime.combine(day, time.max, timing.zone.rules).timestamp()
    return lost


def need_doubts(job: Job, need: Need, needed: Job, now: float) -> Iterator[str]:
    ours, theirs = job.timing.unskipped, needed.timing.unskipped
    if ours is theirs:
        return
    if not need.slots_is_written and _is_due_more_often(theirs, ours, now):
        yield (
            f"{quoted(need.job)} is due more often than this job, and only its latest slot counts. "
            f"Write {{job: {need.job}, slots: all}} to wait for each, or else 'slots: latest'"
        )
    if ours.zone.name != theirs.zone.name and (slot := _first_swap(ours, theirs, now)):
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

    def distance(instant: float) -> float:
        first, second = (timing.zone.local(instant).utcoffset() or timedelta() for timing in (ours, theirs))
        return (first - second).total_seconds()

    # The zones of Europe and America differ for only a week in autumn.
    for slot in filter(None, map(ours.next_after, range(int(now), int(now) + _YEAR, 3 * DAY))):
        if shift := distance(slot) - distance(now):
            around = theirs.latest(max(slot, slot + shift), 2)
            is_daily = all(later - earlier > 12 * HOUR for earlier, later in pairwise(around))
            if is_daily and theirs.latest(slot) != theirs.latest(slot + shift):
                return slot
    return None
