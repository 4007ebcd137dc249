"""What a store has to provide. Claims, leases, pauses and history are all built on this."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

# Seconds that a driver may wait to connect, and again for each reply.
TIMEOUT = 2.0


class Write(NamedTuple):
    """Put `new` in place of `old`, if the key holds exactly that. None stands for an absent key."""

    key: str
    old: str | None
    new: str | None
    ttl: float = 0


# One write, or two. The second is made only if the first was: a claim, and then its lease.
Writes = Sequence[Write]


class Store(ABC):
    """Atomic operations on single keys that expire.

    Keys are printable ASCII without spaces, at most 250 bytes, and case-sensitive. Values are ASCII,
    at most 128 KiB. A `ttl` is in seconds, up to decades; a key may outlive it by a second or two but
    never goes early. An expired key is an absent key in every operation.

    One thread uses an instance at a time. An operation connects if it has to and makes one attempt.
    It raises `BackendUnavailable` if another attempt may succeed, and `BackendError` otherwise; the
    caller then calls `close`, and the next operation connects afresh. No message holds a password.
    """

    @abstractmethod
    def __init__(self, url: str) -> None:
        """Check the URL, raising `Invalid`. Must not connect, create files or start threads."""

    @abstractmethod
    def read(self, keys: Sequence[str]) -> list[str | None]:
        """The current value of each key (any number, maybe repeated), in few round trips."""

    def write(self, batch: Sequence[Writes]) -> list[int]:
        """For each item, how many of its writes were made. No key stands twice in a batch.

        Items are independent, and in no order. After an error, any of them may have been made.
        """
        made = []
        for writes in batch:
            made.append(0)
            for key, old, new, ttl in writes:
                if old is None:
                    won = self.add(key, new or "", ttl)
                else:
                    won = self.delete(key, old) if new is None else self.replace(key, old, new, ttl)
                if not won:
                    break
                made[-1] += 1
        return made

    @abstractmethod
    def add(self, key: str, value: str, ttl: float) -> bool:
        """Write the key if it is absent."""

    @abstractmethod
    def replace(self, key: str, old: str, new: str, ttl: float) -> bool:
        """Write the key and restart its expiry if it holds `old`, which may equal `new`."""

    @abstractmethod
    def delete(self, key: str, old: str) -> bool:
        """Remove the key if it holds `old`."""

    @abstractmethod
    def close(self) -> None:
        """Drop the connection, if there is one. Never raises."""

    def clock(self) -> float | None:
        """The store's own Unix time, if it has one and will tell."""
        return None

    def risks(self) -> list[str]:
        """A sentence for each setting under which this store can drop a lock that it acknowledged."""
        return []

    def sweep(self) -> None:  # noqa: B027 (most stores expire keys by themselves)
        """Remove expired keys. Called about once a minute by every server, so it must be cheap."""

    # False if only one machine can see the keys.
    shared = True
    # True if a restart always loses every key.
    volatile = False
