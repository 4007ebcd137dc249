"""Opens the files that a job names, so that its user gains nothing from cronlock being root."""

import errno
import os
import stat
import subprocess
from collections.abc import Callable
from contextlib import suppress

from cronlock.processes import programs
from cronlock.processes.paths import can_change, followed_by_root, is_in_proc, only_root_can_change
from cronlock.processes.streams import STDERR, STDOUT
from cronlock.processes.user import User

# Opening a pipe with nobody at its other end must not hang, and a terminal must not become the runner's.
_ALWAYS = os.O_NONBLOCK | os.O_NOCTTY
_LONGEST_WAIT = 60


def open_file(path: str, flags: int, user: User | None, warn: Callable[[str], None] = lambda _: None) -> int:
    """A descriptor of the file, opened for the job's user. With O_CREAT, missing folders are made too.

    The descriptor does not block, unless it is cronlock's own stdout or stderr.
    """
    if flags & os.O_WRONLY:
        own_socket = _own_socket_at(path)
        if own_socket is not None:
            return os.dup(own_socket)
    if user:
        return _open_on_behalf_of(user, path, flags | _ALWAYS, warn)
    return _open_with_own_rights(path, flags | _ALWAYS)


def never_blocks(descriptor: int) -> bool:
    """Whether it is an ordinary file or /dev/null, and so needs nobody at another end."""
    facts = os.fstat(descriptor)
    return stat.S_ISREG(facts.st_mode) or os.path.samestat(facts, os.stat(os.devnull))


def _open_with_own_rights(path: str, flags: int) -> int:
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        if not flags & os.O_CREAT:
            raise
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags, 0o666)


def _open_on_behalf_of(user: User, path: str, flags: int, warn: Callable[[str], None]) -> int:
    """Root opens the file if the user has no say in where its path leads. Otherwise the user does."""
    while True:
        with followed_by_root(path, user, to_file=True) as (folder, rest):
            if not can_change(user, folder):
                with suppress(OSError):  # The user may still be allowed, as on NFS.
                    if "/" not in rest:
                        return _open_as_root(folder, rest, flags)
                    if flags & os.O_CREAT:
                        os.mkdir(rest.partition("/")[0], dir_fd=folder)
                        continue  # Root now gets one folder further.
            descriptor, suffix = open_as_user(user, folder, rest or ".", flags, 0o666)
            break
    if _is_in_proc_or_sys(descriptor):
        os.close(descriptor)
        raise PermissionError(errno.EACCES, f"{user.name} could have led it into /proc or /sys")
    if suffix:
        warn(f"{path} belonged to root. It is now {path}{suffix}, and a new file belongs to {user.name}")
    return descriptor


def _own_socket_at(path: str) -> int | None:
    """This process's stdout or stderr, if it is a socket and the path leads to it.

    Under journald they are sockets, which Linux cannot open again as /dev/stdout.
    """
    for descriptor in (STDOUT, STDERR):
        with suppress(OSError):
            facts = os.fstat(descriptor)
            if stat.S_ISSOCK(facts.st_mode) and os.path.samestat(facts, os.stat(path)):
                return descriptor
    return None


def _is_in_proc_or_sys(descriptor: int) -> bool:
    """Some of these files grant more to root when it reads or writes, whoever opened them."""
    with suppress(OSError):
        return os.readlink(f"/proc/self/fd/{descriptor}").startswith(("/proc/", "/sys/"))
    return False


def _open_as_root(folder: int, name: str, flags: int) -> int:
    if only_root_can_change(folder):
        if not is_in_proc(folder):
            flags |= os.O_NOFOLLOW
        return os.open(name, flags, 0o666, dir_fd=folder)
    # A third user can write here, and could have made a hard link to any file.
    # So nothing is truncated until that has been ruled out.
    descriptor = os.open(name, (flags & ~os.O_TRUNC) | os.O_NOFOLLOW, 0o666, dir_fd=folder)
    try:
        # Counted by the name: a link that was taken away for a moment would not show in the descriptor.
        facts = os.lstat(name, dir_fd=folder)
        if facts.st_nlink != 1 or not os.path.samestat(facts, os.fstat(descriptor)):
            raise PermissionError
        if flags & os.O_TRUNC and stat.S_ISREG(facts.st_mode):
            os.ftruncate(descriptor, 0)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def open_as_user(user: User, folder: int, path: str, flags: int, mode: int) -> tuple[int, str]:
    """Open the file in a process that has only the user's rights, so that the kernel decides.

    Returns the descriptor, and the suffix with which a file of root's was moved aside, if one was.
    """
    import socket

    numbers = [folder, flags, mode, user.uid, user.gid, *user.groups]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            opener = subprocess.Popen(
                programs.command_line("open_as_user", path, *map(str, numbers)),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[folder],
                start_new_session=True,
            )
        try:
            ours.settimeout(_LONGEST_WAIT)
            answer, descriptors, _, _ = socket.recv_fds(ours, bufsize=100, maxfds=1)
        except TimeoutError:
            answer = b"%d" % errno.ETIMEDOUT
            descriptors = []
        finally:
            opener.kill()
            with suppress(subprocess.TimeoutExpired):
                opener.wait(2)
    code, _, suffix = answer.decode().partition(" ")
    if not descriptors:
        number = int(code or 0) or errno.EIO
        raise OSError(number, f"{os.strerror(number)} for the user {user.name}")
    os.set_inheritable(descriptors[0], False)
    return descriptors[0], suffix
