"""A pool: one key for each of its places, held like a lease, and a queue that says whose turn is next."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import Fields, read_all, read_as
from cronlock.machine import server_name
from cronlock.records.holder import Holder
from cronlock.schedule.pools import Pool

# Ticks confirm a waiting slot, so that one whose servers have gone does not block the rest.
_CONFIRM_AFTER = 20
_FORGET_AFTER = 150
# The queue has only its head. The others wait in their slot records, and join as there is room.
LONGEST_QUEUE = 24


class Waiter(NamedTuple):
    job: str
    slot: int
    seen_at: float
    # True if a process stays and waits for it, as `exec --wait` and `backfill` do. No tick knows of that.
    is_patient: bool = False
    # True for a backfill or a request, which the schedule's slots pass.
    gives_way: bool = False


class PoolState(NamedTuple):
    # None for a place that is free.
    places: list[Holder | None]
    # The longest wait first.
    queue: list[Waiter]

    @property
    def free(self) -> list[int]:
        return [number for number, holder in enumerate(self.places) if holder is None]


def pool_keys(backend: Backend, name: str, pool: Pool, server: str | None = None) -> list[str]:
    """The queue's, then each place's."""
    where = [name, server or server_name()] if pool.scope == "server" else [name]
    return [backend.key("queue", *where), *(backend.key("place", *where, str(n)) for n in range(pool.size))]


def decode_pool(values: Sequence[str | None]) -> PoolState:
    places = [None if value is None else Holder.decoded(value) for value in values[1:]]
    holding = {(holder.job, holder.slot) for holder in places if holder}
    waiters = read_all(Waiter, _entries(decode(values[0])))
    return PoolState(places, [waiter for waiter in waiters if waiter[:2] not in holding])


def read_pool(backend: Backend, name: str, pool: Pool, server: str | None = None) -> PoolState:
    return decode_pool(backend.read(*pool_keys(backend, name, pool, server)))


def needs_confirming(waiter: Waiter) -> bool:
    return time.time() - waiter.seen_at > _CONFIRM_AFTER


def queue_update(key: str, waiting: Mapping[str, Waiter], leaving: Collection[str]) -> Update:
    """A job that is in the queue, and does not leave, keeps its turn."""

    def change(old: str | None) -> str | None:
        fields = decode(old)
        entries = {entry["job"]: entry for entry in _entries(fields) if entry["job"] not in leaving}
        for job, waiter in waiting.items():
            entries[job] = entries.get(job, {}) | waiter._asdict()
        new = encode(fields | {"waiting": list(entries.values())[:LONGEST_QUEUE]})
        return new if new != old and (old or entries) else None

    return Update(key, change, 2 * _FORGET_AFTER)


def _entries(fields: dict[str, Any]) -> list[dict[str, Any]]:
    entries = ((entry, read_as(Waiter, entry)) for entry in read_all(Fields, fields.get("waiting")))
    return [entry for entry, waiter in entries if waiter and waiter.seen_at > time.time() - _FORGET_AFTER]
