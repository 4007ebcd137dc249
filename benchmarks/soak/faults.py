"""The faults. Each logs only what it did to whom; what that may cost is for the checker to say."""

import math
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.soak.fleet import seat_of
from tests.servers.base import HOST

# Too short to excuse anything.
SHORT = 0.8
_REPEATS = 8
_REPLICATED = ("redis-sentinel", "redis-cluster")


class Strike(NamedTuple):
    """One fault about to happen. `victim` is the start mark of a job whose parent or server it hits."""

    name: str
    victim: object
    fleet: object
    store: object
    record: object
    # For a soak on the real clock.
    clock: object = None

    @property
    def long(self):
        """Seconds enough to outlast both a lease and a tick's patience."""
        return self.record.lease + 3.5

    def logged(self, **facts):
        return self.record.span("fault", name=self.name, **facts)


def kill(strike):
    victim = strike.victim
    with strike.logged(effect="killed", pid=victim.parent, lane=victim.lane, server=victim.server):
        strike.fleet.signal(victim.parent, signal.SIGKILL)


def freeze(strike, seconds):
    with strike.logged(effect="frozen", pid=strike.victim.parent, server=strike.victim.server):
        keep_frozen(strike, [strike.victim.parent], seconds)


def keep_frozen(strike, pids, seconds):
    for pid in pids:
        strike.fleet.signal(pid, signal.SIGSTOP)
    time.sleep(SHORT)
    if seconds > SHORT and any(map(_holds_a_file_lock, pids)):
        # A folder or an SQLite file is then out of everybody's reach.
        with strike.record.span("fault", name=f"{strike.name}, holding a file lock", effect="unreachable"):
            time.sleep(seconds - SHORT)
    else:
        time.sleep(seconds - SHORT)
    for pid in pids:
        strike.fleet.signal(pid, signal.SIGCONT)


def _holds_a_file_lock(pid):
    with suppress(FileNotFoundError):
        # In SQLite, a reader keeps writers out too.
        return bool(re.search(f" (READ|WRITE) +{pid} ", Path("/proc/locks").read_text()))
    return False


def cut(strike):
    with strike.logged():
        for _ in range(_REPEATS):
            for proxy in strike.fleet.proxies.values():
                proxy.cut()
            time.sleep(SHORT / _REPEATS)


def lose_replies(strike):
    # Under TLS the proxy cannot tell one request from another.
    requests = [b""] if strike.store.kind == "rediss" else [b":claim:", b":lease:"]
    with strike.logged():
        for number in range(_REPEATS):
            for proxy in strike.fleet.proxies.values():
                proxy.drop_next_reply(requests[number % len(requests)])
            time.sleep(SHORT / _REPEATS)


def stall(strike, seconds):
    proxy = strike.fleet.proxies[seat_of(strike.victim.server)]
    with strike.logged(effect="unreachable", server=strike.victim.server):
        proxy.stall()
        time.sleep(seconds)
        proxy.resume()


def restart(strike, seconds=0):
    with strike.logged(effect="unreachable", forgets=math.inf if "memcached" in strike.store.kind else 0):
        strike.store.stop()
        time.sleep(seconds)
        strike.store.start()


def fail_over(strike):
    store = strike.store
    # Replication is asynchronous: the last write of each runner and each supervisor may be gone.
    with strike.logged(effect="unreachable", forgets=2 * len(strike.fleet.servers)):
        store.failover()
    store.start()
    # The short timeouts that `failover` set would let a busy machine cause failovers that no log shows.
    if store.kind == "redis-sentinel":
        store.replica.call("REPLICAOF", HOST, store.primary.port)
        for sentinel in store.sentinels:
            sentinel.call("SENTINEL", "SET", "main", "down-after-milliseconds", 30_000)
    else:
        for node in store.processes:
            node.call("CONFIG", "SET", "cluster-node-timeout", 15_000)
    store.wait_for_replica()


def _anywhere(store):
    return True


def _proxied(store):
    return store.can_be_proxied


def _single_server(store):
    return bool(store.processes) and store.kind not in _REPLICATED


def _replicated(store):
    return store.kind in _REPLICATED


class Kind(NamedTuple):
    inject: Callable
    # The lane whose latest start gives the victim. "holder" is a plain long job of an earlier tick, and
    # "owed-holder" one whose slots stay owed.
    aim: str | None = None
    applies: Callable = _anywhere


FAULTS = {
    "kill-runner": Kind(kill, "brief-foreground"),
    "kill-supervisor": Kind(kill, "brief-background"),
    "kill-holder": Kind(kill, "holder"),
    "pause-runner": Kind(lambda strike: freeze(strike, SHORT), "brief-foreground"),
    "pause-supervisor": Kind(lambda strike: freeze(strike, SHORT), "brief-background"),
    "freeze-holder": Kind(lambda strike: freeze(strike, strike.long), "holder"),
    "cut": Kind(cut, "brief-background", _proxied),
    "lose-replies": Kind(lose_replies, "brief-foreground", _proxied),
    "short-stall": Kind(lambda strike: stall(strike, SHORT), "brief-foreground", _proxied),
    "long-stall": Kind(lambda strike: stall(strike, strike.long), "holder", _proxied),
    "kill-owed-holder": Kind(kill, "owed-holder"),
    "freeze-owed-holder": Kind(lambda strike: freeze(strike, strike.long), "owed-holder"),
    "stall-owed-holder": Kind(lambda strike: stall(strike, strike.long), "owed-holder", _proxied),
    "restart": Kind(restart, "brief-foreground", _single_server),
    "outage": Kind(lambda strike: restart(strike, strike.long), "brief-foreground", _single_server),
    "failover": Kind(fail_over, "brief-foreground", _replicated),
}
