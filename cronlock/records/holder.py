"""Who holds a lock, and how one is taken."""

from typing import NamedTuple

from cronlock.backend.keys import decode, encode
from cronlock.stores import Store


class Holder(NamedTuple):
    """A claim's or a lease's value. The run's id is the owner token."""

    run_id: str = ""
    server: str = "an unknown server"
    pid: int = 0
    slot: int = 0
    started_at: float = 0
    trigger: str = "schedule"

    def encoded(self) -> str:
        return encode(self._asdict())

    @classmethod
    def decoded(cls, value: str) -> "Holder":
        return cls(**{name: field for name, field in decode(value).items() if name in cls._fields})


def take(store: Store, key: str, value: str, ttl: float) -> Holder | None:
    """Take the key, or say who has it."""
    while not store.add(key, value, ttl):
        current = store.read([key])[0]
        if current is not None and current != value:
            return Holder.decoded(current)
        # An earlier attempt's reply was lost. Writing again restarts the expiry, and waits for replicas.
        if current == value and store.replace(key, value, value, ttl):
            break
    return None
