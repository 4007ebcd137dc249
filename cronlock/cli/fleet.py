"""The backend and the job names, for the commands that look at the fleet or steer it."""

import sys
from collections.abc import Sequence

import click

from cronlock.backend.client import Backend
from cronlock.cli.terminal import complain, show_json
from cronlock.records.history import RUNS, SKIPS, journals
from cronlock.records.lists import read_exec_names
from cronlock.records.pauses import read_pauses
from cronlock.records.run import Run
from cronlock.reports.activity import Jobs, read_leases
from cronlock.schedule.job import Job
from cronlock.schedule.selection import matching_names
from cronlock.schedule.settings import Schedule
from cronlock.text import printable, quoted, without_sequences

_OUTPUT_LINES = 10


def connect(schedule: Schedule) -> Backend:
    has_no_source = not schedule.path and not schedule.backend_is_given
    if has_no_source and sys.stderr.isatty():
        complain("no schedule file was found, so this uses this server's own backend. See -c and --backend")
    return Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)


def find_jobs(
    schedule: Schedule, backend: Backend, names: Sequence[str] = (), tags: Sequence[str] = ()
) -> Jobs:
    """Those that the names, globs and tags pick; with none, the schedule's and the names given to `exec`."""
    jobs: dict[str, Job | None] = {job.name: job for job in schedule.jobs}
    if not (names or tags) or not jobs.keys() >= set(names):
        others = [*sorted(schedule.broken_names), *read_exec_names(backend)]
        jobs |= {other: None for other in others if other not in jobs}
    jobs |= {name: None for name in names if name not in jobs and _has_left_traces(backend, name)}
    return {name: jobs[name] for name in matching_names(jobs, names, tags)}


def require_jobs(names: Sequence[str], tags: Sequence[str]) -> None:
    if not (names or tags):
        raise click.UsageError("name a job, or give a glob or --tag")


def pause_targets(
    names: Sequence[str], tags: Sequence[str], server: str | None, jobs: Jobs
) -> list[tuple[str | None, str | None]]:
    """Each job, or the server, or with neither the whole fleet."""
    if server and (names or tags):
        raise click.UsageError("--server covers every job on that server. Leave out the names and tags")
    return [(name, None) for name in jobs] if names or tags else [(None, server)]


def show_each(answers: Sequence[object], names: Sequence[str], tags: Sequence[str], jobs: Jobs) -> None:
    """JSON for a command that answers for each job: one object for one exact name, and else an array."""
    show_json(answers[0] if not tags and list(names) == list(jobs) == [*names[:1]] else answers)


def _has_left_traces(backend: Backend, name: str) -> bool:
    """A job that this server's schedule lacks may be in another's, or have been in this one."""
    recorded = (not journal.is_empty for kind in (RUNS, SKIPS) for journal in journals(backend, kind, [name]))
    return any(recorded) or bool(read_leases(backend, {name: None})) or (name, None) in read_pauses(backend)


def output_lines(run: Run) -> list[str]:
    """The end of a failed run's output, safe for a terminal."""
    lines = without_sequences(run.output or "").expandtabs().strip("\r\n").splitlines()
    return [f"    | {printable(line)}" for line in lines[-_OUTPUT_LINES:]]


def where(schedule: Schedule, backend: Backend) -> str:
    """An empty answer names its source, because the likeliest cause is that it is the wrong one."""
    no_file = "" if schedule.path else " (no schedule file was found)"
    return f"namespace {quoted(schedule.namespace)} of {backend.label}{no_file}"


def nothing_recorded(schedule: Schedule, backend: Backend) -> str:
    return f"Nothing is recorded yet in {where(schedule, backend)}. Runs appear once a job has been due."
