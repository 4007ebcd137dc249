"""`cronlock backfill`: runs past slots on this machine."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from graphlib import TopologicalSorter

import click

from cronlock.cli import options, request_options
from cronlock.cli.fleet import connect, show_warnings
from cronlock.cli.progress import Progress, jobs_stdout
from cronlock.cli.silent_runs import confirm_down
from cronlock.cli.terminal import complain, local_time, say
from cronlock.errors import FAILED, Invalid
from cronlock.machine import operator_name, server_name
from cronlock.processes.shutdown import Shutdown
from cronlock.records.requests import read_open_entries
from cronlock.records.run import Outcome, Run
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Backfill
from cronlock.slots.record import SlotRecord
from cronlock.steering.actions import record_action
from cronlock.steering.last_params import params_by_slot
from cronlock.steering.marks import EarlierRetries, clear_ended, held_by, mark_slots, read_earlier_retries
from cronlock.steering.pick_slots import Picked, pick_slots
from cronlock.steering.silent_runs import copies_in_the_way
from cronlock.text import command_line, count, iso, listed
from cronlock.tick.listener import Process
from cronlock.tick.plan import Clock
from cronlock.tick.runner import Runner
from cronlock.tracking.refresh import preview
from cronlock.tracking.slot_records import SlotRecords

# A slot that ends in one of these ways is no reason to stop.
_FINE = {Outcome.SUCCEEDED, Outcome.SKIPPED_OTHER_SERVER, Outcome.SKIPPED_FILTER}
# After these, no later slot would fare better.
_HOPELESS = {Outcome.BACKEND_ERROR, Outcome.SKIPPED_LATE, Outcome.SKIPPED_PAUSED}
_MOST_SLOTS_NAMED = 5


class _BackfillProgress(Progress):
    """Puts the slot and its number before each of the backfill's own lines."""

    heading = ""

    def finished(self, run: Run) -> None:
        if self._as_json:
            super().finished(run)
        elif run.trigger == "backfill":
            self.tell_of_slot(run)
        elif run.outcome == Outcome.SUCCEEDED:
            self.say(f"{run.job}, whose slot of {iso(run.slot)} was waiting: {run.in_words()}")
        else:
            super().finished(run)

    def tell_of_slot(self, run: Run) -> None:
        self.tell(f"{self.heading}: {run.in_words()}")

    def tell(self, line: str) -> None:
        """Prints a line for people, on stderr if stdout is for JSON."""
        if self._as_json:
            self.complain(line)
        else:
            self.say(line)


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
@request_options.yes_option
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
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Run a job's past slots that have not succeeded, on this machine.

    To have the fleet do that, use `retry`. They run oldest first, each with its own CRONLOCK_SLOT.
    It stops at the first failure; give the same command again to continue.
    Jobs that were waiting for one of these slots then run too.

    It obeys the job's filters, pauses and needs, and waits for its lease and pool. A slot gets the
    parameters of its last run. It asks before it runs slots from before cronlock first saw the job, and
    if a run has gone silent and may still be running.

    \b
    Examples:
      cronlock backfill billing --from 2026-03-24 --dry-run
      cronlock backfill billing --from 2026-03-24T03:00 --to 2026-03-26T03:00
    """
    if not (names or tags):
        raise click.UsageError("name the job whose slots should run")
    start, end = _range_asked_for(schedule, first, last)
    jobs = _jobs_asked_for(schedule, names, tags)
    if not dry_run:
        _check_they_can_run_here(jobs)

    progress = _BackfillProgress(verbose=not as_json, as_json=as_json)
    backend = connect(schedule)
    records = SlotRecords(backend, schedule)
    plan, earlier = _pick_slots(records, jobs, start, end, again, progress)
    plan = _without_idle_items(plan, progress)

    if dry_run:
        for job, picked in plan.items():
            _list_slots(job, picked, as_json)
        return 0
    if not yes:
        request_options.confirm_early_slots(plan.values(), (start, end))
    wanted = [(job, slot) for job, picked in plan.items() for slot in picked.slots]
    if not confirm_down(backend, copies_in_the_way(backend, schedule, wanted, server_name()), yes):
        raise Invalid("nothing was run. Wait for that run's result, or add --yes if its server is down")

    clear_ended(records, earlier, plan)
    runner = Runner(schedule, Process(Clock(), progress, Shutdown(), jobs_stdout(as_json)))
    marked = mark_slots(runner.connections.records, plan)
    written_names = [job.group or job.name for job in plan]
    show_warnings(record_action(backend, schedule, "backfill", written_names, operator_name()), schedule)
    _run_plan(runner, plan, marked, progress, keep_going)
    return progress.status


def _range_asked_for(schedule: Schedule, first: datetime, last: datetime | None) -> tuple[int, int]:
    now = time.time()
    start = options.instant_of(first, schedule.timezone)
    end = min(now, options.instant_of(last, schedule.timezone)) if last else now
    options.check_past_range(start, end, now)
    return math.ceil(start), int(end)


def _jobs_asked_for(schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...]) -> list[Job]:
    """Each comes after the jobs that it needs."""
    by_name = {job.name: job for job in schedule.select(names, tags)}
    if not by_name:
        raise Invalid("\n".join(schedule.problems))
    order = TopologicalSorter({name: job.needs for name, job in by_name.items()}).static_order()
    return [by_name[name] for name in order if name in by_name]


def _check_they_can_run_here(jobs: list[Job]) -> None:
    for job in jobs:
        if excluded := filtered_here(job):
            raise Invalid(f"{job.name} cannot run on this server: {excluded[1]}")


def _pick_slots(
    records: SlotRecords, jobs: list[Job], start: int, end: int, again: bool, progress: _BackfillProgress
) -> tuple[dict[Job, Picked], EarlierRetries]:
    backend = records.backend
    listed_ids = {entry.id for entry in read_open_entries(backend)}
    tracked = preview(records, [job.id for job in jobs]).tracked
    earlier = read_earlier_retries(records, (tracked[job.id] for job in jobs), listed_ids)
    plan = {}
    for job in jobs:
        picked = pick_slots(backend, tracked[job.id], start, end, again)
        picked.slots = _without_tried_slots(job, picked.slots, tracked[job.id].record, earlier, progress)
        picked.params = params_by_slot(backend, job, picked.slots, given={})
        plan[job] = picked
    return plan, earlier


def _without_tried_slots(
    job: Job, slots: list[int], record: SlotRecord, earlier: EarlierRetries, progress: _BackfillProgress
) -> list[int]:
    """Leaves out the slots that an open retry is through with, and says so. It still counts their marks."""
    kept = []
    tried_by: dict[str, list[int]] = {}
    for slot in slots:
        holder = earlier.holder_of(record, slot)
        if holder and record.is_tried(slot):
            tried_by.setdefault(holder.id, []).append(slot)
        else:
            kept.append(slot)
    for retry_id, tried in tried_by.items():
        why = held_by(earlier.open[retry_id], has_tried=True)
        progress.complain(f"left out {job.name} for {_slots_in_words(job, tried)}: {why}")
        progress.status = max(progress.status, FAILED)
    return kept


def _without_idle_items(plan: dict[Job, Picked], progress: _BackfillProgress) -> dict[Job, Picked]:
    """Leaves out the items that have nothing to run, and says how many. They need no line each."""
    kept = {}
    idle_items: Counter[str] = Counter()
    for job, picked in plan.items():
        if job.group and not (picked.slots or picked.unknown):
            idle_items[job.group] += 1
        else:
            kept[job] = picked
    for group, number in idle_items.items():
        progress.tell(f"{group}: {count(number, 'item')} with no slot to run.")
    return kept


def _run_plan(
    runner: Runner,
    plan: dict[Job, Picked],
    marked: dict[str, SlotRecord],
    progress: _BackfillProgress,
    keep_going: bool,
) -> None:
    def run_each_job(_: object) -> None:
        for job, picked in plan.items():
            _introduce(job, picked, progress.tell, progress.complain)
            candidates = [_candidate(job, slot, marked[job.id]) for slot in picked.slots]
            outcomes = _run_slots(runner, candidates, progress, keep_going)
            _sum_up(job, picked.slots, outcomes, progress)
            if not _FINE.issuperset(outcomes):
                progress.status = max(progress.status, FAILED)
                if not keep_going:
                    return

    runner.agenda.start(run_each_job)
    runner.finish()


def _candidate(job: Job, slot: int, record: SlotRecord) -> Backfill:
    """The parameters are those in the slot's mark, which may be a retry's."""
    return Backfill(job, slot, by=operator_name()).with_params(record.params_for(slot))


def _run_slots(
    runner: Runner, candidates: list[Backfill], progress: _BackfillProgress, keep_going: bool
) -> list[str]:
    """Runs one slot after the other, and returns the outcomes of those that it came to."""
    outcomes = []
    for number, candidate in enumerate(candidates, 1):
        job = candidate.job
        when = local_time(candidate.slot, job.timing.zone)
        progress.heading = f"[{number}/{len(candidates)}] {job.name} for {when}"
        outcome = runner.run_when_free(candidate, math.inf, progress.tell_of_slot).outcome
        outcomes.append(outcome)
        if outcome in _HOPELESS or (outcome not in _FINE and not keep_going):
            break
    return outcomes


def _list_slots(job: Job, picked: Picked, as_json: bool) -> None:
    _introduce(job, picked, tell=complain if as_json else say, warn=complain)
    for slot in picked.slots:
        if as_json:
            click.echo(json.dumps(Run(job.name, slot, Outcome.DUE, "backfill").public()))
        else:
            say(f"  {local_time(slot, job.timing.zone)}")


def _introduce(job: Job, picked: Picked, tell: Callable[[str], None], warn: Callable[[str], None]) -> None:
    """Says what is going to run of this job, and what is not."""
    numbers = [f"{count(len(picked.slots), 'slot')} to run"]
    if picked.succeeded:
        numbers.append(f"{picked.succeeded:,} succeeded already")
    if picked.running:
        numbers.append(f"{len(picked.running):,} running now")
    tell(f"{job.name}: {', '.join(numbers)}.")
    if picked.before_first_seen:
        tell(f"{count(picked.before_first_seen, 'slot')} of those came before cronlock first saw this job.")
    if picked.slots and job.needed_by:
        tell(f"Slots of {listed(job.needed_by)} that are still owed, and wait for these, run afterwards.")
    if picked.unknown:
        warn(
            f"{job.name}: left out {count(len(picked.unknown), 'slot')} "
            f"whose record was dropped for its age: {_slots_in_words(job, picked.unknown)}. "
            "They may have succeeded. To run them all the same, add --again"
        )


def _slots_in_words(job: Job, slots: list[int]) -> str:
    zone = job.timing.zone
    if len(slots) <= _MOST_SLOTS_NAMED:
        return listed(local_time(slot, zone) for slot in slots)
    return f"from {local_time(slots[0], zone)} to {local_time(slots[-1], zone)}"


def _sum_up(job: Job, slots: list[int], outcomes: list[str], progress: _BackfillProgress) -> None:
    fine = [outcome for outcome in outcomes if outcome in _FINE]
    if len(fine) < len(outcomes):
        progress.complain(
            f"{job.name}: {count(len(slots) - len(fine), 'slot')} still without a success. "
            f"To continue, give the same command again. See also `{command_line('history', job.name)}`"
        )
    elif outcomes:
        progress.tell(f"{job.name}: done, {count(outcomes.count(Outcome.SUCCEEDED), 'slot')} succeeded.")
