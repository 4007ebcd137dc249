"""A job's session. Its process group is not enough: GNU timeout, for one, makes a group of its own."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from cronlock.pids import facts_of, start_of


def signal_session(session: int, *numbers: int) -> None:
    """Send these signals to each process group in the session, the leader's first."""
    other_groups = live_groups(session) - {session}
    for group in [session, *other_groups]:
        with suppress(ProcessLookupError, PermissionError):
            for number in numbers:
                os.killpg(group, number)


def live_groups(session: int) -> set[int]:
    """The session's process groups that still have a live process."""
    # Zombies do not count: in a container without an init they stay for ever.
    members = _from_proc(session) if os.path.isdir("/proc/self") else _from_ps(session)
    return {int(group) for state, group in members if not state.startswith(b"Z")}


def is_alive(session: int, start: str) -> bool:
    """Whether the session still has a process. `start` is what `start_of` said when it began."""
    # No process gets the id of a session that still has members, so one that has lost its leader is the same.
    return start_of(session) in (start, "") and bool(live_groups(session))


def _from_proc(session: int) -> Iterator[tuple[bytes, bytes]]:
    """The state and the group of each process in the session."""
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, ValueError):
            if os.getsid(int(pid)) == session:
                state, _parent, group = facts_of(int(pid))[:3]
                yield state, group


def _from_ps(session: int) -> Iterator[tuple[bytes, bytes]]:
    """The same as `_from_proc`, for systems without /proc."""
    listing = subprocess.run(["/bin/ps", "-A", "-o", "pid=,stat=,pgid="], capture_output=True).stdout
    for pid, state, group in map(bytes.split, listing.splitlines()):
        with suppress(OSError):
            if os.getsid(int(pid)) == session:
                yield state, group
