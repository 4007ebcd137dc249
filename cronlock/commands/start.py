import time
from datetime import datetime

import click

from cronlock.cli import options, requests
from cronlock.cli.fleet import connect
from cronlock.cli.terminal import complain, local_time, say, show_json
from cronlock.errors import Invalid
from cronlock.machine import operator_name
from cronlock.schedule.settings import Schedule
from cronlock.steering.requests import start
from cronlock.steering.risks import storing_risks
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
@requests.server_option
@requests.within_option
@requests.wait_option
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    name: str,
    params: dict[str, str],
    at: datetime | None,
    seconds: float | None,
    key: str | None,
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
    if (job := requests.written_job(schedule, name)).is_group:
        raise Invalid(
            f"{quoted(name)} has 'for_each'. Name one of its items, like {next(iter(job.runs_as), job).name}"
        )
    backend, now = connect(schedule), time.time()
    when = options.instant_of(at, schedule.timezone) if at else now + (seconds or 0)
    risks = storing_risks(backend, "request")
    request = start(backend, job, operator_name(), params, when, within=within, server=server, key=key)
    if not as_json:
        time_words = (
            f"at {local_time(request.at, schedule.timezone)}" if request.at > now else "at the next tick"
        )
        state = (
            f"will start {time_words}"
            if request.state == "waiting"
            else f"is known already, and its state is {request.state}"
        )
        say(f"Request {request.id}: {job.name} {state}.")
    if at and when < now - 60:
        complain("warning: --at is in the past, so it starts at once, with that time in CRONLOCK_SLOT")
    request, status = requests.acknowledge(backend, schedule, request, risks, wait, as_json)
    if as_json:
        show_json(request.public())
    return status
