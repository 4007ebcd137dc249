import time

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, require_jobs, show_each
from cronlock.cli.terminal import complain, say
from cronlock.errors import FAILED
from cronlock.machine import operator_name
from cronlock.records.history import RUNS, read_runs
from cronlock.records.leases import RENEWALS_PER_LEASE
from cronlock.records.orders import order_stop
from cronlock.records.run import Outcome, Run
from cronlock.reports.activity import Jobs, read_activity
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import duration, listed


@click.command("stop")
@options.names_argument
@options.tag_option
@click.option("--wait", is_flag=True, help="Return only once it has ended.")
@options.json_option
@options.with_schedule(required=False)
def command(
    schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...], wait: bool, as_json: bool
) -> int:
    """End a job's running copies, wherever they are.

    Each copy gets SIGTERM within a quarter of `lease` (11s), and SIGKILL after its kill_after. The next
    slot runs as usual. To prevent that, pause the job.

    \b
    Example:
      cronlock stop sync-orders --wait
    """
    require_jobs(names, tags)
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    copies, last = read_activity(backend, jobs)
    for run in copies:
        order_stop(backend, run.run_id, operator_name())
    if as_json:
        answers = [
            {"job": name, "stopping": [run.public() for run in copies if run.job == name]} for name in jobs
        ]
        show_each(answers, names, tags, jobs)
    elif not copies:
        say(f"No running copy of {listed(jobs, 'or')} is known.")
    for name, run in last.items():
        if run.outcome == Outcome.DIED and run.seconds is None and all(copy.job != name for copy in copies):
            _warn_of_orphan(run)
    one_renewal = duration(schedule.lease / RENEWALS_PER_LEASE)
    for run in [] if as_json else copies:
        say(f"Told {run.server} to stop {run.job} (pid {run.pid}), within {one_renewal}.")
    if not wait:
        return 0
    # A dead runner's copy seems to run for a whole lease.
    patience = 1.5 * schedule.lease + max((job or Job({})).kill_after for job in jobs.values())
    if left := _still_running_after(patience, backend, jobs, copies):
        complain(f"{listed(left)} is still running after {duration(patience)}. See `cronlock status`")
        return FAILED
    return _report_ends(backend, copies, as_json, says_which=len(jobs) > 1)


def _report_ends(backend: Backend, copies: list[Run], as_json: bool, says_which: bool) -> int:
    status, ids = 0, {run.run_id for run in copies}
    for run in (
        run for run in read_runs(backend, list({run.job for run in copies}), [RUNS]) if run.run_id in ids
    ):
        if run.outcome == Outcome.DIED and run.seconds is None:
            _warn_of_orphan(run)
            status = FAILED
        elif not as_json:
            say(f"{run.job if says_which else 'It'} has ended on {run.server}.")
    return status


def _warn_of_orphan(run: Run) -> None:
    # Without a lease, or cut off from the backend, a job can outlive its runner's silence.
    complain(f"{run.job} may still be running: its runner went silent. See pid {run.pid} on {run.server}")


def _still_running_after(seconds: float, backend: Backend, jobs: Jobs, copies: list[Run]) -> set[str]:
    deadline, ids = time.monotonic() + seconds, {run.run_id for run in copies}
    while True:
        left = {run.job for run in read_activity(backend, jobs).running if run.run_id in ids}
        if not left or time.monotonic() > deadline:
            return left
        time.sleep(0.25)
