import time

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs
from cronlock.cli.terminal import complain, say, show_json
from cronlock.errors import FAILED
from cronlock.machine import operator_name
from cronlock.records.history import RUNS, read_runs
from cronlock.records.leases import RENEWALS_PER_LEASE
from cronlock.records.orders import order_stop
from cronlock.records.run import Outcome, Run
from cronlock.reports.activity import Jobs, read_activity
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import duration


@click.command("stop")
@options.name_argument
@click.option("--wait", is_flag=True, help="Return only once it has ended.")
@options.json_option
@options.with_schedule(required=False)
def command(schedule: Schedule, name: str, wait: bool, as_json: bool) -> int:
    """End a job's running copies, wherever they are.

    Within one renewal each gets SIGTERM, then SIGKILL after its kill_after. The next slot runs as usual:
    to prevent that, pause the job.

    \b
    Example:
      cronlock stop sync-orders --wait
    """
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, name)
    copies, last = read_activity(backend, jobs)
    for run in copies:
        order_stop(backend, run.run_id, operator_name())
    if as_json:
        show_json({"job": name, "stopping": [run.public() for run in copies]})
    elif not copies:
        say(f"No running copy of {name} is known.")
    if not copies and name in last and last[name].outcome == Outcome.DIED:
        _warn_of_orphan(last[name])
    one_renewal = duration(schedule.lease / RENEWALS_PER_LEASE)
    for run in [] if as_json else copies:
        say(f"Told {run.server} to stop {name} (pid {run.pid}), within {one_renewal}.")
    if not wait:
        return 0
    # A dead runner's copy seems to run for a whole lease.
    patience = 1.5 * schedule.lease + (jobs[name] or Job({})).kill_after
    if not _end_within(patience, backend, jobs, copies):
        complain(f"{name} is still running after {duration(patience)}. See `cronlock status`")
        return FAILED
    return _report_ends(backend, name, copies, as_json)


def _report_ends(backend: Backend, name: str, copies: list[Run], as_json: bool) -> int:
    status, ids = 0, {run.run_id for run in copies}
    for run in (run for run in read_runs(backend, [name], [RUNS]) if run.run_id in ids):
        if run.outcome == Outcome.DIED:
            _warn_of_orphan(run)
            status = FAILED
        elif not as_json:
            say(f"It has ended on {run.server}.")
    return status


def _warn_of_orphan(run: Run) -> None:
    # Without a lease, or cut off from the backend, a job can outlive its runner's silence.
    complain(f"{run.job} may still be running: its runner went silent. See pid {run.pid} on {run.server}")


def _end_within(seconds: float, backend: Backend, jobs: Jobs, copies: list[Run]) -> bool:
    deadline, ids = time.monotonic() + seconds, {run.run_id for run in copies}
    while any(run.run_id in ids for run in read_activity(backend, jobs).running):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.25)
    return True
