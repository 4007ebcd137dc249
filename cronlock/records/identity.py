"""Notices that the backend may have been restored from an older copy.

One key says in which store the data lay when somebody last checked, and when that was. A restore brings the
key back with all the others, into a store that has another identity. So does a restart or a failover, which
may have lost nothing. `slots/reconcile/rollback.py` has what follows from the doubt.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import TEN_YEARS, decode, encode
from cronlock.backend.shapes import as_stored, read_as
from cronlock.calendar.timing import MINUTE
from cronlock.records.servers import clock_ahead
from cronlock.stores import Store


class StoreIdentity(NamedTuple):
    # None for as long as the store has told none.
    identity: str | None = None
    # The start of the minute in which somebody last checked. The data is at least as new as that.
    checked_in: int = 0
    # Whatever was open up to this time may have run without the backend knowing of it.
    restored_at: int = 0

    def is_current(self, now: float) -> bool:
        """Whether it was checked in this minute, or by a clock that is in the next one already."""
        return 0 <= self.checked_in - _minute_of(now) <= MINUTE

    def is_fresh(self, now: float) -> bool:
        """After a check in this minute or the last, a copy cannot lack a whole tick."""
        return abs(self.checked_in - _minute_of(now)) <= MINUTE

    def after_check(self, identity: str | None, now: float) -> "StoreIdentity":
        """Once the store has said that this is its identity."""
        minute = _minute_of(now)
        has_moved = bool(self.identity and identity) and identity != self.identity
        return StoreIdentity(
            identity or self.identity,
            checked_in=self.checked_in if self.is_current(now) else minute,
            restored_at=minute - 1 if has_moved and not self.is_fresh(now) else self.restored_at,
        )


def _minute_of(instant: float) -> int:
    return int(instant // MINUTE * MINUTE)


def identity_key(backend: Backend) -> str:
    return backend.key("identity")


def decode_identity(value: str | None) -> StoreIdentity:
    return read_as(StoreIdentity, decode(value)) or StoreIdentity()


class IdentityCheck:
    """Asks the store who it is, and writes that down. `on_told` gets the store's answer."""

    def __init__(self, backend: Backend, on_told: Callable[[str], None] = lambda identity: None) -> None:
        self._backend = backend
        self._on_told = on_told
        self._result: StoreIdentity | None = None
        # The store tells its time in the same reply.
        self.clock_ahead: float | None = None

    def as_update(self) -> Update:
        """To share the requests of other updates."""
        return Update(identity_key(self._backend), self._change, TEN_YEARS)

    def perform(self) -> StoreIdentity:
        self._backend.update(self.as_update())
        assert self._result
        return self._result

    def _change(self, old: str | None) -> str | None:
        stored = decode_identity(old)
        if stored == self._result:
            return None  # Another server has written the same.
        # Only after the read: an answer from before a restore would vouch for the copy that came after it.
        identity = self._backend.call(self._ask)
        if identity:
            self._on_told(identity)
        self._result = stored.after_check(identity, time.time())
        if self._result == stored:
            return None
        return encode(decode(old) | as_stored(self._result))

    def _ask(self, store: Store) -> str | None:
        asked_at = time.time()
        facts = store.facts()
        self.clock_ahead = clock_ahead(facts.clock, asked_at)
        return facts.identity
