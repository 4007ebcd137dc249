"""Opens the place that `logs.to` names."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from cronlock.logs.folder import folder_at
from cronlock.logs.place import Place
from cronlock.schedule.logs_key import NO_BOTOCORE, S3Address
from cronlock.schedule.settings import Schedule

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


@contextmanager
def shared_place(schedule: Schedule) -> Iterator[Place]:
    """Raises `OSError`."""
    to = schedule.logs.to
    if not isinstance(to, S3Address):
        yield folder_at(str(to))
        return
    try:
        yield _bucket(to, *(schedule.secrets.get(name) or None for name in _KEYS))
    except OSError:
        _bucket.cache_clear()  # A client that has found no keys never looks again.
        raise


@lru_cache(maxsize=1)
def _bucket(address: S3Address, key_id: str | None, key: str | None, token: str | None) -> Place:
    try:
        from cronlock.logs.bucket import Bucket
    except ImportError:
        raise OSError(NO_BOTOCORE) from None
    return Bucket(address, key_id, key, token)
