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
    """`a` and `b` are two connections to one backend."""
    yield from _exclusion(a, b)
    yield from _batches(a, b)
    yield from _records(a, b)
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


def _batches(a: Backend, b: Backend) -> Steps:
    claims, leases, spare = ([_new_key(a) for _ in range(_PAIRS)] for _ in range(3))

    def take(backend: Backend, value: str, *keys: list[str]) -> set[int]:
        items = zip(*keys, strict=True)
        return set(backend.write(*([Write(key, None, value, _LONG) for key in item] for item in items)))

    def change(old: str, new: str | None, keys: list[str]) -> bool:
        made = a.write(*([Write(key, old, new, _LONG)] for key in keys))
        return set(made) == {1} and set(b.read(*keys)) == {new}

    yield f"A takes {_PAIRS} claims, each with its lease, in one batch", take(a, "A", claims, leases) == {2}
    yield (
        "B reads them all back at once",
        b.read(*claims, *spare, *leases) == [value for value in ("A", None, "A") for _ in range(_PAIRS)],
    )
    yield (
        "B is refused those claims, and so takes no lease",
        take(b, "B", claims, spare) == {0} and set(a.read(*spare)) == {None},
    )
    yield "B takes other claims, and is refused A's leases", take(b, "B", spare, leases) == {1}
    yield "A renews its leases in one batch", change("A", "A", leases)
    yield "a batch releases them all", change("A", None, claims + leases) and change("B", None, spare)


def _records(a: Backend, b: Backend) -> Steps:
    key, large = _new_key(a), os.urandom(_LARGEST_VALUE // 2).hex()
    a.write([Write(key, None, "small", _LONG)])
    a.write([Write(key, "small", large, _YEAR)])
    found = b.read(key)
    removed = b.write([Write(key, large, None)])
    yield "a record grows to 128 KiB, is read back and is removed", (found, removed) == ([large], [1])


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
    yield "a lock that was renewed outlives it", b.read(renewed) == ["A"]
    a.call(lambda store: store.clock())
    a.call(lambda store: store.sweep())
    yield "reading the clock and sweeping leave that lock alone", a.write([Write(renewed, "A", None)]) == [1]


def _new_key(backend: Backend) -> str:
    return backend.key("test", os.urandom(16).hex())
