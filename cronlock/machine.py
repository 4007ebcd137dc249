"""What this server is called, and where it keeps its files."""

import os


def server_name() -> str:
    return os.environ.get("CRONLOCK_SERVER") or os.uname().nodename


def is_loopback(host: str) -> bool:
    """Judges by the spelling alone. What another name resolves to is up to whoever owns that name."""
    import ipaddress

    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.removesuffix(".") == "localhost"


def state_dir() -> str:
    # XDG_STATE_HOME is ignored: cron does not set it, so a login shell would use other locks than cron.
    folder = os.environ.get("CRONLOCK_STATE_DIR") or "~/.local/state/cronlock"
    return os.path.abspath(os.path.expanduser(folder))


def default_store_folder() -> str:
    return f"{state_dir()}/locks"


def make_state_dir() -> None:
    """Make the state folder, for this user alone.

    One that exists keeps its modes: it may be shared on purpose, or hold more than cronlock's files.
    """
    os.makedirs(state_dir(), 0o700, exist_ok=True)


def private_folder(*parts: str) -> str:
    """A folder inside the state folder, made if need be, that only this user can open. Raises `OSError`.

    One that others can read is closed, whoever made it: it may hold passwords and jobs' output. One that
    others can also write to has been shared on purpose, and is left as it is.
    """
    make_state_dir()
    folder = state_dir()
    # Another owner could steer what is written there, and what root left would stand in the owner's way.
    # A container's volume often belongs to root and is open to the container's user.
    if os.stat(folder).st_uid not in (0, os.geteuid()):
        raise PermissionError(f"{folder} belongs to another user")
    for part in parts:
        folder = os.path.join(folder, part)
        os.makedirs(folder, 0o700, exist_ok=True)
        facts = os.lstat(folder)
        if facts.st_uid != os.geteuid():
            raise PermissionError(f"{folder} belongs to another user")
        others_can_read = facts.st_mode & 0o055
        others_can_write = facts.st_mode & 0o022
        if others_can_read and not others_can_write:
            os.chmod(folder, 0o700)
    return folder


def operator_name() -> str:
    """Who is typing, for the record of what they do."""
    import getpass

    try:
        user = os.environ.get("CRONLOCK_USER") or os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{server_name()}"
