import time
from shlex import quote

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, where
from cronlock.cli.terminal import complain, local_time, say, show_json
from cronlock.machine import operator_name
from cronlock.records.pauses import Pause, read_pauses, set_pause
from cronlock.reports.activity import read_activity
from cronlock.schedule.settings import Schedule
from cronlock.text import listed, relative

_LONGEST_REASON = 500


@click.command("pause")
@options.optional_name_argument
@click.option("--for", "seconds", type=options.DURATION, help="Resume by itself after this long, like 2h.")
@click.option("--reason", metavar="TEXT", help="Shown by `status`, `why` and each skip.")
@options.json_option
@options.with_schedule(required=False)
def command(
    schedule: Schedule, name: str | None, seconds: float | None, reason: str | None, as_json: bool
) -> None:
    """Hold back one job, or all of them, on every server.

    Running copies go on. A job with even_when_paused runs through a pause of all jobs, not through its own.

    \b
    Examples:
      cronlock pause --for 15m --reason "deploy"
      cronlock pause sync-orders
    """
    if reason and len(reason) > _LONGEST_REASON:
        raise click.UsageError(f"--reason takes at most {_LONGEST_REASON} characters")
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, name)
    earlier, now = read_pauses(backend).get(name), time.time()
    pause = Pause(name, operator_name(), reason, now, seconds and now + seconds)
    set_pause(backend, name, pause)
    warnings = _how_it_may_be_forgotten(backend)
    if earlier:
        warnings.insert(0, f"this replaces an earlier pause: {earlier.in_words()}")
    if as_json:
        show_json(pause.public() | {"warnings": warnings})
    else:
        say(f"Paused {name or 'all jobs'} in {where(schedule, backend)} until {_end(pause, schedule)}.")
        if name is None and (exempt := [job.name for job in schedule.jobs if job.even_when_paused]):
            say(f"Not held back, because of even_when_paused: {listed(exempt)}.")
        if running := read_activity(backend, jobs).running:
            say(f"Still running: {listed(f'{run.job} on {run.server}' for run in running)}.")
    for warning in warnings:
        complain(f"warning: {warning}")


def _end(pause: Pause, schedule: Schedule) -> str:
    if pause.until:
        return f"{local_time(pause.until, schedule.timezone)} ({relative(pause.until, pause.since)})"
    return f"`cronlock resume {quote(pause.job)}`" if pause.job else "`cronlock resume`"


def _how_it_may_be_forgotten(backend: Backend) -> list[str]:
    risks = backend.call(lambda store: store.risks())
    if backend.store.volatile and not risks:
        risks = ["It keeps nothing over a restart."]
    local = [] if backend.store.shared else ["this backend is local, so other machines do not see the pause."]
    return local + ([f"the backend may forget this pause. {' '.join(risks)}"] if risks else [])
