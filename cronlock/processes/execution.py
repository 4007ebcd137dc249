"""The processes of one run, one after another, and the ways to end them early."""

import errno
import os
import signal
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cronlock.processes.child import Child
from cronlock.processes.launch import Launch
from cronlock.processes.output import Output
from cronlock.processes.watchdog import Watchdog
from cronlock.schedule.job import Job
from cronlock.text import duration, quoted

_KILL_HOOK_AFTER = 2.0
_WATCHDOG = Watchdog()


class Ending(NamedTuple):
    """How one process ended."""

    # None if the run was halted before the command could start.
    status: int | None
    timed_out: bool = False
    # What went wrong, where the status does not say it.
    trouble: str | None = None

    @property
    def is_success(self) -> bool:
        return self.status == 0 and not self.timed_out

    def in_words(self) -> str:
        return self.trouble or f"ended with exit status {self.status}"


class Execution:
    """Runs a job's command and its hooks, one at a time. Any thread may halt or stop it."""

    def __init__(self, job: Job, launch: Launch) -> None:
        self.job = job
        self.launch = launch
        # Set while the run holds a lease: its processes must not outlive a runner that is killed.
        self.ends_with_runner = False
        self.halted_because: str | None = None
        # Whether the last process could not start for want of files, processes or memory.
        self.lacked_resources = False
        self._halted = threading.Event()
        self._child: Child | None = None
        # Without it, a stop or a signal that comes while a process starts would reach nobody.
        self._start_lock = threading.Lock()

    def halt(self, reason: str) -> None:
        """Let the present process finish, but start no other."""
        with self._start_lock:
            self.halted_because = self.halted_because or reason
            self._halted.set()

    def stop(self, reason: str, within: float = float("inf")) -> None:
        """SIGTERM now, and SIGKILL after the job's `kill_after`, or after `within` if that is sooner."""
        self.halt(reason)
        if child := self._child:
            child.terminate(min(self.job.kill_after, within))

    def forward_signal(self, number: int) -> None:
        """Halt, and send this signal to the present process."""
        self.halt(f"the runner got {signal.Signals(number).name}")
        if child := self._child:
            child.send(number)

    def wait_before_retry(self, seconds: float) -> bool:
        """Wait between two attempts. Returns False at once if the run is halted."""
        return not self._halted.wait(seconds)

    def attempt(self, number: int, output: Output | None, on_start: Callable[[int], None]) -> Ending:
        return self._run(self.job.command, output, {"CRONLOCK_ATTEMPT": str(number)}, on_start)

    def hook(self, command: Sequence[str], output: Output | None, variables: dict[str, str]) -> Ending:
        return self._run(command, output, variables, lambda _: None, is_hook=True)

    def _run(
        self,
        command: Sequence[str],
        output: Output | None,
        variables: dict[str, str],
        on_start: Callable[[int], None],
        is_hook: bool = False,
    ) -> Ending:
        launch = self.launch._replace(env=self.launch.env | variables)
        limit = self.job.hook_timeout if is_hook else self.job.timeout
        kill_after = _KILL_HOOK_AFTER if is_hook else self.job.kill_after
        with self._start_lock:
            if self.halted_because:
                return Ending(None, trouble=f"did not start: {self.halted_because}")
            watchdog = _WATCHDOG if self.ends_with_runner else None
            try:
                child = Child(command, launch, output, watchdog)
            except OSError as error:
                return self._failed_start(error, command, launch)
            self._child = child
        if is_hook:
            child.must_finish = True
        status = child.wait(limit, kill_after, on_start)
        if child.failure_to_start:
            return self._failed_start(child.failure_to_start, command, launch)
        if child.timed_out and is_hook:
            return Ending(status, timed_out=True, trouble=f"took longer than {duration(limit or 0)}")
        # A job that timed out needs no such words. Its outcome has them: "timed out after 5m".
        return Ending(status, timed_out=child.timed_out)

    def _failed_start(self, error: OSError, command: Sequence[str], launch: Launch) -> Ending:
        """The ending of a command that could not start, with the status that a shell would give."""
        self.lacked_resources = error.errno in (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
        culprit = quoted(os.fsdecode(error.filename or command[0]))
        cause = _what_is_too_large(command, launch.env) if error.errno == errno.E2BIG else error.strerror
        status = 127 if error.errno == errno.ENOENT else 126
        return Ending(status, trouble=f"could not start {culprit}: {cause}")


def _what_is_too_large(command: Sequence[str], env: dict[str, str]) -> str:
    sizes = {f"the variable {quoted(name)}": len(os.fsencode(value)) for name, value in env.items()}
    sizes["the command"] = sum(len(os.fsencode(word)) for word in command)
    largest = max(sizes, key=lambda name: sizes[name])
    return (
        f"its environment and command are too large for this system ({sum(sizes.values()):,} bytes, "
        f"of which {largest} has {sizes[largest]:,}). Keep large values in files, and pass their paths"
    )
