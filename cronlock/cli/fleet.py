"""The backend and the job names, for the commands that look at the fleet or steer it."""

import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from cronlock.backend.client import Backend
from cronlock.calendar.zones import Zone
from cronlock.cli.terminal import complain, local_time, show_json
from cronlock.records.history import RUNS, SKIPS, journals
from cronlock.records.lists import read_exec_names
from cronlock.records.pauses import Target, read_pauses
from cronlock.records.run import Run
from cronlock.records.servers import read_servers
from cronlock.reports.activity import Jobs, read_leases
from cronlock.reports.words import respelled
from cronlock.schedule.job import Job
from cronlock.schedule.selection import matching_names, names_like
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
    names = _present_names(schedule, names)
    if not (names or tags) or not jobs.keys() >= set(names):
        wrapped = (schedule.name_of(name) for name in read_exec_names(backend))
        jobs |= {other: None for other in [*sorted(schedule.broken_names), *wrapped] if other not in jobs}
    for name in (name for name in names if name not in jobs):
        group = schedule.find_group(name)
        if not group.items if group else _has_left_traces(schedule, backend, name):
            jobs[name] = None
    return {name: jobs[name] for name in matching_names(jobs, names, tags)}


def _present_names(schedule: Schedule, names: Sequence[str]) -> list[str]:
    """A job's id picks it too, so that a rename breaks no script."""
    known = {*schedule.broken_names, *(job.name for job in schedule.written_jobs)}
    return [name if name in known or schedule.find(name) else schedule.name_of(name) for name in names]


def whole_groups(schedule: Schedule, names: Sequence[str], tags: Sequence[str]) -> dict[str, Job]:
    """The jobs with `for_each` that are meant as a whole, unlike with 'bill/*'."""
    groups = {job.name: job for job in schedule.written_jobs if job.is_group}
    named = {group for name in _present_names(schedule, names) for group in names_like(name, groups)}
    return {
        name: job
        for name, job in groups.items()
        if not (names or tags) or name in named or set(job.tags) & set(tags)
    }


def as_named(schedule: Schedule, names: Sequence[str], tags: Sequence[str], jobs: Jobs) -> list[str]:
    """The names of `jobs`, where one that is meant as a whole stands for its items."""
    whole = whole_groups(schedule, names, tags)
    each = (job.group if job and job.group in whole else name for name, job in jobs.items())
    return list(dict.fromkeys(filter(None, each)))


def require_jobs(names: Sequence[str], tags: Sequence[str]) -> None:
    if not (names or tags):
        raise click.UsageError("name a job, or give a glob or --tag")


def pause_targets(
    schedule: Schedule, names: Sequence[str], tags: Sequence[str], server: str | None, jobs: Jobs
) -> list[Target]:
    """Each job, or the server, or with neither the whole fleet."""
    if server and (names or tags):
        raise click.UsageError("--server covers every job on that server. Leave out the names and tags")
    return (
        [(name, None) for name in as_named(schedule, names, tags, jobs)]
        if names or tags
        else [(None, server)]
    )


def show_each(
    schedule: Schedule, answers: Mapping[str, object], names: Sequence[str], tags: Sequence[str]
) -> None:
    """JSON for a command that answers for each job: one object for one exact name, and else an array."""
    is_one = not tags and len(names) == 1 and _present_names(schedule, names) == list(answers)
    show_json(next(iter(answers.values())) if is_one else list(answers.values()))


def warn(warnings: Iterable[str], schedule: Schedule) -> None:
    for warning in warnings:
        complain(f"warning: {in_zone(warning, schedule.timezone)}")


def in_zone(reason: str, zone: Zone) -> str:
    return respelled(reason, lambda instant: local_time(instant, zone))


def _has_left_traces(schedule: Schedule, backend: Backend, name: str) -> bool:
    """A job that this server's schedule lacks may be in another's, or have been in this one."""
    recorded = (not journal.is_empty for kind in (RUNS, SKIPS) for journal in journals(backend, kind, [name]))
    return (
        any(recorded) or bool(read_leases(backend, schedule, [name])) or (name, None) in read_pauses(backend)
    )


def output_lines(run: Run) -> list[str]:
    """The end of a failed run's output, safe for a terminal."""
    lines = without_sequences(run.output or "").expandtabs().strip("\r\n").splitlines()
    return [f"    | {printable(line)}" for line in lines[-_OUTPUT_LINES:]]


def where(schedule: Schedule, backend: Backend) -> str:
    """An empty answer names its source, because the likeliest cause is that it is the wrong one."""
    no_file = "" if schedule.path else " (no schedule file was found)"
    return f"namespace {quoted(schedule.namespace)} of {backend.label}{no_file}"


def nothing_recorded(schedule: Schedule, backend: Backend) -> str:
    if read_servers(backend) or read_exec_names(backend):
        return (
            f"No run of these jobs is on record in {where(schedule, backend)}. "
            "A job that was renamed keeps its history if its old name is its 'id'."
        )
    return f"Nothing is recorded yet in {where(schedule, backend)}. Runs appear once a job has been due."
