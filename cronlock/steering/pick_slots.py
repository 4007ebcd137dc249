"""Picks a job's slots that have no success, for `retry`, `backfill` and `mark-done`."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.history import RUNS, read_heads, read_runs
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.slots.record import SlotRecord
from cronlock.slots.states import DONE, FAILED, SlotStatus
from cronlock.slots.tracked import TrackedJob

MOST_SLOTS = 100_000
# History does not overrule a record that says one of these.
_CERTAIN = {*DONE, *FAILED, SlotStatus.RUNNING}


@dataclass
class Picked:
    slots: list[int]
    # Whether those that have succeeded are to run again.
    is_again: bool = False
    # The others: those whose record has been dropped for its age, how many are done, and those that run.
    unknown: list[int] = field(default_factory=list)
    succeeded: int = 0
    running: list[int] = field(default_factory=list)
    # How many of `slots` came before cronlock first saw the job, and have no result.
    before_first_seen: int = 0
    # The status of each slot of which only history knows.
    from_history: dict[int, str] = field(default_factory=dict)
    # Whether a run was known when they were picked. If one still stands as running for them, it has died.
    knew_of: Callable[[str], bool] = lambda run_id: False
    # For each of `slots` that is to run with parameters.
    params: dict[int, dict[str, str]] = field(default_factory=dict)


def pick_slots(
    backend: Backend, tracked: TrackedJob, first: int, last: int, again: bool, server: str | None = None
) -> Picked:
    """With a `server`, of a job that runs on each, only its own runs count."""
    record = tracked.record
    statuses = _statuses(tracked, first, last)
    picked = Picked([], is_again=again or bool(server), knew_of=record.has_heard_of)
    first_seen = record.since or math.inf
    dropped_from_history = range(0)
    if server:
        statuses = dict.fromkeys(statuses, SlotStatus.UNKNOWN)
    if server or not _CERTAIN.issuperset(statuses.values()):
        [head] = read_heads(backend, RUNS, [tracked.id])
        dropped_from_history = range(head.first_slot or 0, head.forgotten_through + 1)
        first_seen = min(first_seen, head.first_slot or math.inf)
        runs = read_runs(backend, [tracked.id], [RUNS], slot=first)
        own_runs = (run for run in runs if server in (None, run.server) and _was_for_its_slot(run, record))
        picked.from_history = _statuses_from_history(own_runs, statuses)
    for slot, status in (statuses | picked.from_history).items():
        if status == SlotStatus.RUNNING:
            picked.running.append(slot)
        elif not again and status in DONE:
            picked.succeeded += 1
        elif not again and _is_forgotten(slot, status, record, dropped_from_history):
            picked.unknown.append(slot)
        else:
            picked.slots.append(slot)
    early = [slot for slot in picked.slots if slot < first_seen and statuses[slot] not in _CERTAIN]
    picked.before_first_seen = len(early)
    return picked


def _statuses(tracked: TrackedJob, first: int, last: int) -> dict[int, str]:
    timetable = tracked.timetable
    if not timetable or timetable.timing.count(first, last + 1) > MOST_SLOTS:
        raise Invalid(f"that range has more than {MOST_SLOTS:,} slots. Give a shorter one")
    now = time.time()
    return {slot: tracked.state_of(slot, now).status for slot in timetable.slots(first, last)}


def _was_for_its_slot(run: Run, record: SlotRecord) -> bool:
    if run.trigger == "force":
        # The record knows which forced runs were for their slots. From before it, there is only history.
        return run.slot < record.since or not record.revision
    return not run.is_extra


def _statuses_from_history(runs: Iterable[Run], by_record: Mapping[int, str]) -> dict[int, str]:
    """For the slots that the record leaves uncertain: a success if there was one, or else the last run's."""
    found: dict[int, str] = {}
    for run in sorted(runs, key=lambda run: run.started_at):
        is_uncertain = run.slot in by_record and by_record[run.slot] not in _CERTAIN
        if is_uncertain and found.get(run.slot) != SlotStatus.SUCCEEDED:
            found[run.slot] = _status_of(run)
    return found


def _status_of(run: Run) -> SlotStatus:
    if run.outcome in FAILURES:
        return SlotStatus.FAILED
    if run.outcome == Outcome.RUNNING:
        return SlotStatus.RUNNING
    return SlotStatus.SUCCEEDED


def _is_forgotten(slot: int, status: str, record: SlotRecord, dropped_from_history: range) -> bool:
    """Whether it may have succeeded, and the record of that have been dropped for its age."""
    if status not in (SlotStatus.UNKNOWN, SlotStatus.BEGUN) or record.marks.at(slot):
        return False
    return slot in dropped_from_history or slot <= record.forgotten_through
