"""The selected store, with retries and one budget for waiting on it."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from cronlock.backend.connection import Connection
from cronlock.backend.keys import make_key
from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores import Store

T = TypeVar("T")
Change = Callable[[str | None], str | None]

PATIENCE = 5.0
_KEYS_PER_READ = 250
_PROBE_EVERY = 0.25


class Backend:
    """Safe to share between threads.

    Failures use up `patience`, and a write that works restores it. Once it is gone every call fails at once,
    so that a tick waits once and not for each job, until a probe in the background gets a write through.
    """

    def __init__(self, url: str, namespace: str, patience: float = PATIENCE) -> None:
        self.url = url
        self.namespace = namespace
        self.outage: str | None = None
        self._patience = self._patience_left = patience
        self._connection: Connection | None = None
        self._turn = threading.RLock()
        self._closed = threading.Event()

    @property
    def store(self) -> Store:
        """For its facts only: operations go through `call`."""
        with self._turn:
            return self._connected().store

    @property
    def label(self) -> str:
        """The URL without its login and options."""
        _ = self.store  # Raises if the URL is malformed, when any part of it may be the password.
        return re.sub("://[^/]*@", "://", self.url.partition("?")[0])

    def key(self, kind: str, *parts: str) -> str:
        return make_key(self.namespace, kind, *parts)

    def read(self, *keys: str) -> list[str | None]:
        return list(self.read_each(keys))

    def read_each(self, keys: Sequence[str]) -> Iterator[str | None]:
        """In batches, so that many large values are never in memory at once."""
        for start in range(0, len(keys), _KEYS_PER_READ):
            yield from self.call(partial(_read, keys[start : start + _KEYS_PER_READ]))

    def put(self, key: str, value: str, ttl: float) -> None:
        """For a key that only ever holds this one value."""
        self.write(lambda store: store.add(key, value, ttl) or store.replace(key, value, value, ttl))

    def update(self, key: str, change: Change, ttl: float) -> None:
        """Write what `change` makes of the current value, unless that is None.

        `change` is asked again after a lost race or a lost reply, so it must recognise its own work.
        """
        self.update_each({key: change}, ttl)

    def update_each(self, changes: Mapping[str, Change], ttl: float) -> None:
        """The same for many keys, with one read for them all."""
        left = list(changes)
        while left:
            keys, left = left[:_KEYS_PER_READ], left[_KEYS_PER_READ:]
            found = zip(keys, self.read(*keys), strict=True)
            swaps = [(key, old, new) for key, old in found if (new := changes[key](old)) is not None]
            won: list[bool] = []
            while len(won) < len(swaps):
                won += self.write(partial(_swap_some, swaps[len(won) :], ttl))
            if lost := [key for (key, _, _), is_won in zip(swaps, won, strict=True) if not is_won]:
                left += lost
                time.sleep(os.urandom(1)[0] / 25_000)  # Lets racing writers drift apart.

    def write(self, operation: Callable[[Store], T]) -> T:
        with self._turn:
            result = self.call(operation)
            self._patience_left = self._patience
            return result

    def call(self, operation: Callable[[Store], T]) -> T:
        """`operation` may be run several times."""
        with self._turn:
            delay = 0.01
            while not self.outage:
                connection, began = self._connected(), time.monotonic()
                try:
                    return connection.call(operation, self._patience_left)
                except BackendError as error:
                    worth_retrying = isinstance(error, BackendUnavailable)
                    time.sleep(delay if worth_retrying else 0)
                    delay = min(delay * 2, 0.25)
                    message = f"backend {self.label}: {error}"
                    self._charge(time.monotonic() - began, message)
                    if not worth_retrying:
                        raise BackendError(message) from None
            raise BackendUnavailable(self.outage)

    def await_recovery(self, seconds: float) -> None:
        deadline = time.monotonic() + min(seconds, PATIENCE)
        while self.outage and time.monotonic() < deadline:
            time.sleep(_PROBE_EVERY / 5)

    def close(self) -> None:
        self._closed.set()
        if self._connection:
            self._connection.close()

    def _connected(self) -> Connection:
        if not self._connection or self._connection.closed:
            self._connection = Connection(self.url)
        return self._connection

    def _charge(self, seconds: float, message: str) -> None:
        if seconds > self._patience_left + 1:
            return  # The deadline was overslept: this process was frozen, and the store may be fine.
        self._patience_left -= seconds
        if self._patience_left < 0.25:
            self.outage = message
            threading.Thread(target=self._probe, daemon=True).start()

    def _probe(self) -> None:
        def write(store: Store) -> bool:
            return store.add(self.key("probe", os.urandom(8).hex()), "1", 1)

        while not self._closed.wait(_PROBE_EVERY):
            with suppress(BackendError), closing(Connection(self.url)) as connection:
                connection.call(write, PATIENCE)
                self._patience_left, self.outage = self._patience, None
                return


def _read(keys: Sequence[str], store: Store) -> list[str | None]:
    return store.read(keys)


def _swap_some(swaps: Sequence[tuple[str, str | None, str]], ttl: float, store: Store) -> list[bool]:
    """Several in one call, which spares a change of thread for each, but few enough to meet its deadline."""
    won, enough_at = [], time.monotonic() + 0.05
    for key, old, new in swaps:
        won.append(store.add(key, new, ttl) if old is None else store.replace(key, old, new, ttl))
        if time.monotonic() > enough_at:
            break
    return won
