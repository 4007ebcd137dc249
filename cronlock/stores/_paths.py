"""Why a local file cannot be used, for the stores that live in files."""

import errno
import os
import pwd
import shlex

from cronlock.errors import BackendError


def explain_os_error(error: OSError, path: str) -> BackendError:
    path = error.filename2 or error.filename or path  # Of a rename's two files, the target is in the way.
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return BackendError(f"the store is full ({path}: {error.strerror}). Free some room on that disk")
    if isinstance(error, PermissionError):
        return explain_denial(path)
    return BackendError(f"cannot use {path}: {error.strerror}. Repair it, or point the URL elsewhere")


def explain_denial(*paths: str) -> BackendError:
    """Name the first of these files, or else the folder above them, that is closed to this user."""
    closed = [path for path in paths if os.path.exists(path) and not os.access(path, os.R_OK | os.W_OK)]
    obstacle = closed[0] if closed else os.path.dirname(paths[0])
    while not os.path.exists(obstacle):
        obstacle = os.path.dirname(obstacle)
    me, owner = _user_name(os.geteuid()), _user_name(os.stat(obstacle).st_uid)
    return BackendError(
        f"permission denied: {me} may not write to {obstacle}, which belongs to {owner}. If it is "
        f"cronlock's own, hand it over (chown {me} {shlex.quote(obstacle)}); if not, point the URL elsewhere"
    )


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
