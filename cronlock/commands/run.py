import math
import sys
import time
from datetime import datetime

import click

from cronlock.alerts.for_tick import TickAlerts
from cronlock.calendar.timing import MINUTE
from cronlock.cli import options
from cronlock.cli.progress import Progress
from cronlock.errors import BAD_INPUT
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import iso, listed
from cronlock.tick.idle_minutes import has_loose_ends, remember_idle
from cronlock.tick.plan import Clock, Plan, forced_plan, make_plan, tick_of


@click.command("run")
@options.names_argument
@options.tag_option
@options.at_option
@click.option(
    "--force",
    is_flag=True,
    help="Run these jobs now, even if they are not due or are paused. A job that must not overlap is still "
    "skipped while a copy is running.",
)
@click.option("--with-dependants", is_flag=True, help="With --force: then run the jobs that need these.")
@click.option("--dry-run", is_flag=True, help="Show what is due. Take no lock and run nothing.")
@click.option("--wait", is_flag=True, help="Wait for background jobs too.")
@options.verbose_option
@options.json_option
@options.with_schedule(for_tick=True)
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    at: datetime | None,
    force: bool,
    with_dependants: bool,
    dry_run: bool,
    wait: bool,
    verbose: bool,
    as_json: bool,
) -> int:
    """Run the jobs that are due in this minute.

    It also starts earlier slots that are still owed. With names, globs or --tag, it looks only at those jobs.

    \b
    Examples:
      * * * * * /usr/local/bin/cronlock run -c /srv/shop/schedule.yaml
      cronlock run --dry-run --at 2026-03-27T17:00
      cronlock run --force weekly-report
      cronlock run --force --with-dependants load
    """
    if force and not (names or tags):
        raise click.UsageError("--force needs the names of the jobs to run")
    if with_dependants and not force:
        raise click.UsageError("--with-dependants needs --force. Without it, dependants follow by themselves")
    verbose = verbose or (not as_json and (dry_run or sys.stdout.isatty()))
    progress = Progress(verbose=verbose, as_json=as_json, tells_of_skips=force and not as_json)
    for problem in schedule.problems:
        progress.warn(None, problem, BAD_INPUT)

    now = options.instant_of(at, schedule.timezone)
    tick, clock = tick_of(now), Clock(now - time.time() if at else 0)
    jobs = schedule.select(names, tags) if names or tags else schedule.jobs_for_tick(tick, tick + MINUTE)
    plan = forced_plan(jobs, tick, settles=at is not None) if force else make_plan(jobs, tick, tick + MINUTE)
    stdout = (sys.stderr if as_json else sys.stdout).fileno()
    alerts = TickAlerts(schedule, clock, {job.name for job in jobs} if names or tags else None)
    # The imports below wait until they are needed: they cost more than the rest of an idle tick.
    if with_dependants:
        from cronlock.tick import dependants

        plan = Plan(tick, dependants.with_dependants(schedule, jobs, now), [])
    if dry_run:
        from cronlock.tick.once import rehearse_tick

        rehearse_tick(schedule, plan, progress)
    elif with_dependants:
        with alerts.watching(progress) as listener:
            dependants.force_in_order(schedule, plan.dues, clock, listener, stdout)
    elif (idle_until := _idle_until(schedule, plan, clock, progress)) is None:
        alerts.check(progress, plan.kept)
    elif idle_until < tick + MINUTE:
        from cronlock.tick.once import run_tick

        run_tick(schedule, plan, clock, progress, stdout, wait, alerts.watching, alerts.watching_own_runs)
    else:
        check_at, files = alerts.check_if_due(progress)
        if not verbose and not force:
            ahead = jobs if names or tags else schedule.jobs_for_tick(tick, tick + 60 * MINUTE)
            until = min(idle_until, max(check_at, tick))
            remember_idle(sys.argv[1:], schedule, ahead, tick, at is not None, until, files)
    if verbose and not progress.finished_runs:
        progress.say(_nothing_is_due(schedule, jobs if names or tags else schedule.jobs, tick))
    return progress.status


def _idle_until(schedule: Schedule, plan: Plan, clock: Clock, progress: Progress) -> float | None:
    """None if the backend could not tell."""
    if plan.dues:
        return plan.start
    if not plan.kept and not has_loose_ends(schedule):
        return math.inf
    from cronlock.tick.once import when_to_look_next

    return when_to_look_next(schedule, plan, clock, progress)


def _nothing_is_due(schedule: Schedule, jobs: list[Job], tick: int) -> str:
    from cronlock.cli.terminal import local_time

    local = "" if schedule.timezone.name == "UTC" else f" That is {local_time(tick, schedule.timezone)}."
    words = f"No job is due at {iso(tick)}.{local}"
    timings = {job.timing for job in jobs if job.enabled}
    coming = {timing: slot for timing in timings if (slot := timing.next_after(tick))}
    if not (
        job := min(
            (job for job in jobs if job.enabled and job.timing in coming),
            key=lambda job: coming[job.timing],
            default=None,
        )
    ):
        return words
    if len(jobs) > 1:
        return f"{words} The next is {job.name}, at {local_time(coming[job.timing], job.timing.zone)}."
    nearest = (local_time(slot, job.timing.zone) for slot in [*job.timing.latest(tick), coming[job.timing]])
    return f"{words} The nearest slots of {job.name} are {listed(nearest)}."
