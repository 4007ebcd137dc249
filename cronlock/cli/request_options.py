"""The options of `start`, `retry`, `backfill` and `mark-done`, and the job and slots that they name."""

import time
from collections.abc import Iterable
from datetime import datetime

import click

from cronlock.cli import options
from cronlock.cli.slot_option import instant_for
from cronlock.cli.terminal import is_confirmed, local_time
from cronlock.errors import Invalid
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.pick_slots import Picked
from cronlock.steering.request_queue import DEFAULT_WITHIN
from cronlock.text import count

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
slot_option = click.option(
    "--at", type=options.MOMENT, help="The slot, like 2026-03-24T03:00, or a date for that day's."
)
from_option = click.option("--from", "first", type=options.MOMENT, help="The first of several slots.")
to_option = click.option(
    "--to",
    "last",
    type=options.LAST_MOMENT,
    help="The last slot, or a date for all of that day. Default: now.",
)
yes_option = click.option(
    "-y",
    "--yes",
    is_flag=True,
    help="Take slots from before cronlock first saw the job, and say that a silent run's server is down.",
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
    schedule: Schedule,
    job: Job,
    at: datetime | None,
    first: datetime | None,
    last: datetime | None,
    *,
    may_be_to_come: bool = False,
) -> tuple[int, int] | None:
    """Returns the range that --at, or --from and --to, name. Both ends are included.

    None if the command line has none of them.
    """
    if (at and (first or last)) or (last and not first):
        raise click.UsageError("give either --at, or --from with an optional --to")
    if at:
        slot = _slot_at(schedule, job, at)
        if slot > time.time() and not may_be_to_come:
            raise Invalid(f"--at is in the future: {local_time(slot, job.timing.zone)}")
        return slot, slot
    if not first:
        return None
    if may_be_to_come and options.instant_of(first, schedule.timezone) > time.time():
        return _coming_range(schedule, first, last)
    return _past_range(schedule, first, last)


def confirm_early_slots(picked: Iterable[Picked], between: tuple[int, int]) -> None:
    """Asks before a range runs slots from before the job's record. Raises `Invalid` without a yes."""
    first, last = between
    early = sum(each.before_first_seen for each in picked)
    if not early or first == last:
        return
    if not is_confirmed(f"Run {count(early, 'slot')} from before cronlock first saw the job too?"):
        raise Invalid("nothing was run. Give a later --from, or add --yes to run those slots too")


def _slot_at(schedule: Schedule, job: Job, at: datetime) -> int:
    instant = int(instant_for(job, at, schedule.timezone))
    timing = job.timing
    if job.has_timing and not any(timing.slots(instant, instant + 1)):
        neighbours = [*timing.latest(instant), timing.next_after(instant)]
        nearest = " and ".join(local_time(slot, timing.zone) for slot in neighbours if slot)
        raise Invalid(f"{job.name} has no slot at {local_time(instant, timing.zone)}. The nearest: {nearest}")
    return instant


def _coming_range(schedule: Schedule, first: datetime, last: datetime | None) -> tuple[int, int]:
    if not last:
        raise Invalid("--from is in the future, so give --to as well")
    start = int(options.instant_of(first, schedule.timezone))
    end = int(options.instant_of(last, schedule.timezone))
    if start > end:
        raise Invalid("--from is later than --to")
    return start, end


def _past_range(schedule: Schedule, first: datetime, last: datetime | None) -> tuple[int, int]:
    now = int(time.time())
    start = int(options.instant_of(first, schedule.timezone))
    end = min(now, int(options.instant_of(last, schedule.timezone))) if last else now
    options.check_past_range(start, end, now)
    return start, end
