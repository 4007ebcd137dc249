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
    if not job.on_request:
        return command_line("backfill", name, "--from", iso(slot), "--to", iso(last or slot))
    where = [] if job.on_one_server else ["--server", server or "NAME"]
    which = ["--from", iso(slot), "--to", iso(last)] if last and last != slot else ["--at", iso(slot)]
    return command_line("retry", name, *which, *where)
