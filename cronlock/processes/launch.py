"""Starting a command in a session of its own."""

import marshal
import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from cronlock.processes import programs
from cronlock.processes.paths import followed_by_root
from cronlock.processes.user import User

_SHELL = ("/bin/sh", "-c")
_WAIT_FOR_A_LINE = "read -r _ || exit; exec </dev/null; "

Process = subprocess.Popen[bytes]
Streams = tuple[int | None, int | None]
Announce = Callable[[int], None]


class Started(NamedTuple):
    process: Process
    # A pipe that closes when the command has begun, or else brings what `failure_to_start` reads.
    failure_pipe: int | None = None


class Launch(NamedTuple):
    """What all of a run's processes share."""

    cwd: str | None
    env: dict[str, str]
    # None if it is the runner's own.
    user: User | None = None
    # Whether the command gets the runner's stdin and whatever else its caller opened, as under `exec`.
    keep_stdin: bool = False
    # Returns what to mask in their output. A run that prints nothing never works that out.
    secret_patterns: Callable[[], tuple[bytes, ...]] = tuple
    # Whether a lease covers the command, so that it must not run unwatched even for a moment.
    is_under_lease: bool = False

    def start(self, command: Sequence[str], streams: Streams, announce: Announce) -> Started:
        """Start the command in the cheapest way that can do what is needed, and give `announce` its pid.

        Under a lease, it does not begin until that is done, and never if that fails.
        """
        if self.user:
            return self._start_through_program(command, streams, announce)
        is_shell_script = tuple(command[:-1]) == _SHELL
        if is_shell_script and not self.keep_stdin:
            return self._start_waiting_shell(command[-1], streams, announce)
        if self.is_under_lease:
            return self._start_through_program(command, streams, announce)
        process = self._spawn(command, streams, cwd=self.cwd, env=self.env)
        announce(process.pid)
        return Started(process)

    def give_to_user(self, pipe: int) -> None:
        """Let the job's user open this pipe again, as `> /dev/stderr` does."""
        if self.user and os.path.isdir("/proc/self"):
            os.fchown(pipe, self.user.uid, self.user.gid)

    def _start_waiting_shell(self, script: str, streams: Streams, announce: Announce) -> Started:
        """A shell can do the waiting itself, which costs a tenth of `_start_through_program`."""
        reading, writing = os.pipe()
        try:
            command = (*_SHELL, _WAIT_FOR_A_LINE + script)
            process = self._spawn(command, streams, cwd=self.cwd, env=self.env, stdin=reading)
            announce(process.pid)
            os.write(writing, b"\n")
        finally:
            os.close(reading)
            os.close(writing)
        return Started(process)

    def _start_through_program(self, command: Sequence[str], streams: Streams, announce: Announce) -> Started:
        """Start `programs/start_command.py`, announce its pid, and only then send it the command.

        The program starts with the runner's variables: the job's could make it load code as root.
        """
        with ExitStack() as close_once_sent, ExitStack() as close_on_error:
            start_folder = None
            folder_to_enter = self.cwd
            if self.user and self.cwd:
                way_to_cwd = followed_by_root(self.cwd, self.user)
                start_folder, folder_to_enter = close_once_sent.enter_context(way_to_cwd)
            request = self._request(command, start_folder, folder_to_enter)

            with ExitStack() as close_once_started:
                request_reader, request_writer = os.pipe()
                close_once_sent.callback(os.close, request_writer)
                close_once_started.callback(os.close, request_reader)
                failure_reader, failure_writer = os.pipe()
                close_on_error.callback(os.close, failure_reader)
                close_once_started.callback(os.close, failure_writer)
                passed = [request_reader, failure_writer, *self._callers_descriptors()]
                if start_folder is not None:
                    passed.append(start_folder)
                program = programs.command_line("start_command", str(request_reader), str(failure_writer))
                process = self._spawn(program, streams, pass_fds=passed)

            announce(process.pid)
            # If the program has been killed, its exit status will say so.
            with suppress(BrokenPipeError), open(request_writer, "wb", closefd=False) as pipe:
                pipe.write(request)
            close_on_error.pop_all()
        return Started(process, failure_reader)

    def _request(
        self, command: Sequence[str], start_folder: int | None, folder_to_enter: str | None
    ) -> bytes:
        """All that `programs/start_command.py` needs to know."""
        folders = [""] if "/" in command[0] else os.get_exec_path(self.env)
        request = {
            "arguments": list(map(os.fsencode, command)),
            "candidates": [os.fsencode(os.path.join(folder, command[0])) for folder in folders],
            "env": {os.fsencode(name): os.fsencode(value) for name, value in self.env.items()},
            "user": (self.user.uid, self.user.gid, self.user.groups) if self.user else None,
            "cwd": os.fsencode(self.cwd or ""),
            "start_folder": start_folder,
            "folder_to_enter": os.fsencode(folder_to_enter or ""),
        }
        return marshal.dumps(request)

    def _callers_descriptors(self) -> list[int]:
        """`exec` is a wrapper, so what its caller opened passes through. cronlock's own never do."""
        if not self.keep_stdin:
            return []
        return [number for number in inherited_descriptors() if number > 2]

    def _spawn(self, command: Sequence[str], streams: Streams, **options: Any) -> Process:
        options.setdefault("stdin", None if self.keep_stdin else subprocess.DEVNULL)
        options.setdefault("pass_fds", self._callers_descriptors())
        return subprocess.Popen(
            command, stdout=streams[0], stderr=streams[1], start_new_session=True, **options
        )


def failure_to_start(report: bytes) -> OSError:
    """The error that `programs/start_command.py` has reported as "ERRNO NAME"."""
    number, _, culprit = report.partition(b" ")
    return OSError(int(number), os.strerror(int(number)), os.fsdecode(culprit))


def inherited_descriptors() -> list[int]:
    """The descriptors that this process's caller left open for it."""
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor):  # Python opens nothing that way.
                found.append(descriptor)
    return found
