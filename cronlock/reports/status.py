"""The fleet at a glance, and each job's state in a word."""

import time
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import HOUR
from cronlock.records.lists import read_entries
from cronlock.records.pauses import Pause, Pauses, pause_of
from cronlock.records.pools import PoolState, decode_pool, pool_keys
from cronlock.records.run import Outcome, Run
from cronlock.records.schedule_files import name_clashes
from cronlock.records.servers import Server, disagreements, read_servers, still_ticking
from cronlock.reports.activity import Jobs, read_activity
from cronlock.reports.left_behind import pauses_left_behind
from cronlock.reports.names import named_pause
from cronlock.reports.owed import OwedRow, owed_slots
from cronlock.reports.repairs import Repair, latest_repairs
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.servers import only_servers_paused
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import ON_PURPOSE
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble
from cronlock.text import iso, relative
from cronlock.tracking.refresh import preview
from cronlock.tracking.slot_records import SlotRecords
from cronlock.troubles.listed import ListedTrouble
from cronlock.troubles.of_fleet import decode_fleet, fleet_keys, fleet_troubles
from cronlock.troubles.of_jobs import job_troubles, lasting_troubles, latest_ended_slot

# The most urgent first.
STATES = ["broken", "failing", "missed", "running", "paused", "owed", "disabled", "fine", "new"]
TROUBLE = ["broken", "failing", "missed"]
# The events that those states stand for.
_IN_A_STATE = ("failed", "died", "missed", "blocked")
# How many of a job's owed slots are listed. The more jobs there are, the fewer.
MOST_OF_A_JOB = 100
FEWEST_OF_A_JOB = 3
_LOSS_IS_NEWS_FOR = 25 * HOUR


class JobState(NamedTuple):
    """How one job stands."""

    name: str
    # None if this server's schedule lacks it.
    job: Job | None
    # One of `STATES`.
    state: str
    # The latest run that has ended.
    last: Run | None
    # Its entries in the list of what needs attention, and the failures among them.
    troubles: list[ListedTrouble]
    failures: list[Trouble]
    # The latest slot that was missed, if no success has followed, and why.
    missed: int | None
    missed_because: str | None
    # Whether its latest slot that has ended was held back on purpose.
    was_skipped: bool
    pause: Pause | None
    # In words, if every server that could run it is paused.
    servers_paused: str | None
    # The oldest of the slots that are owed, and how many there are.
    owed: list[OwedRow]
    owed_count: int
    # The latest slot that keeps it in trouble, on each server where it does.
    repairs: list[Repair]

    @property
    def is_failing(self) -> bool:
        return bool(self.failures)

    def public(self) -> dict[str, object]:
        last = self.last.public() if self.last else None
        return {"name": self.name, "state": self.state, "last": last, "owed": self.owed_count}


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
    """How the fleet stands."""

    # What needs attention: the fleet's troubles, and then those of these jobs.
    troubles: list[ListedTrouble]
    # By name, in the schedule's order.
    jobs: dict[str, JobState]
    running: list[Run]
    pools: list[PoolStatus]
    # With the jobs' present names, as everything here but the snapshot.
    pauses: Pauses
    servers: list[Server]
    warnings: list[str]
    snapshot: Snapshot

    @property
    def owed(self) -> list[OwedRow]:
        return [slot for job in self.jobs.values() for slot in job.owed]

    @property
    def other_troubles(self) -> list[ListedTrouble]:
        """Those that the line of a job in one of the states of `TROUBLE` does not tell of."""
        troubled = {name for name, job in self.jobs.items() if job.state in TROUBLE}
        return [each for each in self.troubles if each.job not in troubled or each.event not in _IN_A_STATE]

    def without_other_jobs(self) -> "Status":
        """Leaves out the forgotten pauses of jobs that were not asked about."""
        names = {None, *self.jobs, *(each.job.group for each in self.jobs.values() if each.job)}
        return self._replace(troubles=[trouble for trouble in self.troubles if trouble.job in names])

    def public(self) -> dict[str, object]:
        return {
            "troubles": [trouble.public() for trouble in self.troubles],
            "running": [run.public() for run in self.running],
            "owed": [slot.public() for slot in self.owed],
            "pools": [pool.public() for pool in self.pools],
            "paused": [pause.public() for pause in self.pauses.values()],
            "jobs": [job.public() for job in self.jobs.values()],
            "servers": [server.public() for server in self.servers],
            "warnings": self.warnings,
        }


def load_snapshot(
    backend: Backend,
    schedule: Schedule,
    names: Collection[str],
    at: float | None = None,
    for_history: bool = True,
) -> Snapshot:
    """Returns a snapshot with these jobs' slot records as a tick would leave them. It writes nothing."""
    job_ids = [schedule.id_of(name) for name in names]
    offset = at - time.time() if at else 0
    snapshot = preview(SlotRecords(backend, schedule), job_ids, offset=offset, is_summary=not for_history)
    servers = snapshot.servers or read_servers(backend)
    return snapshot._replace(servers=still_ticking(servers, snapshot.real_time))


