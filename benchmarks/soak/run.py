"""One soak on one store."""

import time
from random import Random
from typing import NamedTuple

from benchmarks.soak.checker import check
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.fleet import LEASE, Fleet, job_names
from benchmarks.soak.injector import Injector
from benchmarks.soak.race import Race
from benchmarks.soak.record import Record
from benchmarks.soak.sabotage import variables_that_break
from tests.servers import SERVERS

# With its default of 64 MB, a long soak's history would fill it.
_STORE_OPTIONS = {"memcached": {"arguments": ["-M", "-m", "2048"]}}


class Settings(NamedTuple):
    slots: int = 10_000
    seconds: float = 1200
    seed: int = 1
    runners: int = 3
    jobs: int = 400
    faults: tuple = tuple(FAULTS)
    broken: str | None = None


class Result(NamedTuple):
    verdict: object
    seconds: float
    dropped_replies: int
    tracebacks: int

    @property
    def is_sound(self):
        return not self.verdict.unexplained and not self.tracebacks


def soak(kind, settings, folder, show_progress=lambda slots, seconds: None):
    """Goes on until it has enough slots and has tried each fault, or its time is up."""
    jobs = job_names(settings.jobs)
    record = Record(folder, jobs, LEASE)
    variables = variables_that_break(settings.broken) if settings.broken else {}
    with SERVERS[kind](**_STORE_OPTIONS.get(kind, {})) as store:
        proxied = bool(settings.faults) and store.can_be_proxied
        with (
            Fleet(folder, store, settings.runners, jobs, proxied, variables) as fleet,
            Injector(settings.faults, jobs, Random(settings.seed), fleet, store, record) as injector,
        ):
            race, began = Race(folder, fleet, record, injector, Random(settings.seed)), time.monotonic()
            while race.ticks * len(jobs) < settings.slots or not injector.has_tried_each:
                race.tick()
                if injector.is_idle and not all(process.running for process in store.processes):
                    raise RuntimeError(f"the {kind} server ended by itself, so the counts would mean nothing")
                show_progress(race.ticks * len(jobs), time.monotonic() - began)
                if time.monotonic() - began > settings.seconds:
                    break
            race.finish()
            seconds = time.monotonic() - began
    dropped_replies = sum(proxy.dropped_replies for proxy in fleet.proxies.values())
    tracebacks = (folder / "output").read_text(errors="replace").count("Traceback")
    return Result(check(folder), seconds, dropped_replies, tracebacks)
