"""Notes in the state folder of the copies that run on this machine.

The backend can forget a lease, or let it run out, while its copy is alive. This machine can still tell.
A note is the target of a symbolic link, which one system call writes or reads whole. Each job pays for it.
"""

import math
import os
import time
from contextlib import suppress
from typing import NamedTuple

from cronlock.backend.keys import decode, encode, file_name_for
from cronlock.backend.shapes import read_as
from cronlock.machine import private_folder, state_dir
from cronlock.pids import start_of
from cronlock.processes.session import is_alive
from cronlock.records.leases import Lease
from cronlock.records.state_files import is_own

_FOLDER = "running"


class LiveCopy(NamedTuple):
    # The value of the lease that it held when it began.
    holder: str
    session: int
    # Process ids are used again. This tells its session from a later one with the same id.
    start: str
    # When its lease reaches its cap, if it has one.
    until: float | None = None


class CopyNote:
    """The note of which process runs under one lease, or in one place of a pool."""

    def __init__(self, backend_url: str, lease: Lease) -> None:
        self.lease = lease
        self._path = os.path.join(state_dir(), _FOLDER, file_name_for(backend_url, lease.key))

    def other_copy(self) -> LiveCopy | None:
        """Another run that began under this lease, and is still alive."""
        copy = self._read()
        if copy is None or copy.holder == self.lease.value or not is_own(self._path):
            return None
        if copy.until is not None and copy.until <= time.time():
            return None
        return copy if is_alive(copy.session, copy.start) else None

    def write(self, session: int) -> None:
        """A state folder that cannot be written keeps no job from running. The lease still guards it."""
        seconds_left = self.lease.ends_at - time.monotonic()
        until = time.time() + seconds_left if seconds_left < math.inf else None
        with suppress(OSError):
            copy = LiveCopy(self.lease.value, session, start_of(session), until)
            private_folder(_FOLDER)
            with suppress(FileNotFoundError):
                os.unlink(self._path)
            os.symlink(encode(copy._asdict()), self._path)

    def remove(self, holder: str) -> None:
        """Only if it is still that holder's: after `unlock` or a cap, the next copy has written its own."""
        copy = self._read()
        if copy and copy.holder == holder:
            with suppress(OSError):
                os.unlink(self._path)

    def _read(self) -> LiveCopy | None:
        try:
            return read_as(LiveCopy, decode(os.readlink(self._path)))
        except OSError:
            return None
