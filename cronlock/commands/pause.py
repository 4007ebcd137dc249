"""`cronlock pause`: holds back some jobs, all jobs, or one server."""

import time
from collections.abc import Collection
from datetime import datetime

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import (
    connect_to_steer,
    find_jobs,
    pause_targets,
    show_json_by_job,
    show_warnings,
    source_in_words,
    targets_in_words,
)
from cronlock.cli.terminal import complain, local_time, say, show_json
from cronlock.machine import operator_name
from cronlock.records.pauses import PAUSES_GOOD_FOR, Pause, Target
from cronlock.records.run import Run
from cronlock.reports.activity import read_activity
from cronlock.reports.words import some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.pauses import LONGEST_REASON, Paused, pause
from cronlock.steering.silent_runs import SilentCopy, copies_in_words, silent_copies
from cronlock.text import command_line, relative

_POLL_EVERY = 0.5
# A run shows in history a moment after it has begun.
_HISTORY_LAGS = 1.5


@click.command("pause")
@options.names_argument
@options.tag_option
@click.option("--server", type=options.NAME, help="Hold back this server instead. The others take its slots.")
@click.option(
    "--wait",
    is_flag=True,
    help="Return only when nothing that it covers is running. It names runs that have gone silent.",
)
@click.option("--for", "seconds", type=options.DURATION, help="Resume by itself after this long, like 2h.")
@click.option(
    "--until", type=options.LAST_MOMENT, help="Resume by itself at this time. A date includes that whole day."
)
@click.option("--reason", metavar="TEXT", help="Shown by `status`, `why` and each skip.")
@options.json_option
@options.with_schedule(required=False, or_last_good=True)
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    server: str | None,
    wait: bool,
    seconds: float | None,
    until: datetime | None,
    reason: str | None,
    as_json: bool,
) -> None:
    """Hold back some jobs, all jobs, or one server.

    Copies that are running go on. A job with even_when_paused runs through a pause of all jobs, but not
    through its own, or its server's. The pause of a job with `for_each` also covers items that come later.

    Slots that come due meanwhile are skipped, unless the job has `catch_up`. Each pause needs its own
    `resume`.

    \b
    Examples:
      cronlock pause --for 15m --reason "deploy" --wait
      cronlock pause sync-orders --until 2027-01-15
      cronlock pause --server web-2 --wait
    """
    _check_options(seconds, until, reason)
    ends_at = options.instant_of(until, schedule.timezone) if until else None

    backend = connect_to_steer(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    targets = pause_targets(schedule, names, tags, server, jobs)
    paused = pause(backend, schedule, targets, operator_name(), reason, ends_at, seconds)

    exempt = _exempt_jobs(schedule, targets)
    if as_json:
        _show_as_json(schedule, paused, names, tags)
    else:
        _show_paused(backend, schedule, paused.pauses)
        _show_side_effects(schedule, jobs, exempt)
    show_warnings(paused.warnings, schedule)
    if not as_json:
        watched = [name for name in jobs if name not in exempt] if wait else list(jobs)
        _show_still_running(_running(backend, schedule, watched, server))
    if wait:
        _wait_until_idle(backend, schedule, names, tags, server, exempt)
        silent = _silent(backend, schedule, jobs.keys() - exempt, server)
        if silent:
            complain(f"warning: {copies_in_words(silent)} has gone silent, and may still be running")
        elif not as_json:
            say("Nothing that it covers is running now.")


def _check_options(seconds: float | None, until: datetime | None, reason: str | None) -> None:
    options.check_reason(reason, LONGEST_REASON)
    if seconds and until:
        raise click.UsageError("give --for or --until, but not both")


def _exempt_jobs(schedule: Schedule, targets: list[Target]) -> set[str]:
    """The names of the jobs that go on running. Only a pause of the whole fleet has any."""
    if targets != [(None, None)]:
        return set()
    return {job.name for job in schedule.jobs if job.even_when_paused}


def _wait_until_idle(
    backend: Backend,
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    server: str | None,
    exempt: set[str],
) -> None:
    # A runner that has just read the pauses may still begin a slot.
    time.sleep(PAUSES_GOOD_FOR + _HISTORY_LAGS)
    while True:
        # Found anew each time, because a first `exec` may have made itself known meanwhile.
        covered = find_jobs(schedule, backend, names, tags).keys() - exempt
        if not _running(backend, schedule, covered, server):
            return
        time.sleep(_POLL_EVERY)


def _running(backend: Backend, schedule: Schedule, names: Collection[str], server: str | None) -> list[Run]:
    """The running copies of these jobs. With a `server`, only those on it."""
    running = read_activity(backend, schedule, names).running
    return [run for run in running if server is None or run.server == server]


def _silent(
    backend: Backend, schedule: Schedule, names: Collection[str], server: str | None
) -> list[SilentCopy]:
    return [copy for copy in silent_copies(backend, schedule, sorted(names)) if server in (None, copy.server)]


def _show_as_json(schedule: Schedule, paused: Paused, names: tuple[str, ...], tags: tuple[str, ...]) -> None:
    answers = {each.job or "": each.public() | {"warnings": paused.warnings} for each in paused.pauses}
    if names or tags:
        show_json_by_job(schedule, answers, names, tags)
    else:
        show_json(answers[""])


def _show_paused(backend: Backend, schedule: Schedule, pauses: list[Pause]) -> None:
    what = targets_in_words(each.target for each in pauses)
    say(f"Paused {what} in {source_in_words(schedule, backend)} until {_end_in_words(schedule, pauses)}.")


def _end_in_words(schedule: Schedule, pauses: list[Pause]) -> str:
    first = pauses[0]
    if first.until:
        return f"{local_time(first.until, schedule.timezone)} ({relative(first.until, first.since)})"
    if len(pauses) > 1:
        return "they are resumed"
    server_option = ["--server", first.server] if first.server else []
    return f"`{command_line('resume', first.job, *server_option)}`"


def _show_side_effects(schedule: Schedule, paused: Collection[str], exempt: set[str]) -> None:
    """Names the jobs that are held back without being paused, and those that run in spite of the pause."""
    dependants = [job.group or job.name for job in schedule.jobs if _is_held_back_by_needs(job, paused)]
    if dependants:
        say(f"Held back too, because of `needs`: {some_of(dict.fromkeys(dependants))}.")
    if exempt:
        written = (job.name for job in schedule.written_jobs if job.even_when_paused)
        say(f"Not held back, because of even_when_paused: {some_of(written)}.")


def _is_held_back_by_needs(job: Job, paused: Collection[str]) -> bool:
    if job.name in paused:
        return False
    return any(name in paused and job.need_of(name).outcome != "any" for name in job.needs)


def _show_still_running(running: list[Run]) -> None:
    if running:
        copies = some_of(f"{run.job} on {run.server}" for run in running)
        say(f"Still running: {copies}.")
