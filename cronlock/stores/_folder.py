"""Opens the folder of a local store, so that no other user can lead root to another one.

The result is a descriptor. It goes on meaning the same folder, whatever becomes of the path afterwards.
"""

import errno
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from cronlock.errors import BackendError

_AS_FOLDER = os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY)
_MOST_LINKS = 20
_SEVERAL_USERS = -1


class Folder(NamedTuple):
    descriptor: int
    # For root only: whether another user could make its path lead elsewhere.
    exposed: bool = False

    def close(self) -> None:
        os.close(self.descriptor)


def open_folder(path: str, create: bool) -> Folder:
    """Every folder that it creates is private."""
    try:
        if os.geteuid() == 0:
            return _walk(None, path, create, 0)
        try:
            return Folder(os.open(path, _AS_FOLDER))
        except FileNotFoundError:
            if not create:
                raise
        _make_folders(path)
        return Folder(os.open(path, _AS_FOLDER))
    except OSError as error:
        error.filename = path
        raise


def open_folder_of(path: str) -> tuple[Folder, str]:
    """The folder that really holds this file, and its name there."""
    parent, name = os.path.split(path if os.geteuid() == 0 else os.path.realpath(path))
    folder = open_folder(parent, create=True)
    for links in range(_MOST_LINKS):
        try:
            link = _link(folder, name)
        except FileNotFoundError:
            link = None
        if not link:
            return folder, name
        last, (target, maker) = folder, link
        try:
            folder = _follow(last, name, os.path.dirname(target), maker, links)
        finally:
            last.close()
        name = os.path.basename(target)
    folder.close()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)


def others_can_write(folder: os.stat_result) -> bool:
    return bool(folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _make_folders(path: str) -> None:
    # `os.makedirs` would give the mode to the last folder only.
    if not os.path.lexists(parent := os.path.dirname(path)):
        _make_folders(parent)
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)


def _walk(start: Folder | None, path: str, create: bool, links: int) -> Folder:
    """One name at a time, each opened in the folder before it, with the kernel following no link."""
    exposed = start is not None and start.exposed
    first = "/" if path.startswith("/") else "."
    folder = Folder(os.open(first, _AS_FOLDER, dir_fd=start.descriptor if start else None), exposed)
    for name in filter(None, path.split("/")):
        last = folder
        try:
            folder = _enter(last, name, create, links)
        finally:
            last.close()
    return folder


def _enter(folder: Folder, name: str, create: bool, links: int) -> Folder:
    exposed = folder.exposed or _who_can_replace(os.fstat(folder.descriptor)) != 0
    try:
        descriptor = os.open(name, _AS_FOLDER | os.O_NOFOLLOW, dir_fd=folder.descriptor)
    except FileNotFoundError:
        if not create:
            raise
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=folder.descriptor)
        return _enter(folder, name, False, links)
    except OSError:
        if not (link := _link(folder, name)):
            raise
        return _follow(folder, name, *link, links)
    return Folder(descriptor, exposed)


def _link(folder: Folder, name: str) -> tuple[str, int] | None:
    """If it is a link: where it leads, and who may have chosen that."""
    entry = os.lstat(name, dir_fd=folder.descriptor)
    if not stat.S_ISLNK(entry.st_mode):
        return None
    # Whoever can replace the link counts as its maker, because they could do so between these two calls.
    maker = _who_can_replace(os.fstat(folder.descriptor)) or entry.st_uid
    return os.readlink(name, dir_fd=folder.descriptor), maker


def _follow(folder: Folder, name: str, target: str, maker: int, links: int) -> Folder:
    if links >= _MOST_LINKS:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    reached = _walk(folder, target, False, links + 1)
    if maker not in (0, os.fstat(reached.descriptor).st_uid):
        reached.close()
        raise BackendError(
            f"root does not follow the link {name!r} in this path: another user can change it, and it leads "
            "to a folder that is not theirs. If that is the right place, put its real path in the URL"
        )
    return Folder(reached.descriptor, reached.exposed or maker != 0)


def _who_can_replace(folder: os.stat_result) -> int:
    """The user who can swap what is in this folder, even if it is not theirs."""
    if folder.st_uid == 0 and others_can_write(folder) and not folder.st_mode & stat.S_ISVTX:
        return _SEVERAL_USERS
    return folder.st_uid
