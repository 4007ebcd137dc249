"""The lease: no second copy while one lives. It lasts as long as its holder renews it."""

import threading
import time

from cronlock.backend.client import Backend
from cronlock.backend.keys import decode, encode
from cronlock.records.holder import Holder, take
from cronlock.stores import Store
from cronlock.text import duration

RENEWALS_PER_LEASE = 4
# Long enough for a frozen holder to wake up and learn of it.
_REVOCATION_TTL = 30 * 86400


def lease_key(backend: Backend, job: str, server: str | None = None) -> str:
    """With a server, the key for one copy on each server."""
    return backend.key("lease", job, *([server] if server else []))


def revocation_key(backend: Backend, run_id: str) -> str:
    return backend.key("revoked", run_id)


def revoke(backend: Backend, key: str, value: str, by: str) -> None:
    # Said first: a holder that finds its lease gone takes it again, unless it also finds this.
    backend.put(revocation_key(backend, Holder.decoded(value).run_id), encode({"by": by}), _REVOCATION_TTL)
    backend.write(lambda store: store.delete(key, value))


class Lease:
    def __init__(self, key: str, holder: Holder, seconds: float, cap: float = float("inf")) -> None:
        self._key = key
        self._run_id = holder.run_id
        self._value = holder.encoded()
        self._seconds = seconds
        self._cap = cap
        self._ends_at = self._confirmed_at = 0.0
        self._given_up = False
        # Without it, a renewal could find the lease just released, and take it again for nobody.
        self._turn = threading.Lock()

    def take(self, backend: Backend) -> Holder | None:
        """Take the lease, or say who has it."""

        def attempt(store: Store) -> Holder | None:
            self._confirmed_at = time.monotonic()
            self._ends_at = self._confirmed_at + self._cap
            return take(store, self._key, self._value, min(self._seconds, self._cap))

        return backend.write(attempt)

    def lapse(self) -> str | None:
        """Why the lease may have run out, if it may have."""
        expired_at = self._confirmed_at + self._seconds
        if not self._given_up and expired_at < min(time.monotonic(), self._ends_at):
            return f"it could not be renewed for {duration(self._seconds)}"
        return None

    def renew(self, backend: Backend) -> str | None:
        """Keep the lease, taking it again if the store forgot it. Otherwise say why it is lost."""

        def attempt(store: Store) -> str | None:
            began = time.monotonic()
            ttl = min(self._seconds, self._ends_at - began)
            if self._given_up or ttl <= 0:
                return None
            if not store.replace(self._key, self._value, self._value, ttl):
                if time.monotonic() >= self._ends_at:
                    return None
                if revocation := store.read([revocation_key(backend, self._run_id)])[0]:
                    self._given_up = True
                    return revoked_by(revocation)
                if other := take(store, self._key, self._value, ttl):
                    return f"a copy on {other.server} has it now"
            self._confirmed_at = began
            return None

        with self._turn:
            return backend.write(attempt)

    def release(self, backend: Backend) -> None:
        self._given_up = True
        with self._turn:
            backend.write(lambda store: store.delete(self._key, self._value))


def revoked_by(revocation: str) -> str:
    return f"it was unlocked by {decode(revocation).get('by')}"
