import time

import click

from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs
from cronlock.cli.terminal import complain, say, show_json
from cronlock.fleet.pauses import Pause, set_pause
from cronlock.locks.backend import Backend
from cronlock.machine import operator_name
from cronlock.schedule.settings import Schedule
from cronlock.text import iso, relative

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
    if name is not None:
        find_jobs(schedule, backend, name)
    now = time.time()
    pause = Pause(name, operator_name(), reason, now, seconds and now + seconds)
    set_pause(backend, name, pause)
    warnings = _how_it_may_be_forgotten(backend)
    if as_json:
        show_json(pause.public() | {"warnings": warnings})
    else:
        end = f"{iso(pause.until)} ({relative(pause.until, now)})" if pause.until else "`cronlock resume`"
        say(f"Paused {name or 'all jobs'} in {backend.label} until {end}.")
    for warning in warnings:
        complain(f"warning: {warning}")


def _how_it_may_be_forgotten(backend: Backend) -> list[str]:
    risks = backend.call(lambda store: store.risks())
    if backend.store.volatile and not risks:
        risks = ["It keeps nothing over a restart."]
    local = [] if backend.store.shared else ["this backend is local, so other machines do not see the pause."]
    return local + ([f"the backend may forget this pause. {' '.join(risks)}"] if risks else [])
