"""A job's figures for monitoring."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, SKIPS, first_slot, journals, mark_the_dead
from cronlock.records.run import FAILURES, Outcome
from cronlock.reports.activity import Jobs
from cronlock.reports.names import id_of
from cronlock.reports.status import read_status
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import Account
from cronlock.slots.states import Fate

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
    waiting_slots: int
    running: int
    paused: int


def read_health(
    backend: Backend, schedule: Schedule, jobs: Jobs, at: float | None = None
) -> Iterator[Health]:
    status, ids = read_status(backend, schedule, jobs, at), [id_of(schedule, name) for name in jobs]
    copies, reading = Counter(run.job for run in status.running), status.reading
    all_runs = list(journals(backend, RUNS, ids))
    # Nobody was there to count the dead, so they still stand in history as running.
    unfinished = [
        run.of_job(name)
        for name, runs in zip(jobs, all_runs, strict=True)
        for run in runs.entries(Outcome.RUNNING)
    ]
    mark_the_dead(backend, unfinished)
    dead = {run.run_id: run.job for run in reading.endings if run.outcome == Outcome.RUNNING}
    died = Counter(
        (dead | {run.run_id: run.job_id or "" for run in unfinished if run.outcome == Outcome.DIED}).values()
    )
    for job, runs, skips in zip(status.jobs.values(), all_runs, journals(backend, SKIPS, ids), strict=True):
        account, began = reading.accounts[job.name], first_slot(runs, skips)
        # A job with an error is still expected, by the timing that it last had.
        is_expected = job.job.enabled if job.job else job.state == "broken"
        yield Health(
            job.name,
            round(runs.last_success or 0, 3),
            _success_due(account, runs.last_success or began - 1, job.is_failing)
            if is_expected and began
            else None,
            job.last.seconds if job.last else None,
            int(job.is_failing),
            runs.counts.get(Outcome.SUCCEEDED, 0),
            sum(runs.counts.get(outcome, 0) for outcome in FAILURES) + died[job.name],
            skips.counts.get(Outcome.SKIPPED_RUNNING, 0),
            account.count_missed(reading.now, _SLOTS_LOOKED_AT) if is_expected else 0,
            job.owed_count,
            copies[job.name],
            int(job.pause is not None),
        )


def _success_due(account: Account, last_success: float, is_failing: bool) -> int | None:
    """The first slot after the last success, or after a later one that the job's own condition skipped."""
    if not (table := account.timetable):
        return None
    entries = () if is_failing else account.record.states.entries
    skipped = (last for _, last, state in entries if state.fate in (Fate.REFUSED, Fate.FILTERED))
    slots = islice(table.timing.after(max([last_success, *skipped])), _MOST_FILTERED_IN_A_ROW)
    return next((slot for slot in slots if not filtered_at(table.job, slot)), None)
