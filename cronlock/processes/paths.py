"""How far root may follow a path on behalf of a job's user.

Root goes one name at a time, holding each folder open, so nothing can be swapped behind it. It stops at the
first name that the user could have put there. The rest of the path is for the user to follow.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cronlock.processes.user import User

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_LINKS = 40


@contextmanager
def followed_by_root(path: str, user: User | None, to_file: bool = False) -> Iterator[tuple[int, str]]:
    """The last folder that root may enter, and what is left of the path from there.

    With `to_file`, the last name is always left. Without `user`, only the links of other users stop root.
    """
    names = _names(os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path)
    folder = os.open("/", FOLDER)
    links = 0
    try:
        with suppress(OSError):  # Whoever follows the rest will meet the same error.
            while names and links < _MOST_LINKS:
                entry = os.lstat(names[0], dir_fd=folder)
                is_the_file = to_file and len(names) == 1
                if not _root_may_follow(folder, entry, user, is_the_file):
                    break
                if stat.S_ISLNK(entry.st_mode):
                    target = os.readlink(names[0], dir_fd=folder)
                    following = os.open("/" if os.path.isabs(target) else ".", FOLDER, dir_fd=folder)
                    names = _names(target) + names[1:]
                    links += 1
                else:
                    following = os.open(names[0], FOLDER, dir_fd=folder)
                    names = names[1:]
                os.close(folder)
                folder = following
        yield folder, "/".join(names)
    finally:
        os.close(folder)


def _root_may_follow(folder: int, entry: os.stat_result, user: User | None, is_the_file: bool) -> bool:
    """Whether root may go on through this entry of the folder."""
    if user and can_change(user, folder) and not _is_protected_by_sticky_bit(folder, entry):
        return False
    if not stat.S_ISLNK(entry.st_mode):
        return not is_the_file
    if is_the_file and is_in_proc(folder):
        # A link such as /proc/1/fd/1 leads to an open file, which may have no path.
        return False
    return only_root_can_change(folder)


def can_change(user: User, folder: int) -> bool:
    """Whether the user may be able to add, remove or rename what is in the folder."""
    facts = os.fstat(folder)
    if facts.st_uid == user.uid or facts.st_mode & stat.S_IWOTH:
        return True
    if facts.st_mode & stat.S_IWGRP:
        # With an access control list, the group's bits are the most that any entry of the list grants.
        return facts.st_gid in user.groups or _has_access_list(folder)
    return False


def only_root_can_change(folder: int) -> bool:
    facts = os.fstat(folder)
    if facts.st_uid != 0 or facts.st_mode & stat.S_IWOTH:
        return False
    if facts.st_mode & stat.S_IWGRP:
        return facts.st_gid == 0 and not _has_access_list(folder)
    return True


def is_in_proc(folder: int) -> bool:
    return os.path.isdir("/proc/self") and os.fstat(folder).st_dev == os.stat("/proc").st_dev


def _is_protected_by_sticky_bit(folder: int, entry: os.stat_result) -> bool:
    # As in /tmp. Only a folder counts, because a user can move root's files and links in from elsewhere.
    facts = os.fstat(folder)
    both_are_roots = facts.st_uid == entry.st_uid == 0
    return bool(facts.st_mode & stat.S_ISVTX) and both_are_roots and stat.S_ISDIR(entry.st_mode)


def _has_access_list(folder: int) -> bool:
    try:
        return any("acl" in name for name in os.listxattr(folder))
    except (AttributeError, OSError):  # macOS has no such call, and some file systems refuse it.
        return False


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]
