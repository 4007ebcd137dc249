"""Logs in a folder. Others may write there, so no link below its top is followed."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import BinaryIO

from cronlock.logs.place import Entry
from cronlock.machine import state_dir
from cronlock.processes.log import names_for_own_folder, open_own_folder
from cronlock.processes.paths import FOLDER

_IN_STATE_FOLDER = "runs"
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_CHUNK = 1 << 20
_MOST_TRIES = 5
_BLOCK = 512


class Folder:
    """A `Place`. `open_top` returns a new descriptor of the folder, and is told whether to make it."""

    def __init__(self, open_top: Callable[[bool], int]) -> None:
        self._open_top = open_top

    def create(self, path: str) -> int:
        """A descriptor of the new file."""
        for _ in range(_MOST_TRIES):
            # A clean-up may remove an empty folder on the way, just after it was made.
            with suppress(FileNotFoundError):
                return self._create(path)
        return self._create(path)

    def put(self, path: str, content: BinaryIO) -> None:
        self.put_chunks(path, iter(partial(content.read, _CHUNK), b""))

    def put_chunks(self, path: str, chunks: Iterable[bytes]) -> int:
        """Returns the room that the file takes."""
        draft = f"{path}.{os.urandom(4).hex()}"
        parent, name = os.path.split(path)
        try:
            with open(self.create(draft), "wb") as file:
                file.writelines(chunks)
            with self.entered(parent) as folder:
                room = room_taken(os.lstat(os.path.basename(draft), dir_fd=folder))
                os.replace(os.path.basename(draft), name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            with suppress(OSError):
                self.remove([draft])
            raise
        return room

    def open(self, path: str) -> BinaryIO | None:
        parent, name = os.path.split(path)
        with suppress(FileNotFoundError), self.entered(parent) as folder:
            return open(os.open(name, _READ, dir_fd=folder), "rb", buffering=0)
        return None

    def folders_in(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError), self.entered(folder) as opened, os.scandir(opened) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        return []

    def names_in(self, folder: str, start: str) -> list[str]:
        with suppress(FileNotFoundError), self.entered(folder) as opened:
            return [name for name in os.listdir(opened) if name.startswith(start)]
        return []

    def files_below(self, folder: str) -> Iterator[Entry]:
        with suppress(FileNotFoundError), self.entered(folder) as top:
            for inner, _, names, descriptor in os.fwalk(dir_fd=top):
                parent = os.path.normpath(os.path.join(folder, inner))
                for name in names:
                    with suppress(FileNotFoundError):
                        facts = os.lstat(name, dir_fd=descriptor)
                        if stat.S_ISREG(facts.st_mode):
                            yield Entry(f"{parent}/{name}", facts.st_mtime, room_taken(facts))

    def remove(self, paths: Sequence[str]) -> None:
        """Also removes the folders that this leaves empty."""
        for path in paths:
            parent, name = os.path.split(path)
            with suppress(FileNotFoundError), self.entered(parent) as folder:
                os.unlink(name, dir_fd=folder)
        for of_job in {os.path.dirname(path) for path in paths}:
            self._remove_if_empty(of_job)
            self._remove_if_empty(os.path.dirname(of_job))

    @contextmanager
    def entered(self, path: str, make: bool = False) -> Iterator[int]:
        """A descriptor of the folder at this path below the top."""
        folder = self._open_top(make)
        try:
            for name in filter(None, path.split("/")):
                inner = _open_or_make(name, folder) if make else os.open(name, FOLDER, dir_fd=folder)
                os.close(folder)
                folder = inner
            yield folder
        finally:
            os.close(folder)

    def _create(self, path: str) -> int:
        parent, name = os.path.split(path)
        with self.entered(parent, make=True) as folder:
            descriptor = os.open(name, _CREATE, 0o600, dir_fd=folder)
            _share_like(folder, descriptor, 0o660)
            return descriptor

    def _remove_if_empty(self, path: str) -> None:
        parent, name = os.path.split(path)
        with suppress(OSError), self.entered(parent) as folder:
            os.rmdir(name, dir_fd=folder)


def folder_at(path: str) -> Folder:
    return Folder(partial(_open_path, path))


def own_folder() -> Folder:
    """The one in the state folder, for a runner."""
    return Folder(_open_own)


def own_folder_paths() -> list[str]:
    """Where that may be."""
    return [os.path.join(state_dir(), name) for name in names_for_own_folder(_IN_STATE_FOLDER)]


def _open_own(_make: bool) -> int:
    """Root's careful walk there costs more than a short log, so it is repeated only if need be."""
    if not _is_still_in_place(_walk_to_own()):
        _walk_to_own.cache_clear()
    return os.open(".", FOLDER, dir_fd=_walk_to_own())


@cache
def _walk_to_own() -> int:
    return open_own_folder(_IN_STATE_FOLDER)


def _is_still_in_place(folder: int) -> bool:
    for path in own_folder_paths():
        with suppress(OSError):
            if os.path.samestat(os.fstat(folder), os.lstat(path)):
                return True
    return False


def try_lock(descriptor: int) -> bool:
    """Whoever writes or sends a log holds this lock, until it closes the file or dies."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def room_taken(facts: os.stat_result) -> int:
    return max(facts.st_size, facts.st_blocks * _BLOCK)


def _open_path(path: str, make: bool) -> int:
    if make:
        os.makedirs(path, 0o700, exist_ok=True)
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


def _open_or_make(name: str, parent: int) -> int:
    with suppress(FileNotFoundError):
        return os.open(name, FOLDER, dir_fd=parent)
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    folder = os.open(name, FOLDER, dir_fd=parent)
    _share_like(parent, folder, stat.S_ISGID | 0o770)
    return folder


def _share_like(parent: int, descriptor: int, most: int) -> None:
    """The group gets the rights that it has to the parent, whatever the umask. Others get none."""
    mode = os.fstat(parent).st_mode
    if mode & stat.S_IRWXG:
        with suppress(OSError):  # Some file systems have no modes.
            os.fchmod(descriptor, mode & most)
