"""The claim: one server takes each slot. It is never released, only left to expire."""

from cronlock.backend.client import Backend
from cronlock.records.holder import Holder, take
from cronlock.text import iso


def claim_key(backend: Backend, job: str, slot: int) -> str:
    return backend.key("claim", job, iso(slot).replace(":", "").replace("-", ""))


def take_claim(backend: Backend, job: str, holder: Holder, ttl: float) -> Holder | None:
    """Take the slot, or say who did."""
    key, value = claim_key(backend, job, holder.slot), holder.encoded()
    return backend.write(lambda store: take(store, key, value, ttl))


def read_claim(backend: Backend, job: str, slot: int) -> Holder | None:
    value = backend.read(claim_key(backend, job, slot))[0]
    return None if value is None else Holder.decoded(value)
