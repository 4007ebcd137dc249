"""A job's figures for monitoring."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, SKIPS, first_slot, mark_the_dead, read_heads
from cronlock.records.journal import Journal
from cronlock.records.run import FAILURES, Outcome
from cronlock.reports.status import JobState, Status
from cronlock.schedule.filters import filtered_at
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import SlotStatus
from cronlock.slots.tracked import TrackedJob

# Missed slots are counted among this many of the latest.
_LATEST_SLOTS = 100
_MOST_FILTERED_IN_A_ROW = 100_000


class Health(NamedTuple):
    """Each field after `job` is a metric of that name. One that is None is left out."""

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


def read_health(backend: Backend, status: Status) -> Iterator[Health]:
    snapshot = status.snapshot
    schedule = snapshot.schedule
    jobs = status.jobs
    copies = Counter(run.job for run in status.running)
    ids = [schedule.id_of(name) for name in jobs]
    runs_of = dict(zip(jobs, read_heads(backend, RUNS, ids), strict=True))
    deaths = _read_uncounted_deaths(backend, runs_of, snapshot)
    skips_of = dict(zip(jobs, read_heads(backend, SKIPS, ids), strict=True))
    for name, state in status.jobs.items():
        yield _health_of(state, snapshot, runs_of[name], skips_of[name], deaths[name], copies[name])


def _read_uncounted_deaths(backend: Backend, runs_of: dict[str, Journal], snapshot: Snapshot) -> Counter[str]:
    """By job. Nobody was there to count these, so they still stand in history as running, or not at all."""
    unfinished = []
    for name, runs in runs_of.items():
        unfinished += [run.of_job(name) for run in runs.entries(Outcome.RUNNING)]
    mark_the_dead(backend, unfinished)

    # By the run's id, because the slot record and history may both know of a death.
    job_of = {run.run_id: run.job for run in snapshot.new_history if run.outcome == Outcome.RUNNING}
    for run in unfinished:
        if run.outcome == Outcome.DIED:
            job_of[run.run_id] = run.job_id or ""
    return Counter(job_of.values())


def _health_of(
    state: JobState, snapshot: Snapshot, runs: Journal, skips: Journal, uncounted_deaths: int, copies: int
) -> Health:
    tracked = snapshot.named(state.name)
    success_due = None
    missed_slots = 0
    if _is_expected_to_run(state):
        missed_slots = tracked.count_missed(snapshot.now, _LATEST_SLOTS)
        if began := first_slot(runs, skips):
            success_due = _success_due(tracked, runs.last_success or began - 1, state.is_failing)
    return Health(
        job=state.name,
        last_success_timestamp_seconds=round(runs.last_success or 0, 3),
        success_due_timestamp_seconds=success_due,
        last_duration_seconds=state.last.seconds if state.last else None,
        last_run_failed=1 if state.is_failing else 0,
        successes_total=runs.counts.get(Outcome.SUCCEEDED, 0),
        failures_total=sum(runs.counts.get(outcome, 0) for outcome in FAILURES) + uncounted_deaths,
        overlap_skips_total=skips.counts.get(Outcome.SKIPPED_RUNNING, 0),
        missed_slots=missed_slots,
        waiting_slots=state.owed_count,
        running=copies,
        paused=1 if state.pause else 0,
    )


def _is_expected_to_run(state: JobState) -> bool:
    if state.job:
        return state.job.enabled
    # A job with an error is still expected, by the timing that it last had.
    return state.state == "broken"


def _success_due(tracked: TrackedJob, last_success: float, is_failing: bool) -> int | None:
    """The first slot after the last success, or after a later one that the job's own condition skipped."""
    timetable = tracked.timetable
    if not timetable:
        return None
    fine_through = last_success
    if not is_failing:
        for _, last_slot, state in tracked.record.states.entries:
            if state.status in (SlotStatus.REFUSED, SlotStatus.FILTERED):
                fine_through = max(fine_through, last_slot)
    for slot in islice(timetable.timing.after(fine_through), _MOST_FILTERED_IN_A_ROW):
        if not filtered_at(timetable.job, slot):
            return slot
    return None
