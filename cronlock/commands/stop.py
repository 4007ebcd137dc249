import time

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, names_as_given, require_jobs, show_json_by_job
from cronlock.cli.terminal import complain, say, show_json
from cronlock.errors import FAILED
from cronlock.machine import operator_name
from cronlock.records.history import RUNS
from cronlock.records.leases import RENEWALS_PER_LEASE
from cronlock.records.requests import WITHDRAWN
from cronlock.records.run import Run
from cronlock.reports.activity import read_activity
from cronlock.reports.names import read_named_runs
from cronlock.reports.words import MOST_NAMED, some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.stops import may_still_run, stop, stop_request, went_silent
from cronlock.text import duration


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
@options.with_schedule(required=False)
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
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    by = operator_name()
    copies, warnings, request = (
        stop(backend, schedule, jobs, by)
        if request_id is None
        else stop_request(backend, schedule, jobs, request_id, by)
    )
    one_renewal = duration(schedule.lease / RENEWALS_PER_LEASE)
    if request and not as_json:
        how = "is withdrawn" if request.state == WITHDRAWN else f"has ended already ({request.state})"
        say(f"The request {request.id} of {request.name} {how}.")
    if request and as_json:
        show_json(
            {"job": request.name, "stopping": [run.public() for run in copies], "request": request.public()}
        )
    elif as_json:
        answers = {
            name: {"job": name, "stopping": [run.public() for run in copies if run.job == name]}
            for name in jobs
        }
        show_json_by_job(schedule, answers, names, tags)
    elif not copies and not request:
        say(f"No running copy of {some_of(names_as_given(schedule, names, tags, jobs), 'or')} is known.")
    elif len(copies) > MOST_NAMED:
        say(
            f"Told {len(copies):,} copies to stop within {one_renewal}: {some_of(run.job for run in copies)}."
        )
    else:
        for run in copies:
            say(f"Told {run.server} to stop {run.job} (pid {run.pid}), within {one_renewal}.")
    for warning in warnings:
        complain(warning)
    if not wait or not copies:
        return 0
    # A dead runner's copy seems to run for a whole lease.
    patience = 1.5 * schedule.lease + max((schedule.find(run.job) or Job({})).kill_after for run in copies)
    if left := _still_running_after(patience, backend, schedule, copies):
        complain(f"still running after {duration(patience)}: {some_of(sorted(left))}. See `cronlock status`")
        return FAILED
    return _report_ends(backend, schedule, copies, as_json, says_which=len(jobs) > 1 or bool(request))


def _report_ends(
    backend: Backend, schedule: Schedule, copies: list[Run], as_json: bool, says_which: bool
) -> int:
    ids, oldest = {run.run_id for run in copies}, min(run.slot for run in copies)
    runs = read_named_runs(backend, schedule, {run.job for run in copies}, [RUNS], slot=oldest)
    ended = [run for run in runs if run.run_id in ids]
    silent = list(filter(went_silent, ended))
    for run in ended:
        if went_silent(run):
            complain(may_still_run(run))
        elif not as_json and len(ended) <= MOST_NAMED:
            say(f"{run.job if says_which else 'It'} has ended on {run.server}.")
    if not as_json and len(ended) > MOST_NAMED:
        say(f"{len(ended) - len(silent):,} of them have ended.")
    return FAILED if silent else 0


def _still_running_after(seconds: float, backend: Backend, schedule: Schedule, copies: list[Run]) -> set[str]:
    deadline, ids = time.monotonic() + seconds, {run.run_id for run in copies}
    while True:
        running = read_activity(backend, schedule, {run.job for run in copies}).running
        left = {run.job for run in running if run.run_id in ids}
        if not left or time.monotonic() > deadline:
            return left
        time.sleep(0.25)
