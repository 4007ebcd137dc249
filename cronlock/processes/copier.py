"""Reads a pipe that is held by a process which a job left running.

With nobody reading, that process's next write would kill it. A copier never gets the runner's own streams,
because cron waits for whoever holds them.
"""

import marshal
import os
import subprocess
from collections.abc import Sequence

from cronlock.machine import state_dir
from cronlock.processes import programs
from cronlock.processes.log import log_path
from cronlock.threads import in_thread


def copy_as_printed(pipe: int, target: int) -> None:
    _start(["/bin/cat"], pipe, target)


def copy_to_log(pipe: int, job: str, patterns: tuple[bytes, ...]) -> None:
    # Through a pipe, because every user can read a process's arguments.
    reading, writing = os.pipe()
    with open(writing, "wb") as to_copier:
        try:
            command = programs.command_line("copy_to_log", log_path(job), str(reading))
            _start(command, pipe, subprocess.DEVNULL, [reading])
        finally:
            os.close(reading)
        marshal.dump(patterns, to_copier)


def _start(command: list[str], pipe: int, target: int, pass_fds: Sequence[int] = ()) -> None:
    env = os.environ | {"CRONLOCK_STATE_DIR": state_dir()}  # It may have been given as a relative path.
    copier = subprocess.Popen(
        command,
        stdin=pipe,
        stdout=target,
        stderr=subprocess.DEVNULL,
        pass_fds=pass_fds,
        cwd="/",
        env=env,
        start_new_session=True,
    )
    in_thread(copier.wait)
