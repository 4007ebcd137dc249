"""Keys that last as long as their holder renews them: a job's lease, a place in a pool, a run's heartbeat."""

import math
import time

from cronlock.backend.client import Backend
from cronlock.backend.keys import decode, encode
from cronlock.machine import server_name
from cronlock.records.holder import Holder
from cronlock.schedule.job import Job
from cronlock.stores import Write

RENEWALS_PER_LEASE = 4
# Long enough for a frozen holder to wake up and learn of it.
_REVOCATION_TTL = 30 * 86400


class Lease:
    """`cap` is the time after which it is given up, although the run goes on."""

    def __init__(
        self,
        key: str,
        value: str,
        seconds: float,
        cap: float = math.inf,
        name: str = "lease",
        can_be_unlocked: bool = False,
    ):
        self.key = key
        self.value = value
        self.seconds = seconds
        self.name = name
        # Only a job's own lease can be taken away by `unlock`.
        self.can_be_unlocked = can_be_unlocked
        # When the last write that is known to have worked was sent. The store's expiry started no earlier.
        self.confirmed_at = time.monotonic()
        self.ends_at = self.confirmed_at + cap

    @property
    def is_wanted(self) -> bool:
        return time.monotonic() < self.ends_at

    def give_up(self) -> Write:
        self.ends_at = 0
        return Write(self.key, self.value, None)

    def taking(self, old: str | None = None) -> Write:
        ttl = max(0.001, min(self.seconds, self.ends_at - time.monotonic()))
        return Write(self.key, old, self.value, ttl)

    def take(self, backend: Backend) -> Holder | None:
        """Take it, or say who has it."""
        return None if backend.write([self.taking()])[0] else self.after_refusal(backend)

    def after_refusal(self, backend: Backend) -> Holder | None:
        """Say who has it, or take it after all."""
        while (current := backend.read(self.key)[0]) in (None, self.value):
            # If it is ours, a reply was lost. Writing again restarts the expiry, and waits for replicas.
            sent_at = time.monotonic()
            if backend.write([self.taking(current)])[0]:
                self.confirmed_at = sent_at
                return None
        return Holder.decoded(current or "")


def lease_key(backend: Backend, job: str, server: str | None = None) -> str:
    """With a server, the key for one copy on each server."""
    return backend.key("lease", job, *([server] if server else []))


def lease_key_here(backend: Backend, job: Job) -> str:
    return lease_key(backend, job.id, server_name() if job.overlap_scope == "server" else None)


def waiter_key(backend: Backend, job: Job) -> str:
    """It says that a runner waits for this lease with a scheduled slot."""
    return f"{lease_key_here(backend, job)}:"


def heartbeat_key(backend: Backend, run_id: str) -> str:
    return backend.key("alive", run_id)


def heartbeat(backend: Backend, run_id: str, seconds: float) -> Lease:
    """A run that has not ended, and whose heartbeat has, has died."""
    return Lease(heartbeat_key(backend, run_id), encode({}), seconds, name="heartbeat")


def revocation_key(backend: Backend, run_id: str) -> str:
    return backend.key("revoked", run_id)


def revoke(backend: Backend, key: str, value: str, by: str) -> None:
    # Said first: a holder that finds its lease gone takes it again, unless it also finds this.
    backend.put(revocation_key(backend, Holder.decoded(value).run_id), encode({"by": by}), _REVOCATION_TTL)
    backend.write([Write(key, value, None)])


def revoked_by(revocation: str) -> str:
    return f"it was unlocked by {decode(revocation).get('by')}"
