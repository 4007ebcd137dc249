"""`cronlock run`: one tick.

What does the work is imported only once there is work, because that costs more than the rest of an idle tick.
"""

import math
import os
import sys
import time
from datetime import datetime
from typing import Any, NamedTuple

import click

from cronlock.calendar.timing import MINUTE
from cronlock.cli import options
from cronlock.cli.progress import Progress, jobs_stdout
from cronlock.errors import BAD_INPUT, Invalid
from cronlock.machine import operator_name
from cronlock.processes.aside import ask_in_a_child
from cronlock.records.default_backend import note_backend_in_use
from cronlock.records.last_good_schedule import keep_as_last_good
from cronlock.records.late_news import take_late_news
from cronlock.records.state_files import has_unsent_logs, undelivered_folder
from cronlock.schedule.job import Job
from cronlock.schedule.params import checked_params
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate, ForcedRun, ForcedSlot
from cronlock.slots.timetable import tick_of
from cronlock.text import iso, listed
from cronlock.tick.idle_minutes import remember_idle
from cronlock.tick.plan import Clock, Plan, due_slots, jobs_to_check
from cronlock.tracking.memory import ServerMemory

# A clock that is a little ahead must still be able to name its own minute with --at.
_MOST_AHEAD = 5 * MINUTE


class _Options(NamedTuple):
    names: tuple[str, ...]
    tags: tuple[str, ...]
    at: datetime | None
    force: bool
    with_dependants: bool
    params: dict[str, str]
    dry_run: bool
    wait: bool
    verbose: bool
    as_json: bool

    @property
    def picks_jobs(self) -> bool:
        return bool(self.names or self.tags)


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
@options.with_schedule(or_last_good=True)
def command(schedule: Schedule, **given: Any) -> int:
    """Run the jobs that are due in this minute.

    It also starts earlier slots that are still owed. With names, globs or --tag, it looks only at those jobs.

    It waits for the foreground jobs, and leaves the background jobs to a detached process. If a job is due
    more often than once a minute, it stays until its minute ends.

    As process 1, as in a container, it waits for the background jobs too.

    The locks are real with --at too. So where servers tick by the real clock, a time more than five minutes
    ahead needs --dry-run or --force. --dry-run does not look at pauses, `when`, `unless` or owed slots.

    \b
    Examples:
      * * * * * /usr/local/bin/cronlock run -c /srv/shop/schedule.yaml
      cronlock run --dry-run --at 2026-03-27T17:00
    """
    asked = _check_options(_Options(**given))
    is_real_tick = not asked.dry_run and not asked.force
    if schedule.unreadable:
        if is_real_tick:
            from cronlock.tick.unreadable import tell_of_unreadable

            tell_of_unreadable(schedule, Progress(verbose=False))
        return BAD_INPUT
    progress = _start_progress(schedule, asked)
    if is_real_tick:
        note_backend_in_use(schedule)
        keep_as_last_good(schedule)
        for line in take_late_news(schedule):
            progress.warn(None, line)
    tick = _Tick(schedule, asked, progress)
    tick.run()
    if asked.verbose and not progress.finished_runs:
        progress.say(_nothing_is_due(schedule, tick.jobs, tick.start))
    return progress.status


def _check_options(asked: _Options) -> _Options:
    """Refuses options that do not go together, and turns on `verbose` where that is implied."""
    if asked.force and not asked.picks_jobs:
        raise click.UsageError("--force needs the names of the jobs to run")
    if asked.with_dependants and not asked.force:
        raise click.UsageError("--with-dependants needs --force. Without it, dependants follow by themselves")
    if asked.params and not asked.force:
        raise click.UsageError("-p needs --force. To ask the fleet for a run, use `cronlock start`")
    if not asked.as_json and (asked.dry_run or sys.stdout.isatty()):
        return asked._replace(verbose=True)
    return asked


def _start_progress(schedule: Schedule, asked: _Options) -> Progress:
    """What prints the tick's news. It starts with the schedule's errors."""
    tells_of_skips = asked.force and not asked.as_json
    progress = Progress(verbose=asked.verbose, as_json=asked.as_json, tells_of_skips=tells_of_skips)
    for problem in schedule.problems:
        progress.warn(None, problem, BAD_INPUT)
    return progress


def _time_asked_for(schedule: Schedule, jobs: list[Job], asked: _Options) -> float:
    """With --force, --at names a slot. Otherwise it names the time of the tick."""
    if not (asked.force and asked.at and jobs):
        return options.instant_of(asked.at, schedule.timezone)
    from cronlock.cli.slot_option import instant_for

    instants = {instant_for(job, asked.at, schedule.timezone) for job in jobs}
    if len(instants) > 1:
        raise Invalid("these jobs have different slots on that day. Force them one by one")
    return instants.pop()


