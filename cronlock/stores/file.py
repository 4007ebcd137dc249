"""A folder with one file for each key.

A file is only ever replaced whole, so readers take no lock and a killed writer leaves the old value.
A writer holds `flock` on the key's file, which the kernel drops when its holder dies.
Every file is reached through the folder's descriptor, and never through a link, which another user of the
folder could have put there.
"""

import fcntl
import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from cronlock.errors import BackendUnavailable
from cronlock.machine import default_store_folder
from cronlock.stores._base import SWEEP_SECONDS, Store, StoreFacts, Write, Writes, write_in_order
from cronlock.stores._folder import open_folder
from cronlock.stores._paths import explain_os_error
from cronlock.stores._url import parse_local_path

_SUFFIX = ".cronlock"
_DRAFT = ".new"
_SWEEP_MARKER = "last-sweep"
_SWEEP_EVERY = 600
# An empty file that is never touched again. No copy of it can have the same time of last change.
_IDENTITY_MARKER = "identity"
# Without O_NONBLOCK, a named pipe would make `open` wait for ever.
_PLAIN_FILE = os.O_NOFOLLOW | os.O_NONBLOCK


class FileStore(Store):
    shared = False

    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        self._path = parse_local_path(url, "file", "file:///var/lib/cronlock")
        self._is_default = self._path == default_store_folder()

    def read(self, keys: Sequence[str]) -> list[str | None]:
        with self._explained(), suppress(FileNotFoundError), self._opened() as folder:
            return [_live_value(folder, _file_name(key)) for key in keys]
        return [None] * len(keys)  # There is no folder until the first write.

    def write(self, batch: Sequence[Writes]) -> list[int]:
        with self._explained(), self._opened(create=True) as folder:
            if self._is_default:
                _close_to_strangers(folder)
            write_one = partial(self._compare_and_swap, folder)
            return [write_in_order(writes, write_one) for writes in batch]

    def close(self) -> None:
        pass

    def facts(self) -> StoreFacts:
        with suppress(OSError), self._opened(create=True) as folder:
            _create_marker(folder, _IDENTITY_MARKER)
            return StoreFacts(identity=str(os.lstat(_IDENTITY_MARKER, dir_fd=folder).st_ctime_ns))
        return StoreFacts()  # Whatever is wrong with the folder, the next write explains it.

    def sweep(self) -> None:
        with self._explained(), suppress(FileNotFoundError), self._opened() as folder:
            if _was_swept_lately(folder):
                return
            is_finished = self._remove_expired(folder)
            if is_finished:
                _mark_as_swept(folder)

    def _remove_expired(self, folder: int) -> bool:
        """Remove the files of expired keys. False if time ran out first."""
        deadline = time.monotonic() + SWEEP_SECONDS
        for name in _names_in(folder):
            if time.monotonic() > deadline:
                return False
            if name.endswith(_SUFFIX):
                with suppress(OSError, BackendUnavailable):
                    self._remove_if_expired(folder, name)
        return True

    def _remove_if_expired(self, folder: int, name: str) -> None:
        expires_at = os.lstat(name, dir_fd=folder).st_mtime  # As `_replace_file` set it.
        if expires_at > time.time():
            return
        with self._locked(folder, name, patience=0):
            # Checked again under the lock: someone may have just taken the key.
            if _live_value(folder, name) is None:
                _remove(folder, name + _DRAFT, name)

    def _compare_and_swap(self, folder: int, write: Write) -> bool:
        key, old, new, ttl = write
        name = _file_name(key)
        if _live_value(folder, name) != old:
            return False
        with self._locked(folder, name, patience=self._timeout):
            if _live_value(folder, name) != old:
                return False
            if new is None:
                _remove(folder, name + _DRAFT, name)
            else:
                _replace_file(folder, name, key, new, time.time() + ttl)
            return True

    @contextmanager
    def _locked(self, folder: int, name: str, patience: float) -> Iterator[None]:
        """Hold the lock on this file, after waiting `patience` seconds for it at most."""
        deadline = time.monotonic() + patience
        while True:
            descriptor = _open_for_locking(folder, name)
            try:
                if _try_lock(descriptor, folder, name):
                    yield
                    return
            finally:
                # Closing is not enough: a child forked meanwhile would keep the lock.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)
            if time.monotonic() >= deadline:
                raise BackendUnavailable(
                    f"{os.path.join(self._path, name)} is locked by a process that does not go on. "
                    "Continue or end it (lsof names it)"
                )
            time.sleep(0.002)

    @contextmanager
    def _opened(self, create: bool = False) -> Iterator[int]:
        with closing(open_folder(self._path, create)) as folder:
            yield folder.descriptor

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise explain_os_error(error, self._path) from None


