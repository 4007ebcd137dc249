"""The slots for which a job is expected to run."""

import math
from collections.abc import Iterator

from cronlock.records.pauses import pauses_of_job
from cronlock.reports.status import Status
from cronlock.schedule.filters import coming_slots
from cronlock.schedule.job import Job


def upcoming_slots(job: Job, status: Status, now: float) -> Iterator[int]:
    """Its coming slots, less those under a pause. A pause without an end leaves none."""
    pauses = pauses_of_job(list(status.snapshot.pauses.values()), job)
    ends = [pause.until or math.inf for pause in pauses]
    after = max([now, *ends])
    if after < math.inf:
        yield from coming_slots(job, after)
