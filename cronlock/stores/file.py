"""A folder with one file for each key.

A file is only ever replaced whole, so readers take no lock and a killed writer leaves the old value.
Writers of one key take turns under `flock` on its file, which the kernel drops when its holder dies.
"""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from cronlock.errors import BackendUnavailable
from cronlock.stores._base import SWEEP_SECONDS, Store, Write
from cronlock.stores._paths import explain_os_error
from cronlock.stores._url import parse_local_path

_SUFFIX = ".cronlock"
_DRAFT = ".new"
_SWEEP_EVERY = 600


class FileStore(Store):
    shared = False

    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        self._folder = parse_local_path(url, "file", "file:///var/lib/cronlock")

    def read(self, keys: Sequence[str]) -> list[str | None]:
        with self._explained():
            return [_live_value(self._path(key)) for key in keys]

    def close(self) -> None:
        pass

    def sweep(self) -> None:
        marker = os.path.join(self._folder, "last-sweep")
        with self._explained(), suppress(FileNotFoundError):
            if os.path.exists(marker) and abs(time.time() - os.stat(marker).st_mtime) < _SWEEP_EVERY:
                return
            if self._remove_expired():
                _remove(marker)
                os.close(os.open(marker, os.O_CREAT | os.O_NOFOLLOW, 0o666))

    def _remove_expired(self) -> bool:
        """False if time ran out first."""
        deadline = time.monotonic() + SWEEP_SECONDS
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if time.monotonic() > deadline:
                    return False
                with suppress(OSError, BackendUnavailable):
                    if entry.name.endswith(_SUFFIX) and entry.stat().st_mtime <= time.time():
                        with _locked(entry.path, patience=0):
                            # Checked again under the lock: someone may have just taken the key.
                            if _live_value(entry.path) is None:
                                _remove(entry.path + _DRAFT, entry.path)
        return True

    def _write_one(self, write: Write) -> bool:
        key, old, new, ttl = write
        path = self._path(key)
        with self._explained():
            if _live_value(path) != old:
                return False
            if not os.path.isdir(self._folder):
                os.makedirs(self._folder, exist_ok=True)
            with _locked(path, patience=self._timeout):
                if _live_value(path) != old:
                    return False
                if new is None:
                    _remove(path + _DRAFT, path)
                else:
                    self._write(path, key, new, time.time() + ttl)
                return True

    def _write(self, path: str, key: str, value: str, expires_at: float) -> None:
        draft = path + _DRAFT
        _remove(draft)
        with open(draft, "x", encoding="ascii") as file:
            file.write(json.dumps({"key": key, "expires_at": expires_at, "value": value}) + "\n")
            file.flush()
            with suppress(OSError):
                # Lets the sweep pass over live keys without opening them.
                os.utime(file.fileno(), (expires_at, expires_at))
                if os.geteuid() == 0:
                    # One run by root must not lock the folder's usual user out.
                    folder = os.stat(self._folder)
                    os.fchown(file.fileno(), folder.st_uid, folder.st_gid)
        os.replace(draft, path)

    def _path(self, key: str) -> str:
        # Hashed, because keys may hold slashes, and may differ only in case where file names cannot.
        return os.path.join(self._folder, hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise explain_os_error(error, self._folder) from None


def _live_value(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            record = json.loads(file.read())
        return str(record["value"]) if record["expires_at"] > time.time() else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        # A file is empty while its first writer holds it, and may be cut short by a power cut.
        return None


@contextmanager
def _locked(path: str, patience: float) -> Iterator[None]:
    deadline = time.monotonic() + patience
    while True:
        descriptor = _open_for_locking(path)
        try:
            if _try_lock(descriptor, path):
                yield
                return
        finally:
            # Closing is not enough: a child forked meanwhile would keep the lock.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)
        if time.monotonic() >= deadline:
            raise BackendUnavailable(
                f"{path} is locked by a process that does not go on. Continue or end it (lsof names it)"
            )
        time.sleep(0.002)


def _open_for_locking(path: str) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except PermissionError:
        # Another user's file. Only NFS insists on write access for a lock.
        return os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)


def _try_lock(descriptor: int, path: str) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last writer may have replaced or removed the file since it was opened here.
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except (BlockingIOError, FileNotFoundError):
        return False


def _remove(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)


STORE = FileStore
