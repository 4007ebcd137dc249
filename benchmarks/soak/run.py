"""One soak on one store."""

import json
import time
from random import Random
from typing import NamedTuple

from benchmarks.soak.checker import check
from benchmarks.soak.evidence import read_evidence
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.fleet import Fleet
from benchmarks.soak.injector import Injector
from benchmarks.soak.jobs import OWED, POOLS, SCHEDULES, job_names, schedule_of
from benchmarks.soak.owed_checker import check_owed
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
    lease: int = 4
    faults: tuple = tuple(FAULTS)
    broken: str | None = None
    # Whether to add the jobs whose slots stay owed.
    owed: bool = True


class Result(NamedTuple):
    verdict: object
    owed: object
    seconds: float
    dropped_replies: int
    tracebacks: int
    untried: list

    @property
    def unexplained(self):
        return self.verdict.unexplained + self.owed.unexplained

    @property
    def is_sound(self):
        return not self.unexplained and not self.tracebacks and not self.untried


def soak(kind, settings, folder, show_progress=lambda slots, seconds: None):
    """Goes on until it has enough slots and has tried each fault, or its time is up."""
    jobs, owed = job_names(settings.jobs), OWED if settings.owed else {}
    faults = [name for name in settings.faults if owed or FAULTS[name].aim != "owed-holder"]
    record = Record(folder, jobs=jobs, owed=owed, pools=POOLS, lease=settings.lease)
    for name in SCHEDULES:
        (folder / f"{name}.yaml").write_text(json.dumps(schedule_of(name, jobs, owed, settings.lease)))
    variables = variables_that_break(settings.broken) if settings.broken else {}
    with SERVERS[kind](**_STORE_OPTIONS.get(kind, {})) as store:
        proxied = bool(faults) and store.can_be_proxied
        with (
            Fleet(folder, store, settings.runners, proxied, variables) as fleet,
            Injector(faults, jobs, Random(settings.seed), fleet, store, record) as injector,
        ):
            race, began = Race(folder, fleet, record, injector, Random(settings.seed)), time.monotonic()
            while race.ticks * len(jobs) < settings.slots or injector.untried:
                race.tick()
                if injector.is_idle and not all(process.running for process in store.processes):
                    raise RuntimeError(f"the {kind} server ended by itself, so the counts would mean nothing")
                show_progress(race.ticks * len(jobs), time.monotonic() - began)
                if time.monotonic() - began > settings.seconds:
                    break
            race.finish()
            race.run_what_is_owed(owed)
            seconds = time.monotonic() - began
    dropped_replies = sum(proxy.dropped_replies for proxy in fleet.proxies.values())
    tracebacks = (folder / "output").read_text(errors="replace").count("Traceback")
    evidence = read_evidence(folder)
    return Result(
        check(evidence), check_owed(evidence), seconds, dropped_replies, tracebacks, injector.untried
    )
