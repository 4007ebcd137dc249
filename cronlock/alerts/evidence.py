"""Asks the backend for all that a check of some jobs needs."""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import MINUTE
from cronlock.records.history import OWED, RUNS, SKIPS, journals, mark_the_dead
from cronlock.records.journal import Journal
from cronlock.records.pauses import Pause, pause_of, read_pauses
from cronlock.records.run import Outcome, Run
from cronlock.records.slots import SlotRecord
from cronlock.reports.health import slots_waiting_their_turn
from cronlock.reports.owed import read_owed
from cronlock.reports.past_pauses import PastPauses
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.tick.plan import takes_turns, tick_of


class Moment(NamedTuple):
    now: float
    real_time: float
    # Whether --at has moved `now`.
    is_moved: bool
    # After an outage, runners need a while to renew their heartbeats and to deliver their results.
    history_lags: bool = False


class Evidence(NamedTuple):
    job: Job
    runs: list[Run]
    skips: Journal
    # History has dropped entries up to this slot, so a gap there shows nothing.
    dropped_through: int
    pause: Pause | None
    # Only for a job that keeps its slots.
    slots: SlotRecord | None
    missed: list[Run]


def read_evidence(
    backend: Backend, schedule: Schedule, jobs: Sequence[Job], own_runs: Iterable[Run], moment: Moment
) -> list[Evidence]:
    """`own_runs` are this process's, which history may not have yet."""
    names, pauses = [job.name for job in jobs], read_pauses(backend)
    owed = read_owed(backend, schedule, jobs, moment.now)
    missed = {name: list[Run]() for name in owed.records}
    for name, journal in zip(missed, journals(backend, OWED, list(missed)), strict=True):
        missed[name] += journal.entries(Outcome.MISSED)
    for run in owed.missed:
        missed[run.job].append(run)
    histories = dict(zip(names, journals(backend, RUNS, names), strict=True))
    runs = {name: {run.run_id: run for run in journal.entries()} for name, journal in histories.items()}
    if not moment.history_lags:
        mark_the_dead(backend, [run for own in runs.values() for run in own.values()])
    for run in own_runs:
        if run.job in runs:
            runs[run.job][run.run_id] = run
    return [
        Evidence(
            job,
            sorted(runs[job.name].values(), key=ended_at),
            skips,
            max(skips.dropped_through, histories[job.name].dropped_through),
            pause_of(pauses, job.name, job.even_when_paused),
            owed.records.get(job.name),
            missed.get(job.name, []),
        )
        for job, skips in zip(jobs, journals(backend, SKIPS, names), strict=True)
    ]


def ended_at(run: Run) -> float:
    return run.started_at + (run.seconds or 0)


class Excuses:
    """Why a slot may have left no trace. It reads only once a slot seems to be missed."""

    def __init__(self, backend: Backend, schedule: Schedule, moment: Moment) -> None:
        self.pauses = PastPauses(backend, schedule)
        self._backend = backend
        self._schedule = schedule
        self._moment = moment

    def waits_its_turn(self, job: Job, slot: int) -> bool:
        return takes_turns(job) and slot in slots_waiting_their_turn(job, self._jobs, self._runs_ahead)

    @cached_property
    def _jobs(self) -> dict[str, Job]:
        return {job.name: job for job in self._schedule.jobs if takes_turns(job)}

    @cached_property
    def _runs_ahead(self) -> list[Run]:
        # One that has just ended may be in its hooks, and the next one is not in history at once.
        lately = time.time() - (0 if self._moment.is_moved else MINUTE)
        runs = [
            run
            for journal in journals(self._backend, RUNS, list(self._jobs))
            for run in journal.entries()
            if run.outcome == Outcome.RUNNING or ended_at(run) > lately
        ]
        if not self._moment.history_lags:
            mark_the_dead(self._backend, runs)
        for run in runs:
            if run.trigger in ("catch_up", "rerun"):  # It holds up the tick that started it.
                run.slot, run.trigger = tick_of(run.started_at), "schedule"
        return [run for run in runs if run.outcome != Outcome.DIED]
