"""`cronlock retry`: asks the fleet to run slots again."""

from collections.abc import Iterable
from datetime import datetime
from itertools import groupby

import click

from cronlock.cli import options, request_options
from cronlock.cli.fleet import connect_to_steer
from cronlock.cli.follow_request import report_request
from cronlock.cli.silent_runs import wait_unless_down
from cronlock.cli.terminal import complain, local_time, say, show_json
from cronlock.errors import FAILED
from cronlock.machine import operator_name
from cronlock.records.requests import RetryRequest
from cronlock.records.run import Outcome, Run
from cronlock.reports.words import params_in_words
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.retries import LeftOut, RetryPlan, plan_retry
from cronlock.steering.risks import storing_risks
from cronlock.steering.silent_runs import copies_in_the_way
from cronlock.steering.submit_retry import submit_retry
from cronlock.text import count, listed

_MOST_ITEMS_NAMED = 5


@click.command("retry")
@click.argument("name")
@request_options.slot_option
@request_options.from_option
@request_options.to_option
@click.option(
    "--again", is_flag=True, help="Also run slots that have succeeded, and the jobs that need them."
)
@options.params_option
@request_options.yes_option
@click.option("--dry-run", is_flag=True, help="List all the slots, and ask for nothing.")
@request_options.server_option
@request_options.within_option
@request_options.wait_option
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    name: str,
    at: datetime | None,
    first: datetime | None,
    last: datetime | None,
    again: bool,
    params: dict[str, str],
    yes: bool,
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

    A slot gets the parameters of its last run. -p changes them, also for the jobs that follow and declare
    them. A second retry of the same slots returns the first request.

    It asks before a range takes slots from before cronlock first saw the job. A slot that needs another job,
    which has not succeeded either, is named and left out. If a run has gone silent and may still be running,
    the retry waits until it is known to have ended.

    \b
    Examples:
      cronlock retry billing --wait
      cronlock retry extract --from 2026-03-16 --to 2026-03-22 --again --dry-run
    """
    job = request_options.find_one_job(schedule, name)
    backend = connect_to_steer(schedule)
    between = request_options.slots_asked_for(schedule, job, at, first, last)

    retry = plan_retry(backend, schedule, job, between, again, server, params)
    if dry_run or not (retry.slots or retry.same_request):
        _show_plan(retry, dry_run, as_json)
        return FAILED if retry.left_out and not retry.slots else 0
    if retry.slots:
        _show_plan(retry, dry_run, as_json)
    else:
        _warn_of_left_out(each for each in retry.left_out if each.is_tried)
    if retry.slots and between and not yes:
        request_options.confirm_early_slots(retry.picked.values(), between)

    risks = storing_risks(backend, "request")
    request, is_new = submit_retry(backend, schedule, retry, operator_name(), within)
    if not as_json:
        say(f"Request {request.id}: {_request_in_words(request, is_new)}.")
    wait_unless_down(backend, copies_in_the_way(backend, schedule, _wanted(retry), server), yes)
    status = report_request(backend, schedule, request, risks, wait=wait, as_json=as_json)
    return FAILED if request.has_ended and request.state != Outcome.SUCCEEDED else status


def _wanted(retry: RetryPlan) -> list[tuple[Job, int]]:
    """With the slots that an earlier request has already, so that a second retry with --yes frees those."""
    return [*retry.slots, *((each.job, each.slot) for each in retry.left_out if not each.is_tried)]


def _request_in_words(request: RetryRequest, is_new: bool) -> str:
    slots = count(request.slots, "slot")
    if is_new and not request.has_ended:
        return f"{slots}, from the next tick on"
    return f"{slots}. {request.by} has asked for it already, and its state is {request.state}"


def _show_plan(retry: RetryPlan, dry_run: bool, as_json: bool) -> None:
    if not retry.slots:
        tell = complain if as_json else say
        tell(f"{retry.job.name}: nothing to run. {_why_nothing(retry)}")
    elif not as_json:
        lines = _line_for_each_slot(retry.slots) if dry_run else _line_for_each_job(retry.slots)
        for line in [*lines, *_lines_for_params(retry)]:
            say(line)
    _warn_of_left_out(retry.left_out)
    _warn_of_old_slots(retry)

    if as_json and dry_run:
        show_json([Run(job.name, slot, Outcome.DUE, "retry").public() for job, slot in retry.slots])
    elif as_json and not retry.slots:
        # In the place of the request, since none is made.
        show_json(None)


def _why_nothing(retry: RetryPlan) -> str:
    picked = retry.picked.values()
    if not picked:
        return "No slot has failed, died or been missed. Name one with --at, or use `start`."
    if any(each.running for each in picked):
        return "It is running now."
    if retry.left_out or any(each.unknown for each in picked):
        return "All of it was left out."
    if any(each.succeeded for each in picked):
        return "It has succeeded already. To run it all the same, add --again."
    return "It has no slot in that time."


def _warn_of_left_out(slots: Iterable[LeftOut]) -> None:
    for why, left_out in groupby(slots, key=lambda each: each.why):
        for line in _line_for_each_job((each.job, each.slot) for each in left_out):
            complain(f"left out {line}: {why}")


def _warn_of_old_slots(retry: RetryPlan) -> None:
    if early := sum(picked.before_first_seen for picked in retry.picked.values()):
        complain(f"warning: {count(early, 'slot')} came before cronlock first saw the job, and may have run")

    too_old = [(job, slot) for job, picked in retry.picked.items() for slot in picked.unknown]
    why = "too old to know whether they succeeded. To run them all the same, add --again"
    for line in _line_for_each_job(too_old):
        complain(f"left out {line}: {why}")


def _lines_for_params(retry: RetryPlan) -> list[str]:
    slots_by_words: dict[str, list[tuple[Job, int]]] = {}
    for job, picked in retry.to_mark.items():
        for slot, params in picked.params.items():
            slots_by_words.setdefault(params_in_words(params), []).append((job, slot))
    return [
        f"With {words}: {line}"
        for words, slots in slots_by_words.items()
        for line in _line_for_each_job(slots)
    ]


def _line_for_each_slot(slots: Iterable[tuple[Job, int]]) -> list[str]:
    return [f"{job.name} for {local_time(slot, job.timing.zone)}" for job, slot in slots]


def _line_for_each_job(slots: Iterable[tuple[Job, int]]) -> list[str]:
    """The items of a job with `for_each` share a line."""
    by_name: dict[str, list[tuple[Job, int]]] = {}
    for job, slot in slots:
        by_name.setdefault(job.group or job.name, []).append((job, slot))
    return [f"{name}{_items_in_words(own)} for {_times_in_words(own)}" for name, own in by_name.items()]


def _items_in_words(slots: list[tuple[Job, int]]) -> str:
    items = list(dict.fromkeys(job.item for job, _ in slots if job.item))
    if not items:
        return ""
    named = items[:_MOST_ITEMS_NAMED]
    if len(items) > len(named):
        named.append(f"{len(items) - len(named):,} more")
    return f" ({listed(named)})"


def _times_in_words(slots: list[tuple[Job, int]]) -> str:
    job, _ = slots[0]
    times = {slot for _, slot in slots}
    first = local_time(min(times), job.timing.zone)
    last = local_time(max(times), job.timing.zone)
    if len(times) == 1:
        return first
    return f"{count(len(times), 'slot')}, from {first} to {last}"
