"""Where a run's output goes. It is captured once and masked once, and every reader comes after that.

Only the job's own `output` file and cronlock's own streams get it as it was printed.
"""

import os
import select
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import cached_property

from cronlock.processes.copier import copy_as_printed, copy_to_log
from cronlock.processes.excerpt import Tail
from cronlock.processes.files import never_blocks
from cronlock.processes.log import append_to_log, log_path
from cronlock.processes.masking import Masker
from cronlock.processes.streams import STALLED_AFTER, STDOUT, OnLoss, OwnStream, own_stream

# Gets "stdout" or "stderr" and a chunk, or an empty chunk when a command has ended. It must not block.
Reader = Callable[[str, bytes], None]
# Returns what to mask. It is called only if the run prints something.
SecretPatterns = Callable[[], tuple[bytes, ...]]


class Destination:
    """A place for output as it was printed. This base class discards what it gets."""

    def write(self, data: bytes, on_loss: OnLoss) -> None:
        """Never waits for a reader. Call `wait_for_room` first."""

    def wait_for_room(self, seconds: float, must_finish: bool) -> bool:
        """Whether more can be written, after waiting this long at most.

        With `must_finish`, a reader that has stalled is no reason to wait.
        """
        return True

    def close(self) -> None:
        pass


class Log:
    """The job's log in the state folder. `add` is a `Reader`."""

    def __init__(self, job: str, warn: Callable[[str], None]) -> None:
        self._job = job
        self._warn = warn
        self._has_warned = False

    def add(self, _stream: str, data: bytes) -> None:
        if not data:
            return
        try:
            append_to_log(log_path(self._job), data)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                self._warn(f"some of its output is lost: {error.strerror or error}")


class File(Destination):
    """The job's `output`. It may be a pipe or a terminal, so the descriptor does not block."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._unsent = b""
        self._last_progress_at = time.monotonic()
        self._on_loss: OnLoss = lambda _: None

    @property
    def never_stalls(self) -> bool:
        return never_blocks(self.descriptor)

    def write(self, data: bytes, on_loss: OnLoss) -> None:
        self._unsent += data
        self._on_loss = on_loss
        self._send()

    def wait_for_room(self, seconds: float, must_finish: bool) -> bool:
        if self._unsent and must_finish and time.monotonic() - self._last_progress_at > STALLED_AFTER:
            self._drop("nothing is reading its 'output'")
        if self._unsent:
            poller = select.poll()
            poller.register(self.descriptor, select.POLLOUT)
            poller.poll(seconds * 1000)
            self._send()
        return not self._unsent

    def close(self) -> None:
        os.close(self.descriptor)

    def _send(self) -> None:
        try:
            while self._unsent:
                written = os.write(self.descriptor, self._unsent)
                self._unsent = self._unsent[written:]
                self._last_progress_at = time.monotonic()
        except BlockingIOError:
            pass
        except OSError as error:
            self._drop(str(error.strerror))

    def _drop(self, cause: str) -> None:
        self._unsent = b""
        self._on_loss(cause)


class Output:
    """Passes a run's output to its destinations, and masked to its readers. Keeps the last `keep` bytes.

    `destinations` has one for each stream. If it has only "stdout", both streams share one pipe.
    `printer` puts the output on cronlock's stdout in a format of its own, and so gets it as it was printed.
    """

    def __init__(
        self,
        job: str | None,
        destinations: dict[str, Destination | OwnStream],
        keep: int,
        warn: Callable[[str], None],
        secret_patterns: SecretPatterns,
        readers: Sequence[Reader] = (),
        printer: Reader | None = None,
    ) -> None:
        self.streams = list(destinations)
        self.size = 0
        self.is_in_own_file = isinstance(destinations["stdout"], File)
        self._job = job
        self._destinations = destinations
        self._tail = Tail(keep)
        self._warn = warn
        self._secret_patterns = secret_patterns
        self._readers = [self._tail.add, *readers]
        self._printer = printer
        # The job is slowed down to the slowest of these.
        self._pace_setters = set(destinations.values())
        if printer:
            self._pace_setters.add(own_stream(STDOUT))
        self._has_warned = False

    @property
    def tail(self) -> str:
        return self._tail.text

    @property
    def excerpt(self) -> str:
        return self._tail.excerpt

    def add_reader(self, reader: Reader) -> None:
        self._readers.append(reader)

    def write(self, stream: str, data: bytes) -> None:
        self.size += len(data)
        self._destinations[stream].write(data, self._report_loss)
        if self._printer:
            self._printer(stream, data)
        self._pass_on_masked(stream, self._maskers[stream].mask(data))

    def wait_for_room(self, seconds: float, must_finish: bool) -> bool:
        return all(place.wait_for_room(seconds, must_finish) for place in self._pace_setters)

    def command_ended(self) -> None:
        for stream in self.streams:
            if self.size:
                self._pass_on_masked(stream, self._maskers[stream].finish())
            if self._printer:
                self._printer(stream, b"")
            for reader in self._readers:
                reader(stream, b"")

    def keep_copying(self, pipe: int) -> None:
        """Start a copier for a pipe that is held by a process which the job left running."""
        destination = self._destinations["stdout"]
        if isinstance(destination, File) and destination.never_stalls:
            copy_as_printed(pipe, destination.descriptor)
        elif self._job:
            copy_to_log(pipe, self._job, self._secret_patterns())
        else:
            copy_as_printed(pipe, subprocess.DEVNULL)

    def close(self) -> None:
        destination = self._destinations["stdout"]
        if isinstance(destination, Destination):
            destination.close()

    @cached_property
    def _maskers(self) -> dict[str, Masker]:
        patterns = self._secret_patterns()
        return {stream: Masker(patterns) for stream in self.streams}

    def _pass_on_masked(self, stream: str, masked: bytes) -> None:
        if not masked:  # To a reader, that would be the end of the command.
            return
        for reader in self._readers:
            reader(stream, masked)

    def _report_loss(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(f"some of its output is lost: {cause}")


def discarded_output(secret_patterns: SecretPatterns) -> Output:
    """An output that goes nowhere. Only its last words are kept, for a message."""
    return Output(
        None, {"stdout": Destination()}, keep=200, warn=lambda _: None, secret_patterns=secret_patterns
    )
