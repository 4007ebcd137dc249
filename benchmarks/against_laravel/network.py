"""cronlock with a store that is far away: the round trips of a tick, and the renewal of many leases."""

import fcntl
import statistics
import time
import uuid
from contextlib import closing
from functools import partial
from itertools import count, pairwise, repeat
from typing import NamedTuple

from benchmarks.against_laravel.jobs import due_jobs
from benchmarks.against_laravel.measure import Finished, fewer, lines_of, require, take_turns, verdict
from benchmarks.against_laravel.sides import outcomes
from benchmarks.bare import CRONLOCK, environment
from cronlock.backend.client import Backend
from cronlock.records.claims import claim_key
from cronlock.records.history import RUNS, SKIPS, read_runs
from cronlock.records.leases import lease_key
from cronlock.slots.timetable import tick_of
from cronlock.text import iso
from tests.servers import wait_until

HEADERS = ["Measure", "Store", "Figure", "Must", "Aim", "Verdict"]
_STORES = {"redis": "Redis", "memcached": "Memcached", "postgresql": "PostgreSQL"}
_JOBS = 60
_LEASES, _LEASE_SECONDS, _RENEWAL_DELAY = 500, 10, 0.05
# Memcached keeps a key for up to two seconds longer than it is told to.
_HOLD_SECONDS = _LEASE_SECONDS + 2.5
# Requests that are further apart than this belong to different rounds of renewals.
_QUIET = 0.75


class RoundTrips(NamedTuple):
    title: str
    must: float
    aim: float
    background: bool
    loses: bool = False
    delay: float = 0.1
    # Memcached cannot take a lease only if it has won the claim, so a foreground job needs two round trips.
    must_on_memcached: float | None = None

    def rows(self, sides, rounds):
        for kind, store in _STORES.items():
            with closing(Backend(sides.server(kind).url, uuid.uuid4().hex)) as backend:
                first = tick_of(time.time()) - 3600
                schedule = sides.cronlock(due_jobs(_JOBS, self.background), namespace=backend.namespace)
                tick = partial(
                    self._tick, schedule, backend, repeat(first) if self.loses else count(first, 60)
                )
                # It makes the tables and the history, and takes the claims that the others are to lose.
                tick(backend.url, loses=False).run()
                far, near = (tick(sides.proxy(delay, kind).url, self.loses) for delay in (self.delay, 0))
                pairs = zip(*take_turns(far, near, fewer(rounds)), strict=True)
            trips = statistics.median((slow - quick) / self.delay for slow, quick in pairs)
            limits = (kind == "memcached" and self.must_on_memcached) or self.must, self.aim
            # No tick can do with fewer than two. Such a figure is the noise of a busy machine.
            met = verdict(trips, *limits) if trips >= 2 else "INVALID"
            yield [self.title, store, f"{trips:.1f}", *map(str, limits), met]

    def _tick(self, schedule, backend, slots, url, loses):
        """Each run is for the next of `slots`."""
        names, slot = [job["name"] for job in due_jobs(_JOBS)], None
        command = schedule._replace(
            words=[CRONLOCK, "run", "--wait", "--json", "--backend", url, "--at", ""],
            env=environment(schedule.folder, "web2" if loses else "web1"),
        )

        def prepare():
            nonlocal slot
            slot = next(slots)
            command.words[-1] = iso(slot)

        def verify(finished):
            require(outcomes(finished), {"skipped_other_server" if loses else "succeeded": _JOBS}, "outcomes")
            claims = backend.read(*(claim_key(backend, name, slot) for name in names))
            require(claims.count(None), 0, "missing claims")
            require(any(backend.read(*(lease_key(backend, name) for name in names))), False, "a lease left")
            recorded = read_runs(backend, names, [SKIPS if loses else RUNS])
            require(len({run.job for run in recorded if run.slot == slot}), _JOBS, "jobs in history")

        return command._replace(prepare=prepare, verify=verify)


def renewals(sides, rounds):
    title = f"{_LEASES} leases of {_LEASE_SECONDS} s at {_RENEWAL_DELAY * 1000:.0f} ms"
    for kind, store in _STORES.items():
        lost, seconds = _hold_leases(sides, kind)
        aim = _LEASE_SECONDS / 10
        yield [f"{title}: leases lost", store, str(lost), "0", "", verdict(lost, 0)]
        met = "aim met" if seconds <= aim else "over"
        yield [f"{title}: the longest round of renewals", store, f"{seconds:.2f} s", "", f"{aim:g} s", met]


def _hold_leases(sides, kind):
    """The jobs wait for longer than a lease. Meanwhile, all that passes the proxy is for their renewals."""
    proxy, namespace = sides.proxy(_RENEWAL_DELAY, kind), uuid.uuid4().hex
    held = {"command": "echo >> started; exec flock --shared gate true"}
    jobs = [job | held for job in due_jobs(_LEASES, background=True)]
    names = [job["name"] for job in jobs]
    settings = {"backend": proxy.url, "namespace": namespace, "lease": f"{_LEASE_SECONDS}s"}
    command = sides.cronlock(jobs, "run", "--wait", "--json", **settings)
    with (
        closing(Backend(sides.server(kind).url, namespace)) as backend,
        (command.folder / "gate").open("w") as gate,
    ):
        fcntl.flock(gate, fcntl.LOCK_EX)
        with command.running() as runner:
            wait_until(lambda: len(lines_of(command.folder / "started")) == _LEASES, "the jobs to start")
            wait_until(lambda: len(list(read_runs(backend, names, [RUNS]))) == _LEASES, "their history")
            requests, absent = _watch(proxy, backend, names)
            gate.close()
            runner.wait()
    printed = "\n".join(lines_of(command.folder / "printed"))
    lost = absent | {name for name in names if f"{name}: lost its" in printed}
    if not lost:
        require(outcomes(Finished(0, printed, 0)), {"succeeded": _LEASES}, "outcomes")
    return len(lost), _longest_burst(requests) + _RENEWAL_DELAY


def _watch(proxy, backend, names):
    """When requests passed the proxy, and which jobs' leases were ever absent from the store."""
    requests, absent, seen = [], set(), proxy.round_trips
    keys = [lease_key(backend, name) for name in names]
    look_at = began = time.monotonic()
    while (now := time.monotonic()) < began + _HOLD_SECONDS:
        if seen != (seen := proxy.round_trips):
            requests.append(now)
        if now >= look_at:
            absent |= {name for name, lease in zip(names, backend.read(*keys), strict=True) if not lease}
            look_at = now + 0.25
        time.sleep(0.005)
    require(bool(requests), True, "requests for renewals")
    return requests, absent


def _longest_burst(instants):
    longest = length = 0
    for earlier, later in pairwise(instants):
        length = length + later - earlier if later - earlier < _QUIET else 0
        longest = max(longest, length)
    return longest


CASES = {
    "trips-background": RoundTrips(f"Round trips, {_JOBS} background jobs", 40, 12, background=True).rows,
    "trips-foreground": RoundTrips(
        f"Round trips, {_JOBS} foreground jobs",
        _JOBS * 3 // 2 + 25,
        _JOBS + 10,
        background=False,
        delay=0.02,
        must_on_memcached=146,
    ).rows,
    "trips-lost-background": RoundTrips(
        f"Round trips, losing all {_JOBS} claims, background", 25, 8, background=True, loses=True
    ).rows,
    "trips-lost-foreground": RoundTrips(
        f"Round trips, losing all {_JOBS} claims, foreground", 25, 8, background=False, loses=True
    ).rows,
    "renewals": renewals,
}