def _close_to_strangers(folder: int) -> None:
    """Close the default store if everybody can read it, whoever made it so: it holds jobs' output.

    Those who may also write to it share it on purpose, and keep their rights.
    """
    facts = os.fstat(folder)
    everybody_can_only_read = facts.st_mode & stat.S_IROTH and not facts.st_mode & stat.S_IWOTH
    if facts.st_uid != os.geteuid() or not everybody_can_only_read:
        return
    mode = stat.S_IMODE(facts.st_mode) & ~stat.S_IRWXO
    if not facts.st_mode & stat.S_IWGRP:
        mode &= ~stat.S_IRWXG
    with suppress(OSError):  # Some file systems have no modes.
        os.chmod(".", mode, dir_fd=folder)


def _was_swept_lately(folder: int) -> bool:
    try:
        swept_at = os.lstat(_SWEEP_MARKER, dir_fd=folder).st_mtime
    except FileNotFoundError:
        return False
    return abs(time.time() - swept_at) < _SWEEP_EVERY


def _mark_as_swept(folder: int) -> None:
    _remove(folder, _SWEEP_MARKER)
    _create_marker(folder, _SWEEP_MARKER)


def _create_marker(folder: int, name: str) -> None:
    with suppress(FileExistsError):
        os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))


def _names_in(folder: int) -> list[str]:
    # The store's own descriptor may be one that cannot be read from (O_PATH).
    readable = os.open(".", os.O_RDONLY, dir_fd=folder)
    try:
        return os.listdir(readable)
    finally:
        os.close(readable)


def _file_name(key: str) -> str:
    # Hashed, because keys may hold slashes, and may differ only in case where file names cannot.
    return hashlib.sha256(key.encode()).hexdigest() + _SUFFIX


def _live_value(folder: int, name: str) -> str | None:
    """The value in this file. None if it is absent or has expired."""

    def open_in_folder(path: str, _flags: int) -> int:
        return os.open(path, _PLAIN_FILE, dir_fd=folder)

    try:
        with open(name, "rb", buffering=0, opener=open_in_folder) as file:
            record = json.loads(file.read())
        return str(record["value"]) if record["expires_at"] > time.time() else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        # A file is empty while its first writer holds it, and may be cut short by a power cut.
        return None


def _replace_file(folder: int, name: str, key: str, value: str, expires_at: float) -> None:
    draft = name + _DRAFT
    folder_facts = os.fstat(folder)
    # Only as private as the folder: others may share it.
    mode = 0o666 if folder_facts.st_mode & 0o077 else 0o600
    _remove(folder, draft)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
        file.write(json.dumps({"key": key, "expires_at": expires_at, "value": value}).encode() + b"\n")
        file.flush()
        with suppress(OSError):
            # Lets the sweep pass over live keys without opening them.
            os.utime(file.fileno(), (expires_at, expires_at))
            if os.geteuid() == 0:
                # One run by root must not lock the folder's usual user out.
                os.fchown(file.fileno(), folder_facts.st_uid, folder_facts.st_gid)
    os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def _open_for_locking(folder: int, name: str) -> int:
    # A file that this creates stays empty, and the folder's other users must be able to lock it too.
    try:
        return os.open(name, os.O_RDWR | os.O_CREAT | _PLAIN_FILE, 0o666, dir_fd=folder)
    except PermissionError:
        # Another user's file. Only NFS insists on write access for a lock.
        return os.open(name, os.O_RDONLY | os.O_CREAT | _PLAIN_FILE, 0o666, dir_fd=folder)


def _try_lock(descriptor: int, folder: int, name: str) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last writer may have replaced or removed the file since it was opened here.
        return os.path.samestat(os.fstat(descriptor), os.lstat(name, dir_fd=folder))
    except (BlockingIOError, FileNotFoundError):
        return False


def _remove(folder: int, *names: str) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)


STORE = FileStore
