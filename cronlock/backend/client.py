"""The selected store, with batches, retries and one budget for waiting on it."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from cronlock.backend.batches import Batches
from cronlock.backend.keys import make_key, without_login
from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores import TIMEOUT, PartlyWritten, Store, Write, Writes, open_store
from cronlock.threads import Stopwatch, Worker, in_thread

T = TypeVar("T")
# From a key's value to its next one. None for the old value means no key, and for the new one no write.
Change = Callable[[str | None], str | None]

PATIENCE = 5.0
# With less patience left than this, another attempt is not worth making.
_LEAST_PATIENCE = 0.25
# However long a call's first attempt took, the second gets this share of the patience.
_SHARE_FOR_SECOND_ATTEMPT = 0.2
_KEYS_PER_REQUEST = 500
_BYTES_PER_REQUEST = 2 << 20
_FIRST_RETRY_DELAY = 0.01
_LONGEST_RETRY_DELAY = 0.25
_PROBE_EVERY = 0.25
_PAUSE_WHEN_THROTTLED = 0.1

# The threads of calls that were given up on. Their writes may still arrive.
_abandoned: list[threading.Thread] = []


def may_write_late() -> bool:
    """Whether a call that this process gave up on is still under way."""
    _abandoned[:] = filter(threading.Thread.is_alive, _abandoned)
    return bool(_abandoned)


class Update(NamedTuple):
    """An order to write what `change` makes of the key's value, unless that is None.

    `change` is asked again after a lost race or a lost reply, so it must recognise its own work.
    """

    key: str
    change: Change
    ttl: float


class Backend:
    """One connection to the store, made on first use. Threads may share it, and then share its requests.

    `patience` is the number of seconds that failed attempts may take in all, and a write that works
    restores it. Once it is used up there is an `outage`: every call fails at once, so that a tick waits once
    and not for each job. The outage ends when a probe in the background gets a write through.

    One late reply is no outage: a second attempt, on a new connection, must have failed too. And the time
    for which this process was itself stopped does not count.
    """

    def __init__(self, url: str, namespace: str, patience: float = PATIENCE) -> None:
        self.url = url
        self.namespace = namespace
        self.patience = patience
        # The message of the failure that used up the patience.
        self.outage: str | None = None
        self._patience_left = patience
        self._connection: _Connection | None = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._reads = Batches(self._send_reads, _how_many_reads_fit)
        self._writes = Batches(self._send_writes, _how_many_writes_fit)

    def another(self) -> "Backend":
        """Returns a second connection, whose requests do not wait for this one's."""
        return Backend(self.url, self.namespace, self.patience)

    @property
    def store(self) -> Store:
        """The store, for its facts only: operations go through `call`."""
        with self._lock:
            return self._connected().store

    @property
    def label(self) -> str:
        """The URL without its login and options."""
        _ = self.store  # Raises if the URL is malformed, when any part of it may be the password.
        return without_login(self.url.partition("?")[0])

    def key(self, kind: str, *parts: str) -> str:
        return make_key(self.namespace, kind, *parts)

    def read(self, *keys: str) -> list[str | None]:
        return self._reads.ask(keys)

    def read_each(self, keys: Sequence[str]) -> Iterator[str | None]:
        """Yields the values a request at a time, so that many large ones are never in memory at once."""
        for start in range(0, len(keys), _KEYS_PER_REQUEST):
            yield from self.read(*keys[start : start + _KEYS_PER_REQUEST])

    def write(self, *batch: Writes) -> list[int]:
        """Returns how many writes of each group were made, as `Store.write` does.

        A write whose reply was lost is sent again, and then counts as not made.
        """
        return self._writes.ask(batch)

    def put(self, key: str, value: str, ttl: float) -> None:
        """Writes the value over whatever is there. It is for a key that only ever holds this one value."""
        self.update(Update(key, lambda _: value, ttl))

    def update(self, *updates: Update) -> None:
        """Reads, changes and writes each key, and starts again for those that somebody else wrote first."""
        left = list(updates)
        while left:
            lost = self._try_updates(left[:_KEYS_PER_REQUEST])
            left = left[_KEYS_PER_REQUEST:] + lost
            if lost:
                time.sleep(os.urandom(1)[0] / 25_000)  # Up to 10 ms, so that racing writers drift apart.

    def call(self, operation: Callable[[Store], T]) -> T:
        """Returns the operation's result. It is run again while the store is away and patience lasts."""
        with self._lock:
            delay = _FIRST_RETRY_DELAY
            must_remain = max(_LEAST_PATIENCE, _SHARE_FOR_SECOND_ATTEMPT * self.patience)
            while not self.outage:
                connection = self._connected()
                waited = Stopwatch()
                try:
                    return connection.call(operation, self._patience_left, waited)
                except PartlyWritten:
                    raise
                except BackendUnavailable as error:
                    time.sleep(delay)
                    self._note_failure(error, waited.seconds + delay, must_remain)
                    delay = min(delay * 2, _LONGEST_RETRY_DELAY)
                    must_remain = 0
                except BackendError as error:  # The store has refused, and would do so again.
                    self._note_failure(error, waited.seconds)
                    raise BackendError(self._in_words(error)) from None
            raise BackendUnavailable(self.outage)

    def await_recovery(self, seconds: float) -> None:
        """Waits for an outage to end, but no longer than `seconds` or `patience`."""
        deadline = time.monotonic() + min(seconds, self.patience)
        while self.outage and time.monotonic() < deadline:
            time.sleep(_PROBE_EVERY / 5)

    def close(self, wait: bool = False) -> None:
        """Closes the connection. With `wait`, its thread has ended afterwards, as a fork requires."""
        self._closed.set()
        if self._connection:
            self._connection.close()
            if wait:
                self._connection.thread.join(self.patience)

    def _try_updates(self, updates: list[Update]) -> list[Update]:
        """Makes one attempt at each. Returns those that lost a race."""
        old_values = self.read(*(update.key for update in updates))
        attempted = []
        batch = []
        for update, old in zip(updates, old_values, strict=True):
            new = update.change(old)
            if new is not None:
                attempted.append(update)
                batch.append([Write(update.key, old, new, update.ttl)])
        made = self.write(*batch)
        return [update for update, won in zip(attempted, made, strict=True) if not won]

    def _send_reads(self, keys: list[str]) -> list[str | None]:
        return self.call(lambda store: store.read(keys))

    def _send_writes(self, batch: list[Writes]) -> list[int]:
        """Returns how many writes of each group were made. A store that throttles gets the rest again.

        Only the rest: the writes that were made would fail, and use up its capacity all the same.
        """
        made = [0] * len(batch)
        unfinished = list(range(len(batch)))
        with self._lock:
            while unfinished:
                rest = [batch[group][made[group] :] for group in unfinished]
                made_now, throttled = self._send_writes_once(rest)
                for group, count in zip(unfinished, made_now, strict=True):
                    made[group] += count
                unfinished = [unfinished[position] for position in throttled]
        return made

    def _send_writes_once(self, batch: list[Writes]) -> tuple[Sequence[int], Sequence[int]]:
        """Returns how many writes of each group were made, and the positions of the throttled groups."""
        throttled: Sequence[int] = []
        try:
            made = self.call(lambda store: store.write(batch))
        except PartlyWritten as partly:
            made = partly.made
            throttled = partly.unfinished
            time.sleep(_PAUSE_WHEN_THROTTLED)
        self._patience_left = self.patience
        return made, throttled

    def _connected(self) -> "_Connection":
        if not self._connection or self._connection.closed:
            self._connection = _Connection(self.url, self.patience)
        return self._connection

    def _in_words(self, error: BackendError) -> str:
        return f"backend {self.label}: {error}"

    def _note_failure(self, error: BackendError, seconds: float, must_remain: float = 0) -> None:
        """Takes these seconds off the patience, and declares an outage once that is used up."""
        message = self._in_words(error)
        self._patience_left = max(self._patience_left - seconds, must_remain)
        if self._patience_left < _LEAST_PATIENCE:
            self.outage = message
            in_thread(self._probe_until_recovered)

    def _probe_until_recovered(self) -> None:
        def write(store: Store) -> bool:
            return store.add(self.key("probe", os.urandom(8).hex()), "1", 1)

        while not self._closed.wait(_PROBE_EVERY):
            with suppress(BackendError), closing(_Connection(self.url, self.patience)) as connection:
                connection.call(write, self.patience, Stopwatch())
                self._patience_left = self.patience
                self.outage = None
                return


