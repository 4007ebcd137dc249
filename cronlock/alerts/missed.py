"""Which slots of a job have been missed since its last check."""

import math
from typing import NamedTuple

from cronlock.alerts.evidence import Evidence, Excuses, Moment
from cronlock.calendar.timing import MINUTE
from cronlock.records.run import Outcome, Run
from cronlock.records.slots import SlotRecord
from cronlock.reports.health import is_excused, is_on_purpose
from cronlock.schedule.filters import filtered_here
from cronlock.tick.owed import next_look, window_end

_GRACE = 2 * MINUTE
# The latest ones. They must reach back beyond the grace, even for a job that runs every second.
_SLOTS_LOOKED_AT = 300


class Missed(NamedTuple):
    # Oldest first, with the reasons.
    slots: dict[int, str]
    checked_through: int
    # When a slot that is undecided now can be judged.
    check_at: float


def find_missed(evidence: Evidence, after: int, moment: Moment, excuses: Excuses) -> Missed:
    # A job for another environment may never have been meant to run on this backend.
    if (excluded := filtered_here(evidence.job)) and excluded[0] == "environments":
        return Missed({}, after, math.inf)
    if evidence.slots and (evidence.job.catch_up or evidence.job.needs):
        return _whose_windows_closed(evidence, evidence.slots, after, moment.now, excuses)
    return _that_left_no_trace(evidence, after, moment, excuses)


def _whose_windows_closed(
    evidence: Evidence, record: SlotRecord, after: int, now: float, excuses: Excuses
) -> Missed:
    job, slots = evidence.job, dict[int, str]()
    check_at = now if next_look(job, record, now) <= now else math.inf
    for run in sorted((run for run in evidence.missed if run.slot > after), key=lambda run: run.slot):
        if (ripe_at := window_end(job, run.slot, outlives_newer=bool(job.needs)) + _GRACE) > now:
            return Missed(slots, after, min(check_at, ripe_at))
        after = run.slot
        if run.slot not in record.succeeded and not is_excused(job, run.slot, excuses.pauses):
            slots[run.slot] = run.reason or "its window closed"
    return Missed(slots, after, check_at)


def _that_left_no_trace(evidence: Evidence, after: int, moment: Moment, excuses: Excuses) -> Missed:
    job, record, now, slots = evidence.job, evidence.slots, moment.now, dict[int, str]()
    after = max(after, min(evidence.dropped_through, int(now)))
    if (job.timing.next_after(after) or math.inf) > now:
        return Missed(slots, after, math.inf)
    ran = {run.slot for run in evidence.runs}
    skips: dict[int, list[Run]] = {}
    for skip in evidence.skips.entries():
        skips.setdefault(skip.slot, []).append(skip)
    closed = {run.slot: run.reason for run in evidence.missed}

    for slot in _slots_since(evidence, after, now):
        is_settled = record and (slot in record.taken or slot in record.held or slot in record.refused)
        on_purpose = any(map(is_on_purpose, skips.get(slot, ())))
        if not (slot in ran or is_settled or on_purpose or is_excused(job, slot, excuses.pauses)):
            if (ripe_at := slot + job.jitter + _GRACE) > now:
                return Missed(slots, after, ripe_at)
            may_have_run = moment.history_lags and not job.needs_backend
            if may_have_run or (record and slot in record.waiting) or excuses.waits_its_turn(job, slot):
                return Missed(slots, after, now)
            slots[slot] = closed.get(slot) or _reason(skips.get(slot, []))
        after = slot
    return Missed(slots, after, math.inf)


def _slots_since(evidence: Evidence, after: int, now: float) -> list[int]:
    timing = evidence.job.timing
    if timing.has_more_slots(_SLOTS_LOOKED_AT, now - after):
        return [slot for slot in timing.latest(now, _SLOTS_LOOKED_AT) if slot > after]
    return list(timing.slots(after + 1, int(now) + 1))


def _reason(skips: list[Run]) -> str:
    for skip in skips:
        if skip.outcome == Outcome.BACKEND_ERROR:
            return f"{skip.server} could not use the backend"
        if skip.outcome == Outcome.SKIPPED_LATE:
            return f"{skip.server} skipped it, because {skip.reason}"
        if skip.filter == "server":
            return f"{skip.server} is paused, and no other server began it"
    if any(skip.filter == "hosts" for skip in skips):
        return "no server that matches its 'hosts' began it"
    return "no server began it"
