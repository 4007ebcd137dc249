"""`--at`, where it names a slot. A date alone then means that day's slot."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from cronlock.calendar.timing import MINUTE
from cronlock.calendar.zones import Zone
from cronlock.cli.options import WholeDay, instant_of
from cronlock.cli.terminal import local_time
from cronlock.errors import Invalid
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.text import listed

_MOST_LISTED = 24


class SlotToFind(NamedTuple):
    """A slot that is on record. The job may have had another timing then, or may have left the schedule."""

    instant: int
    within: range

    def nearest(self, slots: Iterable[int]) -> int | None:
        return min(slots, key=lambda slot: abs(slot - self.instant), default=None)


def slot_to_find(job: Job | None, at: datetime, zone: Zone) -> SlotToFind:
    instant = int(instant_for(job, at, zone))
    if isinstance(at, WholeDay):
        return SlotToFind(instant, _seconds_of(at, job.timing.zone if job else zone))
    minute = instant - instant % MINUTE
    return SlotToFind(instant, range(minute, minute + MINUTE))


def instant_for(job: Job | None, at: datetime, zone: Zone) -> float:
    """The instant that `--at` names for this job. `zone` is the schedule's.

    A day on which the job has no slot stands for its midnight. One with several raises `Invalid`.
    """
    if not isinstance(at, WholeDay) or not job or not job.has_timing:
        return instant_of(at, zone)
    # The day is that of the job's own zone, in which the views show its slots.
    day = _seconds_of(at, job.timing.zone)
    due = (slot for slot in job.timing.slots(day.start, day.stop) if not filtered_at(job, slot))
    slots = list(islice(due, _MOST_LISTED + 1))
    if len(slots) > 1:
        raise Invalid(_several_slots(job, slots))
    return slots[0] if slots else day.start


def _seconds_of(day: WholeDay, zone: Zone) -> range:
    return range(int(instant_of(day, zone)), int(instant_of(day + timedelta(days=1), zone)))


def _several_slots(job: Job, slots: list[int]) -> str:
    zone = job.timing.zone
    day = f"{zone.local(slots[0]):%F}"
    times = [local_time(slot, zone).partition(f"{day} ")[2] for slot in slots[:_MOST_LISTED]]
    if len(slots) > _MOST_LISTED:
        times.append("more")
    example = zone.local(slots[0]).isoformat()
    return f"{job.name} has several slots on {day}: {listed(times)}. Name one, like --at {example}"
