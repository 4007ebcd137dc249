"""Runs a job's past slots that have no success on record."""

import math
import time

from cronlock.accounts.accounts import Accounts
from cronlock.accounts.look import look, new_reading
from cronlock.errors import Invalid
from cronlock.records.claims import read_claim
from cronlock.records.history import RUNS, SKIPS, journals, read_runs
from cronlock.records.run import Outcome
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.slots.record import SlotRecord
from cronlock.slots.rules import Due, due_for
from cronlock.slots.states import DONE, RAN, Fate, State
from cronlock.slots.stored import BY_BACKFILL
from cronlock.slots.timetable import stretch_of

MOST_SLOTS = 100_000


class Backfill:
    """Sorts the slots from `first` to `last` into those to run, those done, and those too old to know."""

    def __init__(self, accounts: Accounts, job: Job, first: int, last: int, again: bool) -> None:
        self._backend, self._job, self._again = accounts.backend, job, again
        self._range = first, last + 1
        if job.timing.count(*self._range) > MOST_SLOTS:
            raise Invalid(f"that range has more than {MOST_SLOTS:,} slots. Give a shorter one")
        self._settled_before = time.time() - accounts.schedule.lease
        self._account = look(accounts, new_reading(accounts), [job.id]).accounts[job.name]
        [self._journal] = journals(self._backend, RUNS, [job.id])
        entries = list(read_runs(self._backend, [job.id], [RUNS, SKIPS]))
        self._running = {run.run_id: run.slot for run in entries if run.outcome == Outcome.RUNNING}
        self._running |= {run.run_id: run.slot for run in self._account.record.runs if not run.died}
        self._over = {run.run_id for run in entries} - self._running.keys()
        self._successes = {run.slot for run in entries if run.outcome == Outcome.SUCCEEDED}
        self._tried = {run.slot for run in entries if not run.is_skip}
        self._sort(self._account.record)

    def enlist(self, accounts: Accounts) -> None:
        """Lists the slots in the slot record. Whoever begins one takes it off, so none runs twice."""

        def add(record: SlotRecord) -> None:
            self._sort(record)
            for slot in self.slots:
                record.wanted.put(stretch_of(self._job.timing, slot), BY_BACKFILL)
            # Before history drops them to make room for this backfill's runs.
            for slot in sorted(self._successes):
                if self._range[0] <= slot < self._range[1] and not record.states.of(slot):
                    record.states.put(stretch_of(self._job.timing, slot), State(Fate.SUCCEEDED))

        accounts.change({self._job.id: add})

    def due(self, slot: int) -> Due:
        """It may take over the slot's claim, if the run that has it was over when this backfill began."""
        claim = read_claim(self._backend, self._job.id, slot)
        is_old = claim and claim.started_at < self._settled_before and claim.run_id not in self._running
        has_result = (
            self._account.record.has_fate(slot, RAN - {Fate.TAKEN}) and slot not in self._running.values()
        )
        is_over = claim and (is_old or claim.run_id in self._over or has_result)
        return due_for(self._job, slot, "backfill", replaces=claim.run_id if claim and is_over else None)

    def _sort(self, record: SlotRecord) -> None:
        self.slots: list[int] = []
        self.unknown: list[int] = []
        self.succeeded = self.running = 0
        running, now = set(self._running.values()), time.time()
        for slot in self._job.timing.slots(*self._range):
            state = record.states.of(slot)
            fate = state.fate if state else self._account.fate(slot, now).fate
            # History can prove a success that the record lacks, but not one that has failed since.
            is_done = fate in DONE or (slot in self._successes and fate not in (Fate.FAILED, Fate.DIED))
            if filtered_at(self._job, slot):
                pass
            elif slot in running or record.running(slot):
                self.running += 1
            elif is_done and not self._again:
                self.succeeded += 1
            elif (
                not self._again
                and fate in (Fate.UNKNOWN, Fate.NOT_OWED, Fate.TAKEN)
                and self._was_dropped(slot, record)
            ):
                self.unknown.append(slot)
            else:
                self.slots.append(slot)
        first_seen = min(filter(None, [self._journal.first_slot, record.since]), default=math.inf)
        self.before_first_seen = sum(slot < first_seen for slot in self.slots)

    def _was_dropped(self, slot: int, record: SlotRecord) -> bool:
        if slot in self._tried or record.wanted.of(slot):
            return False
        in_history = (self._journal.first_slot or slot + 1) <= slot <= self._journal.forgotten_through
        return in_history or slot <= record.forgotten_through
