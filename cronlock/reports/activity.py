"""What runs now, and how each job last ended."""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.machine import server_name
from cronlock.records.history import RUNS, mark_the_dead, read_heads
from cronlock.records.holder import Holder
from cronlock.records.leases import lease_key
from cronlock.records.pools import pool_keys
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import read_servers
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule

# The jobs that a view is about, by name. None for a name that is not in this server's schedule.
Jobs = Mapping[str, Job | None]


class HeldLease(NamedTuple):
    job: str
    key: str
    value: str

    def as_run(self) -> Run:
        return Run.of_holder(self.job, Holder.decoded(self.value))


class Activity(NamedTuple):
    running: list[Run]
    # By the job's name, its latest run that has ended.
    last: dict[str, Run]


def read_leases(
    backend: Backend, schedule: Schedule, names: Collection[str], of_any_scope: bool = False
) -> list[HeldLease]:
    """Returns the leases that these jobs hold.

    With `of_any_scope`, also those that were acquired under another `overlap_scope`.
    """
    keys = [(name, lease_key(backend, schedule.id_of(name))) for name in names]
    distinct = dict.fromkeys(names)
    per_server = [name for name in distinct if of_any_scope or _may_have_server_leases(schedule.find(name))]
    if per_server:
        keys += _read_server_lease_keys(backend, schedule, per_server)
    values = backend.read_each([key for _, key in keys])
    return [HeldLease(name, key, value) for (name, key), value in zip(keys, values, strict=True) if value]


def read_places(backend: Backend, schedule: Schedule, names: Collection[str]) -> list[HeldLease]:
    """Returns the places that these jobs hold, in any pool: a copy may have begun under another schedule."""
    if not schedule.pools:
        return []
    name_of = {schedule.id_of(name): name for name in names}
    servers = _servers_that_may_run(backend, name_of)
    keys = set()
    for pool_name, pool in schedule.pools.items():
        for server in servers:
            _, *places = pool_keys(backend, pool_name, pool, server)
            keys.update(places)
    values = dict(zip(sorted(keys), backend.read_each(sorted(keys)), strict=True))
    held = []
    for key, value in values.items():
        if value and (name := name_of.get(Holder.decoded(value).job or "")):
            held.append(HeldLease(name, key, value))
    return held


def _servers_that_may_run(backend: Backend, job_ids: Collection[str]) -> set[str]:
    """A server that ticks no more has left the list, and may still run a job."""
    servers = {server_name(), *(server.name for server in read_servers(backend))}
    for head in read_heads(backend, RUNS, list(job_ids)):
        servers.update(run.server for run in head.entries(Outcome.RUNNING))
    return servers


def _may_have_server_leases(job: Job | None) -> bool:
    return job is None or job.overlap_scope == "server"


def _read_server_lease_keys(backend: Backend, schedule: Schedule, names: list[str]) -> list[tuple[str, str]]:
    """Returns each job's name with the key of its lease, once for each server that may hold one."""
    known_servers = {server_name(), *(server.name for server in read_servers(backend))}
    ids = [schedule.id_of(name) for name in names]
    keys = []
    for name, job_id, head in zip(names, ids, read_heads(backend, RUNS, ids), strict=True):
        # A server that ticks no more has left the list, and may still run the job.
        running_on = {run.server for run in head.entries(Outcome.RUNNING)}
        for server in sorted(known_servers | running_on):
            keys.append((name, lease_key(backend, job_id, server)))
    return keys


def read_activity(backend: Backend, schedule: Schedule, names: Collection[str]) -> Activity:
    # A lease shows a run before history does; history also knows the runs that have no lease.
    by_lease = [lease.as_run() for lease in read_leases(backend, schedule, names)]
    runs = {run.run_id: run for run in by_lease}
    ids_with_lease = set(runs)
    for run in _read_latest_runs(backend, schedule, names):
        only_seems_dead = run.outcome == Outcome.DIED and run.run_id in ids_with_lease
        if not only_seems_dead:
            runs[run.run_id] = run

    activity = Activity(running=[], last={})
    for run in sorted(runs.values(), key=lambda run: run.started_at):
        if run.outcome == Outcome.RUNNING:
            activity.running.append(run)
        else:
            activity.last[run.job] = run
    return activity


def _read_latest_runs(backend: Backend, schedule: Schedule, names: Collection[str]) -> list[Run]:
    """From each job's history, the runs that have no result and the latest that has one."""
    heads = read_heads(backend, RUNS, [schedule.id_of(name) for name in names])
    runs = []
    for name, head in zip(names, heads, strict=True):
        runs += [replace(run, job=name) for run in head.entries(Outcome.RUNNING)]
        last = next((run for run in head.entries() if _is_over(run)), None)
        if last:
            runs.append(replace(last, job=name))
    mark_the_dead(backend, runs)
    return runs


def _is_over(run: Run) -> bool:
    """A slot can be marked as done before its time."""
    if run.outcome == Outcome.MARKED_DONE:
        return run.slot <= time.time()
    return run.outcome != Outcome.RUNNING
