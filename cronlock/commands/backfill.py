import json
import math
import sys
import time
from collections import Counter
from collections.abc import Callable
from datetime import datetime

import click

from cronlock.accounts.accounts import Accounts
from cronlock.accounts.look import look, new_reading
from cronlock.accounts.pick import Picked, mark_wanted, pick_slots
from cronlock.cli import options
from cronlock.cli.fleet import connect
from cronlock.cli.progress import Progress
from cronlock.cli.terminal import complain, local_time, say
from cronlock.errors import FAILED, Invalid
from cronlock.machine import operator_name
from cronlock.records.actions import note_action
from cronlock.records.run import Outcome, Run
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.rules import due_for
from cronlock.text import command_line, count, iso, listed
from cronlock.tick.listener import Process
from cronlock.tick.plan import Clock
from cronlock.tick.runner import Runner

# A slot that ends in one of these ways is no reason to stop.
_FINE = {Outcome.SUCCEEDED, Outcome.SKIPPED_OTHER_SERVER, Outcome.SKIPPED_FILTER}
# After these, no later slot would fare better.
_HOPELESS = {Outcome.BACKEND_ERROR, Outcome.SKIPPED_LATE, Outcome.SKIPPED_PAUSED}


class _Report(Progress):
    """Puts the slot and its number before each of the backfill's own lines."""

    heading = ""

    def finished(self, run: Run) -> None:
        if self._as_json or (run.trigger != "backfill" and run.outcome != Outcome.SUCCEEDED):
            super().finished(run)
        elif run.trigger == "backfill":
            self.say(f"{self.heading}: {run.in_words()}")
        else:
            self.say(f"{run.job}, whose slot of {iso(run.slot)} was waiting: {run.in_words()}")

    def tell(self, line: str) -> None:
        self.complain(line) if self._as_json else self.say(line)


