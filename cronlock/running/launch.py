"""Starting a command in a session of its own."""

import marshal
import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from cronlock.running import programs
from cronlock.running.paths import followed_by_root
from cronlock.running.user import User

_SHELL = ("/bin/sh", "-c")
_WAIT_FOR_A_LINE = "read -r _ || exit; exec </dev/null; "

Process = subprocess.Popen[bytes]
Streams = tuple[int | None, int | None]
Announce = Callable[[int], None]


class Started(NamedTuple):
    process: Process
    # A pipe that closes when the command has begun, or else brings what `failure_to_start` reads.
    failures: int | None = None


class Launch(NamedTuple):
    """What all of a run's processes share."""

    cwd: str | None
    env: dict[str, str]
    # None if it is the runner's own.
    user: User | None = None
    keep_stdin: bool = False

    def start(self, command: Sequence[str], streams: Streams, announce: Announce | None) -> Started:
        """The command does not begin until `announce` has been given its pid, and never if that fails."""
        if not self.user and not announce:
            return Started(self._open(command, streams, cwd=self.cwd, env=self.env))
        if announce and not self.user and not self.keep_stdin and tuple(command[:-1]) == _SHELL:
            return self._start_waiting_shell(command[-1], streams, announce)
        return self._start_through_program(command, streams, announce)

    def hand_over(self, pipe: int) -> None:
        """Let the user open this again, as `> /dev/stderr` does."""
        if self.user and os.path.isdir("/proc/self"):
            os.fchown(pipe, self.user.uid, self.user.gid)

    def _start_waiting_shell(self, script: str, streams: Streams, announce: Announce) -> Started:
        """A shell can do the waiting itself, which costs a tenth of `_start_through_program`."""
        reading, writing = os.pipe()
        try:
            command = (*_SHELL, _WAIT_FOR_A_LINE + script)
            process = self._open(command, streams, cwd=self.cwd, env=self.env, stdin=reading)
            announce(process.pid)
            os.write(writing, b"\n")
        finally:
            os.close(reading)
            os.close(writing)
        return Started(process)

    def _start_through_program(
        self, command: Sequence[str], streams: Streams, announce: Announce | None
    ) -> Started:
        """The program starts with the runner's variables: the job's could make it load code as root."""
        with ExitStack() as until_sent, ExitStack() as on_error:
            start_folder, folder_to_enter = None, self.cwd
            if self.user and self.cwd:
                start_folder, folder_to_enter = until_sent.enter_context(
                    followed_by_root(self.cwd, self.user)
                )
            request = self._request(command, start_folder, folder_to_enter)
            with ExitStack() as until_started:
                requests, request_pipe = os.pipe()
                until_sent.callback(os.close, request_pipe)
                until_started.callback(os.close, requests)
                failures, failure_pipe = os.pipe()
                on_error.callback(os.close, failures)
                until_started.callback(os.close, failure_pipe)
                passed = [requests, failure_pipe, *([] if start_folder is None else [start_folder])]
                program = programs.command_line("start_command", str(requests), str(failure_pipe))
                process = self._open(program, streams, pass_fds=passed + self._callers_descriptors())
            if announce:
                announce(process.pid)
            # If the program has been killed, its exit status will say so.
            with suppress(BrokenPipeError), open(request_pipe, "wb", closefd=False) as pipe:
                pipe.write(request)
            on_error.pop_all()
        return Started(process, failures)

    def _request(
        self, command: Sequence[str], start_folder: int | None, folder_to_enter: str | None
    ) -> bytes:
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
        return [number for number in inherited_descriptors() if number > 2] if self.keep_stdin else []

    def _open(self, command: Sequence[str], streams: Streams, **options: Any) -> Process:
        options.setdefault("stdin", None if self.keep_stdin else subprocess.DEVNULL)
        options.setdefault("pass_fds", self._callers_descriptors())
        return subprocess.Popen(
            command, stdout=streams[0], stderr=streams[1], start_new_session=True, **options
        )


def failure_to_start(report: bytes) -> OSError:
    number, _, culprit = report.partition(b" ")
    return OSError(int(number), os.strerror(int(number)), os.fsdecode(culprit))


def inherited_descriptors() -> list[int]:
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor):  # Python opens nothing that way.
                found.append(descriptor)
    return found
