"""A job's log in the state folder. Only the user who runs cronlock can read it."""

import os
import stat
from contextlib import suppress

from cronlock.machine import make_state_dir, state_dir
from cronlock.running.paths import FOLDER, followed_by_root

LOG_LIMIT = 5 << 20
_LONGEST_NAME = 240
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK


def log_path(job: str) -> str:
    name = job.replace("%", "%25").replace("/", "%2F")
    if len(encoded := os.fsencode(name)) > _LONGEST_NAME:
        import hashlib

        name = f"{name[:40]}-{hashlib.sha256(encoded).hexdigest()[:16]}"
    return os.path.join(state_dir(), "logs", f"{name}.log")


def append_to_log(path: str, data: bytes) -> None:
    """At its limit the log becomes NAME.log.1. It is opened for each write, so that copies can share it."""
    folder, name = _open_log_folder(), os.path.basename(path)
    try:
        with suppress(FileNotFoundError):
            if os.lstat(name, dir_fd=folder).st_size + len(data) > LOG_LIMIT:
                os.replace(name, f"{name}.1", src_dir_fd=folder, dst_dir_fd=folder)
        with open(os.open(name, _APPEND, 0o600, dir_fd=folder), "wb") as file:
            file.write(data)
    finally:
        os.close(folder)


def _open_log_folder() -> int:
    """`logs`, or `logs-UID` in a shared state folder where `logs` belongs to somebody else."""
    state = _open_state_folder()
    try:
        for name in ("logs", f"logs-{os.geteuid()}"):
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=state)
            with suppress(PermissionError, NotADirectoryError):
                folder = os.open(name, FOLDER, dir_fd=state)
                if (facts := os.fstat(folder)).st_uid == os.geteuid():
                    if stat.S_IMODE(facts.st_mode) & 0o077:
                        with suppress(OSError):  # Some file systems have no modes.
                            os.fchmod(folder, 0o700)
                    return folder
                os.close(folder)
    finally:
        os.close(state)
    raise PermissionError(0, f"the log folders in {state_dir()} belong to another user")


def _open_state_folder() -> int:
    if not os.path.isdir(state_dir()):
        make_state_dir()
    if os.geteuid() != 0:
        return os.open(state_dir(), os.O_RDONLY | os.O_DIRECTORY)
    with followed_by_root(state_dir(), None) as (folder, rest):
        if rest:
            raise PermissionError(0, f"the path to {state_dir()} has a link that another user can change")
        return os.dup(folder)
