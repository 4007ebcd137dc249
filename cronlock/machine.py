"""What this server is called, and where it keeps its files."""

import os


def server_name() -> str:
    return os.environ.get("CRONLOCK_SERVER") or os.uname().nodename


def environment_name() -> str:
    return os.environ.get("CRONLOCK_ENV") or "production"


def state_dir() -> str:
    # XDG_STATE_HOME is ignored: cron does not set it, so a login shell would use other locks than cron.
    folder = os.environ.get("CRONLOCK_STATE_DIR") or "~/.local/state/cronlock"
    return os.path.abspath(os.path.expanduser(folder))


def private_folder(*parts: str) -> str:
    """A folder inside the state folder, made if need be, that only this user can open. Raises `OSError`."""
    os.makedirs(state_dir(), 0o700, exist_ok=True)
    if os.stat(state_dir()).st_uid != os.geteuid():
        # Its owner could steer what is written there, and what root left would stand in the owner's way.
        raise PermissionError(f"{state_dir()} belongs to another user")
    folder = state_dir()
    for part in parts:
        os.makedirs(folder := os.path.join(folder, part), 0o700, exist_ok=True)
    return folder


def operator_name() -> str:
    """Who is typing, for the record of a pause, a stop or an unlock."""
    import getpass

    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{server_name()}"
