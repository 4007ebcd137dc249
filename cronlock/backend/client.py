"""The selected store, with batches, retries and one budget for waiting on it."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from operator import methodcaller
from typing import NamedTuple, TypeVar

from cronlock.backend.batches import Batches
from cronlock.backend.keys import make_key
from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores import TIMEOUT, PartlyWritten, Store, Write, Writes, open_store
from cronlock.threads import Worker, in_thread

T = TypeVar("T")
Change = Callable[[str | None], str | None]

PATIENCE = 5.0
_KEYS_PER_REQUEST = 500
_BYTES_PER_REQUEST = 2 << 20
_PROBE_EVERY = 0.25
_PAUSE_WHEN_THROTTLED = 0.1

# The threads of calls that were given up on. Their writes may still arrive.
_abandoned: list[threading.Thread] = []


def may_write_late() -> bool:
    _abandoned[:] = filter(threading.Thread.is_alive, _abandoned)
    return bool(_abandoned)


class Update(NamedTuple):
    """Write what `change` makes of the key's value, unless that is None.

    `change` is asked again after a lost race or a lost reply, so it must recognise its own work.
    """

    key: str
    change: Change
    ttl: float


class Backend:
    """One connection, made on first use. Threads may share it, and then share its requests.

    Failures use up `patience`, and a write that works restores it. Once it is gone every call fails at once,
    so that a tick waits once and not for each job, until a probe in the background gets a write through.
    """

    def __init__(self, url: str, namespace: str, patience: float = PATIENCE) -> None:
        self.url = url
        self.namespace = namespace
        self.outage: str | None = None
        self.patience = self._patience_left = patience
        self._connection: _Connection | None = None
        self._turn = threading.RLock()
        self._closed = threading.Event()
        self._reads = Batches(self._send_reads, lambda keys: min(len(keys), _KEYS_PER_REQUEST))
        self._writes = Batches(self._send_writes, _how_many_writes_fit)

    def another(self) -> "Backend":
        """A second connection, whose requests do not wait for this one's."""
        return Backend(self.url, self.namespace, self.patience)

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
        return self._reads.ask(keys)

    def read_each(self, keys: Sequence[str]) -> Iterator[str | None]:
        """A request at a time, so that many large values are never in memory at once."""
        for start in range(0, len(keys), _KEYS_PER_REQUEST):
            yield from self.read(*keys[start : start + _KEYS_PER_REQUEST])

    def write(self, *batch: Writes) -> list[int]:
        """As `Store.write`. A write whose reply was lost is sent again, and then counts as not made."""
        return self._writes.ask(batch)

    def put(self, key: str, value: str, ttl: float) -> None:
        """For a key that only ever holds this one value."""
        self.update(Update(key, lambda _: value, ttl))

    def update(self, *updates: Update) -> None:
        left = list(updates)
        while left:
            some, left = left[:_KEYS_PER_REQUEST], left[_KEYS_PER_REQUEST:]
            found = zip(some, self.read(*(update.key for update in some)), strict=True)
            changed = [(update, old, new) for update, old in found if (new := update.change(old)) is not None]
            made = self.write(*([Write(update.key, old, new, update.ttl)] for update, old, new in changed))
            if lost := [update for (update, _, _), won in zip(changed, made, strict=True) if not won]:
                left += lost
                time.sleep(os.urandom(1)[0] / 25_000)  # Lets racing writers drift apart.

    def call(self, operation: Callable[[Store], T]) -> T:
        """`operation` may be run several times."""
        with self._turn:
            delay = 0.01
            while not self.outage:
                connection, began = self._connected(), time.monotonic()
                try:
                    return connection.call(operation, self._patience_left)
                except PartlyWritten:
                    raise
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
        deadline = time.monotonic() + min(seconds, self.patience)
        while self.outage and time.monotonic() < deadline:
            time.sleep(_PROBE_EVERY / 5)

    def close(self, wait: bool = False) -> None:
        """With `wait`, its thread has ended afterwards, as a fork requires."""
        self._closed.set()
        if self._connection:
            self._connection.close()
            if wait:
                self._connection.thread.join(self.patience)

    def _send_reads(self, keys: list[str]) -> list[str | None]:
        return self.call(lambda store: store.read(keys))

    def _send_writes(self, batch: list[Writes]) -> list[int]:
        made, left = [0] * len(batch), list(range(len(batch)))
        with self._turn:
            while left:
                rest = [batch[number][made[number] :] for number in left]
                try:
                    more, unfinished = self.call(methodcaller("write", rest)), []
                except PartlyWritten as partly:
                    # Sent again, the writes that were made would fail, and use up capacity all the same.
                    more, unfinished = partly.made, partly.unfinished
                    time.sleep(_PAUSE_WHEN_THROTTLED)
                self._patience_left = self.patience
                for number, count in zip(left, more, strict=True):
                    made[number] += count
                left = [left[place] for place in unfinished]
        return made

    def _connected(self) -> "_Connection":
        if not self._connection or self._connection.closed:
            self._connection = _Connection(self.url, self.patience)
        return self._connection

    def _charge(self, seconds: float, message: str) -> None:
        if seconds > self._patience_left + 1:
            return  # The deadline was overslept: this process was frozen, and the store may be fine.
        self._patience_left -= seconds
        if self._patience_left < 0.25:
            self.outage = message
            in_thread(self._probe)

    def _probe(self) -> None:
        def write(store: Store) -> bool:
            return store.add(self.key("probe", os.urandom(8).hex()), "1", 1)

        while not self._closed.wait(_PROBE_EVERY):
            with suppress(BackendError), closing(_Connection(self.url, self.patience)) as connection:
                connection.call(write, self.patience)
                self._patience_left, self.outage = self.patience, None
                return


class _Connection:
    """A store behind a hard deadline."""

    def __init__(self, url: str, patience: float) -> None:
        # Short enough for a second attempt, on a new connection, to fit in.
        self.store = open_store(url, max(TIMEOUT, 0.4 * patience))
        self.closed = False
        self._worker = Worker()
        self.thread = self._worker.thread

    def call(self, operation: Callable[[Store], T], seconds: float) -> T:
        try:
            return self._worker.call(partial(self._attempt, operation), seconds)
        except TimeoutError:
            _abandoned.append(self.thread)
            self.close()
            raise BackendUnavailable("no answer in time. Check that it is up and can be reached") from None

    def close(self) -> None:
        self.closed = True
        self._worker.close(self.store.close)

    def _attempt(self, operation: Callable[[Store], T]) -> T:
        try:
            return operation(self.store)
        except PartlyWritten:
            raise
        except Exception:
            self.store.close()
            raise


def _how_many_writes_fit(batch: Sequence[Writes]) -> int:
    keys: set[str] = set()
    size = 0
    for number, writes in enumerate(batch):
        size += sum(len(write.old or "") + len(write.new or "") for write in writes)
        own = {write.key for write in writes}
        if number == _KEYS_PER_REQUEST or (number and size > _BYTES_PER_REQUEST) or own & keys:
            return number
        keys |= own
    return len(batch)
