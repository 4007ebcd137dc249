"""Reads a log's file, which is gzip of one or more members. It may still be growing, or be cut off."""

import zlib
from collections.abc import Iterator
from typing import BinaryIO

GZIP = 16 + zlib.MAX_WBITS
ENDS_EARLY = "its log ends early: its runner was killed or has not ended, or the disk was full"
_CHUNK = 1 << 16


class Log:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._member = zlib.decompressobj(GZIP)

    @property
    def is_whole(self) -> bool:
        """Whether `read` has come to the end that a runner writes last."""
        return self._member.eof

    def read(self) -> Iterator[bytes]:
        """What has been written since the last call. A log that is cut off or damaged just ends."""
        while True:
            try:
                packed = self._next_packed()
                data = self._member.decompress(packed, _CHUNK)
            except Exception:  # botocore has errors of its own for a download that breaks off.
                return
            if data:
                yield data
            elif not packed:
                return

    def close(self) -> None:
        self._file.close()

    def _next_packed(self) -> bytes:
        if not self._member.eof:
            return self._member.unconsumed_tail or self._file.read(_CHUNK)
        packed = self._member.unused_data or self._file.read(_CHUNK)
        if packed:
            self._member = zlib.decompressobj(GZIP)
        return packed
