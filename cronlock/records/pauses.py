"""Pauses. They are all one value, so that a tick learns of them in one read."""

import threading
import time
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.backend.keys import decode, encode
from cronlock.errors import Invalid
from cronlock.text import iso

_TTL = 3660 * 86400
_MOST_BYTES = 120_000
_FRESH_FOR = 0.1


class Pause(NamedTuple):
    # None for the whole fleet.
    job: str | None
    by: str
    reason: str | None
    since: float
    until: float | None

    def in_words(self) -> str:
        until = f" until {iso(self.until)}" if self.until else ""
        reason = f" ({self.reason})" if self.reason else ""
        return f"{'paused' if self.job else 'the fleet is paused'} by {self.by}{until}{reason}"

    def public(self) -> dict[str, object]:
        return self._asdict() | {"since": iso(self.since), "until": self.until and iso(self.until)}


Pauses = dict[str | None, Pause]


def read_pauses(backend: Backend) -> Pauses:
    return _decode(backend.read(backend.key("pauses"))[0])


def set_pause(backend: Backend, job: str | None, pause: Pause | None) -> None:
    def change(old: str | None) -> str:
        others = [other for other in _decode(old).values() if other.job != job]
        new = encode({"pauses": [each._asdict() for each in [*others, *([pause] if pause else [])]]})
        if len(new) > _MOST_BYTES:
            raise Invalid("too many jobs are paused one by one. Pause the whole fleet, or resume some")
        return new

    backend.update(backend.key("pauses"), change, _TTL)


def pause_of(pauses: Pauses, job: str, even_when_paused: bool) -> Pause | None:
    return pauses.get(job) or (None if even_when_paused else pauses.get(None))


class RecentPauses:
    """Spares each of many short jobs a round trip."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pauses: Pauses = {}
        self._stale_at = 0.0
        self._turn = threading.Lock()

    def read(self) -> Pauses:
        with self._turn:
            if time.monotonic() >= self._stale_at:
                self._pauses = read_pauses(self._backend)
                self._stale_at = time.monotonic() + _FRESH_FOR
            return self._pauses


def _decode(value: str | None) -> Pauses:
    pauses = (Pause(*map(fields.get, Pause._fields)) for fields in decode(value).get("pauses", []))
    return {pause.job: pause for pause in pauses if not pause.until or pause.until > time.time()}
