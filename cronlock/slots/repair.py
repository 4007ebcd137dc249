"""The one command that makes a slot good, ready to paste."""

from collections.abc import Mapping

from cronlock.schedule.job import Job
from cronlock.schedule.params import declared_by
from cronlock.text import command_line, iso


def with_command_to_run_anyway(reason: str | None, job: Job, slot: int) -> str:
    """For a slot that is held back because its period has had its run."""
    return f"{reason}. To run it anyway: {repair_command(job, slot)}"


def repair_command(
    job: Job,
    slot: int,
    server: str | None = None,
    all_items: bool = False,
    last: int | None = None,
    params: Mapping[str, str] | None = None,
) -> str:
    """`server` is where it went wrong. With `last`, it takes every slot up to that one.

    Without `on_request`, the command must be given on a server that runs the job.
    """
    param_options = _param_options(job, params or {})
    # One item's parameters are not those of the others.
    name = job.group if all_items and job.group and not param_options else job.name
    last = last or slot
    whole_range = ["--from", iso(slot), "--to", iso(last)]
    if not job.on_request:
        return command_line("backfill", name, *whole_range)
    options = ["--at", iso(slot)] if last == slot else whole_range
    if not job.on_one_server:
        options += ["--server", server or "NAME"]
    return command_line("retry", name, *options, *param_options)


def start_command(job: Job, params: Mapping[str, str]) -> str:
    """The one that asks for an extra run again."""
    return command_line("start", job.name, *_param_options(job, params))


def _param_options(job: Job, params: Mapping[str, str]) -> list[str]:
    """Without the defaults, which as -p would also reach the job's dependants."""
    options = []
    for name, value in declared_by(job, params).items():
        if value != job.params[name].default:
            options += ["-p", f"{name}={value}"]
    return options
