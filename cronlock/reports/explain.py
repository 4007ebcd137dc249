"""What became of a slot, from the evidence in the backend."""

import time
from collections.abc import Callable
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import MINUTE
from cronlock.records.claims import read_claim
from cronlock.records.history import RUNS, SKIPS, first_slot, journals, mark_the_dead
from cronlock.records.holder import Holder
from cronlock.records.journal import Journal
from cronlock.records.run import Outcome, Run
from cronlock.reports.activity import read_activity
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import listed, relative

# The skips that explain a slot, the most telling first.
_HELD_BACK = {
    Outcome.SKIPPED_RUNNING: "an earlier copy was still running on {run.holder}",
    Outcome.SKIPPED_PAUSED: "{run.reason}",
    Outcome.SKIPPED_LATE: "{run.server} came too late: {run.reason}",
    Outcome.BACKEND_ERROR: "{run.server} could not use the backend: {run.reason}",
}

Verdict = tuple[str, str]
Spelling = Callable[[float], str]


class Explanation(NamedTuple):
    # ran, not_started, taken, waiting, not_due, not_yet, not_taken, unknown, or the outcome of a skip
    verdict: str
    # What follows "JOB, for SLOT,".
    words: str
    slot: int | None = None
    evidence: tuple[Run, ...] = ()
    claim: Holder | None = None


def explain(
    backend: Backend, schedule: Schedule, name: str, job: Job | None, at: float | None, spell: Spelling
) -> Explanation:
    """The slot in the minute of `at`, or the latest. `spell` writes a time for the reader."""
    runs, skips = (next(journals(backend, kind, [name])) for kind in (RUNS, SKIPS))
    entries = [*runs.entries(), *skips.entries()]
    now = time.time()
    slot = _slot_in_question(job, at, entries, now)
    if slot is None:
        return Explanation("unknown", "has no record, and this server's schedule does not say when it is due")
    evidence = sorted((run for run in entries if run.slot == slot), key=lambda run: run.started_at)
    mark_the_dead(backend, evidence)
    claim = read_claim(backend, name, slot)
    verdict = (
        _from_runs([run for run in evidence if not run.is_skip])
        or _from_skips(evidence, claim, dropped=runs.dropped_through >= slot)
        or (job and (_from_timing(job, slot, now, spell) or _from_queue(backend, schedule, job, slot)))
        or _from_absence(job, slot, now, runs, skips, spell)
    )
    return Explanation(*verdict, slot, tuple(evidence), claim)


def _slot_in_question(job: Job | None, at: float | None, entries: list[Run], now: float) -> int | None:
    if job and at is None:
        return job.timing.latest(now)[0]
    if at is None:
        return max((run.slot for run in entries), default=None)
    minute = int(at - at % MINUTE)
    # Recorded slots too: the job may have had another timing then, or have one only on other servers.
    in_its_minute = [run.slot for run in entries if minute <= run.slot < minute + MINUTE]
    in_its_minute += job.timing.slots(minute, minute + MINUTE) if job else []
    return max((slot for slot in in_its_minute if slot <= at), default=min(in_its_minute, default=minute))


def _from_runs(runs: list[Run]) -> Verdict | None:
    if not runs:
        return None
    return "not_started" if all(map(_never_started, runs)) else "ran", "; ".join(map(_run_in_words, runs))


def _never_started(run: Run) -> bool:
    return run.outcome == Outcome.FAILED and not run.attempts


def _run_in_words(run: Run) -> str:
    how = {"force": " by --force", "catch_up": " as a catch-up"}.get(run.trigger, "")
    if run.outcome == Outcome.RUNNING:
        return f"is running{how} on {run.server}, started {relative(run.started_at, time.time())}"
    if _never_started(run):
        return f"could not start on {run.server}: {run.reason}"
    return f"ran{how} on {run.server} and {run.in_words()}"


def _from_skips(evidence: list[Run], claim: Holder | None, dropped: bool) -> Verdict | None:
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
    filtered = {run.server: run.reason for run in evidence if run.outcome == Outcome.SKIPPED_FILTER}
    if filtered and not dropped:
        where = listed(f"on {server} ({reason})" for server, reason in sorted(filtered.items()))
        return Outcome.SKIPPED_FILTER, f"was filtered out {where}, and no other server took it"
    return None


def _from_timing(job: Job, slot: int, now: float, spell: Spelling) -> Verdict | None:
    # In the present tense: nothing records what the schedule said at the time.
    if not job.enabled:
        return "not_due", "is not due: it has 'enabled: false'"
    if not any(job.timing.slots(slot, slot + 1)):
        nearest = listed(map(spell, filter(None, [*job.timing.latest(slot), job.timing.next_after(slot)])))
        return "not_due", f"is not due: by its schedule, {job.timing.text}, the nearest slots are {nearest}"
    if slot > now:
        return "not_yet", f"is still to come, {relative(slot, now)}"
    return None


def _from_queue(backend: Backend, schedule: Schedule, job: Job, slot: int) -> Verdict | None:
    """A foreground job leaves no trace until those above it in the file have ended."""
    if not _takes_turns(job):
        return None
    above = {other.name: other for other in schedule.jobs if other.line < job.line and _takes_turns(other)}
    running = read_activity(backend, above).running
    if ahead := [run for run in running if run.slot == slot and run.trigger == "schedule"]:
        blockers = listed(f"{run.job} on {run.server}" for run in ahead)
        return "waiting", f"has not started yet: it waits its turn behind {blockers}"
    return None


def _takes_turns(job: Job) -> bool:
    return not (job.run_in_background or job.is_timed)


def _from_absence(
    job: Job | None, slot: int, now: float, runs: Journal, skips: Journal, spell: Spelling
) -> Verdict:
    began = first_slot(runs, skips)
    if max(runs.dropped_through, skips.dropped_through) >= slot:
        return "unknown", "is too old to know: history has dropped records of that time to make room"
    if not job:
        return "unknown", "has no record, and this server's schedule does not say whether it was due"
    if began is not None and began > slot:
        return "unknown", f"is too old to know: the job's record only begins at {spell(began)}"
    if began is None and job.timing.latest(now) != [slot]:
        return "unknown", "is too old to know: the backend has no record of this job at all"
    if now < slot + job.jitter + MINUTE:
        return "not_taken", "has not been taken by any server so far"
    if began is None:
        return "not_taken", "has no record at all: no server took it, or the backend has forgotten it"
    if job.needs_backend:
        return "not_taken", "did not run: no server took it"
    return "not_taken", "has no record: no server took it, or one ran it while cut off from the backend"
