import json
import math
import sys
import time
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import partial
from shlex import quote

import click

from cronlock.accounts.accounts import Accounts
from cronlock.cli import options
from cronlock.cli.fleet import connect
from cronlock.cli.progress import Progress
from cronlock.cli.terminal import complain, local_time, say
from cronlock.errors import FAILED, Invalid
from cronlock.records.run import Outcome, Run
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import count, iso, listed
from cronlock.tick.backfill import Backfill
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
    """Run a job's past slots that have not succeeded.

    They run here, oldest first, each with its own CRONLOCK_SLOT. It stops at the first failure; give the
    same command again to continue. Jobs that were waiting for one of these slots then run too.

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
    plan = partial(Backfill, Accounts(backend, schedule), first=math.ceil(start), last=int(end), again=again)
    backfills = {job: plan(job) for job in jobs}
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
    for backfill in backfills.values():
        backfill.enlist(runner.connections.accounts)
    runner.agenda.start(run_all)
    runner.finish()
    return report.status


def _needs_first(jobs: list[Job]) -> list[Job]:
    from graphlib import TopologicalSorter

    by_name = {job.name: job for job in jobs}
    order = TopologicalSorter({job.name: job.needs for job in jobs}).static_order()
    return [by_name[name] for name in order if name in by_name]


def _list(job: Job, backfill: Backfill, as_json: bool) -> None:
    _introduce(job, backfill, complain if as_json else say, complain)
    for slot in backfill.slots:
        if as_json:
            click.echo(json.dumps(Run(job.name, slot, Outcome.DUE, "backfill").public()))
        else:
            say(f"  {local_time(slot, job.timing.zone)}")


def _introduce(
    job: Job, backfill: Backfill, tell: Callable[[str], None], warn: Callable[[str], None]
) -> None:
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


def _run(runner: Runner, job: Job, backfill: Backfill, report: _Report, keep_going: bool) -> bool:
    _introduce(job, backfill, report.tell, report.complain)
    outcomes: Counter[str] = Counter()

    def on_wait(run: Run) -> None:
        report.tell(f"{report.heading}: {run.in_words()}")

    for number, slot in enumerate(backfill.slots, 1):
        report.heading = (
            f"[{number}/{len(backfill.slots)}] {job.name} for {local_time(slot, job.timing.zone)}"
        )
        outcome = runner.run_when_free(backfill.due(slot), math.inf, on_wait).outcome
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
            f"To continue, give the same command again. See also `cronlock history {quote(job.name)}`"
        )
    return is_fine
