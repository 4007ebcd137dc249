"""Opens the folder of a local store, so that no other user can lead root to another one.

The result is a descriptor. It goes on meaning the same folder, whatever becomes of the path afterwards.
"""

import errno
import os
import stat
from contextlib import closing, suppress
from typing import NamedTuple

from cronlock.errors import BackendError

_AS_FOLDER = os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY)
_MOST_LINKS = 20
_ROOT = 0
# In place of a user's id.
_SEVERAL_USERS = -1


class Folder(NamedTuple):
    descriptor: int
    # For root only: whether another user could make its path lead elsewhere.
    exposed: bool = False

    def close(self) -> None:
        os.close(self.descriptor)


class _Link(NamedTuple):
    name: str
    target: str
    # The user who may have chosen the target.
    maker: int


def open_folder(path: str, create: bool) -> Folder:
    """Open the folder. With `create`, those that are missing on the way are made, for this user alone."""
    try:
        if os.geteuid() == _ROOT:
            return _walk(None, path, create, links_followed=0)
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
    parent, name = os.path.split(path if os.geteuid() == _ROOT else os.path.realpath(path))
    folder = open_folder(parent, create=True)
    for links_followed in range(_MOST_LINKS):
        try:
            link = _read_link(folder, name)
        except FileNotFoundError:
            link = None
        if not link:
            return folder, name
        target_folder, name = os.path.split(link.target)
        with closing(folder) as holder:
            folder = _follow(holder, link._replace(target=target_folder), links_followed)
    folder.close()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)


def others_can_write(folder: os.stat_result) -> bool:
    return bool(folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _make_folders(path: str) -> None:
    # `os.makedirs` would give the mode to the last folder only.
    parent = os.path.dirname(path)
    if not os.path.lexists(parent):
        _make_folders(parent)
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)


def _walk(start: Folder | None, path: str, create: bool, links_followed: int) -> Folder:
    """Open the path one name at a time, each in the folder before it, with the kernel following no link."""
    first = "/" if path.startswith("/") else "."
    if start is None:
        folder = Folder(os.open(first, _AS_FOLDER))
    else:
        folder = Folder(os.open(first, _AS_FOLDER, dir_fd=start.descriptor), start.exposed)
    for name in filter(None, path.split("/")):
        with closing(folder) as parent:
            folder = _enter(parent, name, create, links_followed)
    return folder


def _enter(parent: Folder, name: str, create: bool, links_followed: int) -> Folder:
    exposed = parent.exposed or _who_can_replace(parent) != _ROOT
    try:
        descriptor = os.open(name, _AS_FOLDER | os.O_NOFOLLOW, dir_fd=parent.descriptor)
    except FileNotFoundError:
        if not create:
            raise
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=parent.descriptor)
        return _enter(parent, name, create=False, links_followed=links_followed)
    except OSError:
        link = _read_link(parent, name)
        if not link:
            raise
        return _follow(parent, link, links_followed)
    return Folder(descriptor, exposed)


def _read_link(folder: Folder, name: str) -> _Link | None:
    """The link of this name. None if it is something else."""
    entry = os.lstat(name, dir_fd=folder.descriptor)
    if not stat.S_ISLNK(entry.st_mode):
        return None
    # Whoever can replace the link counts as its maker, because they could do so between these two calls.
    replacer = _who_can_replace(folder)
    maker = entry.st_uid if replacer == _ROOT else replacer
    return _Link(name, os.readlink(name, dir_fd=folder.descriptor), maker)


def _follow(folder: Folder, link: _Link, links_followed: int) -> Folder:
    """Open the link's target, if root made the link or its maker owns that target."""
    if links_followed >= _MOST_LINKS:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    reached = _walk(folder, link.target, create=False, links_followed=links_followed + 1)
    if link.maker not in (_ROOT, os.fstat(reached.descriptor).st_uid):
        reached.close()
        raise BackendError(
            f"root does not follow the link {link.name!r} in this path: another user can change it, and it "
            "leads to a folder that is not theirs. If that is the right place, put its real path in the URL"
        )
    return Folder(reached.descriptor, exposed=reached.exposed or link.maker != _ROOT)


def _who_can_replace(folder: Folder) -> int:
    """The user who can swap what is in this folder, even if it is not theirs."""
    facts = os.fstat(folder.descriptor)
    if facts.st_uid == _ROOT and others_can_write(facts) and not facts.st_mode & stat.S_ISVTX:
        return _SEVERAL_USERS
    return facts.st_uid
