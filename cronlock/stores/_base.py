"""What a store has to provide. Claims, leases, pauses and history are all built on this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cronlock.errors import BackendUnavailable

# Seconds that a driver may wait to connect, and again for each reply, unless it is told otherwise.
TIMEOUT = 2.0
# Seconds after which a sweep leaves the rest to the next one.
SWEEP_SECONDS = 1.0


class Write(NamedTuple):
    """Put `new` in place of `old`, if the key holds exactly that, and restart the key's expiry.

    None stands for an absent key: without `old` it is an add, and without `new` a delete. One of the two
    must be given. If they are equal, it is a renewal.
    """

    key: str
    old: str | None
    new: str | None
    ttl: float = 0


# One write, or two. The second is made only if the first was: a claim, and then its lease.
Writes = Sequence[Write]


def write_in_order(writes: Writes, write_one: Callable[[Write], bool]) -> int:
    """Make the writes until one fails its comparison. Returns how many were made."""
    made = 0
    for write in writes:
        if not write_one(write):
            break
        made += 1
    return made


class StoreFacts(NamedTuple):
    """What a store says of itself. Each is None if it has no such thing, or will not tell."""

    # Its own Unix time.
    clock: float | None = None
    # What the data lies in: the table, the cluster, or the server's run. A restore must change it wherever
    # that can be told. A restart or a failover may, but the less often, the better.
    identity: str | None = None


class PartlyWritten(BackendUnavailable):
    """A batch got somewhere before it was throttled or cut off. The connection is still good.

    `made` counts each item's writes so far. The `unfinished` items are to be sent again from there on.
    """

    def __init__(self, message: str, made: list[int], unfinished: list[int]) -> None:
        super().__init__(message)
        self.made = made
        self.unfinished = unfinished


class Store(ABC):
    """Atomic operations on single keys that expire.

    Keys are printable ASCII without spaces, at most 250 bytes, and case-sensitive. Values are ASCII,
    at most 128 KiB. A `ttl` is in seconds, up to decades; a key may outlive it by a second or two but
    never goes early. An expired key is an absent key in every operation.

    One thread uses an instance at a time. An operation connects if it has to and makes one attempt.
    It raises `BackendUnavailable` if another attempt may succeed, and `BackendError` otherwise; the
    caller then calls `close`, and the next operation connects afresh. No message holds a password.

    A new store needs `__init__`, `read`, `_write_one` and `close`. To save round trips it can provide
    `_write_each` in place of `_write_one`, or all of `write`.
    """

    # False if only one machine can see the keys.
    shared = True
    # True if a restart always loses every key.
    volatile = False

    @abstractmethod
    def __init__(self, url: str, timeout: float) -> None:
        """Check the URL, raising `Invalid`. Must not connect, create files or start threads."""

    @abstractmethod
    def read(self, keys: Sequence[str]) -> list[str | None]:
        """The current value of each key (any number, maybe repeated), in few round trips."""

    def write(self, batch: Sequence[Writes]) -> list[int]:
        """For each item, how many of its writes were made. No key stands twice in a batch.

        Items are independent, and in no order. After an error, any of them may have been made.
        """
        firsts_won = self._write_each([writes[0] for writes in batch])
        made = [1 if won else 0 for won in firsts_won]
        half_made = [number for number, writes in enumerate(batch) if firsts_won[number] and len(writes) > 1]
        if half_made:
            seconds_won = self._write_each([batch[number][1] for number in half_made])
            for number, won in zip(half_made, seconds_won, strict=True):
                if won:
                    made[number] = 2
        return made

    def _write_each(self, writes: Sequence[Write]) -> list[bool]:
        """Whether each of these independent writes was made."""
        return [self._write_one(write) for write in writes]

    def _write_one(self, write: Write) -> bool:
        """Compare and write in one atomic step. False if the key did not hold `write.old`."""
        raise NotImplementedError

    def add(self, key: str, value: str, ttl: float) -> bool:
        return self.write([[Write(key, None, value, ttl)]]) == [1]

    def replace(self, key: str, old: str, new: str, ttl: float) -> bool:
        return self.write([[Write(key, old, new, ttl)]]) == [1]

    def delete(self, key: str, old: str) -> bool:
        return self.write([[Write(key, old, None)]]) == [1]

    @abstractmethod
    def close(self) -> None:
        """Drop the connection, if there is one. Never raises."""

    def facts(self) -> StoreFacts:
        """In one round trip: every server asks about once a minute."""
        return StoreFacts()

    def risks(self) -> list[str]:
        """A sentence for each setting under which this store can drop a lock that it acknowledged."""
        return []

    def sweep(self) -> None:  # noqa: B027 (most stores expire keys by themselves)
        """Remove expired keys. Called about once a minute by every server, so it must be cheap."""
