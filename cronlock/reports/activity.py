"""What runs now, and how each job last ended."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.machine import server_name
from cronlock.records.history import RUNS, journals, mark_the_dead
from cronlock.records.holder import Holder
from cronlock.records.leases import lease_key
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import read_servers
from cronlock.reports.names import id_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule

# None for a name that is not in this server's schedule.
Jobs = Mapping[str, Job | None]


class HeldLease(NamedTuple):
    job: str
    key: str
    value: str

    def as_run(self) -> Run:
        return Run.of_holder(self.job, Holder.decoded(self.value))


class Activity(NamedTuple):
    running: list[Run]
    last: dict[str, Run]


def read_leases(
    backend: Backend, schedule: Schedule, names: Collection[str], of_any_scope: bool = False
) -> list[HeldLease]:
    """With `of_any_scope`, also those that were taken under another `overlap_scope`."""
    keys = [(name, lease_key(backend, id_of(schedule, name))) for name in names]
    jobs = {name: None if of_any_scope else schedule.find(name) for name in names}
    if per_server := [name for name, job in jobs.items() if not job or job.overlap_scope == "server"]:
        listed = {server_name(), *(server.name for server in read_servers(backend))}
        ids = [id_of(schedule, name) for name in per_server]
        for name, job_id, head in zip(per_server, ids, journals(backend, RUNS, ids), strict=True):
            # A server that ticks no more has left the list, and may still run the job.
            servers = sorted(listed | {run.server for run in head.entries(Outcome.RUNNING)})
            keys += [(name, lease_key(backend, job_id, server)) for server in servers]
    values = backend.read_each([key for _, key in keys])
    return [HeldLease(name, key, value) for (name, key), value in zip(keys, values, strict=True) if value]


def read_activity(backend: Backend, schedule: Schedule, names: Collection[str]) -> Activity:
    # A lease shows a run before history does; history also knows the runs that have no lease.
    runs = {run.run_id: run for run in map(HeldLease.as_run, read_leases(backend, schedule, names))}
    recorded: list[Run] = []
    for name, journal in zip(
        names, journals(backend, RUNS, [id_of(schedule, name) for name in names]), strict=True
    ):
        ended = (run for run in journal.entries() if run.outcome != Outcome.RUNNING)
        recorded += (replace(run, job=name) for run in [*journal.entries(Outcome.RUNNING), *islice(ended, 1)])
    mark_the_dead(backend, recorded)
    runs |= {run.run_id: run for run in recorded if run.outcome != Outcome.DIED or run.run_id not in runs}
    in_order = sorted(runs.values(), key=lambda run: run.started_at)
    running = [run for run in in_order if run.outcome == Outcome.RUNNING]
    return Activity(running, {run.job: run for run in in_order if run.outcome != Outcome.RUNNING})
