"""Keys that last as long as their holder renews them: a job's lease, a place in a pool, a run's heartbeat."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Literal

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
    """One such key. It expires `seconds` after its last write.

    After `cap` seconds in all it is given up, although the run goes on.
    """

    def __init__(
        self,
        key: str,
        value: str,
        seconds: float,
        cap: float = math.inf,
        kind: Literal["lease", "place", "heartbeat"] = "lease",
        name: str | None = None,
    ) -> None:
        self.key = key
        self.value = value
        self.seconds = seconds
        self.kind = kind
        self.name = name or kind
        # When the last write that is known to have worked was sent. The store's expiry started no earlier.
        self.confirmed_at = time.monotonic()
        self.ends_at = self.confirmed_at + cap

    @property
    def is_wanted(self) -> bool:
        """False once it has been given up, or has reached its cap."""
        return time.monotonic() < self.ends_at

    def give_up(self) -> Write:
        """Ends its renewals, and returns the write that removes the key if it is still ours."""
        self.ends_at = 0
        return Write(self.key, self.value, None)

    def taking(self, old: str | None = None) -> Write:
        """Returns the write that acquires or renews it, if the key still holds `old`."""
        until_cap = self.ends_at - time.monotonic()
        ttl = max(0.001, min(self.seconds, until_cap))
        return Write(self.key, old, self.value, ttl)

    def take(self, backend: Backend) -> Holder | None:
        """Acquires it and returns None, or returns who has it."""
        [made] = backend.write([self.taking()])
        if made:
            return None
        return self.after_refusal(backend)

    def after_refusal(self, backend: Backend) -> Holder | None:
        """Returns who has it, now that a write was not made. None if it could be acquired after all."""
        value = self.value_after_refusal(backend)
        return None if value is None else Holder.decoded(value)

    def value_after_refusal(self, backend: Backend) -> str | None:
        """The same, with the holder as it is stored."""
        while True:
            [current] = backend.read(self.key)
            if current is not None and current != self.value:
                return current
            # If it is ours, a reply was lost. Writing again restarts the expiry, and waits for replicas.
            sent_at = time.monotonic()
            [made] = backend.write([self.taking(current)])
            if made:
                self.confirmed_at = sent_at
                return None


def lease_key(backend: Backend, job: str, server: str | None = None) -> str:
    """Returns the key of the fleet's lease or, for a job with one copy on each server, of that server's."""
    if server:
        return backend.key("lease", job, server)
    return backend.key("lease", job)


def lease_key_here(backend: Backend, job: Job) -> str:
    return lease_key(backend, job.id, server_name() if job.overlap_scope == "server" else None)


def waiter_key(backend: Backend, job: Job) -> str:
    """Returns the key which says that a runner waits for the job's lease with a scheduled slot."""
    return f"{lease_key_here(backend, job)}:"


def heartbeat_key(backend: Backend, run_id: str) -> str:
    return backend.key("alive", run_id)


def heartbeat(backend: Backend, run_id: str, seconds: float) -> Lease:
    """Returns a run's heartbeat. A run that has not ended, and whose heartbeat has, has died."""
    return Lease(heartbeat_key(backend, run_id), encode({}), seconds, kind="heartbeat")


def silent_among(backend: Backend, run_ids: Sequence[str]) -> set[str]:
    """Returns the ids of those runs whose heartbeats have ended."""
    heartbeats = backend.read_each([heartbeat_key(backend, run_id) for run_id in run_ids])
    return {run_id for run_id, beat in zip(run_ids, heartbeats, strict=True) if beat is None}


def declare_down(backend: Backend, run_id: str, by: str) -> None:
    """Stores a person's word that the run's server is down. It counts only while the run is silent."""
    backend.put(backend.key("down", run_id), encode({"by": by}), _REVOCATION_TTL)


def declared_down_among(backend: Backend, run_ids: Sequence[str]) -> set[str]:
    words = backend.read_each([backend.key("down", run_id) for run_id in run_ids])
    return {run_id for run_id, word in zip(run_ids, words, strict=True) if word is not None}


def revocation_key(backend: Backend, run_id: str) -> str:
    return backend.key("revoked", run_id)


def revoke(backend: Backend, run_id: str, values_by_key: Mapping[str, str], by: str) -> None:
    """Takes its lease and its place away from a run, for `unlock`."""
    # Said first: a holder that finds its lease gone acquires it again, unless it also finds this.
    backend.put(revocation_key(backend, run_id), encode({"by": by}), _REVOCATION_TTL)
    backend.write(*([Write(key, value, None)] for key, value in values_by_key.items()))


def revoked_by(revocation: str) -> str:
    """Returns why the lease was lost, from the stored revocation."""
    return f"it was unlocked by {decode(revocation).get('by')}"
