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
# So many that, if there are several shards behind the address, some pair surely spans two.
_PAIRS = 24
_LARGEST_VALUE = 128 * 1024
_YEAR = 366 * 86400

Steps = Iterator[tuple[str, bool]]


def prove(a: Backend, b: Backend) -> Steps:
    """All the steps. `a` and `b` are two connections to one backend."""
    yield from _exclusion(a, b)
    yield from _batches(a, b)
    yield from _records(a, b)
    yield from _expiry(a, b)
    yield f"{RACERS} processes race for {ROUNDS} locks, and each has one winner", race(a, _new_key(a))


def _exclusion(a: Backend, b: Backend) -> Steps:
    key = _new_key(a)
    first = _new_lease(key, "A")
    second = _new_lease(key, "B")
    yield "A acquires", first.take(a) is None
    holder = second.take(b)
    yield "B is refused, and learns that A holds it", holder is not None and holder.server == "A"
    a.write([first.give_up()])
    yield "A releases", b.read(key) == [None]
    yield "B acquires", second.take(b) is None
    a.write([first.give_up()])
    yield "a stranger's release leaves B's lock alone", a.read(key) != [None]
    b.write([second.give_up()])
    yield "B releases, and nothing is left", a.read(key) == [None]


def _batches(a: Backend, b: Backend) -> Steps:
    claims = [_new_key(a) for _ in range(_PAIRS)]
    leases = [_new_key(a) for _ in range(_PAIRS)]
    spare = [_new_key(a) for _ in range(_PAIRS)]

    def add_pairs(backend: Backend, value: str, firsts: list[str], seconds: list[str]) -> set[int]:
        """The counts that came back: how many of a pair's two writes were made."""
        pairs = [
            [Write(first, None, value, _LONG), Write(second, None, value, _LONG)]
            for first, second in zip(firsts, seconds, strict=True)
        ]
        return set(backend.write(*pairs))

    def change(old: str, new: str | None, keys: list[str]) -> bool:
        made = a.write(*([Write(key, old, new, _LONG)] for key in keys))
        return set(made) == {1} and set(b.read(*keys)) == {new}

    made = add_pairs(a, "A", claims, leases)
    yield f"A takes {_PAIRS} claims, each with its lease, in one batch", made == {2}
    found = b.read(*claims, *spare, *leases)
    yield "B reads them all back at once", found == ["A"] * _PAIRS + [None] * _PAIRS + ["A"] * _PAIRS
    made = add_pairs(b, "B", claims, spare)
    yield "B is refused those claims, and so takes no lease", made == {0} and set(a.read(*spare)) == {None}
    made = add_pairs(b, "B", spare, leases)
    yield "B takes other claims, and is refused A's leases", made == {1}
    yield "A renews its leases in one batch", change("A", "A", leases)
    yield "a batch releases them all", change("A", None, claims + leases) and change("B", None, spare)


def _records(a: Backend, b: Backend) -> Steps:
    key = _new_key(a)
    large = os.urandom(_LARGEST_VALUE // 2).hex()
    a.write([Write(key, None, "small", _LONG)])
    a.write([Write(key, "small", large, _YEAR)])
    found = b.read(key)
    removed = b.write([Write(key, large, None)])
    yield "a record grows to 128 KiB, is read back and is removed", found == [large] and removed == [1]


def _expiry(a: Backend, b: Backend) -> Steps:
    renewed = _new_key(a)
    abandoned = _new_key(a)
    a.put(renewed, "A", _SHORT)
    a.put(renewed, "A", _LONG)
    began = time.monotonic()
    a.put(abandoned, "A", _SHORT)
    is_gone = _wait_until_gone(b, abandoned, _SHORT + _EXPIRY_SLACK)
    lasted = time.monotonic() - began
    yield "a lock that nobody renews runs out, and not early", is_gone and lasted > 0.9 * _SHORT
    yield "a lock that was renewed outlives it", b.read(renewed) == ["A"]
    a.call(lambda store: store.facts())
    a.call(lambda store: store.sweep())
    yield "reading the clock and sweeping leave that lock alone", a.write([Write(renewed, "A", None)]) == [1]


def _wait_until_gone(backend: Backend, key: str, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while backend.read(key) != [None]:
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)
    return True


def _new_lease(key: str, server: str) -> Lease:
    return Lease(key, Holder(os.urandom(16).hex(), server).encoded(), _LONG)


def _new_key(backend: Backend) -> str:
    return backend.key("test", os.urandom(16).hex())
