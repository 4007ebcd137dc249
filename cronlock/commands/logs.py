"""`cronlock logs`: what a job's run printed."""

import time
from contextlib import closing
from datetime import datetime

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import (
    connect,
    find_jobs,
    names_as_given,
    nothing_recorded,
    require_jobs,
    source_in_words,
    whole_groups,
)
from cronlock.cli.run_output import OutputView, Printer
from cronlock.cli.slot_option import SlotToFind, instant_for, slot_to_find
from cronlock.cli.terminal import complain, local_time
from cronlock.errors import FAILED, BackendUnavailable
from cronlock.logs.finder import LogFinder
from cronlock.logs.names import LogName
from cronlock.logs.packed import ENDS_EARLY
from cronlock.records.history import RUNS
from cronlock.records.outputs import WRITE_EVERY
from cronlock.records.run import Outcome, Run, is_run_id, slot_in
from cronlock.reports.activity import Jobs, read_activity
from cronlock.reports.names import read_named_runs
from cronlock.reports.words import some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, count, iso

_POLL_EVERY = WRITE_EVERY / 2

_RunsByJob = dict[str, list[Run]]


def _run_id(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    if value is None:
        return None
    run_id = value.strip().lower().replace("-", "")  # Healthchecks shows it with dashes.
    if not is_run_id(run_id):
        raise click.BadParameter("a run's id has 32 hex digits. `cronlock history --json` shows it as run_id")
    return run_id


@click.command("logs")
@options.names_argument
@options.tag_option
@click.option(
    "--at",
    type=options.MOMENT,
    help="Show the run of this slot, like 2026-03-27T03:00, or a date for that day's.",
)
@click.option("--run", "run_id", metavar="ID", callback=_run_id, help="Show the run with this id.")
@click.option(
    "-f", "--follow", is_flag=True, help="If it is running, go on showing its output until it ends."
)
@options.with_schedule(required=False, or_last_good=True)
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    at: datetime | None,
    run_id: str | None,
    follow: bool,
) -> int:
    """Show what a job's latest run printed.

    It reads the run's log, from this machine's state folder or from `logs.to`. If the log is elsewhere, it
    shows what the backend has, and says where to get the rest. The job's output goes to stdout, and
    everything else to stderr. Of a job with `for_each` it shows the items that failed or are running, and
    with 'NAME/*' all. The exit status is 1 if `logs.to` could not be read.

    \b
    Examples:
      cronlock logs backup
      cronlock logs backup --at 2026-03-27T03:00
      cronlock logs backup --run 5f0c9e1ab7d34e82a61c07f369c5f2b0
      cronlock logs --tag etl --follow
    """
    require_jobs(names, tags)
    if at and run_id:
        raise click.UsageError("--at and --run each name a run, so give only one")

    backend = connect(schedule)
    finder = LogFinder(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    if not jobs:
        complain(nothing_recorded(schedule, backend))
        return 0
    if run_id:
        unfinished = _show_run(backend, schedule, finder, jobs, run_id, follow)
    else:
        unfinished = _show_slots(backend, schedule, finder, jobs, names, tags, at, follow)
    _follow(backend, schedule, unfinished)
    return FAILED if finder.failure else 0


def _show_slots(
    backend: Backend,
    schedule: Schedule,
    finder: LogFinder,
    jobs: Jobs,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    at: datetime | None,
    follow: bool,
) -> list[OutputView]:
    """As `_show_output`, for each job's latest run or for that of `--at`."""
    slots = {name: slot_to_find(job, at, schedule.timezone) for name, job in jobs.items()} if at else {}
    runs = _runs_at(backend, schedule, slots) if at else _latest_runs(backend, schedule, jobs, follow)
    without_run = {name: job for name, job in jobs.items() if not runs[name]}
    if unknown := _show_logs_beyond_history(schedule, finder, without_run, slots, len(jobs) > 1):
        none_has_run = len(unknown) == len(jobs)
        missing = names_as_given(schedule, names, tags, unknown) if none_has_run else list(unknown)
        sought = slots.get(next(iter(unknown)))
        complain(_no_run_on_record(schedule, backend, missing, sought.instant if sought else None))
        if finder.failure:
            complain(finder.failure)
    for group in whole_groups(schedule, names, tags).values():
        slot = int(instant_for(group, at, schedule.timezone)) if at else None
        _leave_out_succeeded_items(group, runs, slot)
    return _show_output(backend, schedule, finder, jobs, runs, follow)


def _show_run(
    backend: Backend, schedule: Schedule, finder: LogFinder, jobs: Jobs, run_id: str, follow: bool
) -> list[OutputView]:
    """As `_show_output`, for the one run with that id."""
    slot = slot_in(run_id)
    # The ids of earlier releases do not tell their slot, so those take a search of all history.
    for as_far_as in (slot, None):
        for run in read_named_runs(backend, schedule, jobs, [RUNS], slot=as_far_as):
            if run.run_id == run_id:
                own_job = {run.job: jobs[run.job]}
                return _show_output(backend, schedule, finder, own_job, {run.job: [run]}, follow)
    for job in jobs:
        if _show_log(schedule, finder, job, finder.name_of(job, slot, run_id), label=""):
            return []
    source = source_in_words(schedule, backend)
    complain(f"no run of {some_of(list(jobs), 'or')} with the id {run_id} is on record in {source}")
    if finder.failure:
        complain(finder.failure)
    return []


def _show_logs_beyond_history(
    schedule: Schedule, finder: LogFinder, jobs: Jobs, slots: dict[str, SlotToFind], is_labelled: bool
) -> Jobs:
    """History holds a job's latest 1,000 runs, and its logs may be more. Returns the jobs that have none."""
    without_log = {}
    for name, job in jobs.items():
        label = name if is_labelled else ""
        logs = _logs_at(finder, name, slots.get(name))
        shown = [log for log in logs if _show_log(schedule, finder, name, log, label)]
        if not shown:
            without_log[name] = job
    return without_log


def _logs_at(finder: LogFinder, job: str, sought: SlotToFind | None) -> list[LogName]:
    """Those of that slot, or else the latest."""
    if sought is None:
        latest = finder.latest_log(job)
        return [latest] if latest else []
    logs = finder.logs_within(job, sought.within)
    nearest = sought.nearest(log.slot for log in logs)
    return [log for log in logs if log.slot == nearest]


def _show_log(schedule: Schedule, finder: LogFinder, job: str, name: LogName, label: str) -> bool:
    """Of a run that history lacks. False if there is no such log."""
    log = finder.open(name)
    if log is None:
        return False
    known = schedule.find(job)
    when = local_time(name.slot, known.timing.zone if known else schedule.timezone)
    complain(f"{job}, for {when}: the log of run {name.run_id}, which history does not have")
    printer = Printer(label)
    with closing(log):
        for data in log.read():
            printer.print(data)
    printer.end_line()
    if not log.is_whole:
        complain(f"{job}: {ENDS_EARLY}")
    return True


def _latest_runs(backend: Backend, schedule: Schedule, jobs: Jobs, follow: bool) -> _RunsByJob:
    """The latest run of each job. With `follow`, all its running copies instead, if it has any."""
    activity = read_activity(backend, schedule, jobs)
    running: _RunsByJob = {name: [] for name in jobs}
    for run in activity.running:
        running[run.job].append(run)

    runs = {}
    for name, copies in running.items():
        if follow and copies:
            runs[name] = copies
        else:
            known = [*copies, activity.last[name]] if name in activity.last else copies
            runs[name] = _oldest_first(known)[-1:]
    return runs


def _runs_at(backend: Backend, schedule: Schedule, slots: dict[str, SlotToFind]) -> _RunsByJob:
    """The runs of each job's slot. A slot has several if every server runs the job."""
    near: _RunsByJob = {name: [] for name in slots}
    earliest = min((sought.within.start for sought in slots.values()), default=0)
    for run in read_named_runs(backend, schedule, slots, [RUNS], slot=earliest):
        if run.slot in slots[run.job].within:
            near[run.job].append(run)

    runs = {}
    for name, found in near.items():
        nearest = slots[name].nearest(run.slot for run in found)
        runs[name] = _oldest_first([run for run in found if run.slot == nearest])
    return runs


def _oldest_first(runs: list[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: run.started_at)


def _no_run_on_record(schedule: Schedule, backend: Backend, names: list[str], slot: int | None) -> str:
    when = f" for {local_time(slot, schedule.timezone)}" if slot else ""
    return (
        f"no run of {some_of(names, 'or')}{when} is on record in {source_in_words(schedule, backend)}. "
        f"See `{_command_for_slot('why', names[0], slot)}`"
    )


def _leave_out_succeeded_items(group: Job, runs: _RunsByJob, slot: int | None) -> None:
    """Takes the runs of the items that succeeded out of `runs`, and says how to see them."""
    succeeded = []
    for item in group.runs_as:
        outcomes = {run.outcome for run in runs[item.name]}
        if outcomes == {Outcome.SUCCEEDED}:
            succeeded.append(item)
            runs[item.name] = []
    if succeeded:
        each_item = _command_for_slot("logs", f"{group.name}/*", slot)
        complain(f"{group.name}: {count(len(succeeded), 'item')} succeeded. For their output: {each_item}")


def _command_for_slot(command_name: str, job: str, slot: int | None) -> str:
    if slot:
        return command_line(command_name, job, "--at", iso(slot))
    return command_line(command_name, job)


def _show_output(
    backend: Backend, schedule: Schedule, finder: LogFinder, jobs: Jobs, runs: _RunsByJob, follow: bool
) -> list[OutputView]:
    """Shows what each run has printed so far. Returns the views of those that are to be followed."""
    unfinished = []
    for name, job in jobs.items():
        for run in runs[name]:
            label = []
            if len(jobs) > 1:
                label.append(name)
            if len(runs[name]) > 1:
                label.append(run.server)
            view = OutputView(schedule, finder, job, run, " on ".join(label))
            view.show_heading()
            view.update(backend, run, follow)
            if not view.is_finished:
                unfinished.append(view)
    return unfinished


def _follow(backend: Backend, schedule: Schedule, views: list[OutputView]) -> None:
    """Updates the views until all are finished, and sits out any outage of the backend."""
    was_up = True
    while views:
        time.sleep(_POLL_EVERY)
        try:
            _update(backend, schedule, views)
            was_up = True
        except BackendUnavailable as error:
            if was_up:
                complain(f"{error}. Waiting for it to come back")
            was_up = False
            # The old connection would wait until a write works, and this login may only be able to read.
            backend.close()
            backend = backend.another()
        views = [view for view in views if not view.is_finished]


def _update(backend: Backend, schedule: Schedule, views: list[OutputView]) -> None:
    watched_jobs = {view.run.job for view in views}
    runs_by_id = {run.run_id: run for run in read_activity(backend, schedule, watched_jobs).running}
    no_longer_running = [view.run for view in views if view.run.run_id not in runs_by_id]
    for ended in no_longer_running:
        recorded = read_named_runs(backend, schedule, [ended.job], [RUNS], slot=ended.slot)
        runs_by_id = {run.run_id: run for run in recorded} | runs_by_id
    for view in views:
        view.update(backend, runs_by_id.get(view.run.run_id), follow=True)
