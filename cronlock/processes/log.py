"""A job's log in the state folder. Only the user who runs cronlock can read it."""

import os
import stat
from contextlib import suppress

from cronlock.machine import make_state_dir, state_dir
from cronlock.processes.paths import FOLDER, followed_by_root

LOG_LIMIT = 5 << 20
_LONGEST_NAME = 240
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK


def log_path(job: str) -> str:
    name = job.replace("%", "%25").replace("/", "%2F")
    encoded = os.fsencode(name)
    if len(encoded) > _LONGEST_NAME:
        import hashlib

        name = f"{name[:40]}-{hashlib.sha256(encoded).hexdigest()[:16]}"
    return os.path.join(state_dir(), "logs", f"{name}.log")


def append_to_log(path: str, data: bytes) -> None:
    """Add to the log, which becomes NAME.log.1 at its limit.

    It is opened for each write, so that several runs of the job can share it.
    """
    name = os.path.basename(path)
    folder = open_own_folder("logs")
    try:
        with suppress(FileNotFoundError):
            if os.lstat(name, dir_fd=folder).st_size + len(data) > LOG_LIMIT:
                os.replace(name, f"{name}.1", src_dir_fd=folder, dst_dir_fd=folder)
        with open(os.open(name, _APPEND, 0o600, dir_fd=folder), "wb") as file:
            file.write(data)
    finally:
        os.close(folder)


def names_for_own_folder(name: str) -> tuple[str, str]:
    """The second is for a shared state folder in which the first belongs to somebody else."""
    return name, f"{name}-{os.geteuid()}"


def open_own_folder(usual_name: str) -> int:
    """A descriptor of this user's private folder in the state folder, made if need be."""
    state = _open_state_folder()
    try:
        for name in names_for_own_folder(usual_name):
            folder = _open_private_folder(state, name)
            if folder is not None:
                return folder
    finally:
        os.close(state)
    raise PermissionError(0, f"the log folders in {state_dir()} belong to another user")


def _open_private_folder(parent: int, name: str) -> int | None:
    """The folder, made if need be, and closed to others. None if the name is not this user's folder."""
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    try:
        folder = os.open(name, FOLDER, dir_fd=parent)
        facts = os.fstat(folder)
    except (PermissionError, NotADirectoryError):
        return None
    if facts.st_uid != os.geteuid():
        os.close(folder)
        return None
    if facts.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        with suppress(OSError):  # Some file systems have no modes.
            os.fchmod(folder, 0o700)
    return folder


def _open_state_folder() -> int:
    if not os.path.isdir(state_dir()):
        make_state_dir()
    if os.geteuid() != 0:
        return os.open(state_dir(), os.O_RDONLY | os.O_DIRECTORY)
    with followed_by_root(state_dir(), None) as (folder, rest):
        if rest:
            raise PermissionError(0, f"the path to {state_dir()} has a link that another user can change")
        return os.dup(folder)