class _Tick:
    """Plans the minute, does what the options say with that plan, and notes the idle minutes ahead."""

    def __init__(self, schedule: Schedule, asked: _Options, progress: Progress) -> None:
        self._schedule = schedule
        self._asked = asked
        self._progress = progress
        self.jobs = schedule.jobs
        # The ids of the jobs that the command line picks, if it does.
        self._only: frozenset[str] | None = None
        if asked.picks_jobs:
            self.jobs = schedule.select(asked.names, asked.tags)
            self._only = frozenset(job.id for job in self.jobs)
        self._now = _time_asked_for(schedule, self.jobs, asked)
        self._clock = Clock(self._now - time.time() if asked.at else 0)
        self.start = tick_of(self._now)
        self._stdout = jobs_stdout(asked.as_json)
        self._memory = ServerMemory(schedule)

    def run(self) -> None:
        if self._takes_coming_slots():
            from cronlock.tick.trials import refuse_if_fleet_is_live

            refuse_if_fleet_is_live(self._schedule, self._now)
        self._memory.follow(self._schedule, self.start)
        plan = self._forced_plan() if self._asked.force else self._scheduled_plan()
        if self._asked.dry_run:
            self._rehearse(plan)
        elif self._asked.with_dependants:
            self._force_in_order(plan)
        elif self._has_work(plan):
            self._carry_out(plan)
        if self._was_idle(plan):
            self._remember_idle_minutes()

    def _takes_coming_slots(self) -> bool:
        return self._clock.offset > _MOST_AHEAD and not (self._asked.dry_run or self._asked.force)

    def _scheduled_plan(self) -> Plan:
        # What was worked out by the real clock says nothing about another time, so --at checks every job.
        check_until = math.inf if self._asked.at else self._now
        to_check = jobs_to_check(self._schedule, self._memory, check_until, self._only)
        candidates = due_slots(self.jobs, self.start, self.start + MINUTE)
        return Plan(self.start, candidates, to_check, only=self._only)

    def _forced_plan(self) -> Plan:
        operator = operator_name()
        candidates = [self._forced(job, operator) for job in self.jobs]
        if self._asked.with_dependants and candidates:
            from cronlock.tick.forced import add_dependants

            candidates = add_dependants(self._schedule, candidates, self._asked.params, self._progress)
        return Plan(self.start, candidates, [], is_tick=False)

    def _forced(self, job: Job, operator: str) -> Candidate:
        params = checked_params(job, self._asked.params) or None
        kind = ForcedSlot if self._asked.at else ForcedRun
        return kind(job, self.start, operator, params)

    def _has_work(self, plan: Plan) -> bool:
        """Whether the tick has to go to the backend at all. The costliest question comes last."""
        schedule = self._schedule
        if not plan.is_empty or self._memory.next_check(self._only) <= self._now:
            return True
        if has_unsent_logs(schedule):
            return True
        has_undelivered_results = os.path.exists(undelivered_folder(schedule))
        must_alert_of_errors = bool(schedule.problems and schedule.alerts)
        return has_undelivered_results or must_alert_of_errors or _has_due_recheck(schedule)

    def _rehearse(self, plan: Plan) -> None:
        from cronlock.tick.single import rehearse_tick

        rehearse_tick(self._schedule, plan.candidates, self.start, self._progress)

    def _force_in_order(self, plan: Plan) -> None:
        from cronlock.tick.forced import force_in_order

        force_in_order(self._schedule, plan, self._clock, self._progress, self._stdout)

    def _carry_out(self, plan: Plan) -> None:
        from cronlock.tick.single import run_tick

        # When process 1 ends, the kernel kills all others.
        wait = self._asked.wait or os.getpid() == 1
        run_tick(self._schedule, plan, self._clock, self._progress, self._stdout, self._memory, wait)
        if not plan.candidates:
            # The idle minutes depend on it, and the supervisor may have changed its file.
            self._memory = ServerMemory(self._schedule)

    def _was_idle(self, plan: Plan) -> bool:
        """Whether a tick that ends at once, in silence and with status 0, would have done the same."""
        if plan.candidates or self._progress.status:
            return False
        # A request can come in any minute.
        return not (self._asked.verbose or self._asked.dry_run or self._schedule.takes_requests)

    def _remember_idle_minutes(self) -> None:
        until = self._memory.next_check(self._only)
        if until > self._now:
            jobs = self.jobs or self._schedule.jobs
            has_fixed_time = self._asked.at is not None
            remember_idle(
                sys.argv[1:], self._schedule, jobs, self.start, has_fixed_time, until, self._memory.sources
            )


def _has_due_recheck(schedule: Schedule) -> bool:
    """Whether the backend holds a recheck that is due. That is all that `on_request` costs an idle tick.

    A backend that does not answer has none.
    """
    if not schedule.takes_requests:
        return False
    from cronlock.tracking.rechecks import is_any_due

    return bool(ask_in_a_child(lambda: is_any_due(schedule, time.time())))


def _nothing_is_due(schedule: Schedule, jobs: list[Job], tick: int) -> str:
    """The words for a tick that ran none of these jobs, with what comes next."""
    from cronlock.cli.terminal import local_time

    words = f"No job is due at {iso(tick)}."
    if schedule.timezone.name != "UTC":
        words += f" That is {local_time(tick, schedule.timezone)}."
    coming = _next_due(jobs, tick)
    if coming is None:
        return words
    job, slot = coming
    if len(jobs) > 1:
        return f"{words} The next is {job.name}, at {local_time(slot, job.timing.zone)}."
    nearest = [local_time(each, job.timing.zone) for each in [*job.timing.latest(tick), slot]]
    return f"{words} The nearest slots of {job.name} are {listed(nearest)}."


def _next_due(jobs: list[Job], tick: int) -> tuple[Job, int] | None:
    """The first of the jobs to be due after the tick, and its slot."""
    enabled = [job for job in jobs if job.enabled]
    next_slots = {timing: timing.next_after(tick) for timing in {job.timing for job in enabled}}
    coming = []
    for job in enabled:
        if slot := next_slots[job.timing]:
            coming.append((job, slot))
    return min(coming, key=lambda job_and_slot: job_and_slot[1], default=None)
