"""One Memcached server. A pool would move keys when a node fails, and so give a lock two owners."""

import math
from collections.abc import Sequence
from typing import Any

from pymemcache.client.base import Client
from pymemcache.exceptions import (
    MemcacheClientError,
    MemcacheError,
    MemcacheUnexpectedCloseError,
    MemcacheUnknownError,
)

from cronlock.errors import BackendError
from cronlock.stores._base import TIMEOUT
from cronlock.stores._connected import ConnectedStore, full, unreachable
from cronlock.stores._url import parse_url

_LONGEST_RELATIVE_EXPIRY = 30 * 24 * 3600
_LAST_32_BIT_TIME = 2**31 - 1
_NEVER = 0
_AT_ONCE = -1
# The server's clock is read once a second and rounded down, so it can be almost two seconds behind.
_CLOCK_LAG = 2


class MemcachedStore(ConnectedStore[Client]):
    volatile = True

    def __init__(self, url: str) -> None:
        self._url = parse_url(url, "memcached://host:11211", ["memcached"])
        self._address = self._url.address(11211)
        if self._url.user or self._url.password or self._url.path.strip("/"):
            raise self._url.malformed("has a login or a path, and this backend takes neither")

    def read(self, keys: Sequence[str]) -> list[str | None]:
        with self._connected() as client:
            found = client.get_many(list(dict.fromkeys(keys)))
        return [found[key].decode("ascii", "replace") if key in found else None for key in keys]

    def add(self, key: str, value: str, ttl: float) -> bool:
        with self._connected() as client:
            return bool(client.add(key, value, self._expiry(ttl)))

    def replace(self, key: str, old: str, new: str, ttl: float) -> bool:
        return self._swap(key, old, new, self._expiry(ttl))

    def delete(self, key: str, old: str) -> bool:
        return self._swap(key, old, "", _AT_ONCE)

    def clock(self) -> float | None:
        now = self._stats().get(b"time")
        return None if now is None else float(now)

    def risks(self) -> list[str]:
        if self._stats("settings").get(b"evictions") == b"on":
            return ["Memcached evicts keys, locks included, when its memory runs out. Start it with -M."]
        return []

    def _swap(self, key: str, old: str, new: str, expiry: int) -> bool:
        with self._connected() as client:
            # A failed `cas` only says that the key was written, perhaps with the same value.
            while True:
                value, version = client.gets(key)
                if value != old.encode():
                    return False
                if int(version) == 0:
                    raise BackendError("Memcached runs with compare-and-swap off. Start it without -C")
                if client.cas(key, new, version, expiry):
                    return True

    def _expiry(self, ttl: float) -> int:
        seconds = math.ceil(ttl) + _CLOCK_LAG
        if seconds <= _LONGEST_RELATIVE_EXPIRY:
            return seconds
        # Anything longer is read as a Unix time on the server's clock, in 32 bits. Too long beats too short.
        now = self.clock()
        return _NEVER if now is None or now + seconds > _LAST_32_BIT_TIME else int(now) + seconds

    def _stats(self, *section: str) -> dict[bytes, Any]:
        with self._connected() as client:
            try:
                return dict(client.stats(*section))
            except MemcacheClientError:  # Proxies refuse `stats`.
                return {}

    def _connect(self) -> Client:
        # With the default `noreply`, every `add` reports success.
        return Client(
            self._address, connect_timeout=TIMEOUT, timeout=TIMEOUT, no_delay=True, default_noreply=False
        )

    def _explain(self, error: Exception) -> BackendError:
        if isinstance(error, MemcacheUnexpectedCloseError):
            return unreachable("the connection was closed")
        if not isinstance(error, MemcacheError):
            return unreachable(str(error))
        said = " ".join(
            arg.decode("ascii", "replace") if isinstance(arg, bytes) else arg for arg in error.args
        )
        if "out of memory" in said:
            return full(said, "Give Memcached more memory with -m")
        if isinstance(error, MemcacheUnknownError):
            return BackendError(f"the answer is not Memcached's ({said!r}). Check the URL's host and port")
        return BackendError(f"Memcached refused ({said}). It must need no login, and take items of 256 KiB")


STORE = MemcachedStore
