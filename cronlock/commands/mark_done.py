"""`cronlock mark-done`: lets slots count as successes."""

from datetime import datetime

import click

from cronlock.cli import options, request_options
from cronlock.cli.fleet import connect_to_steer, show_warnings
from cronlock.cli.terminal import say, show_json
from cronlock.machine import operator_name
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.dismiss import dismiss_requests
from cronlock.steering.mark_done import mark_done
from cronlock.steering.pick_slots import Picked
from cronlock.text import count, iso

_LONGEST_REASON = 500


@click.command("mark-done")
@click.argument("name")
@request_options.slot_option
@request_options.from_option
@request_options.to_option
@click.option(
    "--request",
    "request_id",
    metavar="ID",
    help="Dismiss this request that went wrong, or `all` of the job's.",
)
@click.option("--reason", metavar="TEXT", help="Shown by `history` and `why`.")
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    name: str,
    at: datetime | None,
    first: datetime | None,
    last: datetime | None,
    request_id: str | None,
    reason: str | None,
    as_json: bool,
) -> None:
    """Let a slot count as a success, without running it.

    This is for work that was done by hand, or is given up. Jobs that are still waiting for the slot then run,
    but it reopens no window that has closed. It refuses a slot that is running.

    A slot that is still to come then does not run. A range that begins in the past ends now at the latest.

    \b
    Examples:
      cronlock mark-done billing --at 2026-03-24T03:00 --reason "billed by hand"
      cronlock mark-done billing --from 2026-01-01
      cronlock mark-done refund --request 3f9a1c07b2e4
    """
    options.check_reason(reason, _LONGEST_REASON)
    job = request_options.find_one_job(schedule, name)
    if request_id is not None:
        if at or first or last:
            raise click.UsageError("give either --request, or --at or --from")
        _dismiss(schedule, job, request_id, reason, as_json)
        return
    between = request_options.slots_asked_for(schedule, job, at, first, last, may_be_to_come=True)
    if not between:
        raise click.UsageError("say which slot, with --at or --from, or which --request")

    marked, warnings = mark_done(
        connect_to_steer(schedule), schedule, list(job.runs_as), *between, operator_name(), reason
    )

    show_warnings(warnings, schedule)
    if as_json:
        show_json([{"job": item.name, "slot": iso(slot)} for item in marked for slot in marked[item].slots])
    else:
        say(_summary(job, marked))


def _dismiss(schedule: Schedule, job: Job, request_id: str, reason: str | None, as_json: bool) -> None:
    backend = connect_to_steer(schedule)
    names, warnings = dismiss_requests(backend, schedule, job.runs_as, request_id, operator_name(), reason)
    show_warnings(warnings, schedule)
    if as_json:
        show_json([{"job": name, "request": each} for each, name in names.items()])
    else:
        say(f"{job.name}: dismissed {count(len(names), 'request')}.")


def _summary(job: Job, marked: dict[Job, Picked]) -> str:
    newly_done = sum(len(picked.slots) for picked in marked.values())
    already_done = sum(picked.succeeded for picked in marked.values())
    summary = f"{job.name}: marked {count(newly_done, 'slot')} as done."
    if already_done:
        summary += f" {already_done:,} had succeeded already."
    return summary
