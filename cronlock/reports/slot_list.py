"""The slots of many jobs in one order, for `list --from --to`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import groupby, repeat
from operator import itemgetter

from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.timetable import timetable_of


def slots_in_order(
    schedule: Schedule, jobs: Iterable[Job], first: int, last: int
) -> Iterator[tuple[int, list[str]]]:
    """Each slot from `first` up to and including `last`, with the sorted names of the jobs that have it.

    A slot is worked out only when it is asked for, so a long range takes no more memory than a short one.
    """
    # A big schedule has few distinct timings, so the slots of each are worked out once.
    by_timing: dict[object, list[Job]] = defaultdict(list)
    for job in jobs:
        if job.enabled:
            by_timing[job.timing, job.between, job.unless_between].append(job)
    streams = []
    for alike in by_timing.values():
        names = [job.name for job in alike]
        slots = timetable_of(alike[0], schedule).slots(first, last)
        streams.append(zip(slots, repeat(names)))
    for slot, entries in groupby(merge(*streams, key=itemgetter(0)), key=itemgetter(0)):
        yield slot, sorted(name for _, names in entries for name in names)
