"""Tells a process from a later one that has its id."""

import os
import subprocess
from functools import cache

# Places among `facts_of` a process.
_STATE = 0
_START_TIME = 19


def start_of(pid: int) -> str:
    """When the process started, as text to compare. It is empty if it has ended."""
    if not os.path.isdir("/proc/self"):
        listing = subprocess.run(["/bin/ps", "-o", "lstart=", "-p", str(pid)], capture_output=True, env={})
        return listing.stdout.decode().strip()
    try:
        facts = facts_of(pid)
        return "" if facts[_STATE] == b"Z" else facts[_START_TIME].decode()
    except (OSError, IndexError):
        return ""


def facts_of(pid: int) -> list[bytes]:
    """The fields of its `stat` file that follow its name. Only Linux has that."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def this_process() -> str:
    """Text by which `has_ended` can later look for this process."""
    return _name_of(os.getpid())


@cache
def _name_of(pid: int) -> str:
    return f"{pid} {start_of(pid)}"


def has_ended(process: str) -> bool:
    """For what `this_process` returned on this machine. False for any other text."""
    pid, _, start = process.partition(" ")
    return pid.isdecimal() and bool(start) and start_of(int(pid)) != start
