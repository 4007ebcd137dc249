"""What became of a slot, from the evidence in the backend."""

import time
from collections.abc import Callable
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import MINUTE
from cronlock.records.claims import read_claim
from cronlock.records.history import OWED, RUNS, SKIPS, first_slot, mark_the_dead
from cronlock.records.holder import Holder
from cronlock.records.journal import Journal
from cronlock.records.run import Outcome, Run
from cronlock.records.slots import SlotRecord, slots_key
from cronlock.reports.activity import read_activity
from cronlock.reports.health import slots_waiting_their_turn
from cronlock.reports.owed import Owed, read_owed
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import listed, relative
from cronlock.tick.owed import window_end

# The skips that explain a slot, the most telling first.
_HELD_BACK = {
    Outcome.MISSED: "{run.reason}",
    Outcome.SKIPPED_NEEDS: "{run.reason}",
    Outcome.SKIPPED_RUNNING: "an earlier copy was still running on {run.holder}",
    Outcome.SKIPPED_PAUSED: "{run.reason}",
    Outcome.SKIPPED_LATE: "{run.server} came too late: {run.reason}",
    Outcome.BACKEND_ERROR: "{run.server} could not use the backend: {run.reason}",
}

_TRIGGERS = {
    "force": " by --force",
    "catch_up": " as a catch-up",
    "rerun": " again",
    "backfill": " in a backfill",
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
    # The job up the chain that kept it from running, and what became of that one's slot.
    cause: "tuple[str, Explanation] | None" = None


def explain(
    backend: Backend, schedule: Schedule, name: str, job: Job | None, at: float | None, spell: Spelling
) -> Explanation:
    """The slot in the minute of `at`, or the latest. `spell` writes a time for the reader."""
    found = _explain_alone(backend, schedule, name, job, at, spell)
    has_unmet_needs = job and job.needs and found.verdict not in ("ran", "not_due", "not_yet")
    if job and has_unmet_needs and found.slot and (cause := _first_cause(backend, schedule, job, found.slot)):
        needed, slot = cause
        root = _explain_alone(backend, schedule, needed.name, needed, slot, spell)
        words = f"{found.words}. The first cause: {needed.name}, for {spell(slot)}, {root.words}"
        return found._replace(words=words, cause=(needed.name, root))
    return found


def _first_cause(backend: Backend, schedule: Schedule, job: Job, slot: int) -> tuple[Job, int] | None:
    """The job and slot furthest up the chain that have not succeeded."""
    cause = None
    while True:
        needs = [
            (need, at) for need in map(schedule.find, job.needs) if need for at in need.timing.latest(slot)
        ]
        records = map(SlotRecord, backend.read(*(slots_key(backend, need.name) for need, _ in needs)))
        unmet = [pair for pair, record in zip(needs, records, strict=True) if pair[1] not in record.succeeded]
        if not unmet:
            return cause
        job, slot = cause = unmet[0]


def _explain_alone(
    backend: Backend, schedule: Schedule, name: str, job: Job | None, at: float | None, spell: Spelling
) -> Explanation:
    now = time.time()
    runs, skips, waits = map(
        Journal, backend.read(*(backend.key(kind, name) for kind in (RUNS, SKIPS, OWED)))
    )
    owed = read_owed(backend, schedule, [job], now)
    entries = [*runs.entries(), *skips.entries(), *waits.entries()]
    slot = _slot_in_question(job, at, entries, now)
    if slot is None:
        return Explanation("unknown", "has no record, and this server's schedule does not say when it is due")
    evidence = sorted((run for run in entries if run.slot == slot), key=lambda run: run.started_at)
    mark_the_dead(backend, evidence)
    claim = read_claim(backend, name, slot)
    verdict = (
        _from_runs([run for run in evidence if not run.is_skip], owed, slot)
        or (job and _from_owed(job, owed, slot, spell))
        or _from_skips(evidence, claim, dropped=runs.dropped_through >= slot)
        or (job and (_from_timing(job, slot, now, spell) or _from_queue(backend, schedule, job, slot)))
        or _from_record(owed, name, slot)
        or _from_absence(job, slot, now, runs, skips, spell)
    )
    return Explanation(*verdict, slot, tuple(evidence), claim)


def _slot_in_question(job: Job | None, at: float | None, entries: list[Run], now: float) -> int | None:
    if job and at is None:
        return next(iter(job.timing.latest(now)), None) or job.timing.next_after(now)
    if at is None:
        return max((run.slot for run in entries), default=None)
    minute = int(at - at % MINUTE)
    # Recorded slots too: the job may have had another timing then, or have one only on other servers.
    in_its_minute = [run.slot for run in entries if minute <= run.slot < minute + MINUTE]
    in_its_minute += job.timing.slots(minute, minute + MINUTE) if job else []
    return max((slot for slot in in_its_minute if slot <= at), default=min(in_its_minute, default=minute))


def _from_runs(runs: list[Run], owed: Owed, slot: int) -> Verdict | None:
    if not runs:
        return None
    words = [*dict.fromkeys(map(_run_in_words, runs))]
    words += [f"it is still owed: {each.reason}" for each in owed.slots if each.slot == slot]
    return "not_started" if all(map(_never_started, runs)) else "ran", "; ".join(words)


def _from_owed(job: Job, owed: Owed, slot: int, spell: Spelling) -> Verdict | None:
    if each := next((each for each in owed.slots if each.slot == slot), None):
        if each.outcome == Outcome.WAITING:
            return each.outcome, f"is waiting: {each.reason}. It stays owed until {spell(each.until)}"
        return each.outcome, f"has not run: {each.reason}. It stays owed until {spell(each.until)}"
    record = owed.records.get(job.name)
    is_open = record and record.owed_from <= slot <= time.time() and slot not in record.taken
    if job.catch_up_all and owed.counts and is_open and any(job.timing.slots(slot, slot + 1)):
        until = spell(window_end(job, slot, outlives_newer=True))
        return (
            Outcome.WAITING,
            f"is waiting: earlier slots of this job come first. It stays owed until {until}",
        )
    return None


def _from_record(owed: Owed, name: str, slot: int) -> Verdict | None:
    """It outlasts history, and is ahead of it."""
    if missed := next((run for run in owed.missed if (run.job, run.slot) == (name, slot)), None):
        return Outcome.MISSED, f"did not run: {missed.reason}"
    record = owed.records.get(name)
    if record and slot in record.succeeded:
        return "ran", "ran and succeeded; history no longer says where"
    return None


def _never_started(run: Run) -> bool:
    return run.outcome == Outcome.FAILED and not run.attempts


def _run_in_words(run: Run) -> str:
    how = _TRIGGERS.get(run.trigger, "")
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
            is_of_the_fleet = outcome == Outcome.MISSED or (run.server == taker if taker else not dropped)
            if run.outcome == outcome and is_of_the_fleet:
                words = (
                    run.reason
                    if outcome == Outcome.SKIPPED_RUNNING and not run.holder
                    else reason.format(run=run)
                )
                return outcome, f"did not run: {words}"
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
    above = {other.name: other for other in schedule.jobs if other.position < job.position}
    if ahead := slots_waiting_their_turn(job, above, read_activity(backend, above).running).get(slot):
        blockers = listed(f"{run.job} on {run.server}" for run in ahead)
        return "waiting", f"has not started yet: it waits its turn behind {blockers}"
    return None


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
