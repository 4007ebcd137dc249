"""Runs a job's past slots that have no success on record."""

import math
import time
from collections.abc import Iterator

from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.claims import read_claim
from cronlock.records.history import RUNS, SKIPS, journals, mark_the_dead
from cronlock.records.ranges import Ranges, stretch_of
from cronlock.records.run import Outcome
from cronlock.records.seen_here import SeenHere
from cronlock.records.slots import SlotRecord, change_records, slots_key
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.tick.plan import Due

MOST_SLOTS = 100_000
_MOST_STRETCHES = 1000


class Backfill:
    """Sorts the slots from `first` to `last` into those to run, those done, and those too old to know."""

    def __init__(self, backend: Backend, job: Job, first: int, last: int, again: bool, lease: float) -> None:
        self._backend, self._job, self._again = backend, job, again
        self._range = first, last + 1
        if any(number == MOST_SLOTS for number, _ in enumerate(job.timing.slots(*self._range))):
            raise Invalid(f"that range has more than {MOST_SLOTS:,} slots. Give a shorter one")
        self._settled_before = time.time() - lease
        self._journal, skips = (next(journals(backend, kind, [job.name])) for kind in (RUNS, SKIPS))
        runs = list(self._journal.entries())
        mark_the_dead(backend, runs)
        self._running = {run.run_id: run.slot for run in runs if run.outcome == Outcome.RUNNING}
        self._over = {run.run_id for run in [*runs, *skips.entries()]} - self._running.keys()
        self._successes = {run.slot for run in runs if run.outcome == Outcome.SUCCEEDED}
        self._failures = {run.slot for run in runs}
        self._sort(SlotRecord(backend.read(slots_key(backend, job.name))[0]))

    def enlist(self, seen: SeenHere) -> None:
        """Lists the slots in the slot record. Whoever begins one takes it off, so none runs twice."""

        def add(record: SlotRecord) -> None:
            self._sort(record)
            for stretch in self._wanted.stretches:
                record.to_backfill.add(stretch)
            # Before history drops them to make room for this backfill's runs.
            for slot in self._successes:
                if slot not in record.succeeded and self._range[0] <= slot < self._range[1]:
                    record.succeeded.add(stretch_of(self._job.timing, slot))
            record.to_backfill.drop_oldest(_MOST_STRETCHES)

        change_records(self._backend, seen, {self._job.name: add})

    def slots(self) -> Iterator[int]:
        return (slot for slot in self._job.timing.slots(*self._range) if slot in self._wanted)

    def due(self, slot: int) -> Due:
        """It may take over the slot's claim, if the run that has it was over when this backfill began."""
        claim = read_claim(self._backend, self._job.name, slot)
        is_old = claim and claim.started_at < self._settled_before and claim.run_id not in self._running
        is_over = claim and (is_old or claim.run_id in self._over)
        return Due(
            self._job, slot, "backfill", is_kept=True, replaces=claim.run_id if claim and is_over else None
        )

    def _sort(self, record: SlotRecord) -> None:
        self._wanted, self.to_run, self.succeeded, self.running = Ranges(), 0, 0, 0
        self.unknown: list[int] = []
        self.before_first_seen = 0
        first_seen = min(filter(None, [self._journal.first_slot, record.since]), default=math.inf)
        running, previous = set(self._running.values()), None
        for slot in self._job.timing.slots(*self._range):
            if filtered_at(self._job, slot):
                pass
            elif slot in running:
                self.running += 1
            elif not self._again and (slot in self._successes or slot in record.succeeded):
                self.succeeded += 1
            elif not self._again and self._was_dropped(slot, record):
                self.unknown.append(slot)
            else:
                self._wanted.add((previous + 1, slot) if previous else stretch_of(self._job.timing, slot))
                self.to_run += 1
                self.before_first_seen += slot < first_seen
            previous = slot

    def _was_dropped(self, slot: int, record: SlotRecord) -> bool:
        if slot in self._failures or slot in record.to_backfill:
            return False
        if slot <= record.forgotten_through:
            return True
        is_in_the_record = record.timing and not record.off and self._job.keeps_slots and slot >= record.since
        if is_in_the_record and slot not in record.taken:
            return False
        return (self._journal.first_slot or slot + 1) <= slot <= self._journal.dropped_through
