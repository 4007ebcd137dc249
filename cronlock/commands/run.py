import math
import os
import sys
import time
from datetime import datetime

import click

from cronlock.accounts.seen_here import SeenHere
from cronlock.calendar.timing import MINUTE
from cronlock.cli import options
from cronlock.cli.progress import Progress
from cronlock.errors import BAD_INPUT
from cronlock.machine import operator_name
from cronlock.records.state_files import undelivered_folder
from cronlock.schedule.job import Job
from cronlock.schedule.params import checked_params
from cronlock.schedule.settings import Schedule
from cronlock.slots.rules import due_for
from cronlock.slots.timetable import tick_of
from cronlock.text import iso, listed
from cronlock.tick.idle_minutes import remember_idle
from cronlock.tick.plan import Clock, Plan, due_slots, jobs_to_look_at


@click.command("run")
@options.names_argument
@options.tag_option
@options.at_option
@click.option(
    "--force",
    is_flag=True,
    help="Try these jobs now on this machine, whatever their filters, pauses and needs say. A job that must "
    "not overlap is still skipped while a copy is running. With --at, the result counts for that slot. "
    "To have the fleet run a job, use `retry` or `start`.",
)
@click.option(
    "--with-dependants",
    is_flag=True,
    help="With --force: run each for its latest slot, and then here the jobs that need it. Those "
    "obey their filters, pauses and needs.",
)
@options.params_option
@click.option("--dry-run", is_flag=True, help="Show what is due. Take no lock and run nothing.")
@click.option("--wait", is_flag=True, help="Wait for background jobs too.")
@options.verbose_option
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    at: datetime | None,
    force: bool,
    with_dependants: bool,
    params: dict[str, str],
    dry_run: bool,
    wait: bool,
    verbose: bool,
    as_json: bool,
) -> int:
    """Run the jobs that are due in this minute.

    It also starts earlier slots that are still owed. With names, globs or --tag, it looks only at those jobs.

    It waits for the foreground jobs, and leaves the background jobs to a detached process. If a job is due
    more often than once a minute, it stays until its minute ends.

    The locks are real with --at too, so a coming slot that you run now is taken. --dry-run does not look at
    pauses, `when`, `unless` or owed slots.

    \b
    Examples:
      * * * * * /usr/local/bin/cronlock run -c /srv/shop/schedule.yaml
      cronlock run --dry-run --at 2026-03-27T17:00
    """
    if force and not (names or tags):
        raise click.UsageError("--force needs the names of the jobs to run")
    if with_dependants and not force:
        raise click.UsageError("--with-dependants needs --force. Without it, dependants follow by themselves")
    if params and not force:
        raise click.UsageError("-p needs --force. To ask the fleet for a run, use `cronlock start`")
    verbose = verbose or (not as_json and (dry_run or sys.stdout.isatty()))
    progress = Progress(verbose=verbose, as_json=as_json, tells_of_skips=force and not as_json)
    for problem in schedule.problems:
        progress.warn(None, problem, BAD_INPUT)

    now = options.instant_of(at, schedule.timezone)
    tick, clock = tick_of(now), Clock(now - time.time() if at else 0)
    jobs = schedule.select(names, tags) if names or tags else schedule.jobs
    stdout, seen = (sys.stderr if as_json else sys.stdout).fileno(), SeenHere(schedule)
    only = frozenset(job.id for job in jobs) if names or tags else None
    seen.follow(schedule)
    if force:
        forced = (due_for(job, tick, "force_slot" if at else "force") for job in jobs)
        by = operator_name()
        dues = [due._replace(by=by, params=checked_params(due.job, params) or None) for due in forced]
        plan = Plan(tick, dues, [], is_tick=False)
    else:
        # What was worked out by the real clock says nothing about another time.
        watched = jobs_to_look_at(schedule, seen, math.inf if at else now, only)
        plan = Plan(tick, due_slots(jobs, tick, tick + MINUTE), watched, only=only)
    has_loose_ends = seen.next_look(only) <= now or os.path.exists(undelivered_folder(schedule))
    # The imports below wait until they are needed: they cost more than the rest of an idle tick.
    if with_dependants and plan.dues:
        from cronlock.tick.forced import add_dependants

        plan = plan._replace(dues=add_dependants(schedule, plan.dues, progress))
    if dry_run:
        from cronlock.tick.once import rehearse_tick

        rehearse_tick(schedule, plan.dues, tick, progress)
    elif with_dependants:
        from cronlock.tick.forced import force_in_order

        force_in_order(schedule, plan, clock, progress, stdout)
    elif (
        not plan.is_empty or has_loose_ends or (schedule.problems and schedule.alerts) or _is_called(schedule)
    ):
        from cronlock.tick.once import run_tick

        run_tick(schedule, plan, clock, progress, stdout, seen, wait)
        seen = seen if plan.dues else SeenHere(schedule)  # The supervisor has had its say too.
    if (
        not (plan.dues or verbose or dry_run or progress.status or schedule.takes_requests)
        and (until := seen.next_look(only)) > now
    ):
        ahead = jobs if only else schedule.jobs
        remember_idle(sys.argv[1:], schedule, ahead, tick, at is not None, until)
    if verbose and not progress.finished_runs:
        progress.say(_nothing_is_due(schedule, jobs if names or tags else schedule.jobs, tick))
    return progress.status


def _is_called(schedule: Schedule) -> bool:
    """All that `on_request` costs an idle tick. A backend that does not answer has no requests."""
    if not schedule.takes_requests:
        return False
    from cronlock.accounts.calls import is_any_due

    # In a child, because the supervisor must be forked from a process that has never connected.
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    try:
        os._exit(is_any_due(schedule, time.time()))
    finally:
        os._exit(0)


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
