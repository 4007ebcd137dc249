import time
from collections.abc import Collection
from datetime import datetime

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import (
    connect,
    find_jobs,
    pause_targets,
    show_json_by_job,
    show_warnings,
    source_in_words,
)
from cronlock.cli.terminal import local_time, say, show_json
from cronlock.machine import operator_name
from cronlock.records.pauses import PAUSES_GOOD_FOR, Pause
from cronlock.records.run import Run
from cronlock.reports.activity import read_activity
from cronlock.reports.words import some_of
from cronlock.schedule.settings import Schedule
from cronlock.steering.pauses import LONGEST_REASON, pause
from cronlock.text import command_line, relative


@click.command("pause")
@options.names_argument
@options.tag_option
@click.option("--server", type=options.NAME, help="Hold back this server instead. The others take its slots.")
@click.option("--wait", is_flag=True, help="Return only when nothing that it covers is running.")
@click.option("--for", "seconds", type=options.DURATION, help="Resume by itself after this long, like 2h.")
@click.option(
    "--until", type=options.LAST_MOMENT, help="Resume by itself at this time. A date includes that whole day."
)
@click.option("--reason", metavar="TEXT", help="Shown by `status`, `why` and each skip.")
@options.json_option
@options.with_schedule(required=False)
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
    if reason and len(reason) > LONGEST_REASON:
        raise click.UsageError(f"--reason takes at most {LONGEST_REASON} characters")
    if seconds and until:
        raise click.UsageError("give --for or --until, but not both")
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    end = options.instant_of(until, schedule.timezone) if until else None
    targets = pause_targets(schedule, names, tags, server, jobs)
    pauses, warnings = pause(backend, schedule, targets, operator_name(), reason, end, seconds)
    is_of_fleet = not (names or tags or server)
    exempt = {job.name for job in schedule.jobs if job.even_when_paused and is_of_fleet}
    covered = [name for name in jobs if name not in exempt]
    if as_json:
        answers = {each.job or "": each.public() | {"warnings": warnings} for each in pauses}
        show_json_by_job(schedule, answers, names, tags) if names or tags else show_json(answers[""])
    else:
        what = some_of(each.job or (f"the server {server}" if server else "all jobs") for each in pauses)
        say(f"Paused {what} in {source_in_words(schedule, backend)} until {_end(pauses, schedule)}.")
        if waiting := _dependants(schedule, jobs):
            say(f"Held back too, because of `needs`: {some_of(waiting)}.")
        if exempt:
            written = (job.name for job in schedule.written_jobs if job.even_when_paused)
            say(f"Not held back, because of even_when_paused: {some_of(written)}.")
    show_warnings(warnings, schedule)
    if not as_json and (running := _running(backend, schedule, covered if wait else jobs, server)):
        say(f"Still running: {some_of(f'{run.job} on {run.server}' for run in running)}.")
    if wait:
        # A runner that has just read the pauses may still begin a slot, and history shows it a moment later.
        time.sleep(PAUSES_GOOD_FOR + 1.5)
        # Asked anew each time, because a first `exec` may have made itself known meanwhile.
        while _running(backend, schedule, find_jobs(schedule, backend, names, tags).keys() - exempt, server):
            time.sleep(0.5)
        if not as_json:
            say("Nothing that it covers is running now.")


def _dependants(schedule: Schedule, paused: Collection[str]) -> list[str]:
    names = (
        job.group or job.name
        for job in schedule.jobs
        if job.name not in paused
        and any(name in paused and job.need_of(name).outcome != "any" for name in job.needs)
    )
    return list(dict.fromkeys(names))


def _running(backend: Backend, schedule: Schedule, names: Collection[str], server: str | None) -> list[Run]:
    return [run for run in read_activity(backend, schedule, names).running if server in (None, run.server)]


def _end(pauses: list[Pause], schedule: Schedule) -> str:
    first = pauses[0]
    if first.until:
        return f"{local_time(first.until, schedule.timezone)} ({relative(first.until, first.since)})"
    of_server = ["--server", first.server] if first.server else []
    return "they are resumed" if pauses[1:] else f"`{command_line('resume', first.job, *of_server)}`"
