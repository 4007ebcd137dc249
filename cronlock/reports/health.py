"""A job's figures for monitoring."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import MINUTE
from cronlock.records.history import RUNS, SKIPS, first_slot, journals
from cronlock.records.journal import Journal
from cronlock.records.pauses import pause_of, read_pauses
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.reports.activity import Jobs, read_activity
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job

_SLOTS_LOOKED_AT = 100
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
    running: int
    paused: int


def read_health(backend: Backend, jobs: Jobs, now: float) -> Iterator[Health]:
    (running, last), pauses = read_activity(backend, jobs), read_pauses(backend)
    copies = Counter(run.job for run in running)
    both = zip(journals(backend, RUNS, list(jobs)), journals(backend, SKIPS, list(jobs)), strict=True)
    for (name, job), (runs, skips) in zip(jobs.items(), both, strict=True):
        began = first_slot(runs, skips)
        expected = job if job and job.enabled else None
        yield Health(
            name,
            round(runs.last_success or 0, 3),
            _success_due(expected, runs.last_success or began - 1) if expected and began else None,
            last[name].seconds if name in last else None,
            int(name in last and last[name].outcome in FAILURES),
            runs.counts.get(Outcome.SUCCEEDED, 0),
            sum(runs.counts.get(outcome, 0) for outcome in FAILURES),
            skips.counts.get(Outcome.SKIPPED_RUNNING, 0),
            _missed(expected, began, runs, skips, now) if expected and began else 0,
            copies[name],
            int(pause_of(pauses, name, bool(job and job.even_when_paused)) is not None),
        )


def _success_due(job: Job, after: float) -> int | None:
    slots = islice(job.timing.after(after), _MOST_FILTERED_IN_A_ROW)
    return next((slot for slot in slots if not filtered_at(job, slot)), None)


def _missed(job: Job, began: int, runs: Journal, skips: Journal, now: float) -> int:
    """Recent slots that neither ran nor were held back on purpose, as far back as the record is whole."""
    accounted_for = {run.slot for run in [*runs.entries(), *filter(_is_on_purpose, skips.entries())]}
    first = max(began, runs.dropped_through + 1, skips.dropped_through + 1)
    slots = job.timing.latest(now - job.jitter - MINUTE, _SLOTS_LOOKED_AT)
    return sum(slot >= first and slot not in accounted_for and not filtered_at(job, slot) for slot in slots)


def _is_on_purpose(skip: Run) -> bool:
    # That a job is meant for other hosts does not show that one of them ran it.
    by_filter = skip.outcome == Outcome.SKIPPED_FILTER and skip.filter != "hosts"
    return by_filter or skip.outcome in (Outcome.SKIPPED_PAUSED, Outcome.SKIPPED_RUNNING)
