"""A pool: one key for each of its places, held like a lease, and a queue that says who is next."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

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
    # The next to get a place first: the longest wait, but those that give way after the others.
    queue: list[Waiter]

    @property
    def free(self) -> list[int]:
        return [number for number, holder in enumerate(self.places) if holder is None]


def pool_keys(backend: Backend, name: str, pool: Pool, server: str | None = None) -> list[str]:
    """Returns the queue's key, and then each place's."""
    parts = [name]
    if pool.scope == "server":
        parts.append(server or server_name())
    places = [backend.key("place", *parts, str(number)) for number in range(pool.size)]
    return [backend.key("queue", *parts), *places]


def decode_pool(values: Sequence[str | None]) -> PoolState:
    """Reads the values of `pool_keys`. A slot that has a place no longer waits, whatever the queue says."""
    queue_value, *place_values = values
    places = [None if value is None else Holder.decoded(value) for value in place_values]
    holding = {(holder.job, holder.slot) for holder in places if holder}
    waiters = read_all(Waiter, _confirmed_entries(decode(queue_value)))
    waiters = sorted(waiters, key=lambda waiter: waiter.gives_way)
    return PoolState(places, [waiter for waiter in waiters if (waiter.job, waiter.slot) not in holding])


def read_pool(backend: Backend, name: str, pool: Pool, server: str | None = None) -> PoolState:
    return decode_pool(backend.read(*pool_keys(backend, name, pool, server)))


def needs_confirming(waiter: Waiter) -> bool:
    return time.time() - waiter.seen_at > _CONFIRM_AFTER


def queue_update(key: str, waiting: Mapping[str, Waiter], leaving: Collection[str]) -> Update:
    """Returns the update by which jobs leave the queue and join it. One that stays keeps its position."""

    def change(old: str | None) -> str | None:
        fields = decode(old)
        by_job = {entry["job"]: entry for entry in _confirmed_entries(fields) if entry["job"] not in leaving}
        for job, waiter in waiting.items():
            by_job[job] = by_job.get(job, {}) | waiter._asdict()
        if not old and not by_job:
            return None
        new = encode(fields | {"waiting": list(by_job.values())[:LONGEST_QUEUE]})
        return new if new != old else None

    return Update(key, change, 2 * _FORGET_AFTER)


def _confirmed_entries(fields: Fields) -> list[Fields]:
    """Returns the queue's entries as they are stored, but for those that no tick has confirmed lately."""
    confirmed = []
    for entry in read_all(Fields, fields.get("waiting")):
        waiter = read_as(Waiter, entry)
        if waiter and waiter.seen_at > time.time() - _FORGET_AFTER:
            confirmed.append(entry)
    return confirmed
