"""The one command that makes a slot good, ready to paste."""

from cronlock.schedule.job import Job
from cronlock.text import command_line, iso


def repair_command(job: Job, slot: int, server: str | None = None, all_items: bool = False, through: int = 0) -> str:
    """`server` is where it went wrong.

    Without `on_request`, the command must be given on a server that runs the job.
    """
    name = job.group if all_items and job.group else job.name
    if not job.on_request:
        return command_line("backfill", name, "--from", iso(slot), "--to", iso(max(slot, through)))
    where = [] if job.on_one_server else ["--server", server or "NAME"]
    when = ["--from", iso(slot), "--to", iso(through)] if through > slot else ["--at", iso(slot)]
    return command_line("retry", name, *when, *where)
