"""One soak on one store."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from benchmarks.soak import real_clock
from benchmarks.soak.alert_checker import check_alerts
from benchmarks.soak.checker import check
from benchmarks.soak.evidence import RESTORE, read_evidence
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.fleet import Fleet
from benchmarks.soak.injector import Injector
from benchmarks.soak.jobs import OWED, OWED_TAG, POOLS, SCHEDULES, job_names, schedule_of
from benchmarks.soak.owed_checker import check_owed
from benchmarks.soak.race import Race
from benchmarks.soak.real_clock import EARLY_FAULTS, REAL_FAULTS, RealClock, Restore
from benchmarks.soak.record import Record
from benchmarks.soak.requests import RETRIED, STARTED, Requester
from benchmarks.soak.sabotage import variables_that_break
from benchmarks.soak.told_checker import check_told
from benchmarks.soak.webhook import webhook
from tests.servers import SERVERS, backups

# With its default of 64 MB, a long soak's history would fill it.
_STORE_OPTIONS = {"memcached": {"arguments": ["-M", "-m", "2048"]}}
# Well before history drops a line.
_READ_HISTORY_EVERY_TICKS, _READ_HISTORY_EVERY_SECONDS = 60, 150
_SPARE_TICKS = (0, 4, 4, 4)
_CHECK_EVERY = 20
_LONGEST_REST = 12
_RECORDED_WITHIN = 3
_THE_END = "the end"


class Settings(NamedTuple):
    slots: int = 10_000
    seconds: float = 1200
    seed: int = 1
    runners: int = 3
    jobs: int = 400
    lease: int = 4
    faults: tuple = (*(FAULTS | REAL_FAULTS), RESTORE)
    broken: str | None = None
    # Whether to add the jobs whose slots stay owed.
    owed: bool = True
    # On the real clock, the most seconds to wait for alerts after the last fault.
    settling: float = 7 * 60
    # Whether the servers begin with the last release, and get this one in turn.
    upgrade: bool = False


class Verdicts(NamedTuple):
    plain: object
    owed: object
    told: object
    alerts: object


class Result(NamedTuple):
    verdicts: Verdicts
    seconds: float
    dropped_replies: int
    tracebacks: int
    untried: list
    # How many were acknowledged, withdrawn, and so on.
    requests: Counter

    @property
    def faults(self):
        return [fault for fault in self.verdicts.told.faults if fault.name != _THE_END]

    @property
    def findings(self):
        return [finding for verdict in self.verdicts for finding in verdict.findings]

    @property
    def unexplained(self):
        return [finding for finding in self.findings if not finding.cause]

    def count(self, what):
        return sum(finding.what == what for finding in self.findings)

    @property
    def is_sound(self):
        return not self.unexplained and not self.tracebacks and not self.untried


def judge(folder, ends_at=None):
    evidence = read_evidence(folder)
    # The first two also work out when the copies without an end mark ended.
    plain, owed = check(evidence), check_owed(evidence)
    return Verdicts(plain, owed, check_told(evidence, plain, ends_at), check_alerts(evidence))


def soak(kind, settings, folder, show_progress=lambda slots, seconds: None):
    """Under --at. Goes on until it has enough slots and has tried each fault, or its time is up."""
    jobs, owed = job_names(settings.jobs), OWED if settings.owed else {}
    faults = [
        name for name in settings.faults if name in FAULTS and (owed or FAULTS[name].aim != "owed-holder")
    ]
    record = Record(folder, jobs=jobs, owed=owed, pools=POOLS, lease=settings.lease)

    def read_history():
        record.keep_history(
            fleet.history("--failed", *jobs) + (fleet.history("--skips", *owed) if owed else [])
        )

    with (
        _set_up(kind, settings, folder, record) as (store, fleet, url),
        Injector(faults, jobs, Random(settings.seed), fleet, store, record) as injector,
    ):
        for name in SCHEDULES:
            (folder / f"{name}.yaml").write_text(
                json.dumps(schedule_of(name, jobs, owed, settings.lease, url))
            )
        race, began = Race(folder, fleet, record, injector, Random(settings.seed)), time.monotonic()
        size, read_at = len(jobs) + len(owed), 0
        while race.ticks * size < settings.slots or injector.untried:
            if seat := fleet.next_to_upgrade(race.ticks * size / settings.slots):
                record.note("fault", name="upgrade", server=seat)
                fleet.upgrade(seat)
            race.tick()
            if injector.is_idle:
                _check_on(store)
                if race.ticks >= read_at + _READ_HISTORY_EVERY_TICKS:
                    read_at = race.ticks
                    read_history()
            show_progress(race.ticks * size, time.monotonic() - began)
            if time.monotonic() - began > settings.seconds:
                break
        race.finish()
        race.run_what_is_owed([job for job, keys in owed.items() if OWED_TAG in keys.get("tags", [])])
        for number, ticks in enumerate(_SPARE_TICKS):
            # Leases run out by the real clock, however fast the ticks follow each other.
            time.sleep(settings.lease if faults and number > 1 else 0)
            for _ in range(ticks):
                race.spare_tick()
            read_history()
            # A slot that a failover would excuse may only be waiting for its window to close.
            if not judge(folder).told.count("silent") and (number or not settings.broken):
                break
    return _result(folder, fleet, began, injector.untried)


def soak_on_the_real_clock(kind, settings, folder, show_progress=lambda slots, seconds: None):
    """Has faults for `settings.seconds`, and then goes on until no slot is silent."""
    facts = {"pools": real_clock.POOLS, "ticks_in_a_minute": 60, "slack": _RECORDED_WITHIN}
    facts["on_request"] = [*STARTED, *RETRIED]
    record = Record(folder, jobs=[], owed=real_clock.KEYS, lease=settings.lease, **facts)
    random = Random(settings.seed)

    def read_history():
        runs = fleet.history("--skips", *real_clock.KEYS)
        record.keep_history(run for run in runs if run["job"] not in RETRIED or run["trigger"] == "retry")

    def request():
        requester = Requester(real_clock.FILE, fleet, record, own := Random(settings.seed))
        while time.monotonic() < began + settings.seconds:
            requester.ask_for_one()
            time.sleep(own.uniform(0, min(_LONGEST_REST / 2, settings.seconds)))

    def inject():
        deck, read_at = [], began
        while (now := time.monotonic()) < began + settings.seconds:
            progress = (now - began) / settings.seconds
            if seat := fleet.next_to_upgrade(progress):
                clock.upgrade(seat)
            if restore:
                restore.follow(progress)
            is_early = progress < 1 / 3
            deck = deck or random.sample(names, len(names))
            # Those that must be early come first, and then between the others.
            if (
                is_early
                and (early := [name for name in names if name in EARLY_FAULTS])
                and random.random() < 0.25
            ):
                deck.append(min(early, key=lambda name: (name not in untried, random.random())))
            if deck and ((name := deck.pop()) not in EARLY_FAULTS or is_early or name in untried):
                clock.strike(name, store, random)
                untried.discard(name)
            _check_on(store)
            time.sleep(random.uniform(0, _LONGEST_REST) if names else 1)
            if now > read_at + _READ_HISTORY_EVERY_SECONDS:
                read_at = now
                read_history()

    def settle():
        ends_at = time.monotonic() + settings.settling
        time.sleep(2)
        while True:
            read_history()
            verdicts = judge(folder, ends_at)
            is_open = verdicts.told.unexplained or verdicts.owed.count("lost")
            if not is_open or time.monotonic() > ends_at:
                return
            time.sleep(_CHECK_EVERY if names else 1)

    with _set_up(kind, settings, folder, record) as (store, fleet, url), ThreadPoolExecutor(2) as beside:
        names = [name for name in settings.faults if name in REAL_FAULTS and REAL_FAULTS[name].applies(store)]
        clock, untried = RealClock(folder, fleet, record, url), set(names)
        restore = Restore(store, record) if RESTORE in settings.faults and kind in backups.BY_KIND else None
        for seat in fleet.servers:
            clock.bring_up(seat)
        started = set()
        # A job that no server has seen is owed nothing.
        while not started >= {"plain0", "never-lost"}:
            clock.tick(is_spare=True)
            started |= {start.job for start in record.new_starts()}
        began = time.monotonic()
        for work in ([inject, request], [settle]):
            under_way = list(map(beside.submit, work))
            while not all(each.done() for each in under_way):
                clock.tick(is_spare=settle in work)
                show_progress(None, time.monotonic() - began)
            for each in under_way:
                each.result()
        with record.span("fault", name=_THE_END, effect="killed"):
            for seat in fleet.servers:
                clock.take_down(seat)
    if restore and not restore.is_done:
        untried.add(RESTORE)
    return _result(folder, fleet, began, sorted(untried))


@contextmanager
def _set_up(kind, settings, folder, record):
    variables = variables_that_break(settings.broken) if settings.broken else {}
    with SERVERS[kind](**_STORE_OPTIONS.get(kind, {})) as store, webhook(record) as url:
        proxied = bool(settings.faults) and store.can_be_proxied
        with Fleet(folder, store, settings.runners, proxied, variables) as fleet:
            if settings.upgrade:
                fleet.install_last_release()
            yield store, fleet, url


def _check_on(store):
    if not all(process.running for process in store.processes):
        raise RuntimeError(f"the {store.kind} server ended by itself, so the counts would mean nothing")


def _result(folder, fleet, began, untried):
    dropped_replies = sum(proxy.dropped_replies for proxy in fleet.proxies.values())
    tracebacks = (folder / "output").read_text(errors="replace").count("Traceback")
    requests = Counter(read_evidence(folder).requests.values())
    return Result(judge(folder), time.monotonic() - began, dropped_replies, tracebacks, untried, requests)
