"""Where a run's output goes. It is streamed; only its end is kept."""

import hashlib
import os
import select
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from cronlock.machine import state_dir

LOG_LIMIT = 5 << 20
_LONGEST_LOG_NAME = 240
STDOUT, STDERR = 1, 2


class Output:
    """To descriptors that belong to somebody else: one for both streams, or one for each."""

    def __init__(self, targets: list[int], log: str, keep: int, complain: Callable[[str], None]) -> None:
        self.targets = targets
        self.size = 0
        self._log = log
        self._keep = keep
        self._complain = complain
        self._tail = b""
        self._failed = False

    @property
    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    def write(self, target: int, data: bytes) -> None:
        self.size += len(data)
        self._tail = (self._tail + data[-self._keep :])[-self._keep :]
        try:
            self._send(target, data)
        except OSError as error:
            # A full disk or a reader that has left must not end the job.
            if not self._failed:
                self._failed = True
                self._complain(f"some of its output is lost: {error.strerror}")

    def open_for_stragglers(self) -> BinaryIO:
        # Not the caller's streams: cron waits for whoever holds them.
        try:
            return open(open_file(self._log, os.O_APPEND), "wb")
        except OSError:
            return open(os.devnull, "wb")

    def close(self) -> None:
        pass

    def _send(self, target: int, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(target, data) :]
            except BlockingIOError:
                poller = select.poll()
                poller.register(target, select.POLLOUT)
                poller.poll()


class FileOutput(Output):
    def __init__(self, path: str, append: bool, keep: int, complain: Callable[[str], None]) -> None:
        super().__init__([open_file(path, os.O_APPEND | (0 if append else os.O_TRUNC))], path, keep, complain)

    def close(self) -> None:
        os.close(self.targets[0])


class LogOutput(Output):
    def __init__(self, path: str, keep: int, complain: Callable[[str], None]) -> None:
        super().__init__([STDOUT], path, keep, complain)

    def _send(self, target: int, data: bytes) -> None:
        append_to_log(self._log, data)


def log_path(job: str) -> str:
    name = job.replace("%", "%25").replace("/", "%2F")
    if len(encoded := os.fsencode(name)) > _LONGEST_LOG_NAME:
        name = f"{name[:40]}-{hashlib.sha256(encoded).hexdigest()[:16]}"
    return os.path.join(state_dir(), "logs", f"{name}.log")


def append_to_log(path: str, data: bytes) -> None:
    """At its limit the log becomes NAME.log.1. It is opened for each write, so that copies can share it."""
    with suppress(FileNotFoundError):
        if os.stat(path).st_size + len(data) > LOG_LIMIT:
            os.replace(path, f"{path}.1")
    with open(open_file(path, os.O_APPEND), "wb") as file:
        file.write(data)


def own_streams(stdout: int) -> list[int]:
    """One target if both streams lead to the same place, so that their lines stay in order."""
    return [STDERR] if os.path.samestat(os.fstat(stdout), os.fstat(STDERR)) else [stdout, STDERR]


def open_file(path: str, flags: int) -> int:
    # O_NONBLOCK: opening a pipe that nobody reads would hang the tick.
    flags |= os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, flags, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor
