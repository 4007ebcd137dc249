"""A job's figures for monitoring."""

from collections import Counter
from collections.abc import Container, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import MINUTE
from cronlock.records.history import RUNS, SKIPS, first_slot, journals, mark_the_dead
from cronlock.records.journal import Journal
from cronlock.records.pauses import pause_of, read_pauses
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.reports.activity import Jobs, read_activity
from cronlock.reports.owed import Owed, read_owed
from cronlock.reports.past_pauses import PastPauses
from cronlock.reports.status import Status
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.tick.plan import takes_turns

_SLOTS_LOOKED_AT = 100
# Enough skips to cover the latest slot, though every server records its own.
_NEWEST = 30
_MOST_FILTERED_IN_A_ROW = 100_000


class Health(NamedTuple):
    job: str
    last_success_timestamp_seconds: float
    success_due_timestamp_seconds: int | None
    last_duration_seconds: float | None
    last_run_failed: int
    successes_total: int
    failures_total: int
    overlap_skips_total: int
    missed_slots: int | None
    waiting_slots: int
    running: int
    paused: int


def read_health(backend: Backend, schedule: Schedule, jobs: Jobs, now: float) -> Iterator[Health]:
    (running, last), pauses = read_activity(backend, jobs), read_pauses(backend)
    copies, past_pauses = Counter(run.job for run in running), PastPauses(backend, schedule)
    owed, died = read_owed(backend, schedule, jobs.values(), now), _count_the_dead(backend, jobs)
    both = zip(journals(backend, RUNS, list(jobs)), journals(backend, SKIPS, list(jobs)), strict=True)
    for (name, job), (runs, skips) in zip(jobs.items(), both, strict=True):
        began = first_slot(runs, skips)
        queued = slots_waiting_their_turn(job, jobs, running)
        expected = job if job and job.enabled else None
        yield Health(
            name,
            round(runs.last_success or 0, 3),
            _success_due(expected, _last_time_fine(runs, skips, began)) if expected and began else None,
            last[name].seconds if name in last else None,
            int(name in last and last[name].outcome in FAILURES),
            runs.counts.get(Outcome.SUCCEEDED, 0),
            sum(runs.counts.get(outcome, 0) for outcome in FAILURES) + died[name],
            skips.counts.get(Outcome.SKIPPED_RUNNING, 0),
            len(missed_slots(expected, runs, skips, owed, queued, past_pauses, now)) if expected else 0,
            owed.counts.get(name, 0),
            copies[name],
            int(pause_of(pauses, name, bool(job and job.even_when_paused)) is not None),
        )


def _count_the_dead(backend: Backend, jobs: Jobs) -> Counter[str]:
    """Nobody was there to count them, so they still stand in history as running."""
    runs = [
        run for journal in journals(backend, RUNS, list(jobs)) for run in journal.entries(Outcome.RUNNING)
    ]
    mark_the_dead(backend, runs)
    return Counter(run.job for run in runs if run.outcome == Outcome.DIED)


def _last_time_fine(runs: Journal, skips: Journal, began: int) -> float:
    """The last success, or a later slot that the job's own condition skipped while nothing had failed."""
    success = runs.last_success or began - 1
    latest = next((run for run in runs.entries() if run.outcome != Outcome.RUNNING), None)
    if latest and latest.outcome in FAILURES:
        return success
    refused = (
        run
        for run in skips.entries(Outcome.SKIPPED_FILTER)
        if run.filter not in ("hosts", "between", "unless_between")
    )
    return max(success, getattr(next(refused, None), "slot", 0))


def _success_due(job: Job, after: float) -> int | None:
    slots = islice(job.timing.after(after), _MOST_FILTERED_IN_A_ROW)
    return next((slot for slot in slots if not filtered_at(job, slot)), None)


def slots_waiting_their_turn(job: Job | None, jobs: Jobs, running: list[Run]) -> dict[int, list[Run]]:
    """A foreground job leaves no trace until those above it have ended. For each such slot, who is ahead."""
    ahead: dict[int, list[Run]] = {}
    for run in running if job and takes_turns(job) and not job.is_timed else ():
        other = jobs.get(run.job)
        is_above = (
            job and other and other.position < job.position and takes_turns(other) and not other.is_timed
        )
        if is_above and run.trigger == "schedule":
            ahead.setdefault(run.slot, []).append(run)
    return ahead


def missed_slots(
    job: Job,
    runs: Journal,
    skips: Journal,
    owed: Owed,
    queued: Container[int],
    pauses: PastPauses,
    now: float,
) -> list[int]:
    """Recent slots that neither ran nor were held back on purpose, as far back as the record is whole."""
    accounted_for = {run.slot for run in [*runs.entries(), *filter(is_on_purpose, skips.entries())]}
    past_due = job.timing.latest(now - job.jitter - MINUTE, _SLOTS_LOOKED_AT)
    without_trace = [slot for slot in past_due if slot not in accounted_for and slot not in queued]
    return _not_excused(without_trace, job, runs, skips, owed, pauses)


def read_last_missed(backend: Backend, schedule: Schedule, status: Status, now: float) -> dict[str, int]:
    """The jobs whose latest slot is a missed one, with that slot. It reads the history of few jobs."""
    past_due = cache(lambda timing, jitter: timing.latest(now - jitter - MINUTE))
    began = {run.job: max(run.slot, run.started_at) for run in [*status.last.values(), *status.running]}
    suspects = {
        name: (job, slot)
        for name, job in status.jobs.items()
        if job and job.enabled
        for slot in past_due(job.timing, job.jitter)
        if began.get(name, 0) < slot
        and slot not in slots_waiting_their_turn(job, status.jobs, status.running)
    }
    both = zip(journals(backend, RUNS, list(suspects)), journals(backend, SKIPS, list(suspects)), strict=True)
    pauses = PastPauses(backend, schedule)
    return {
        job.name: slot
        for (job, slot), (runs, skips) in zip(suspects.values(), both, strict=True)
        if not any(skip.slot >= slot and is_on_purpose(skip) for skip in islice(skips.entries(), _NEWEST))
        and _not_excused([slot], job, runs, skips, status.owed, pauses)
    }


def _not_excused(
    slots: list[int], job: Job, runs: Journal, skips: Journal, owed: Owed, pauses: PastPauses
) -> list[int]:
    """Of slots that left no trace in history, those that should have."""
    record = owed.records.get(job.name)
    if not (
        began := min(filter(None, [first_slot(runs, skips), record.since if record else None]), default=None)
    ):
        return []
    first = max(began, runs.dropped_through + 1, skips.dropped_through + 1)

    def is_missed(slot: int) -> bool:
        if record and (
            slot >= record.owed_from or slot in record.waiting or slot in record.taken or slot in record.held
        ):
            return False
        return slot >= first and not is_excused(job, slot, pauses)

    return list(filter(is_missed, slots))


def is_excused(job: Job, slot: int, pauses: PastPauses) -> bool:
    """Also where no server was there to record a skip."""
    return bool(filtered_at(job, slot)) or pauses.held_back(job, slot)


def is_on_purpose(skip: Run) -> bool:
    # That a job is meant for other servers does not show that one of them ran it.
    on_purpose = (
        Outcome.SKIPPED_FILTER,
        Outcome.SKIPPED_PAUSED,
        Outcome.SKIPPED_RUNNING,
        Outcome.SKIPPED_NEEDS,
    )
    return skip.outcome in on_purpose and skip.filter not in ("hosts", "server")
