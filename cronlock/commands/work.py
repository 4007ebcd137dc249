import gc
import sys

import click

from cronlock.cli import options
from cronlock.cli.progress import Progress
from cronlock.running.detach import leave_an_init_behind
from cronlock.schedule.settings import Schedule
from cronlock.work.loop import work


@click.command("work")
@options.verbose_option
@options.json_option
@options.with_schedule()
def command(schedule: Schedule, verbose: bool, as_json: bool) -> None:
    """Stay in the foreground and tick, without cron.

    For containers and systemd. It reads the schedule again when the file changes. On SIGTERM it starts
    nothing new, passes the signal to its jobs, waits for them, and ends with status 0.

    \b
    Example:
      cronlock work -v -c /srv/shop/schedule.yaml
    """
    leave_an_init_behind()
    # Start-up put off collecting garbage. A process that lives for months cannot.
    gc.freeze()
    gc.set_threshold(700)
    progress = Progress(
        verbose=verbose or (sys.stdout.isatty() and not as_json), as_json=as_json, stamped=True
    )
    work(
        schedule,
        options.schedule_loader(schedule.path),
        progress,
        (sys.stderr if as_json else sys.stdout).fileno(),
    )
