"""Slots that nobody took."""

import time

from cronlock.backend.client import Backend
from cronlock.backend.keys import decode, encode
from cronlock.calendar.timing import DAY, HOUR
from cronlock.records.claims import claim_key
from cronlock.schedule.filters import filtered_at, filtered_here
from cronlock.schedule.job import Job
from cronlock.tick.gates import lease_key_here
from cronlock.tick.plan import Due, Plan

_SEEN_TTL = 400 * DAY
_RENEW_SEEN_AFTER = 30 * DAY


def missed_slots(backend: Backend, plan: Plan) -> list[Due]:
    """Only a first look. The claim still decides, as for any slot."""
    jobs = [job for job in plan.catching_up if not filtered_here(job)]
    due_anyway = {due.job.name for due in plan.dues}
    candidates = []
    for job, seen in zip(jobs, backend.read(*(backend.key("seen", job.name) for job in jobs)), strict=True):
        first_seen = _first_seen(backend, job, seen, plan.start)
        for slot in [] if job.name in due_anyway else job.timing.latest(plan.start):
            in_window = max(first_seen, plan.start - job.catch_up) <= slot < plan.start - job.jitter
            if in_window and not filtered_at(job, slot) and not filtered_at(job, plan.start):
                candidates.append(Due(job, slot, "catch_up"))
    claims = backend.read(*(claim_key(backend, due.job.name, due.slot) for due in candidates))
    missed = [due for due, claim in zip(candidates, claims, strict=True) if claim is None]
    # After a crash the dead copy's lease lasts a while. Claiming the slot now would only use it up.
    leases = backend.read(*(lease_key_here(backend, due.job) for due in missed))
    return [due for due, lease in zip(missed, leases, strict=True) if lease is None]


def _first_seen(backend: Backend, job: Job, seen: str | None, now: int) -> int:
    """A job whose timing has changed is new: its last slot under the new timing was never due."""
    timing = f"{job.timing.text.lower()} in {job.timing.zone.name}"

    def mark(old: str | None) -> str | None:
        known = decode(old)
        # A mark from the future is a trial with --at, and would hold catching up off until then.
        if known.get("timing") != timing or known["since"] > max(now, time.time()) + HOUR:
            return encode({"timing": timing, "since": now, "renewed_at": now})
        return encode(known | {"renewed_at": now}) if now > known["renewed_at"] + _RENEW_SEEN_AFTER else None

    if new := mark(seen):
        backend.update(backend.key("seen", job.name), mark, _SEEN_TTL)
    return int(decode(new or seen)["since"])
