"""`cronlock work`: ticks in the foreground, without cron."""

import gc
import sys

import click

from cronlock.cli import options
from cronlock.cli.progress import Progress, jobs_stdout
from cronlock.errors import BAD_INPUT
from cronlock.processes.detach import leave_an_init_behind
from cronlock.records.default_backend import note_backend_in_use
from cronlock.schedule.settings import Schedule
from cronlock.tick.unreadable import tell_of_unreadable
from cronlock.work.loop import work


@click.command("work")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    help="Print every line of every job on stdout, with its time, job and stream.",
)
@options.verbose_option
@options.json_option
@options.with_schedule(or_last_good=True)
def command(schedule: Schedule, log_format: str | None, verbose: bool, as_json: bool) -> int:
    """Stay in the foreground and tick, without cron.

    This is for containers and systemd. It reads the schedule again when the file changes. On SIGTERM it
    starts nothing new, passes the signal to its jobs (except those with `on_shutdown: finish`), waits for
    them, and ends with status 0. If the file names another backend or namespace, it starts nothing new,
    lets its jobs finish, and ends with status 2, so that it can be started again.

    It takes a changed file after about two seconds, and keeps the last good schedule if the new one cannot be
    read at all. A mistake in one job stops only that job. If it starts in the middle of a minute, it runs
    that minute's `on_one_server` jobs, so a quick restart loses nothing. After the machine has slept, only
    the last minute's slots run, and those with `catch_up`.

    \b
    Example:
      cronlock work -v -c /srv/shop/schedule.yaml
    """
    if log_format and as_json:
        raise click.UsageError("--json and --log-format would both print to stdout. Use --log-format json")
    if schedule.unreadable:
        tell_of_unreadable(schedule, Progress(verbose=False))
        return BAD_INPUT
    leave_an_init_behind()
    note_backend_in_use(schedule)
    # Start-up put off collecting garbage. A process that lives for months cannot.
    gc.freeze()
    gc.set_threshold(700)
    progress = Progress(
        verbose=verbose or (sys.stdout.isatty() and not as_json),
        as_json=as_json,
        stamped=True,
        log_format=log_format,
    )
    work(schedule, options.schedule_loader(schedule.path), progress, jobs_stdout(as_json))
    return 0