def read_status(
    backend: Backend, schedule: Schedule, jobs: Jobs, at: float | None = None, most_owed: int | None = None
) -> Status:
    """Returns how these jobs and the fleet stand, with up to `most_owed` owed slots of each job."""
    snapshot = load_snapshot(backend, schedule, jobs, at, for_history=False)
    running, last_runs = read_activity(backend, schedule, jobs)
    _add_unrecorded_deaths(last_runs, snapshot)
    fleet = decode_fleet(schedule, backend.read(*fleet_keys(backend)), snapshot.real_time)
    pauses = fleet.pauses

    if not most_owed:
        most_owed = max(FEWEST_OF_A_JOB, MOST_OF_A_JOB // max(1, len(jobs)))
    running_jobs = {run.job for run in running}
    states = {}
    for name in jobs:
        tracked = snapshot.named(name)
        states[name] = _state_of(tracked, snapshot, last_runs.get(name), name in running_jobs, most_owed)

    warnings = _read_warnings(backend, snapshot, pauses)
    named_pauses = [named_pause(schedule, pause) for pause in pauses.values()]
    of_jobs = [trouble for state in states.values() for trouble in state.troubles]
    return Status(
        troubles=[*(each.trouble for each in fleet_troubles(fleet)), *of_jobs],
        jobs=states,
        running=running,
        pools=_read_pools(backend, snapshot, running),
        pauses={pause.target: pause for pause in named_pauses},
        servers=list(snapshot.servers),
        warnings=warnings,
        snapshot=snapshot,
    )


def _add_unrecorded_deaths(last_runs: dict[str, Run], snapshot: Snapshot) -> None:
    """A runner that was killed at once has left no line in history."""
    for ending in snapshot.new_history:
        if ending.outcome != Outcome.RUNNING:
            continue
        last = last_runs.get(ending.job)
        if last is None or ending.started_at >= last.started_at:
            last_runs[ending.job] = ending.copy().mark_dead()


# One job


def _state_of(
    tracked: TrackedJob, snapshot: Snapshot, last: Run | None, is_running: bool, most_owed: int
) -> JobState:
    """Gathers the facts about a job, and then draws its state and its repairs from them."""
    job = tracked.job
    now = snapshot.now
    lasting = lasting_troubles(tracked, last, snapshot)
    miss = max((each for each in lasting if each.is_miss), key=lambda each: each.slot, default=None)
    ended = latest_ended_slot(tracked, now)
    owed = list(islice(owed_slots(tracked, snapshot), most_owed))
    facts = JobState(
        name=tracked.name,
        job=job,
        state="",
        last=last,
        troubles=job_troubles(tracked, lasting, snapshot),
        failures=[trouble for trouble in lasting if trouble.is_failure],
        missed=miss.slot if miss else None,
        missed_because=miss.reason if miss else None,
        was_skipped=ended is not None and tracked.state_of(ended, now).status in ON_PURPOSE,
        pause=pause_of(snapshot.pauses, job or tracked.id),
        servers_paused=only_servers_paused(job, snapshot) if job else None,
        owed=owed,
        owed_count=len(owed) if len(owed) < most_owed else tracked.count_owed(now),
        repairs=[],
    )
    state = _state_in_a_word(facts, is_running, snapshot.schedule)
    repairs = latest_repairs(tracked, lasting, now) if state in TROUBLE else []
    return facts._replace(state=state, repairs=repairs)


def _state_in_a_word(facts: JobState, is_running: bool, schedule: Schedule) -> str:
    """The first of these rules that applies."""
    if not facts.job and facts.name in schedule.broken_names:
        return "broken"
    if facts.job and not facts.job.enabled:
        return "running" if is_running else "disabled"
    if facts.is_failing:
        return "failing"
    if is_running:
        return "running"
    if facts.pause:
        return "paused"
    if facts.missed:
        return "missed"
    if facts.owed:
        return "owed"
    return "fine" if facts.last else "new"


# The fleet


def _read_warnings(backend: Backend, snapshot: Snapshot, pauses: Pauses) -> list[str]:
    warnings = list(snapshot.schedule.problems)
    warnings += disagreements(snapshot.servers, snapshot.real_time)
    warnings += pauses_left_behind(backend, snapshot.schedule, pauses)
    warnings += name_clashes(read_entries(backend, "files"))
    lost_at = max((tracked.record.lost_at for tracked in snapshot.tracked.values()), default=0)
    if lost_at > snapshot.real_time - _LOSS_IS_NEWS_FOR:
        when = relative(lost_at, snapshot.real_time)
        warnings.append(
            f"the backend had forgotten its slot records {when}, so what was owed then has not run"
        )
    return warnings


def _read_pools(backend: Backend, snapshot: Snapshot, running: list[Run]) -> list[PoolStatus]:
    """Reads all pools in one round trip. One with `scope: server` is listed once for each server."""
    servers = sorted({server.name for server in snapshot.servers} | {run.server for run in running})
    keys_of: dict[tuple[str, str | None], list[str]] = {}
    for name, pool in snapshot.schedule.pools.items():
        if pool.scope == "server":
            for each in servers:
                keys_of[name, each] = pool_keys(backend, name, pool, each)
        else:
            keys_of[name, None] = pool_keys(backend, name, pool, None)

    all_keys = [key for keys in keys_of.values() for key in keys]
    value_of = dict(zip(all_keys, backend.read(*all_keys), strict=True))
    pools = []
    for (name, server), keys in keys_of.items():
        state = decode_pool([value_of[key] for key in keys])
        pools.append(PoolStatus(name, server, _with_names(snapshot.schedule, state)))
    return pools


def _with_names(schedule: Schedule, pool: PoolState) -> PoolState:
    """The same pool, with its jobs' present names in place of their ids."""
    places = [
        holder._replace(job=schedule.name_of(holder.job or "")) if holder else None for holder in pool.places
    ]
    queue = [waiter._replace(job=schedule.name_of(waiter.job)) for waiter in pool.queue]
    return PoolState(places, queue)
