"""`cronlock start`: asks the fleet for one extra run."""

import time
from datetime import datetime

import click

from cronlock.cli import options, request_options
from cronlock.cli.fleet import connect_to_steer
from cronlock.cli.follow_request import report_request
from cronlock.cli.silent_runs import wait_unless_down
from cronlock.cli.terminal import complain, local_time, say
from cronlock.errors import Invalid
from cronlock.machine import operator_name
from cronlock.records.requests import Request
from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.request_queue import start
from cronlock.steering.risks import storing_risks
from cronlock.steering.silent_runs import copies_in_the_way
from cronlock.text import quoted


@click.command("start")
@click.argument("name")
@options.params_option
@click.option("--at", type=options.MOMENT, help="Run it at this time, like 2026-03-27T14:05.")
@click.option("--in", "seconds", type=options.DURATION, help="Run it after this long, like 2h.")
@click.option(
    "--key",
    metavar="TEXT",
    help="Make the command safe to repeat. With the same key it returns the first request, until a week "
    "after that has ended.",
)
@click.option(
    "-y",
    "--yes",
    is_flag=True,
    help="Say that the server of a silent run is down, and do not wait for that run.",
)
@request_options.server_option
@request_options.within_option
@request_options.wait_option
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    name: str,
    params: dict[str, str],
    at: datetime | None,
    seconds: float | None,
    key: str | None,
    yes: bool,
    server: str | None,
    within: float,
    wait: bool,
    as_json: bool,
) -> int:
    """Ask the fleet for one extra run of a job, now or later.

    The job needs `on_request: true` or `params`. One server starts it at its next tick, and nothing runs on
    this machine. It waits for pauses, the lease and the pool. It is no slot of the schedule, so it ignores
    `needs` and makes no failed slot good: for that, use `retry`. At most 1,000 requests may wait.

    \b
    Examples:
      cronlock start weekly-report --wait
      cronlock start refund -p ORDER=123 --at 2026-03-27T14:05 --key refund-123
    """
    if at and seconds:
        raise click.UsageError("give either --at or --in")
    if key == "":
        raise click.UsageError("--key is empty")
    job = _job_to_start(schedule, name)

    backend = connect_to_steer(schedule)
    now = time.time()
    due_at = options.instant_of(at, schedule.timezone) if at else now + (seconds or 0)
    risks = storing_risks(backend, "request")
    request = start(backend, job, operator_name(), params, due_at, within=within, server=server, key=key)

    if not as_json:
        say(f"Request {request.id}: {job.name} {_state_in_words(schedule, request, now)}.")
    if at and due_at < now - 60:
        complain("warning: --at is in the past, so it starts at once, with that time in CRONLOCK_SLOT")
    if yes or request.at <= now:
        wait_unless_down(backend, copies_in_the_way(backend, schedule, [(job, None)], server), yes)
    return report_request(backend, schedule, request, risks, wait=wait, as_json=as_json)


def _job_to_start(schedule: Schedule, name: str) -> Job:
    job = request_options.find_one_job(schedule, name)
    if job.is_group:
        example = next(iter(job.runs_as), job)
        raise Invalid(f"{quoted(name)} has 'for_each'. Name one of its items, like {example.name}")
    return job


def _state_in_words(schedule: Schedule, request: Request, now: float) -> str:
    if request.state != Outcome.WAITING:
        return f"is known already, and its state is {request.state}"
    if request.at > now:
        return f"will start at {local_time(request.at, schedule.timezone)}"
    return "will start at the next tick"