@click.command("backfill")
@options.names_argument
@options.tag_option
@click.option(
    "--from", "first", type=options.MOMENT, required=True, help="The first slot, like 2026-03-24T03:00."
)
@click.option(
    "--to",
    "last",
    type=options.LAST_MOMENT,
    help="The last slot, or a date for all of that day. Default: now.",
)
@click.option("--again", is_flag=True, help="Also run slots that have succeeded, or are too old to know.")
@click.option("--keep-going", is_flag=True, help="Go on to the next slot after a failure.")
@click.option("--dry-run", is_flag=True, help="List the slots, and run nothing.")
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    first: datetime,
    last: datetime | None,
    again: bool,
    keep_going: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Run a job's past slots that have not succeeded, on this machine.

    To have the fleet do that, use `retry`. They run oldest first, each with its own CRONLOCK_SLOT.
    It stops at the first failure; give the same command again to continue.
    Jobs that were waiting for one of these slots then run too.

    It obeys the job's filters, pauses and needs, and waits for its lease and pool. Slots from before cronlock
    first saw the job are run too, so look at --dry-run first.

    \b
    Examples:
      cronlock backfill billing --from 2026-03-24 --dry-run
      cronlock backfill billing --from 2026-03-24T03:00 --to 2026-03-26T03:00
    """
    if not (names or tags):
        raise click.UsageError("name the job whose slots should run")
    start, now = options.instant_of(first, schedule.timezone), time.time()
    end = min(now, options.instant_of(last, schedule.timezone)) if last else now
    if start > end:
        raise Invalid(f"--from is {'in the future' if start > now else 'later than --to'}")
    if not (jobs := _needs_first(schedule.select(names, tags))):
        raise Invalid("\n".join(schedule.problems))
    for job in jobs:
        if (excluded := filtered_here(job)) and not dry_run:
            raise Invalid(f"{job.name} cannot run on this server: {excluded[1]}")
    report, backend = _Report(verbose=not as_json, as_json=as_json), connect(schedule)
    accounts, by = Accounts(backend, schedule), operator_name()
    found = look(accounts, new_reading(accounts), [job.id for job in jobs]).accounts
    backfills = {job: pick_slots(backend, found[job.name], math.ceil(start), int(end), again) for job in jobs}
    # Of a job's many items, those that have nothing to run need no line each.
    idle = [job for job, each in backfills.items() if job.group and not (each.slots or each.unknown)]
    for group, number in Counter(job.group for job in idle).items():
        report.tell(f"{group}: {count(number, 'item')} with no slot to run.")
    for job in idle:
        del backfills[job]
    if dry_run:
        for job, backfill in backfills.items():
            _list(job, backfill, as_json)
        return 0

    def run_all(_: object) -> None:
        for job, backfill in backfills.items():
            if not _run(runner, job, backfill, report, keep_going):
                report.status = max(report.status, FAILED)
                if not keep_going:
                    return

    runner = Runner(
        schedule, Process(Clock(), report, Shutdown(), (sys.stderr if as_json else sys.stdout).fileno())
    )
    mark_wanted(runner.connections.accounts, backfills)
    note_action(backend, "backfill", dict.fromkeys(job.group or job.name for job in backfills), by)
    runner.agenda.start(run_all)
    runner.finish()
    return report.status


def _needs_first(jobs: list[Job]) -> list[Job]:
    from graphlib import TopologicalSorter

    by_name = {job.name: job for job in jobs}
    order = TopologicalSorter({job.name: job.needs for job in jobs}).static_order()
    return [by_name[name] for name in order if name in by_name]


def _list(job: Job, backfill: Picked, as_json: bool) -> None:
    _introduce(job, backfill, complain if as_json else say, complain)
    for slot in backfill.slots:
        if as_json:
            click.echo(json.dumps(Run(job.name, slot, Outcome.DUE, "backfill").public()))
        else:
            say(f"  {local_time(slot, job.timing.zone)}")


def _introduce(job: Job, backfill: Picked, tell: Callable[[str], None], warn: Callable[[str], None]) -> None:
    others = [(backfill.succeeded, "succeeded already"), (backfill.running, "running now")]
    rest = "".join(f", {number:,} {what}" for number, what in others if number)
    tell(f"{job.name}: {count(len(backfill.slots), 'slot')} to run{rest}.")
    if backfill.before_first_seen:
        tell(f"{count(backfill.before_first_seen, 'slot')} of those came before cronlock first saw this job.")
    if backfill.slots and job.needed_by:
        tell(f"Slots of {listed(job.needed_by)} that are still owed, and wait for these, run afterwards.")
    if unknown := backfill.unknown:
        spelt = [
            local_time(slot, job.timing.zone)
            for slot in (unknown if len(unknown) <= 5 else unknown[:: len(unknown) - 1])
        ]
        which = listed(spelt) if len(unknown) <= 5 else f"from {spelt[0]} to {spelt[1]}"
        warn(
            f"{job.name}: left out {count(len(unknown), 'slot')} whose record was dropped for its age: "
            f"{which}. They may have succeeded. To run them all the same, add --again"
        )


def _run(runner: Runner, job: Job, backfill: Picked, report: _Report, keep_going: bool) -> bool:
    _introduce(job, backfill, report.tell, report.complain)
    outcomes: Counter[str] = Counter()

    def on_wait(run: Run) -> None:
        report.tell(f"{report.heading}: {run.in_words()}")

    for number, slot in enumerate(backfill.slots, 1):
        report.heading = (
            f"[{number}/{len(backfill.slots)}] {job.name} for {local_time(slot, job.timing.zone)}"
        )
        outcome = runner.run_when_free(
            due_for(job, slot, "backfill")._replace(by=operator_name()), math.inf, on_wait
        ).outcome
        outcomes[outcome] += 1
        if outcome in _HOPELESS or (outcome not in _FINE and not keep_going):
            break
    if is_fine := outcomes.keys() <= _FINE:
        if outcomes:
            report.tell(f"{job.name}: done, {count(outcomes[Outcome.SUCCEEDED], 'slot')} succeeded.")
    else:
        left = len(backfill.slots) - sum(outcomes[outcome] for outcome in _FINE)
        report.complain(
            f"{job.name}: {count(left, 'slot')} still without a success. "
            f"To continue, give the same command again. See also `{command_line('history', job.name)}`"
        )
    return is_fine
