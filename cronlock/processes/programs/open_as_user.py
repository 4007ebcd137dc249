"""Opens one file with a user's rights, and sends its descriptor or an errno to the socket on stdin."""

import os
import socket
import stat
import sys


def main(path: str, folder: int, flags: int, mode: int, uid: int, gid: int, *groups: int) -> None:
    runner = socket.socket(fileno=0)
    try:
        os.fchdir(folder)
        os.close(folder)
        os.setgroups(groups)
        # The real user stays root, so the job's user cannot stop or trace this process.
        os.setegid(gid)
        os.seteuid(uid)
        descriptor, suffix = _open(path, flags, mode)
    except OSError as error:
        runner.send(b"%d" % (error.errno or 0))
    else:
        socket.send_fds(runner, [b"0 " + suffix.encode()], [descriptor])


def _open(path: str, flags: int, mode: int) -> tuple[int, str]:
    """The descriptor, and the suffix that an earlier file of that name was given."""
    suffix = ""
    try:
        return os.open(path, flags, mode), suffix
    except FileNotFoundError:
        if not flags & os.O_CREAT:
            raise
        is_private = not mode & 0o077
        os.makedirs(os.path.dirname(path) or ".", 0o700 if is_private else 0o777, exist_ok=True)
    except PermissionError:
        if not flags & os.O_CREAT or not _is_roots_file(path):
            raise
        # Root leaves such a log if it runs the job before the job has a `user`. The user moves it aside.
        # Root may not hand it over, since it could be any file of root's.
        suffix = f".old-{os.urandom(3).hex()}"
        os.rename(path, path + suffix)
    return os.open(path, flags, mode), suffix


def _is_roots_file(path: str) -> bool:
    if not os.path.lexists(path):
        return False
    facts = os.lstat(path)
    return stat.S_ISREG(facts.st_mode) and facts.st_uid == 0 and facts.st_nlink == 1


if __name__ == "__main__":
    import array  # noqa: F401  `send_fds` imports it, when the user may no longer be able to read it.

    main(sys.argv[1], *map(int, sys.argv[2:]))