class _Connection:
    """A store in a thread of its own, so that a call that hangs can be given up on."""

    def __init__(self, url: str, patience: float) -> None:
        # Short enough for a second attempt, on a new connection, to fit in.
        timeout = max(TIMEOUT, 0.4 * patience)
        self.store = open_store(url, timeout)
        self.closed = False
        self._worker = Worker()
        self.thread = self._worker.thread

    def call(self, operation: Callable[[Store], T], seconds: float, waited: Stopwatch) -> T:
        try:
            return self._worker.call(partial(self._attempt, operation), seconds, waited)
        except TimeoutError:
            _abandoned.append(self.thread)
            self.close()
            raise BackendUnavailable("no answer in time. Check that it is up and can be reached") from None

    def close(self) -> None:
        self.closed = True
        self._worker.close(self.store.close)

    def _attempt(self, operation: Callable[[Store], T]) -> T:
        """Runs the operation. After a failure the store is closed, so that the next attempt connects anew."""
        try:
            return operation(self.store)
        except PartlyWritten:
            raise
        except Exception:
            self.store.close()
            raise


def _how_many_reads_fit(keys: Sequence[str]) -> int:
    return min(len(keys), _KEYS_PER_REQUEST)


def _how_many_writes_fit(batch: Sequence[Writes]) -> int:
    """Returns how many groups may share a request. The first always fits, and no two may touch one key."""
    keys: set[str] = set()
    size = 0
    for fitting, writes in enumerate(batch):
        own_keys = {write.key for write in writes}
        size += sum(len(write.old or "") + len(write.new or "") for write in writes)
        is_too_large = fitting > 0 and size > _BYTES_PER_REQUEST
        if fitting == _KEYS_PER_REQUEST or is_too_large or own_keys & keys:
            return fitting
        keys |= own_keys
    return len(batch)
