"""The order to stop a run. Its runner looks for one at each renewal."""

from cronlock.backend.client import Backend
from cronlock.backend.keys import decode, encode

_TTL = 86400


def stop_key(backend: Backend, run_id: str) -> str:
    return backend.key("stop", run_id)


def order_stop(backend: Backend, run_id: str, by: str) -> None:
    backend.put(stop_key(backend, run_id), encode({"by": by}), _TTL)


def stopped_by(order: str) -> str:
    """Returns the run's reason, from the stored order."""
    return f"stopped by {decode(order).get('by')}"
