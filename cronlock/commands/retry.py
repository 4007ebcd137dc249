from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import groupby

import click

from cronlock.cli import options, requests
from cronlock.cli.fleet import connect
from cronlock.cli.terminal import complain, local_time, say, show_json
from cronlock.errors import FAILED
from cronlock.machine import operator_name
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.repairs import Retry, plan_retry, submit_retry
from cronlock.steering.risks import storing_risks
from cronlock.text import count, listed

_SHOWN = 5


@click.command("retry")
@click.argument("name")
@requests.slot_option
@requests.from_option
@requests.to_option
@click.option(
    "--again", is_flag=True, help="Also run slots that have succeeded, and the jobs that need them."
)
@click.option("--dry-run", is_flag=True, help="List all the slots, and ask for nothing.")
@requests.server_option
@requests.within_option
@requests.wait_option
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    name: str,
    at: datetime | None,
    first: datetime | None,
    last: datetime | None,
    again: bool,
    dry_run: bool,
    server: str | None,
    within: float,
    wait: bool,
    as_json: bool,
) -> int:
    """Ask the fleet to make a slot good, and then run what was waiting for it.

    Without a time, it takes the job's latest slot that failed, died or was missed. Slots that have succeeded
    are left alone. The job needs `on_request: true`, and nothing runs on this machine. The jobs that follow
    run for their own slots, each on a server that may run it, even if their windows have closed. A job that
    runs on every server needs --server.

    A range also takes the slots from before cronlock first saw the job, with a warning. A slot that needs
    another job, which has not succeeded either, is named and left out.

    \b
    Examples:
      cronlock retry billing --wait
      cronlock retry extract --from 2026-03-16 --to 2026-03-22 --again --dry-run
    """
    job, backend = requests.written_job(schedule, name), connect(schedule)
    retry = plan_retry(
        backend, schedule, job, requests.slots_asked_for(schedule, job, at, first, last), again, server
    )
    tell = complain if as_json else say
    if not retry.slots:
        tell(f"{job.name}: nothing to run. {_why_nothing(retry)}")
    elif not as_json:
        _list(retry.slots, say, in_full=dry_run)
    _list_left_out(retry)
    if dry_run or not retry.slots:
        if as_json:
            show_json(
                [Run(job.name, slot, Outcome.DUE, "retry").public() for job, slot in retry.slots]
                if dry_run
                else None
            )
        return FAILED if retry.left_out and not retry.slots else 0
    risks = storing_risks(backend, "request")
    request = submit_retry(backend, schedule, retry, operator_name(), within)
    if not as_json:
        say(f"Request {request.id}: {count(len(retry.slots), 'slot')}, from the next tick on.")
    request, status = requests.acknowledge(backend, schedule, request, risks, wait, as_json)
    if as_json:
        show_json(request.public())
    return status


def _why_nothing(retry: Retry) -> str:
    picked = retry.picked.values()
    if not picked:
        return "No slot has failed, died or been missed. Name one with --at, or use `start`."
    if any(each.running for each in picked):
        return "It is running now."
    if retry.left_out or any(each.unknown for each in picked):
        return "All of it was left out."
    return (
        "It has succeeded already. To run it all the same, add --again."
        if any(each.succeeded for each in picked)
        else "It has no slot in that time."
    )


def _list(slots: Iterable[tuple[Job, int]], tell: Callable[[str], None], in_full: bool) -> None:
    by_job: dict[str, list[tuple[Job, int]]] = {}
    for job, slot in slots:
        by_job.setdefault(job.name if in_full else job.group or job.name, []).append((job, slot))
    for name, own in by_job.items():
        times = [local_time(slot, own[0][0].timing.zone) for slot in sorted({slot for _, slot in own})]
        items = list(dict.fromkeys(job.item for job, _ in own if job.item and not in_full))
        which = (
            f" ({listed([*items[:_SHOWN], *[f'{len(items) - _SHOWN:,} more'] * bool(items[_SHOWN:])])})"
            if items
            else ""
        )
        for words in (
            times
            if in_full or len(times) == 1
            else [f"{count(len(times), 'slot')}, from {times[0]} to {times[-1]}"]
        ):
            tell(f"{name}{which} for {words}")


def _list_left_out(retry: Retry) -> None:
    for why, same in groupby(retry.left_out, key=lambda each: each.why):
        _list([each[:2] for each in same], lambda line: complain(f"left out {line}: {why}"), in_full=False)  # noqa: B023
    if early := sum(each.before_first_seen for each in retry.picked.values()):
        complain(f"warning: {count(early, 'slot')} came before cronlock first saw the job, and may have run")
    dropped = [(job, slot) for job, each in retry.picked.items() for slot in each.unknown]
    why = "too old to know whether they succeeded. To run them all the same, add --again"
    _list(dropped, lambda line: complain(f"left out {line}: {why}"), in_full=False)
