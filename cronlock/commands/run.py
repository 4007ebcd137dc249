import sys
import time
from datetime import datetime

import click

from cronlock.calendar.timing import MINUTE
from cronlock.cli import options
from cronlock.cli.progress import Progress
from cronlock.errors import BAD_INPUT
from cronlock.schedule.settings import Schedule
from cronlock.text import iso
from cronlock.tick.idle_note import remember_idle
from cronlock.tick.plan import Clock, forced_plan, make_plan, tick_of


@click.command("run")
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=options.complete_job_names)
@options.at_option
@click.option(
    "--force", is_flag=True, help="Run the named jobs now: no claim, filter or pause, but the lease."
)
@click.option("--dry-run", is_flag=True, help="Show what is due. Take no lock and run nothing.")
@click.option("--wait", is_flag=True, help="Wait for background jobs too.")
@options.verbose_option
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    at: datetime | None,
    force: bool,
    dry_run: bool,
    wait: bool,
    verbose: bool,
    as_json: bool,
) -> int:
    """Run the jobs that are due in this minute.

    \b
    Examples:
      * * * * * cronlock run -c /srv/shop/schedule.yaml
      cronlock run --dry-run --at 2026-03-27T17:00
      cronlock run --force weekly-report
    """
    if force and not names:
        raise click.UsageError("--force needs the names of the jobs to run")
    verbose = verbose or (not as_json and (dry_run or sys.stdout.isatty()))
    progress = Progress(verbose=verbose, as_json=as_json)
    for problem in schedule.problems:
        progress.warn(None, problem, BAD_INPUT)

    jobs = schedule.select(names)
    now = options.instant_of(at, schedule.timezone)
    tick = tick_of(now)
    plan = forced_plan(jobs, tick) if force else make_plan(jobs, tick, tick + MINUTE)
    if not plan.is_empty:
        # Only now: these imports cost more than the rest of an idle tick.
        from cronlock.tick.once import rehearse_tick, run_tick

        if dry_run:
            rehearse_tick(plan, progress)
        else:
            clock = Clock(now - time.time() if at else 0)
            run_tick(schedule, plan, clock, progress, (sys.stderr if as_json else sys.stdout).fileno(), wait)
    elif not verbose and not force:
        remember_idle(sys.argv[1:], schedule, jobs, tick, at is not None)
    if not progress.finished_runs:
        progress.say(f"No job is due at {iso(tick)}.")
    return progress.status
