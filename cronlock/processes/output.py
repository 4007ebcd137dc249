"""Where a run's output goes. It is streamed; only its end is kept."""

import os
import select
import subprocess
import time
from collections.abc import Callable, Sequence

from cronlock.machine import state_dir
from cronlock.processes import programs
from cronlock.processes.files import never_blocks
from cronlock.processes.log import append_to_log, log_path
from cronlock.processes.streams import STALLED_AFTER, STDOUT, OnLoss, OwnStream, own_stream
from cronlock.threads import in_thread

# Gets "stdout" or "stderr" and a chunk, or an empty chunk when a command has ended. It must not block.
Reader = Callable[[str, bytes], None]


class Destination:
    """A place for output. This base class discards what it gets."""

    def write(self, data: bytes, on_loss: OnLoss) -> None:
        """Never waits for a reader. Call `wait_for_room` first."""

    def wait_for_room(self, seconds: float, must_finish: bool) -> bool:
        """Whether more can be written, after waiting this long at most.

        With `must_finish`, a reader that has stalled is no reason to wait.
        """
        return True

    def close(self) -> None:
        pass


class Log(Destination):
    """The job's log in the state folder."""

    def __init__(self, job: str) -> None:
        self._job = job

    def write(self, data: bytes, on_loss: OnLoss) -> None:
        try:
            append_to_log(log_path(self._job), data)
        except OSError as error:
            on_loss(error.strerror or str(error))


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
    """Passes a run's output to its destinations and readers, and keeps the last `keep` bytes.

    `destinations` has one for each stream. If it has only "stdout", both streams share one pipe.
    """

    def __init__(
        self,
        job: str | None,
        destinations: dict[str, Destination | OwnStream],
        keep: int,
        warn: Callable[[str], None],
        readers: Sequence[Reader] = (),
        readers_print: bool = False,
    ) -> None:
        self.streams = list(destinations)
        self.size = 0
        self._job = job
        self._destinations = destinations
        self._keep = keep
        self._warn = warn
        self._readers = readers
        # The job is slowed down to the slowest of these.
        self._pace_setters = set(destinations.values())
        if readers_print:
            self._pace_setters.add(own_stream(STDOUT))
        self._tail = b""
        self._has_warned = False

    @property
    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    def write(self, stream: str, data: bytes) -> None:
        self.size += len(data)
        self._tail = (self._tail + data[-self._keep :])[-self._keep :]
        self._destinations[stream].write(data, self._report_loss)
        for reader in self._readers:
            reader(stream, data)

    def wait_for_room(self, seconds: float, must_finish: bool) -> bool:
        return all(place.wait_for_room(seconds, must_finish) for place in self._pace_setters)

    def command_ended(self) -> None:
        for reader in self._readers:
            for stream in self.streams:
                reader(stream, b"")

    def keep_copying(self, pipe: int) -> None:
        """Start a copier for a pipe that is held by a process which the job left running.

        With nobody reading, that process's next write would kill it. The copier never gets the runner's own
        streams, because cron waits for whoever holds them.
        """
        destination = self._destinations["stdout"]
        command = ["/bin/cat"]
        target = subprocess.DEVNULL
        if isinstance(destination, File) and destination.never_stalls:
            target = destination.descriptor
        elif self._job:
            command = programs.command_line("copy_to_log", log_path(self._job))
        env = os.environ | {"CRONLOCK_STATE_DIR": state_dir()}  # It may have been given as a relative path.
        copier = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=target,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=env,
            start_new_session=True,
        )
        in_thread(copier.wait)

    def close(self) -> None:
        destination = self._destinations["stdout"]
        if isinstance(destination, Destination):
            destination.close()

    def _report_loss(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(f"some of its output is lost: {cause}")


def discarded_output() -> Output:
    """An output that goes nowhere. Only its last words are kept, for a message."""
    return Output(job=None, destinations={"stdout": Destination()}, keep=200, warn=lambda _: None)
