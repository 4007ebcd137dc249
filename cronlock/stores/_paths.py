"""Why a local file cannot be used, for the stores that live in files."""

import errno
import os
import pwd
import shlex

from cronlock.errors import BackendError


def explain_os_error(error: OSError, folder: str) -> BackendError:
    # Of a rename's two files, the target is in the way.
    path = os.path.join(folder, error.filename2 or error.filename or folder)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return BackendError(f"the store is full ({path}: {error.strerror}). Free some room on that disk")
    if isinstance(error, PermissionError):
        return explain_denial(path, folder)
    return BackendError(f"cannot use {path}: {error.strerror}. Repair it, or point the URL elsewhere")


def explain_denial(path: str, store: str | None = None) -> BackendError:
    """The error that names what is closed to this user: this file, or else a folder above it."""
    is_closed = os.path.exists(path) and not os.access(path, os.R_OK | os.W_OK)
    obstacle = path if is_closed else os.path.dirname(path)
    while not os.path.exists(obstacle):
        obstacle = os.path.dirname(obstacle)
    me = _user_name(os.geteuid())
    owner = _user_name(os.stat(obstacle).st_uid)
    # The files in a store's private folder are private too.
    chown = "chown -R" if obstacle == store and not os.access(obstacle, os.X_OK) else "chown"
    return BackendError(
        f"permission denied: {me} may not write to {obstacle}, which belongs to {owner}. If it is "
        f"cronlock's own, hand it over ({chown} {me} {shlex.quote(obstacle)}); "
        "if not, point the URL elsewhere"
    )


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
