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


def operator_name() -> str:
    """Who is typing, for the record of a pause, a stop or an unlock."""
    import getpass

    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{server_name()}"
