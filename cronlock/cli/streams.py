"""The standard streams, which may be closed, full, or a pipe whose reader has left."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import Any


class Stdout(io.FileIO):
    """Remembers a write that failed, even if the writer chose to go on."""

    failure: OSError | None = None

    def __init__(self, was_closed: bool) -> None:
        super().__init__(1, "w", closefd=False)
        self._was_closed = was_closed

    def write(self, data: Any) -> int:
        try:
            if self._was_closed:
                raise OSError(errno.EBADF, "it is closed")
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise


def prepare_streams() -> Stdout:
    """Opens /dev/null for each stream that is closed, and returns what now lies under `sys.stdout`."""
    closed = [name for name in ("stdin", "stdout", "stderr") if getattr(sys, name) is None]
    for name in closed:
        # A socket must not get the stream's number, and with it the jobs' output.
        descriptor = os.open(os.devnull, os.O_RDWR)
        os.set_inheritable(descriptor, True)
        mode = "r" if name == "stdin" else "w"
        setattr(sys, name, open(descriptor, mode, closefd=False))  # noqa: SIM115
    stdout = Stdout("stdout" in closed)
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(stdout), sys.stdout.encoding, "backslashreplace", line_buffering=True
    )
    return stdout


def flush_stdout() -> None:
    with suppress(OSError):
        sys.stdout.flush()
