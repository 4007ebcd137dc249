"""`cronlock stop`: ends a job's running copies, or withdraws a request."""

import time

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import connect_to_steer, find_jobs, names_as_given, require_jobs, show_json_by_job
from cronlock.cli.terminal import complain, say, show_json
from cronlock.errors import FAILED
from cronlock.machine import operator_name
from cronlock.records.history import RUNS
from cronlock.records.leases import RENEWALS_PER_LEASE
from cronlock.records.requests import WITHDRAWN, Request
from cronlock.records.run import Run
from cronlock.reports.activity import Jobs, read_activity
from cronlock.reports.names import read_named_runs
from cronlock.reports.words import MOST_NAMED, some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.stops import Stopping, may_still_run, stop, stop_request, went_silent
from cronlock.text import duration

_POLL_EVERY = 0.25


@click.command("stop")
@options.names_argument
@options.tag_option
@click.option(
    "--request",
    "request_id",
    metavar="ID",
    help="Withdraw this request of the job, and end only what it has begun.",
)
@click.option("--wait", is_flag=True, help="Return only once it has ended.")
@options.json_option
@options.with_schedule(required=False, or_last_good=True)
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    request_id: str | None,
    wait: bool,
    as_json: bool,
) -> int:
    """End a job's running copies, wherever they are.

    Each copy gets SIGTERM within a quarter of `lease` (11s), and SIGKILL after its kill_after. The next
    slot runs as usual. To prevent that, pause the job.

    \b
    Examples:
      cronlock stop sync-orders --wait
      cronlock stop refund --request 3f9a1c07b2e4
    """
    require_jobs(names, tags)

    backend = connect_to_steer(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    if request_id is None:
        stopping = stop(backend, schedule, jobs, operator_name())
    else:
        stopping = stop_request(backend, schedule, jobs, request_id, operator_name())

    if as_json:
        _show_as_json(schedule, stopping, jobs, names, tags)
    elif stopping.request:
        _show_request(stopping.request)
        _show_copies(schedule, stopping.copies)
    elif stopping.copies:
        _show_copies(schedule, stopping.copies)
    else:
        say(f"No running copy of {some_of(names_as_given(schedule, names, tags, jobs), 'or')} is known.")
    for warning in stopping.warnings:
        complain(warning)

    if not wait or not stopping.copies:
        return 0
    if not _wait_for_end(backend, schedule, stopping.copies):
        return FAILED
    ended = _read_results(backend, schedule, stopping.copies)
    _show_ends(ended, as_json, names_the_job=len(jobs) > 1 or stopping.request is not None)
    return FAILED if any(went_silent(run) for run in ended) else 0


def _show_as_json(
    schedule: Schedule, stopping: Stopping, jobs: Jobs, names: tuple[str, ...], tags: tuple[str, ...]
) -> None:
    if request := stopping.request:
        copies = [run.public() for run in stopping.copies]
        show_json({"job": request.name, "stopping": copies, "request": request.public()})
        return
    answers = {
        name: {"job": name, "stopping": [run.public() for run in stopping.copies if run.job == name]}
        for name in jobs
    }
    show_json_by_job(schedule, answers, names, tags)


def _show_request(request: Request) -> None:
    state = "is withdrawn" if request.state == WITHDRAWN else f"has ended already ({request.state})"
    say(f"The request {request.id} of {request.name} {state}.")


def _show_copies(schedule: Schedule, copies: list[Run]) -> None:
    # A runner learns of the order when it next renews what it holds.
    one_renewal = duration(schedule.lease / RENEWALS_PER_LEASE)
    if len(copies) > MOST_NAMED:
        jobs = some_of(run.job for run in copies)
        say(f"Told {len(copies):,} copies to stop within {one_renewal}: {jobs}.")
        return
    for run in copies:
        say(f"Told {run.server} to stop {run.job} (pid {run.pid}), within {one_renewal}.")


def _wait_for_end(backend: Backend, schedule: Schedule, copies: list[Run]) -> bool:
    """Returns whether the copies ended in the time that they can need. If not, it has said which are left."""
    # A dead runner's copy seems to run for a whole lease.
    patience = 1.5 * schedule.lease + max(_kill_after(schedule, run.job) for run in copies)
    deadline = time.monotonic() + patience
    while left := _jobs_still_running(backend, schedule, copies):
        if time.monotonic() > deadline:
            complain(f"still running after {duration(patience)}: {some_of(left)}. See `cronlock status`")
            return False
        time.sleep(_POLL_EVERY)
    return True


def _kill_after(schedule: Schedule, name: str) -> float:
    """The job's `kill_after`, or the default for one that this schedule lacks."""
    job = schedule.find(name) or Job({})
    return job.kill_after


def _jobs_still_running(backend: Backend, schedule: Schedule, copies: list[Run]) -> list[str]:
    run_ids = {run.run_id for run in copies}
    running = read_activity(backend, schedule, {run.job for run in copies}).running
    return sorted({run.job for run in running if run.run_id in run_ids})


def _read_results(backend: Backend, schedule: Schedule, copies: list[Run]) -> list[Run]:
    """The copies as history now has them."""
    run_ids = {run.run_id for run in copies}
    oldest_slot = min(run.slot for run in copies)
    runs = read_named_runs(backend, schedule, {run.job for run in copies}, [RUNS], slot=oldest_slot)
    return [run for run in runs if run.run_id in run_ids]


def _show_ends(ended: list[Run], as_json: bool, names_the_job: bool) -> None:
    are_many = len(ended) > MOST_NAMED
    for run in ended:
        if went_silent(run):
            complain(may_still_run(run))
        elif not as_json and not are_many:
            subject = run.job if names_the_job else "It"
            say(f"{subject} has ended on {run.server}.")
    if not as_json and are_many:
        surely_ended = [run for run in ended if not went_silent(run)]
        say(f"{len(surely_ended):,} of them have ended.")
