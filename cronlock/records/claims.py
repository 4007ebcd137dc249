"""The claim: one server takes each slot. Once the command has begun, the claim is only left to expire."""

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY, HOUR
from cronlock.records.holder import Holder
from cronlock.schedule.job import Job
from cronlock.text import iso

LONGEST_CLAIM = 3660 * DAY


def claim_key(backend: Backend, job: str, slot: int) -> str:
    compact_time = iso(slot).replace(":", "").replace("-", "")
    return backend.key("claim", job, compact_time)


def claim_is_kept_until(job: Job, slot: int) -> float:
    """Returns the time an hour past the next slot.

    So a server that is late, or whose clock is behind, still finds the claim.
    """
    next_slot = job.timing.next_after(slot) or slot + LONGEST_CLAIM
    return min(next_slot + job.jitter + HOUR, slot + LONGEST_CLAIM)


def read_claim(backend: Backend, job: str, slot: int) -> Holder | None:
    [value] = backend.read(claim_key(backend, job, slot))
    return None if value is None else Holder.decoded(value)
