"""One Memcached server. A pool would move keys when a node fails, and so give a lock two owners."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from pymemcache.client.base import Client, check_key_helper
from pymemcache.exceptions import (
    MemcacheClientError,
    MemcacheError,
    MemcacheUnexpectedCloseError,
    MemcacheUnknownError,
)

from cronlock.errors import BackendError
from cronlock.stores._base import StoreFacts, Write
from cronlock.stores._connected import ConnectedStore, full, unreachable
from cronlock.stores._url import parse_url

_LONGEST_RELATIVE_EXPIRY = 30 * 24 * 3600
_LAST_32_BIT_TIME = 2**31 - 1
_NEVER = 0
# A Unix time in 1970. A negative expiry would do as well, but twemproxy hangs up on it.
_AT_ONCE = _LONGEST_RELATIVE_EXPIRY + 1
# The server's clock is read once a second and rounded down, so it can be almost two seconds behind.
_CLOCK_LAG = 2


class MemcachedStore(ConnectedStore[Client]):
    volatile = True
    _HANG_UPS = (MemcacheUnexpectedCloseError, ConnectionError)

    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        self._url = parse_url(url, "memcached://host:11211", ["memcached", "memcache", "pymemcache"])
        self._address = self._url.address(11211)
        if self._url.user or self._url.password or self._url.path.strip("/"):
            raise self._url.malformed("has a login or a path, and this backend takes neither")
        self._has_stats = True

    def read(self, keys: Sequence[str]) -> list[str | None]:
        with self._connected() as client:
            found = client.get_many(list(dict.fromkeys(keys)))
        return [found[key].decode("ascii", "replace") if key in found else None for key in keys]

    def facts(self) -> StoreFacts:
        return StoreFacts(self._clock())  # It needs no identity, because it has no copies to go back to.

    def _clock(self) -> float | None:
        now = self._stats().get(b"time")
        return None if now is None else float(now)

    def risks(self) -> list[str]:
        if self._stats("settings").get(b"evictions") == b"on":
            return ["Memcached evicts keys, locks included, when its memory runs out. Start it with -M."]
        return []

    def _write_each(self, writes: Sequence[Write]) -> list[bool]:
        won = set()
        expiries = self._expiries(writes)
        waiting = list(writes)
        with self._connected() as client:
            while waiting:
                answers = _compare_and_send(client, waiting, expiries)
                waiting = []
                for write, answer in answers:
                    if answer == b"STORED":
                        won.add(write.key)
                    elif answer == b"EXISTS":  # Written since `gets`, but perhaps with the same value.
                        waiting.append(write)
                    elif answer not in (b"NOT_STORED", b"NOT_FOUND"):
                        raise MemcacheUnknownError(answer[:32])
        return [write.key in won for write in writes]

    def _expiries(self, writes: Sequence[Write]) -> dict[str, int]:
        """Each key's expiry, as Memcached wants it."""
        now = cache(self._clock)  # It costs a round trip, and only a long expiry needs it.

        def expiry(write: Write) -> int:
            if write.new is None:  # There is no conditional delete, so it is a `cas` that expires at once.
                return _AT_ONCE
            seconds = math.ceil(write.ttl) + _CLOCK_LAG
            return seconds if seconds <= _LONGEST_RELATIVE_EXPIRY else _as_unix_time(seconds, now())

        return {write.key: expiry(write) for write in writes}

    def _stats(self, *section: str) -> dict[bytes, Any]:
        def ask(client: Client) -> dict[bytes, Any]:
            try:
                return dict(client.stats(*section))
            except MemcacheClientError:  # Some proxies refuse `stats`, and others hang up.
                return {}

        stats = self._ask_if_known(ask) if self._has_stats else None
        # Remembered, because every write of history asks for the time.
        self._has_stats = stats is not None
        return stats or {}

    def _ping(self, connection: Client) -> None:
        connection.get("cronlock:ping")

    def _connect(self) -> Client:
        return Client(self._address, connect_timeout=self._timeout, timeout=self._timeout, no_delay=True)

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


def _as_unix_time(seconds: int, now: float | None) -> int:
    # A long expiry is read as a Unix time on the server's clock, in 32 bits. Too long beats too short.
    if now is None or now + seconds > _LAST_32_BIT_TIME:
        return _NEVER
    return int(now) + seconds


def _compare_and_send(
    client: Client, writes: Sequence[Write], expiries: dict[str, int]
) -> list[tuple[Write, bytes]]:
    """Send the adds, and the other writes whose keys hold what they expect. Returns each with its answer."""
    to_compare = [write.key for write in writes if write.old is not None]
    found = client.gets_many(to_compare) if to_compare else {}
    sent = []
    commands = []
    for write in writes:
        value, version = found.get(write.key, (None, None))
        if write.old is None or value == write.old.encode():
            sent.append(write)
            commands.append(_command(write, version, expiries[write.key]))
    return list(zip(sent, _send_together(client, commands), strict=True))


def _command(write: Write, version: bytes | None, expiry: int) -> bytes:
    key = check_key_helper(write.key, allow_unicode_keys=False)
    value = (write.new or "").encode()
    if version is None:
        return b"add %b 0 %d %d\r\n%b\r\n" % (key, expiry, len(value), value)
    if int(version) == 0:
        raise BackendError("Memcached runs with compare-and-swap off. Start it without -C")
    return b"cas %b 0 %d %d %b\r\n%b\r\n" % (key, expiry, len(value), version, value)


def _send_together(client: Client, commands: list[bytes]) -> list[bytes]:
    if not commands:
        return []
    # The public `add` and `cas` wait for each answer before they send the next command.
    answers: list[bytes] = client._misc_cmd(commands, b"add", noreply=False)
    return answers


STORE = MemcachedStore
