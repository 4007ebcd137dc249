"""Picks a job's past slots that have no success, for `retry`, `backfill` and `mark-done`."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from cronlock.accounts.accounts import Accounts
from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.history import RUNS, journals, read_runs
from cronlock.records.run import FAILURES, Outcome
from cronlock.schedule.job import Job
from cronlock.slots.account import Account
from cronlock.slots.record import SlotRecord
from cronlock.slots.states import DONE, FAILED, Fate, State
from cronlock.slots.timetable import stretch_of

MOST_SLOTS = 100_000


@dataclass
class Picked:
    slots: list[int]
    is_again: bool = False
    # The others: those whose record has been dropped for its age, and how many are done or running.
    unknown: list[int] = field(default_factory=list)
    succeeded: int = 0
    running: int = 0
    # How many of `slots` came before cronlock first saw the job.
    before_first_seen: int = 0
    # What only history knows.
    proven: dict[int, State] = field(default_factory=dict)
    # Whether a run was known when they were picked. If one still stands as running for them, it has died.
    knew_of: Callable[[str], bool] = lambda run_id: False


def pick_slots(
    backend: Backend, account: Account, first: int, last: int, again: bool, server: str | None = None
) -> Picked:
    """With a `server`, of a job that runs on each, only its own runs count."""
    record, table, now, picked = (
        account.record,
        account.timetable,
        time.time(),
        Picked([], again or bool(server), knew_of=account.record.has_heard_of),
    )
    if not table or table.timing.count(first, last + 1) > MOST_SLOTS:
        raise Invalid(f"that range has more than {MOST_SLOTS:,} slots. Give a shorter one")
    fates = {slot: account.fate(slot, now).fate for slot in table.slots(first, last)}
    dropped, first_seen = range(0), record.since or math.inf
    if server or not {*DONE, *FAILED, Fate.RUNNING}.issuperset(fates.values()):
        [head] = journals(backend, RUNS, [account.id])
        dropped, first_seen = (
            range(head.first_slot or 0, head.forgotten_through + 1),
            min(first_seen, head.first_slot or math.inf),
        )
        if server:
            fates = dict.fromkeys(fates, Fate.UNKNOWN)
        for run in sorted(
            read_runs(backend, [account.id], [RUNS], slot=first), key=lambda run: run.started_at
        ):
            # History can prove that a slot ran, but it does not overrule the record.
            is_news = run.slot in picked.proven or fates.get(run.slot, Fate.FAILED) not in {
                *DONE,
                *FAILED,
                Fate.RUNNING,
            }
            # The record knows which forced runs were for their slots. An older release left only history.
            is_for_the_slot = run.trigger != "start" and (
                run.trigger != "force" or run.slot < record.since or not record.revision
            )
            fate: str = (
                Fate.FAILED
                if run.outcome in FAILURES
                else Fate.RUNNING
                if run.outcome == Outcome.RUNNING
                else Fate.SUCCEEDED
            )
            if (
                is_news
                and is_for_the_slot
                and server in (None, run.server)
                and fates[run.slot] != Fate.SUCCEEDED
            ):
                fates[run.slot], picked.proven[run.slot] = fate, State(fate)
    for slot, fate in fates.items():
        is_dropped = (slot in dropped or slot <= record.forgotten_through) and not record.wanted.of(slot)
        if fate == Fate.RUNNING:
            picked.running += 1
        elif fate in DONE and not again:
            picked.succeeded += 1
        elif fate in (Fate.UNKNOWN, Fate.TAKEN) and is_dropped and not again:
            picked.unknown.append(slot)
        else:
            picked.slots.append(slot)
            picked.before_first_seen += slot < first_seen
    return picked


def mark_wanted(accounts: Accounts, picked: Mapping[Job, Picked], request_id: str | None = None) -> None:
    """Whoever begins a slot takes its mark off, so none runs twice."""

    def mark(job: Job, record: SlotRecord) -> None:
        # Before history drops them, to make room for the runs that are to come.
        for slot, state in sorted(picked[job].proven.items()):
            if state.fate != Fate.RUNNING and not record.states.of(slot):
                record.states.put(stretch_of(job.timing, slot), state)
        for slot in picked[job].slots:
            old, stretch = record.wanted.of(slot), stretch_of(job.timing, slot)
            # A backfill can run what a retry wants too. And a repeated write finds its own marks.
            if not old or (old.reason != request_id if request_id else old.fate != Fate.OWED):
                if old and old.reason:
                    record.taken_over = record.taken_over | {
                        old.reason: record.taken_over.get(old.reason, 0) + 1
                    }
                record.wanted.put(stretch, State(Fate.OWED, request_id))
                has_begun_since = (run := record.running(slot)) and not picked[job].knew_of(run.run_id)
                if has_begun_since or (record.has_fate(slot, DONE) and not picked[job].is_again):
                    record.take_wanted(stretch)

    accounts.change({job.id: partial(mark, job) for job, each in picked.items() if each.slots})
