"""The ticks that are busy with a slow foreground job.

A foreground job leaves no trace until its tick comes to it. This list says that the tick still will, so that
its later slots are not called missed, and no later tick on that server starts them out of order.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import as_stored, read_all
from cronlock.records.leases import heartbeat_key, silent_among

_TTL = 30 * 86400
_MOST = 500
# The name of the key, and of the list in its value.
_STORED_AS = "turns"


class BusyTick(NamedTuple):
    # It counts for as long as the heartbeat of this id lasts.
    id: str
    server: str
    tick: int
    # The name of the job that it is busy with.
    job: str
    noted_at: float = 0


def busy_ticks_key(backend: Backend) -> str:
    return backend.key(_STORED_AS)


def decode_busy_ticks(value: str | None) -> list[BusyTick]:
    return read_all(BusyTick, decode(value).get(_STORED_AS))


def note_busy_tick(backend: Backend, busy: BusyTick, seconds: float) -> None:
    """It counts for that long. This also clears away those whose runners were killed."""
    backend.put(heartbeat_key(backend, busy.id), encode({}), seconds)
    [value] = backend.read(busy_ticks_key(backend))
    old = [each.id for each in decode_busy_ticks(value) if each.noted_at < time.time() - seconds]
    replaced = {busy.id, *silent_among(backend, old)}
    own = busy._replace(noted_at=int(time.time()))
    _change(backend, lambda ticks: [*(each for each in ticks if each.id not in replaced), own])


def end_busy_tick(backend: Backend, busy: BusyTick) -> None:
    _change(backend, lambda ticks: [each for each in ticks if each.id != busy.id])


def _change(backend: Backend, change: Callable[[list[BusyTick]], list[BusyTick]]) -> None:
    def changed(old: str | None) -> str:
        ticks = change(decode_busy_ticks(old))[-_MOST:]
        return encode(decode(old) | {_STORED_AS: as_stored(ticks)})

    backend.update(Update(busy_ticks_key(backend), changed, _TTL))
