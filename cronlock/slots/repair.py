"""The one command that makes a slot good, ready to paste."""

from cronlock.schedule.job import Job
from cronlock.text import command_line, iso


def repair_command(
    job: Job, slot: int, server: str | None = None, all_items: bool = False, last: int | None = None
) -> str:
    """`server` is where it went wrong. With `last`, it takes every slot up to that one.

    Without `on_request`, the command must be given on a server that runs the job.
    """
    name = job.group if all_items and job.group else job.name
    last = last or slot
    whole_range = ["--from", iso(slot), "--to", iso(last)]
    if not job.on_request:
        return command_line("backfill", name, *whole_range)
    options = ["--at", iso(slot)] if last == slot else whole_range
    if not job.on_one_server:
        options += ["--server", server or "NAME"]
    return command_line("retry", name, *options)
