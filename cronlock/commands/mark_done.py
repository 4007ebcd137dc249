from datetime import datetime

import click

from cronlock.cli import options, requests
from cronlock.cli.fleet import connect
from cronlock.cli.terminal import say, show_json
from cronlock.machine import operator_name
from cronlock.schedule.settings import Schedule
from cronlock.steering.repairs import mark_done
from cronlock.text import count, iso

_LONGEST_REASON = 500


@click.command("mark-done")
@click.argument("name")
@requests.slot_option
@requests.from_option
@requests.to_option
@click.option("--reason", metavar="TEXT", help="Shown by `history` and `why`.")
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    name: str,
    at: datetime | None,
    first: datetime | None,
    last: datetime | None,
    reason: str | None,
    as_json: bool,
) -> None:
    """Let a slot count as a success, without running it.

    This is for work that was done by hand, or is given up. Jobs that are still waiting for the slot then run,
    but it reopens no window that has closed. It refuses a slot that is running.

    \b
    Examples:
      cronlock mark-done billing --at 2026-03-24T03:00 --reason "billed by hand"
      cronlock mark-done billing --from 2026-01-01
    """
    if reason and len(reason) > _LONGEST_REASON:
        raise click.UsageError(f"--reason takes at most {_LONGEST_REASON} characters")
    job = requests.written_job(schedule, name)
    if not (between := requests.slots_asked_for(schedule, job, at, first, last)):
        raise click.UsageError("say which slot, with --at or --from")
    picked = mark_done(connect(schedule), schedule, list(job.runs_as), *between, operator_name(), reason)
    if as_json:
        show_json([{"job": each.name, "slot": iso(slot)} for each in picked for slot in picked[each].slots])
        return
    done, already = (
        sum(len(each.slots) for each in picked.values()),
        sum(each.succeeded for each in picked.values()),
    )
    say(
        f"{job.name}: marked {count(done, 'slot')} as done."
        + f" {already:,} had succeeded already." * bool(already)
    )
