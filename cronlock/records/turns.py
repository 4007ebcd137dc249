"""The ticks that are held up by a foreground job.

The jobs below it in the file still have their turn to come.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import as_stored, read_all
from cronlock.records.leases import heartbeat_key

_TTL = 30 * 86400
_MOST = 500


class Turn(NamedTuple):
    # It counts for as long as the heartbeat of this id lasts.
    id: str
    server: str
    tick: int
    job: str
    noted_at: float = 0


def turns_key(backend: Backend) -> str:
    return backend.key("turns")


def decode_turns(value: str | None) -> list[Turn]:
    return read_all(Turn, decode(value).get("turns"))


def note_turn(backend: Backend, turn: Turn, seconds: float) -> None:
    """It also clears away the turns of runners that were killed."""
    backend.put(heartbeat_key(backend, turn.id), encode({}), seconds)
    turns = decode_turns(backend.read(turns_key(backend))[0])
    old = [each.id for each in turns if each.noted_at < time.time() - seconds]
    alive = backend.read(*(heartbeat_key(backend, each) for each in old))
    gone = {turn.id, *(each for each, heartbeat in zip(old, alive, strict=True) if heartbeat is None)}
    own = turn._replace(noted_at=int(time.time()))
    _change(backend, lambda turns: [*(each for each in turns if each.id not in gone), own])


def end_turn(backend: Backend, turn_id: str) -> None:
    _change(backend, lambda turns: [each for each in turns if each.id != turn_id])


def _change(backend: Backend, change: Callable[[list[Turn]], list[Turn]]) -> None:
    def changed(old: str | None) -> str:
        return encode(decode(old) | {"turns": as_stored(change(decode_turns(old))[-_MOST:])})

    backend.update(Update(turns_key(backend), changed, _TTL))
