"""Each job's state in a word, for a reader who wants to know whether everything is all right."""

from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.pauses import Pause, pause_of
from cronlock.records.run import FAILURES, Run
from cronlock.reports.health import read_last_missed
from cronlock.reports.status import Status
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule

# The most urgent first.
STATES = ["broken", "failing", "missed", "running", "paused", "owed", "disabled", "fine", "new"]
TROUBLE = STATES[:3]


class JobState(NamedTuple):
    name: str
    job: Job | None
    state: str
    last: Run | None
    # Its latest slot, if that was missed.
    missed: int | None
    pause: Pause | None


def read_states(backend: Backend, schedule: Schedule, status: Status, now: float) -> list[JobState]:
    missed, running = read_last_missed(backend, schedule, status, now), {run.job for run in status.running}
    states = []
    for name, job in status.jobs.items():
        last, pause = status.last.get(name), pause_of(status.pauses, name, bool(job and job.even_when_paused))
        if not job and name in schedule.broken_names:
            state = "broken"
        elif job and not job.enabled:
            state = "running" if name in running else "disabled"
        elif last and last.outcome in FAILURES:
            state = "failing"
        elif name in missed and not pause:
            state = "missed"
        elif name in running:
            state = "running"
        elif pause:
            state = "paused"
        elif name in status.owed.counts:
            state = "owed"
        else:
            state = "fine" if last else "new"
        states.append(JobState(name, job, state, last, missed.get(name), pause))
    return states
