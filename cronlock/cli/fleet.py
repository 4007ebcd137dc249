"""What the commands that show or steer the fleet share: the backend, the jobs named, and some wording."""

import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from cronlock.backend.client import Backend
from cronlock.calendar.zones import Zone
from cronlock.cli.terminal import complain, local_time, show_json
from cronlock.records.default_backend import refuse_unused_default
from cronlock.records.history import RUNS, SKIPS, read_heads
from cronlock.records.lists import read_exec_names
from cronlock.records.pauses import Target, read_pauses
from cronlock.records.run import Run
from cronlock.records.servers import read_servers
from cronlock.reports.activity import Jobs, read_leases
from cronlock.reports.words import respelled, some_of
from cronlock.schedule.job import Job
from cronlock.schedule.selection import matching_names, names_like
from cronlock.schedule.settings import Schedule
from cronlock.text import printable, quoted, without_sequences

_OUTPUT_LINES = 10


def connect(schedule: Schedule) -> Backend:
    """Returns the schedule's backend. On a terminal, it warns if nothing has said which one to use."""
    has_no_source = not schedule.path and not schedule.backend_is_given
    if has_no_source and sys.stderr.isatty():
        complain("no schedule file was found, so this uses this server's own backend. See -c and --backend")
    return Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)


def connect_to_steer(schedule: Schedule) -> Backend:
    """For a command that changes what the fleet does. Raises `Invalid` if no fleet would hear of it."""
    refuse_unused_default(schedule)
    return connect(schedule)


def require_jobs(names: Sequence[str], tags: Sequence[str]) -> None:
    if not (names or tags):
        raise click.UsageError("name a job, or give a glob or --tag")


def find_jobs(
    schedule: Schedule, backend: Backend, names: Sequence[str] = (), tags: Sequence[str] = ()
) -> Jobs:
    """Returns the jobs that the names, globs and tags pick, by name. With none of those, it returns all.

    A name that is no job of this schedule, such as one given to `exec`, has the value None.
    """
    jobs: dict[str, Job | None] = {job.name: job for job in schedule.jobs}
    names = _present_names(schedule, names)
    wants_all = not (names or tags)
    if wants_all or any(name not in jobs for name in names):
        exec_names = [schedule.name_of(name) for name in read_exec_names(backend)]
        for name in [*sorted(schedule.broken_names), *exec_names]:
            jobs.setdefault(name, None)
    for name in names:
        if name not in jobs and _is_known_without_a_job(schedule, backend, name):
            jobs[name] = None
    return {name: jobs[name] for name in matching_names(jobs, names, tags)}


def _present_names(schedule: Schedule, names: Sequence[str]) -> list[str]:
    """The names, with ids replaced by names. An id picks its job so that a rename breaks no script."""
    known = {*schedule.broken_names, *(job.name for job in schedule.written_jobs)}
    return [name if name in known or schedule.find(name) else schedule.name_of(name) for name in names]


def _is_known_without_a_job(schedule: Schedule, backend: Backend, name: str) -> bool:
    """Whether it names a job with `for_each` that has no items, or one that has left traces in the backend.

    A job that this server's schedule lacks may be in another's, or have been in this one.
    """
    if group := schedule.find_group(name):
        return not group.items
    for kind in (RUNS, SKIPS):
        if any(not journal.is_empty for journal in read_heads(backend, kind, [name])):
            return True
    if read_leases(backend, schedule, [name]):
        return True
    return (name, None) in read_pauses(backend)


def whole_groups(schedule: Schedule, names: Sequence[str], tags: Sequence[str]) -> dict[str, Job]:
    """Returns the jobs with `for_each` that are picked as a whole, as by 'bill' but not by 'bill/*'."""
    groups = {job.name: job for job in schedule.written_jobs if job.is_group}
    if not (names or tags):
        return groups
    named = {group for name in _present_names(schedule, names) for group in names_like(name, groups)}
    return {name: job for name, job in groups.items() if name in named or set(job.tags) & set(tags)}


def names_as_given(schedule: Schedule, names: Sequence[str], tags: Sequence[str], jobs: Jobs) -> list[str]:
    """Returns the names of `jobs`, where a job that was picked as a whole stands for its items."""
    whole = whole_groups(schedule, names, tags)
    given = []
    for name, job in jobs.items():
        if job and job.group and job.group in whole:
            given.append(job.group)
        elif name:
            given.append(name)
    return list(dict.fromkeys(given))


def pause_targets(
    schedule: Schedule, names: Sequence[str], tags: Sequence[str], server: str | None, jobs: Jobs
) -> list[Target]:
    """Returns what to pause or resume: each job, or the server, or with neither the whole fleet."""
    if not (names or tags):
        return [(None, server)]
    if server:
        raise click.UsageError("--server covers every job on that server. Leave out the names and tags")
    return [(name, None) for name in names_as_given(schedule, names, tags, jobs)]


def targets_in_words(targets: Iterable[Target]) -> str:
    words = []
    for job, server in targets:
        if job:
            words.append(job)
        elif server:
            words.append(f"the server {server}")
        else:
            words.append("all jobs")
    return some_of(words)


def show_json_by_job(
    schedule: Schedule, answers: Mapping[str, object], names: Sequence[str], tags: Sequence[str]
) -> None:
    """Prints an answer for each job: one object if one exact name was given, and else an array."""
    is_one_exact_name = not tags and len(names) == 1 and _present_names(schedule, names) == list(answers)
    values = list(answers.values())
    show_json(values[0] if is_one_exact_name else values)


def show_warnings(warnings: Iterable[str], schedule: Schedule) -> None:
    for warning in warnings:
        complain(f"warning: {in_zone(warning, schedule.timezone)}")


def in_zone(reason: str, zone: Zone) -> str:
    """Returns the reason with the end of any pause in it, which is stored in UTC, as a local time."""
    return respelled(reason, lambda instant: local_time(instant, zone))


def output_lines(run: Run) -> list[str]:
    """Returns the end of a failed run's output, ready to print."""
    lines = without_sequences(run.output or "").expandtabs().strip("\r\n").splitlines()
    return quoted_output(lines[-_OUTPUT_LINES:])


def quoted_output(lines: list[str]) -> list[str]:
    """Returns lines that a job printed, set off from cronlock's own and safe for a terminal."""
    return [f"    | {printable(line)}" for line in lines]


def source_in_words(schedule: Schedule, backend: Backend) -> str:
    """Names the namespace and the backend. The likeliest cause of an empty answer is that they are wrong."""
    no_file = "" if schedule.path else " (no schedule file was found)"
    return f"namespace {quoted(schedule.namespace)} of {backend.label}{no_file}"


def nothing_recorded(schedule: Schedule, backend: Backend) -> str:
    """Returns what to say when history has no run of the jobs."""
    source = source_in_words(schedule, backend)
    if read_servers(backend) or read_exec_names(backend):
        return (
            f"No run of these jobs is on record in {source}. "
            "A job that was renamed keeps its history if its old name is its 'id'."
        )
    return f"Nothing is recorded yet in {source}. Runs appear once a job has been due."
