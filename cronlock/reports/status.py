"""The fleet at a glance, and each job's state in a word."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cronlock.accounts.accounts import Accounts
from cronlock.accounts.look import look, new_reading
from cronlock.backend.client import Backend
from cronlock.records.files import name_clashes
from cronlock.records.lists import read_entries
from cronlock.records.pauses import Pause, Pauses, pause_of, read_pauses
from cronlock.records.pools import PoolState, decode_pool, pool_keys
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.records.servers import Server, disagreements, read_servers, still_ticking
from cronlock.reports.activity import Jobs, read_activity
from cronlock.reports.left_behind import pauses_left_behind
from cronlock.reports.names import id_of, named_pause
from cronlock.reports.repairs import Repair, repairs_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import Account
from cronlock.slots.decide import decide_one, holds_later_slots_up
from cronlock.slots.reading import Reading
from cronlock.slots.reasons import Decision
from cronlock.slots.record import Trouble
from cronlock.slots.servers import only_servers_paused
from cronlock.slots.states import ON_PURPOSE, Fate
from cronlock.slots.timetable import latest_slot, tick_of
from cronlock.text import iso, relative

# The most urgent first.
STATES = ["broken", "failing", "missed", "running", "paused", "owed", "disabled", "fine", "new"]
TROUBLE = STATES[:3]
MOST_OF_A_JOB = 100
FEWEST_OF_A_JOB = 3
EARLIER_SLOTS_FIRST = "earlier slots of this job come first"
_LOSS_IS_NEWS_FOR = 25 * 3600


class OwedSlot(NamedTuple):
    job: str
    slot: int
    reason: str
    until: float
    # waiting, skipped_needs or skipped_paused
    outcome: str = Outcome.WAITING

    def public(self) -> dict[str, object]:
        return {"job": self.job, "slot": iso(self.slot), "reason": self.reason, "until": iso(self.until)}


class JobState(NamedTuple):
    name: str
    job: Job | None
    state: str
    last: Run | None
    # The failures that keep it failing.
    failures: list[Trouble]
    is_failing: bool
    # Its latest slot that has ended, if that was missed, and why.
    missed: int | None
    missed_because: str | None
    # Whether that slot was held back on purpose.
    was_skipped: bool
    pause: Pause | None
    # In words, if every server that could run it is paused.
    servers_paused: str | None
    # The oldest of the slots that are owed, and how many there are.
    owed: list[OwedSlot]
    owed_count: int
    # The latest slot that keeps it in trouble, on each server where it does.
    repairs: list[Repair]


class PoolStatus(NamedTuple):
    name: str
    # Only for a pool of which each server has its own.
    server: str | None
    state: PoolState

    def public(self) -> dict[str, object]:
        holders = (Run.of_holder(holder.job or "", holder) for holder in self.state.places if holder)
        return {
            "name": self.name,
            "server": self.server,
            "size": len(self.state.places),
            "holders": [run.public() for run in holders],
            "waiting": [{"job": waiter.job, "slot": iso(waiter.slot)} for waiter in self.state.queue],
        }


class Status(NamedTuple):
    # By name, in the schedule's order.
    jobs: dict[str, JobState]
    running: list[Run]
    pools: list[PoolStatus]
    # With the jobs' present names, as everything here but the reading.
    pauses: Pauses
    servers: list[Server]
    warnings: list[str]
    reading: Reading

    @property
    def owed(self) -> list[OwedSlot]:
        return [slot for job in self.jobs.values() for slot in job.owed]

    def public(self) -> dict[str, object]:
        return {
            "running": [run.public() for run in self.running],
            "owed": [slot.public() for slot in self.owed],
            "pools": [pool.public() for pool in self.pools],
            "paused": [pause.public() for pause in self.pauses.values()],
            "jobs": [
                {
                    "name": job.name,
                    "state": job.state,
                    "last": job.last and job.last.public(),
                    "owed": job.owed_count,
                }
                for job in self.jobs.values()
            ],
            "servers": [server.public() for server in self.servers],
            "warnings": self.warnings,
        }


def read_accounts(
    backend: Backend,
    schedule: Schedule,
    names: Collection[str],
    at: float | None = None,
    for_history: bool = True,
) -> Reading:
    """Up to date in memory alone, exactly as a tick would leave them."""
    accounts = Accounts(backend, schedule)
    reading = new_reading(accounts, at - time.time() if at else 0)
    reading.wants_every_ending = for_history
    ids = {name: id_of(schedule, name) for name in names}
    look(accounts, reading, ids.values())
    # A tick knows a job that has an error only by its id.
    for name in (name for name in names if name not in reading.accounts):
        reading.accounts[name] = replace(reading.accounts[ids[name]], name=name)
    reading.servers = still_ticking(reading.servers or read_servers(backend), reading.real_time)
    return reading


def read_status(
    backend: Backend, schedule: Schedule, jobs: Jobs, at: float | None = None, most_owed: int | None = None
) -> Status:
    """It lists `most_owed` slots of each job. By default, the more jobs there are, the fewer."""
    reading = read_accounts(backend, schedule, jobs, at, for_history=False)
    running, last = read_activity(backend, schedule, jobs)
    most_owed = most_owed or max(FEWEST_OF_A_JOB, MOST_OF_A_JOB // max(1, len(jobs)))
    pauses, busy = reading.pauses if jobs else read_pauses(backend), {run.job for run in running}
    # A runner that was killed at once has left no line in history.
    for run in reading.endings:
        if run.outcome == Outcome.RUNNING and run.started_at >= getattr(last.get(run.job), "started_at", 0):
            last[run.job] = run.copy().as_dead()
    states = {
        name: _state_of(reading.accounts[name], reading, last.get(name), name in busy, most_owed)
        for name in jobs
    }
    warnings = [*schedule.problems, *disagreements(reading.servers, reading.real_time)]
    warnings += pauses_left_behind(backend, schedule, pauses)
    warnings += name_clashes(read_entries(backend, "files"))
    lost_at = max((account.record.lost_at for account in reading.accounts.values()), default=0)
    if lost_at > reading.real_time - _LOSS_IS_NEWS_FOR:
        when = relative(lost_at, reading.real_time)
        warnings.append(
            f"the backend had forgotten its slot records {when}, so what was owed then has not run"
        )
    named = {each.target: each for each in (named_pause(schedule, pause) for pause in pauses.values())}
    pools = _read_pools(backend, reading, running)
    return Status(states, running, pools, named, reading.servers, warnings, reading)


def _state_of(
    account: Account, reading: Reading, last: Run | None, is_running: bool, most_owed: int
) -> JobState:
    name, job, record, table, now = account.name, account.job, account.record, account.timetable, reading.now
    failures = [trouble for trouble in record.lasting_troubles if trouble.event in ("failed", "died")]
    is_failing = bool(failures or (last and last.outcome in FAILURES))
    slot = latest_slot(table.timing, min(now, record.owed_from - 1)) if table and record.timing else None
    has_run_since = record.runs or (slot and record.last_success and record.last_success.slot > slot)
    ended = account.fate(slot, now) if slot and not has_run_since else None
    missed = slot if ended and ended.is_missed else None
    pause, owed = (
        pause_of(reading.pauses, job or account.id),
        list(islice(owed_slots(account, reading), most_owed)),
    )
    if not job and name in reading.schedule.broken_names:
        state = "broken"
    elif job and not job.enabled:
        state = "running" if is_running else "disabled"
    else:
        is_true = {
            "failing": is_failing,
            "missed": missed and not pause,
            "running": is_running,
            "paused": pause,
        }
        is_true |= {"owed": bool(owed), "fine": bool(last), "new": True}
        state = next(each for each in is_true if is_true[each])
    because = ended.state.reason if ended and missed else None
    servers = only_servers_paused(job, reading) if job else None
    count = account.count_owed(now) if len(owed) == most_owed else len(owed)
    slots = {missed, *(each.slot for each in failures), last.slot if last and is_failing else None}
    slots.update(end for _, end in (account.failed_slots(now)[-1:] if job and job.catch_up_all else ()))
    repairs = (repairs_of(account, each, now) for each in sorted(filter(None, slots), reverse=True))
    return JobState(
        name,
        job,
        state,
        last,
        failures,
        is_failing,
        missed,
        because,
        bool(ended and ended.fate in ON_PURPOSE),
        pause,
        servers,
        owed,
        count,
        next(filter(None, repairs), []) if state in TROUBLE else [],
    )


def owed_slots(account: Account, reading: Reading) -> Iterator[OwedSlot]:
    """Oldest first, with the reasons that a tick would give."""
    now, is_held_up = reading.now, False
    for slot in account.left_out():
        answer = account.fate(slot, now)
        yield OwedSlot(account.name, slot, answer.state.reason or "", answer.owed_until or now)
    for due in account.owed(now):
        # Until a tick has stored a job's starting point, this minute only stands in for it.
        if not account.record.revision and due.slot >= tick_of(now):
            continue
        decision = (
            Decision(due, Outcome.WAITING, EARLIER_SLOTS_FIRST) if is_held_up else decide_one(due, reading)
        )
        is_held_up = is_held_up or holds_later_slots_up(decision)
        if decision.outcome != Outcome.SKIPPED_OTHER_SERVER:
            reason, until = (
                decision.reason or _why_free(account, due.slot, reading),
                account.fate(due.slot, now).owed_until,
            )
            yield OwedSlot(account.name, due.slot, reason, until or now, decision.outcome or Outcome.WAITING)


def _why_free(account: Account, slot: int, reading: Reading) -> str:
    state = account.record.states.of(slot)
    if account.job and (paused := only_servers_paused(account.job, reading)):
        return paused
    if dead := account.record.dead(slot):
        return f"its run on {dead.server} died, and the next tick starts it again"
    if state and state.fate == Fate.REFUSED:
        return "its 'when' or 'unless' has said no so far"
    pool = reading.pools.get(account.job.pool or "") if account.job else None
    if state and state.waits_for == "pool" and state.reason and not (pool and pool.free):
        return state.reason
    return "no server has begun it, and the next tick will"


def _read_pools(backend: Backend, reading: Reading, running: list[Run]) -> list[PoolStatus]:
    names = sorted({server.name for server in reading.servers} | {run.server for run in running})
    keys = {
        (name, server): pool_keys(backend, name, pool, server)
        for name, pool in reading.schedule.pools.items()
        for server in (names if pool.scope == "server" else [None])
    }
    values = iter(backend.read(*(key for own in keys.values() for key in own)))
    states = (decode_pool([next(values) for _ in own]) for own in keys.values())
    return [
        PoolStatus(*which, _with_names(reading.schedule, state))
        for which, state in zip(keys, states, strict=True)
    ]


def _with_names(schedule: Schedule, pool: PoolState) -> PoolState:
    return PoolState(
        [holder and holder._replace(job=schedule.name_of(holder.job or "")) for holder in pool.places],
        [waiter._replace(job=schedule.name_of(waiter.job)) for waiter in pool.queue],
    )
