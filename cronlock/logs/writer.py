"""Writes one run's log into the state folder, as gzip.

Compressing is ten times as slow as a job can print. So a long log is written in three parts, each a gzip
member: its beginning, a middle that is not compressed, and its end. When the run is over, the middle is
compressed, or dropped if the log has passed its limit. At every moment the file can be read as it is.
"""

import errno
import fcntl
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

from cronlock.logs.folder import own_folder, room_taken
from cronlock.logs.names import LogName
from cronlock.logs.packed import GZIP, Log
from cronlock.logs.place import cause_of

BEGINNING_BYTES = 4 << 20
MIDDLE_BYTES = 94 << 20
# It waits in memory.
END_BYTES = 2 << 20
_MOST_BYTES = BEGINNING_BYTES + MIDDLE_BYTES + END_BYTES
# No log is written into a disk's last tenth, or on a large disk into this many bytes.
_MOST_LEFT_FREE = 512 << 20


class LogWriter:
    """It raises no `OSError`: after one it writes no more, and `trouble` says why."""

    def __init__(self, name: LogName, on_created: Callable[[LogName], None]) -> None:
        self.name = name
        self.trouble: str | None = None
        # On the disk, once it is closed.
        self.room_taken = 0
        self._descriptor: int | None = None
        self._compressor = _new_member(zlib.Z_BEST_SPEED)
        self._bytes_printed = 0
        self._file_size = 0
        # Where in the file the middle lies, once there is one.
        self._middle_starts_at = 0
        self._middle_ends_at = 0
        self._end: deque[bytes] = deque()
        self._bytes_in_end = 0
        self._is_past_limit = False
        try:
            self._descriptor = own_folder().create(name.path)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)  # So that nobody sends or removes it yet.
            on_created(name)
        except OSError as error:
            self._give_up(error)

    def add(self, data: bytes) -> None:
        if self.trouble:
            return
        if self._bytes_printed >= BEGINNING_BYTES and not self._middle_starts_at:
            self._middle_starts_at = self._begin_next_part(zlib.Z_NO_COMPRESSION)
        if self._bytes_printed < BEGINNING_BYTES + MIDDLE_BYTES:
            # Flushed each time, so that a runner that is killed leaves all that it has read.
            self._write(data, zlib.Z_SYNC_FLUSH)
        else:
            self._hold_for_end(data)
        self._bytes_printed += len(data)

    def close(self) -> None:
        if self._descriptor is None:
            return
        if self._middle_starts_at:
            self._middle_ends_at = self._begin_next_part(zlib.Z_BEST_SPEED)
        self._write_end()
        with suppress(OSError):  # The log is whole, though larger than it has to be.
            self.room_taken = room_taken(os.fstat(self._descriptor))
            if not self._file_size:
                own_folder().remove([self.name.path])
            elif self._middle_starts_at and not self.trouble:
                self._shrink_middle()
        try:
            os.close(self._descriptor)
        except OSError as error:  # A network disk tells of a failed write only now.
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.trouble = f"its log could not be kept: {cause_of(error)}"

    def _begin_next_part(self, level: int) -> int:
        """Returns where it starts in the file."""
        self._write(b"", zlib.Z_FINISH)
        self._compressor = _new_member(level)
        return self._file_size

    def _hold_for_end(self, data: bytes) -> None:
        self._end.append(data)
        self._bytes_in_end += len(data)
        while self._bytes_in_end > END_BYTES:
            self._bytes_in_end -= len(self._end.popleft())
            self._is_past_limit = True

    def _write_end(self) -> None:
        if self._is_past_limit:
            cause = f"the run printed {self._bytes_printed:,} bytes, which is over {_MOST_BYTES >> 20} MiB"
            self._end.appendleft(f"\n[cronlock: the middle is left out here, because {cause}]\n".encode())
        while self._end:
            self._write(self._end.popleft(), zlib.Z_NO_FLUSH)
        self._write(b"", zlib.Z_FINISH)

    def _write(self, data: bytes, flush: int) -> None:
        if self._descriptor is None or self.trouble:
            return
        packed = self._compressor.compress(data) + self._compressor.flush(flush)
        try:
            _refuse_to_fill_disk(self._descriptor, len(packed))
            while packed:
                written = os.write(self._descriptor, packed)
                self._file_size += written
                packed = packed[written:]
        except OSError as error:
            self._give_up(error)

    def _shrink_middle(self) -> None:
        """Into a new file, because `logs --follow` may be reading the old one."""
        own = own_folder()
        if old := own.open(self.name.path):
            with old:
                dropped = self._middle_ends_at - self._middle_starts_at if self._is_past_limit else 0
                _refuse_to_fill_disk(old.fileno(), self._file_size - dropped)
                self.room_taken = own.put_chunks(self.name.path, self._shrunk(old))

    def _shrunk(self, old: BinaryIO) -> Iterator[bytes]:
        yield old.read(self._middle_starts_at)
        if self._is_past_limit:
            old.seek(self._middle_ends_at)
            yield old.read()
            return
        compressor = _new_member(zlib.Z_BEST_SPEED)
        yield from map(compressor.compress, Log(old).read())
        yield compressor.flush()


def _refuse_to_fill_disk(descriptor: int, size: int) -> None:
    disk = os.fstatvfs(descriptor)
    left_free = min(disk.f_blocks * disk.f_frsize // 10, _MOST_LEFT_FREE)
    knows_its_size = disk.f_blocks > 0
    lacks_bytes = knows_its_size and disk.f_bavail * disk.f_frsize - size < left_free
    lacks_files = disk.f_favail < disk.f_files // 100
    if lacks_bytes or lacks_files:
        raise OSError(errno.ENOSPC, "the disk of the state folder is nearly full")


def _new_member(level: int) -> "zlib._Compress":
    return zlib.compressobj(level, wbits=GZIP)
