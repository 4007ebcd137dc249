"""The options that `start`, `retry` and `mark-done` share, and the job and the slots that they name."""

import time
from datetime import datetime

import click

from cronlock.cli import options
from cronlock.cli.terminal import local_time
from cronlock.errors import Invalid
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.request_queue import DEFAULT_WITHIN

server_option = click.option("--server", type=options.NAME, help="Run it on this server, and on no other.")
within_option = click.option(
    "--within",
    type=options.DURATION,
    default=DEFAULT_WITHIN,
    help="It is missed if it has not begun this long after it could. Default: 1d.",
)
wait_option = click.option(
    "--wait",
    is_flag=True,
    help="Follow it to its end, show any stored output, and end with 1 unless it succeeded.",
)
slot_option = click.option("--at", type=options.MOMENT, help="The slot, like 2026-03-24T03:00.")
from_option = click.option("--from", "first", type=options.MOMENT, help="The first of several slots.")
to_option = click.option(
    "--to",
    "last",
    type=options.LAST_MOMENT,
    help="The last slot, or a date for all of that day. Default: now.",
)


def find_one_job(schedule: Schedule, name: str) -> Job:
    """Returns one job, one item, or a job with `for_each` as a whole. Raises `Invalid` otherwise."""
    if job := schedule.find(name) or schedule.find_group(name):
        return job
    if name in schedule.problem_of:
        raise Invalid(schedule.problem_of[name])
    matches = schedule.select([name])
    if len(matches) != 1:
        raise Invalid(f"that matches {len(matches):,} jobs. Name one")
    return matches[0]


def slots_asked_for(
    schedule: Schedule, job: Job, at: datetime | None, first: datetime | None, last: datetime | None
) -> tuple[int, int] | None:
    """Returns the range that --at, or --from and --to, name. Both ends are included.

    None if the command line has none of them.
    """
    if (at and (first or last)) or (last and not first):
        raise click.UsageError("give either --at, or --from with an optional --to")
    if at:
        slot = _slot_at(schedule, job, at)
        return slot, slot
    if first:
        return _past_range(schedule, first, last)
    return None


def _slot_at(schedule: Schedule, job: Job, at: datetime) -> int:
    instant = int(options.instant_of(at, schedule.timezone))
    if instant > int(time.time()):
        raise Invalid("--at is in the future")
    timing = job.timing
    if job.has_timing and not any(timing.slots(instant, instant + 1)):
        neighbours = [*timing.latest(instant), timing.next_after(instant)]
        nearest = " and ".join(local_time(slot, timing.zone) for slot in neighbours if slot)
        raise Invalid(f"{job.name} has no slot at {local_time(instant, timing.zone)}. The nearest: {nearest}")
    return instant


def _past_range(schedule: Schedule, first: datetime, last: datetime | None) -> tuple[int, int]:
    now = int(time.time())
    start = int(options.instant_of(first, schedule.timezone))
    end = min(now, int(options.instant_of(last, schedule.timezone))) if last else now
    options.check_past_range(start, end, now)
    return start, end
