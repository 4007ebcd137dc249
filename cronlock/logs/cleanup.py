"""Removes logs: those that are too old, and the oldest when the state folder has too many."""

import fcntl
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from cronlock.logs.folder import Folder, try_lock
from cronlock.logs.names import DAY_PATTERN, day_of, escaped, is_written_by_cronlock
from cronlock.logs.place import Place

_MOST_BYTES = 1 << 30
# Shares of the limit. The last tenth is for the logs that are being written.
_TRIM_ABOVE = 0.9
_TRIM_TO = 0.8
_REMOVED_AT_ONCE = 1000
# It has the bytes that the logs take, so that no run has to add them up. No namespace starts with a dot.
_TOTAL_FILE = ".total"


def clean_own(own: Folder, namespace: str, keep: float) -> None:
    _remove(own, _not_in_use(own, _expired(own, namespace, keep)))
    trim(own)


def clean_shared(shared: Place, namespace: str, keep: float) -> None:
    _remove(shared, _expired(shared, namespace, keep))


def _remove(place: Place, paths: Iterator[str]) -> None:
    while some := list(islice(paths, _REMOVED_AT_ONCE)):
        place.remove(some)


def _expired(place: Place, namespace: str, keep: float) -> Iterator[str]:
    """A backfill writes new logs for old days, so the day only says where to look."""
    top = escaped(namespace)
    before = time.time() - keep
    for day in place.folders_in(top):
        if re.fullmatch(DAY_PATTERN, day) and day <= day_of(before):
            for entry in place.files_below(f"{top}/{day}"):
                if entry.written_at < before and is_written_by_cronlock(entry.path):
                    yield entry.path


def add_to_total(own: Folder, size: int) -> bool:
    """Returns whether it is time to `trim`."""
    with _locked_total(own) as file:
        written = os.pread(file, 20, 0)
        total = size + (int(written) if written.isdigit() else 0)
        _write_total(file, total)
        return total > _TRIM_ABOVE * _limit(file)


def trim(own: Folder) -> None:
    """Measures all namespaces' logs anew, and removes the oldest if they are too many."""
    with _locked_total(own) as file:
        limit = _limit(file)
        _write_total(file, 0)  # Runs that end from now on add theirs, and none waits for the measuring.
    entries = [entry for entry in own.files_below("") if is_written_by_cronlock(entry.path)]
    total = sum(entry.size for entry in entries)
    if total > _TRIM_TO * limit:
        sizes = {entry.path: entry.size for entry in sorted(entries, key=lambda entry: entry.written_at)}
        for path in _not_in_use(own, sizes):
            own.remove([path])
            total -= sizes[path]
            if total <= _TRIM_TO * limit:
                break
    add_to_total(own, total)


def _not_in_use(folder: Folder, paths: Iterable[str]) -> Iterator[str]:
    """A job that has long been silent may still be running."""
    for path in paths:
        if file := folder.open(path):
            with file:
                is_free = try_lock(file.fileno())
            if is_free:
                yield path


def _limit(file: int) -> float:
    """On a small disk, old logs must go before new ones find no room."""
    disk = os.fstatvfs(file)
    return min(_MOST_BYTES, disk.f_blocks * disk.f_frsize / 4 or _MOST_BYTES)


@contextmanager
def _locked_total(own: Folder) -> Iterator[int]:
    with own.entered("") as top:
        file = os.open(_TOTAL_FILE, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=top)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file
    finally:
        os.close(file)


def _write_total(file: int, total: int) -> None:
    os.pwrite(file, b"%020d" % total, 0)
