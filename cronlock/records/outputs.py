"""The end of what a job's latest runs printed, for `store_output: always`.

A job has ten keys, and each holds one run's output. A new run takes an empty key, or else the one that was
written longest ago. So the store never holds more than ten, whoever crashes and whenever.
"""

import threading
import time
from base64 import b64decode, b64encode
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
        """The tail as text. It is not yet safe for a terminal or a page."""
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
    """Returns the job's stored outputs by run id, in one request."""
    outputs = map(StoredOutput.decoded, backend.read(*_keys_of(backend, job_id)))
    return {output.run_id: output for output in outputs if output}


def _keys_of(backend: Backend, job_id: str) -> list[str]:
    return [backend.key("output", job_id, str(number)) for number in range(KEPT_RUNS)]


class _Place(NamedTuple):
    """One of a job's keys, and the value that it holds."""

    key: str
    value: str | None


class LiveOutput:
    """One run's output, on the server that runs it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.job_id = run.job_id or run.job
        self.ended = False
        # Where its last write went and what that said. None before the first, and after a lost race.
        self.place: _Place | None = None
        self.written: StoredOutput | None = None
        # One value, so that the writer's thread never sees a size with another moment's tail.
        self._tail_and_size = (b"", 0)

    def add(self, _stream: str, data: bytes) -> None:
        tail, size = self._tail_and_size
        new_tail = (tail + data[-KEPT_BYTES:])[-KEPT_BYTES:]
        self._tail_and_size = (new_tail, size + len(data))

    @property
    def has_news(self) -> bool:
        """Whether there is something to write. A command that has started counts, although it is silent."""
        _, size = self._tail_and_size
        if self.written:
            return self.written.size != size or self.written.ended != self.ended
        return size > 0 or self.run.pid is not None

    def so_far(self) -> StoredOutput:
        ended = self.ended  # Read first: whatever was printed before the end is then included.
        tail, size = self._tail_and_size
        return StoredOutput(self.run.run_id, tail, size, ended, round(time.time(), 3))


class OutputWriter:
    """Writes in the background, on a connection of its own, so that no job waits for it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._outputs: list[LiveOutput] = []
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._is_closing = False
        self._thread = in_thread(self._serve)

    def watch(self, output: LiveOutput) -> None:
        with self._lock:
            self._outputs.append(output)

    def end(self, output: LiveOutput) -> None:
        with self._lock:
            output.ended = True
            ended = [other for other in self._outputs if other.ended]
            if len(ended) > _MOST_UNWRITTEN:
                self._outputs.remove(ended[0])
        self._wake.set()

    def close(self, wait: bool) -> None:
        self._is_closing = True
        self._wake.set()
        if wait:
            self._thread.join()

    def _serve(self) -> None:
        """A run's end is written at once. That must not make the other runs write more often."""
        is_last_round = False
        running_due_at = time.monotonic() + WRITE_EVERY
        while not is_last_round:
            self._wake.wait(max(0, running_due_at - time.monotonic()))
            self._wake.clear()
            is_last_round = self._is_closing
            are_running_due = time.monotonic() >= running_due_at
            with suppress(Exception):  # Whatever it was, the next round tries again.
                self._write_all(self._with_news(running_too=are_running_due))
            if are_running_due:
                running_due_at = time.monotonic() + WRITE_EVERY
        self._backend.close()

    def _with_news(self, running_too: bool) -> list[LiveOutput]:
        """Returns the outputs to write, and forgets those whose end has been written."""
        with self._lock:
            self._outputs = [output for output in self._outputs if output.has_news or not output.ended]
            return [output for output in self._outputs if output.has_news and (running_too or output.ended)]

    def _write_all(self, outputs: list[LiveOutput]) -> None:
        lost_races = 0
        while outputs and lost_races < _MOST_LOST_RACES:
            written = self._write(_first_of_each_job(outputs[:_RUNS_AT_ONCE]))
            outputs = [output for output in outputs if output not in written]
            lost_races = 0 if written else lost_races + 1

    def _write(self, outputs: list[LiveOutput]) -> list[LiveOutput]:
        """Makes one attempt at each. Returns those that did not lose a race for their key."""
        places = self._places_for(outputs)
        states = [output.so_far() for output in outputs]
        writes = [
            Write(place.key, place.value, state.encoded(), LONGEST_AGE)
            for place, state in zip(places, states, strict=True)
        ]
        made = self._backend.write(*([write] for write in writes))
        for output, state, write, won in zip(outputs, states, writes, made, strict=True):
            output.place = _Place(write.key, write.new) if won else None
            output.written = state if won else None
        return [output for output in outputs if output.place]

    def _places_for(self, outputs: list[LiveOutput]) -> list[_Place]:
        """Returns each one's place. The keys of the jobs of those that have none are read together."""
        keys = [
            key for output in outputs if not output.place for key in _keys_of(self._backend, output.job_id)
        ]
        values = dict(zip(keys, self._backend.read(*keys), strict=True))
        places = []
        for output in outputs:
            if output.place:
                places.append(output.place)
            else:
                candidates = [_Place(key, values[key]) for key in _keys_of(self._backend, output.job_id)]
                places.append(_choose_place(output.run.run_id, candidates))
        return places


def _first_of_each_job(outputs: list[LiveOutput]) -> list[LiveOutput]:
    """Two runs of one job cannot be written together, since they would choose the same key."""
    by_job: dict[str, LiveOutput] = {}
    for output in outputs:
        by_job.setdefault(output.job_id, output)
    return list(by_job.values())


def _choose_place(run_id: str, candidates: list[_Place]) -> _Place:
    """Returns an empty place, or else the one that was written longest ago.

    The run's own comes before those: a write whose reply was lost may have been made.
    """
    written_at: dict[_Place, float] = {}
    for place in candidates:
        output = StoredOutput.decoded(place.value)
        if output and output.run_id == run_id:
            return place
        written_at[place] = output.written_at if output else 0
    return min(candidates, key=lambda place: written_at[place])
