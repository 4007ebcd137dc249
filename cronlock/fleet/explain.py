"""What became of a slot, from the evidence in the backend."""

import time
from typing import NamedTuple

from cronlock.calendar.timing import MINUTE
from cronlock.fleet.history import RUNS, SKIPS, journals, mark_the_dead
from cronlock.fleet.journal import Journal
from cronlock.fleet.run import Outcome, Run
from cronlock.locks.backend import Backend
from cronlock.locks.claim import read_claim
from cronlock.locks.holder import Holder
from cronlock.schedule.job import Job
from cronlock.text import iso, listed, relative

# The skips that explain a slot, the most telling first.
_HELD_BACK = {
    Outcome.SKIPPED_RUNNING: "an earlier copy was still running on {run.holder}",
    Outcome.SKIPPED_PAUSED: "{run.reason}",
    Outcome.SKIPPED_LATE: "{run.server} came too late: {run.reason}",
    Outcome.BACKEND_ERROR: "{run.server} could not use the backend: {run.reason}",
}


class Explanation(NamedTuple):
    # ran, taken, not_due, not_yet, not_taken, unknown, or the outcome of the skip that explains it
    verdict: str
    # What follows "JOB, due at SLOT,".
    words: str
    slot: int | None = None
    evidence: tuple[Run, ...] = ()
    claim: Holder | None = None


def explain(backend: Backend, name: str, job: Job | None, at: float | None) -> Explanation:
    """The slot in the minute of `at`, or the latest."""
    runs, skips = (next(journals(backend, kind, [name])) for kind in (RUNS, SKIPS))
    entries = [*runs.entries(), *skips.entries()]
    slot = _slot_in_question(job, at, entries)
    if slot is None:
        return Explanation("unknown", "has no record, and this server's schedule does not say when it is due")
    evidence = sorted((run for run in entries if run.slot == slot), key=lambda run: run.started_at)
    mark_the_dead(backend, evidence)
    claim = read_claim(backend, name, slot)
    dropped = runs.dropped_through >= slot
    verdict = _from_evidence(evidence, claim, dropped) or _from_absence(job, slot, runs, skips)
    return Explanation(*verdict, slot, tuple(evidence), claim)


def _slot_in_question(job: Job | None, at: float | None, entries: list[Run]) -> int | None:
    if job and at is None:
        return job.timing.latest(time.time())[0]
    if at is None:
        return max((run.slot for run in entries), default=None)
    minute = int(at - at % MINUTE)
    in_its_minute = list(job.timing.slots(minute, minute + MINUTE)) if job else []
    return max((slot for slot in in_its_minute if slot <= at), default=min(in_its_minute, default=minute))


def _from_evidence(evidence: list[Run], claim: Holder | None, dropped: bool) -> tuple[str, str] | None:
    if ran := [run for run in evidence if not run.is_skip]:
        return "ran", listed(map(_run_in_words, ran))
    skips = {run.outcome: run for run in evidence}
    taker = claim.server if claim else getattr(skips.get(Outcome.SKIPPED_OTHER_SERVER), "holder", None)
    for outcome, reason in _HELD_BACK.items():
        # One server's skip says nothing about another that has the claim, or whose run has been dropped.
        for run in evidence:
            if run.outcome == outcome and (run.server == taker if taker else not dropped):
                return outcome, f"did not run: {reason.format(run=run)}"
    if taker:
        rest = "its result is too old to know" if dropped else "no result is on record, or not yet"
        return "taken", f"was taken by {taker}, but {rest}"
    if (filtered := skips.get(Outcome.SKIPPED_FILTER)) and not dropped:
        servers = listed(sorted({run.server for run in evidence}))
        return (
            filtered.outcome,
            f"was filtered out on {servers} ({filtered.reason}), and no other server took it",
        )
    return None


def _run_in_words(run: Run) -> str:
    how = {"force": " by --force", "catch_up": " as a catch-up"}.get(run.trigger, "")
    if run.outcome == Outcome.RUNNING:
        return f"is running{how} on {run.server}, started {relative(run.started_at, time.time())}"
    return f"ran{how} on {run.server} and {run.in_words()}"


def _from_absence(job: Job | None, slot: int, runs: Journal, skips: Journal) -> tuple[str, str]:
    now = time.time()
    if job and not job.enabled:
        return "not_due", "was not due: it has 'enabled: false'"
    if job and not any(job.timing.slots(slot, slot + 1)):
        nearest = [*job.timing.latest(slot), *filter(None, [job.timing.next_after(slot)])]
        return "not_due", f"was not due: its schedule is {job.timing.text}, as at {listed(map(iso, nearest))}"
    if slot > now:
        return "not_yet", f"is still to come, {relative(slot, now)}"
    if max(runs.dropped_through, skips.dropped_through) >= slot:
        return "unknown", "is too old to know: its record has been dropped to make room"
    began = min(filter(None, [runs.first_slot, skips.first_slot]), default=None)
    # Unless the job is rare, its history would have shown something since.
    is_latest = job is not None and job.timing.latest(now) == [slot]
    if began is None and not is_latest:
        return "unknown", "is too old to know: the backend has no record of this job at all"
    if began is not None and began > slot:
        return "unknown", f"is too old to know: the job's record only begins at {iso(began)}"
    if job and now < slot + job.jitter + MINUTE:
        return "not_taken", "did not run: no server has taken it, so far"
    doubt = ", unless the backend has forgotten it" if began is None else ""
    return "not_taken", f"did not run: no server took it{doubt}. Check that cron runs `cronlock run`"
