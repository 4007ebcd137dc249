"""The fleet at a glance."""

from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.files import name_clashes
from cronlock.records.lists import read_entries
from cronlock.records.pauses import Pauses, read_pauses
from cronlock.records.pools import PoolState, decode_pool, pool_keys
from cronlock.records.run import Run
from cronlock.records.servers import Server, disagreements, read_servers, seen_lately
from cronlock.reports.activity import Jobs, read_activity
from cronlock.reports.owed import Owed, read_owed
from cronlock.schedule.settings import Schedule
from cronlock.text import iso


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
    jobs: Jobs
    running: list[Run]
    last: dict[str, Run]
    owed: Owed
    pools: list[PoolStatus]
    pauses: Pauses
    servers: list[Server]
    warnings: list[str]

    def public(self) -> dict[str, object]:
        last = {name: run.public() for name, run in self.last.items()}
        return {
            "running": [run.public() for run in self.running],
            "owed": [slot.public() for slot in self.owed.slots],
            "pools": [pool.public() for pool in self.pools],
            "paused": [pause.public() for pause in self.pauses.values()],
            "jobs": [
                {"name": name, "last": last.get(name), "owed": self.owed.counts.get(name, 0)}
                for name in self.jobs
            ],
            "servers": [server.public() for server in self.servers],
            "warnings": self.warnings,
        }


def read_status(backend: Backend, schedule: Schedule, jobs: Jobs, now: float) -> Status:
    running, last = read_activity(backend, jobs)
    servers = read_servers(backend)
    warnings = [
        *schedule.problems,
        *disagreements(servers, now),
        *name_clashes(read_entries(backend, "files")),
    ]
    owed, pools = (
        read_owed(backend, schedule, jobs.values(), now),
        _read_pools(backend, schedule, servers, now),
    )
    return Status(jobs, running, last, owed, pools, read_pauses(backend), servers, warnings)


def _read_pools(backend: Backend, schedule: Schedule, servers: list[Server], now: float) -> list[PoolStatus]:
    names = [server.name for server in seen_lately(servers, now)]
    keys = {
        (name, server): pool_keys(backend, name, pool, server)
        for name, pool in schedule.pools.items()
        for server in (names if pool.scope == "server" else [None])
    }
    values = iter(backend.read(*(key for own in keys.values() for key in own)))
    return [PoolStatus(*which, decode_pool([next(values) for _ in own])) for which, own in keys.items()]
