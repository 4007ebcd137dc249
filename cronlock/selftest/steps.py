"""Each step yields its name and whether it passed."""

import os
import time
from collections.abc import Iterator

from cronlock.backend.client import Backend
from cronlock.records.holder import Holder
from cronlock.records.leases import Lease
from cronlock.selftest.race import RACERS, ROUNDS, race
from cronlock.stores import Write

_LONG = 60
_SHORT = 1
# Some stores count whole seconds.
_EXPIRY_SLACK = 5

Steps = Iterator[tuple[str, bool]]


def prove(a: Backend, b: Backend) -> Steps:
    """`a` and `b` are two connections to one backend."""
    yield from _exclusion(a, b)
    yield from _expiry(a, b)
    yield f"{RACERS} processes race for {ROUNDS} locks, and each has one winner", race(a, _new_key(a))


def _exclusion(a: Backend, b: Backend) -> Steps:
    key = _new_key(a)
    first, second = (Lease(key, Holder(os.urandom(16).hex(), name).encoded(), _LONG) for name in "AB")
    yield "A acquires", first.take(a) is None
    yield "B is refused, and learns that A holds it", getattr(second.take(b), "server", None) == "A"
    a.write([first.give_up()])
    yield "A releases", b.read(key) == [None]
    yield "B acquires", second.take(b) is None
    a.write([first.give_up()])
    yield "a stranger's release leaves B's lock alone", a.read(key) != [None]
    b.write([second.give_up()])
    yield "B releases, and nothing is left", a.read(key) == [None]


def _expiry(a: Backend, b: Backend) -> Steps:
    renewed, abandoned = _new_key(a), _new_key(a)
    a.put(renewed, "A", _SHORT)
    a.put(renewed, "A", _LONG)
    began = time.monotonic()
    a.put(abandoned, "A", _SHORT)
    deadline = time.monotonic() + _SHORT + _EXPIRY_SLACK
    while (held := b.read(abandoned) != [None]) and time.monotonic() < deadline:
        time.sleep(0.05)
    yield (
        "a lock that nobody renews runs out, and not early",
        not held and time.monotonic() - began > 0.9 * _SHORT,
    )
    yield "a lock that was renewed outlives it", b.write([Write(renewed, "A", None)]) == [1]


def _new_key(backend: Backend) -> str:
    return backend.key("test", os.urandom(16).hex())
