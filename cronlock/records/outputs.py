"""The end of what a job's latest runs printed, for `store_output: always`.

A job has ten keys, and each holds one run's output. A new run takes an empty key, or else the one that was
written longest ago. So the store never holds more than ten, whoever crashes and whenever.
"""

import threading
import time
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import ByteCount, read_as
from cronlock.records.journal import LONGEST_AGE
from cronlock.records.run import Run
from cronlock.stores import Write
from cronlock.threads import in_thread

KEPT_RUNS = 10
KEPT_BYTES = 16 * 1024
WRITE_EVERY = 2.0
# Of runs that have ended while the backend is away. The oldest are given up first.
_MOST_UNWRITTEN = 1000
_RUNS_AT_ONCE = 20
# In a row. A key that can never be written must not keep the runner from ending.
_MOST_LOST_RACES = 50


class _EncodedOutput(NamedTuple):
    """A `StoredOutput` as JSON holds it, with its tail in Base64."""

    run_id: str
    tail: str
    size: ByteCount
    ended: bool
    written_at: float


class StoredOutput(NamedTuple):
    run_id: str
    # The last bytes of stdout and stderr together, as the job wrote them.
    tail: bytes
    # How many bytes the run had printed in all.
    size: int
    # False while it runs, and for good if its runner died.
    ended: bool
    written_at: float

    @property
    def text(self) -> str:
        """Not yet safe for a terminal or a page."""
        return self.tail.decode(errors="replace")

    @property
    def left_out(self) -> int:
        """How many bytes came before `tail`."""
        return self.size - len(self.tail)

    def encoded(self) -> str:
        return encode(self._asdict() | {"tail": b64encode(self.tail).decode()})

    @classmethod
    def decoded(cls, value: str | None) -> "StoredOutput | None":
        found = read_as(_EncodedOutput, decode(value))
        if found is None:
            return None
        try:
            tail = b64decode(found.tail)
        except ValueError:
            return None
        return cls(found.run_id, tail, found.size, found.ended, found.written_at)


def read_outputs(backend: Backend, job_id: str) -> dict[str, StoredOutput]:
    """By run id, in one request."""
    outputs = map(StoredOutput.decoded, backend.read(*_keys_of(backend, job_id)))
    return {output.run_id: output for output in outputs if output}


def _keys_of(backend: Backend, job_id: str) -> list[str]:
    return [backend.key("output", job_id, str(number)) for number in range(KEPT_RUNS)]


class LiveOutput:
    """One run's output, on the server that runs it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.job_id = run.job_id or run.job
        self.ended = False
        # Its key and what that holds, once a write has worked.
        self.stored: tuple[str, str] | None = None
        self.written: StoredOutput | None = None
        # One value, so that the writer's thread never sees a size with another moment's tail.
        self._tail_and_size = b"", 0

    def add(self, _stream: str, data: bytes) -> None:
        tail, size = self._tail_and_size
        self._tail_and_size = (tail + data[-KEPT_BYTES:])[-KEPT_BYTES:], size + len(data)

    @property
    def has_news(self) -> bool:
        size = self._tail_and_size[1]
        if self.written:
            return (self.written.size, self.written.ended) != (size, self.ended)
        return bool(size) or self.run.pid is not None

    def so_far(self) -> StoredOutput:
        ended = self.ended  # Read first: whatever was printed before the end is then included.
        return StoredOutput(self.run.run_id, *self._tail_and_size, ended, round(time.time(), 3))


class OutputWriter:
    """Writes in the background, on a connection of its own, so that no job waits for it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._outputs: list[LiveOutput] = []
        self._turn = threading.Lock()
        self._wake = threading.Event()
        self._is_closing = False
        self._thread = in_thread(self._serve)

    def watch(self, output: LiveOutput) -> None:
        with self._turn:
            self._outputs.append(output)

    def end(self, output: LiveOutput) -> None:
        with self._turn:
            output.ended = True
            if len(ended := [other for other in self._outputs if other.ended]) > _MOST_UNWRITTEN:
                self._outputs.remove(ended[0])
        self._wake.set()

    def close(self, wait: bool) -> None:
        self._is_closing = True
        self._wake.set()
        if wait:
            self._thread.join()

    def _serve(self) -> None:
        last_round, everything_at = False, time.monotonic() + WRITE_EVERY
        while not last_round:
            self._wake.wait(max(0, everything_at - time.monotonic()))
            self._wake.clear()
            last_round, everything = self._is_closing, time.monotonic() >= everything_at
            with suppress(Exception):  # Whatever it was, the next round tries again.
                self._write_round(everything)
            if everything:
                everything_at = time.monotonic() + WRITE_EVERY
        self._backend.close()

    def _write_round(self, everything: bool) -> None:
        """A run's end is written at once. That must not make the other runs write more often."""
        with self._turn:
            self._outputs = [output for output in self._outputs if output.has_news or not output.ended]
            left = [output for output in self._outputs if output.has_news and (everything or output.ended)]
        lost_races = 0
        while left and lost_races < _MOST_LOST_RACES:
            # One run of a job at a time, or two would choose the same key.
            some = list({output.job_id: output for output in reversed(left[:_RUNS_AT_ONCE])}.values())
            written = self._write(some)
            left = [output for output in left if output not in written]
            lost_races = 0 if written else lost_races + 1

    def _write(self, outputs: Sequence[LiveOutput]) -> list[LiveOutput]:
        """Those that did not lose a race for their key."""
        keys = {output: _keys_of(self._backend, output.job_id) for output in outputs if not output.stored}
        wanted = [key for own in keys.values() for key in own]
        found = dict(zip(wanted, self._backend.read(*wanted), strict=True))
        writes, states = [], [output.so_far() for output in outputs]
        for output, state in zip(outputs, states, strict=True):
            key, old = output.stored or _choose(state.run_id, [(key, found[key]) for key in keys[output]])
            writes.append(Write(key, old, state.encoded(), LONGEST_AGE))
        made = self._backend.write(*([write] for write in writes))
        for output, state, write, won in zip(outputs, states, writes, made, strict=True):
            output.stored, output.written = ((write.key, str(write.new)), state) if won else (None, None)
        return [output for output in outputs if output.stored]


def _choose(run_id: str, candidates: Sequence[tuple[str, str | None]]) -> tuple[str, str | None]:
    """The run's own key comes first: a write whose reply was lost may have been made."""

    def rank(candidate: tuple[str, str | None]) -> tuple[bool, float]:
        output = StoredOutput.decoded(candidate[1])
        return (output.run_id != run_id, output.written_at) if output else (True, 0)

    return min(candidates, key=rank)
