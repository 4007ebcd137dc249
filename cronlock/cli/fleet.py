"""The backend and the job names, for the commands that look at the fleet or steer it."""

import click

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, SKIPS, journals
from cronlock.records.pauses import read_pauses
from cronlock.records.run import Run
from cronlock.records.servers import read_exec_names
from cronlock.reports.activity import Jobs, read_leases
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule, unknown_job
from cronlock.text import printable, quoted

_OUTPUT_LINES = 10


def connect(schedule: Schedule) -> Backend:
    return Backend(schedule.backend, schedule.namespace)


def find_jobs(schedule: Schedule, backend: Backend, name: str | None = None) -> Jobs:
    """The named job, or all that are known: the schedule's, and the names given to `exec`."""
    jobs: dict[str, Job | None] = {job.name: job for job in schedule.jobs}
    if name not in jobs:
        others = [*sorted(schedule.broken_names), *read_exec_names(backend)]
        jobs |= {other: None for other in others if other not in jobs}
    if name is None:
        return jobs
    if name not in jobs and not _has_left_traces(backend, name):
        raise unknown_job(name, set(jobs))
    return {name: jobs.get(name)}


def _has_left_traces(backend: Backend, name: str) -> bool:
    """A job that this server's schedule lacks may be in another's, or have been in this one."""
    recorded = (not journal.is_empty for kind in (RUNS, SKIPS) for journal in journals(backend, kind, [name]))
    return any(recorded) or bool(read_leases(backend, {name: None})) or name in read_pauses(backend)


def output_lines(run: Run) -> list[str]:
    """The end of a failed run's output, safe for a terminal."""
    lines = click.unstyle(run.output or "").expandtabs().strip("\r\n").splitlines()
    return [f"    | {printable(line)}" for line in lines[-_OUTPUT_LINES:]]


def where(schedule: Schedule, backend: Backend) -> str:
    """An empty answer names its source, because the likeliest cause is that it is the wrong one."""
    no_file = "" if schedule.path else " (no schedule file was found)"
    return f"namespace {quoted(schedule.namespace)} of {backend.label}{no_file}"


def nothing_recorded(schedule: Schedule, backend: Backend) -> str:
    return f"Nothing is recorded yet in {where(schedule, backend)}. Runs appear once a job has been due."
