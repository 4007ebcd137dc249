"""The processes of one run, one after another, and the ways to end them early."""

import signal
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cronlock.running.child import Child, status_of_failed_start
from cronlock.running.guard import Guard
from cronlock.running.launch import Launch
from cronlock.running.output import Output
from cronlock.schedule.job import Job
from cronlock.text import duration, quoted

_KILL_HOOK_AFTER = 2.0
_GUARD = Guard()


class Ending(NamedTuple):
    # None if the run was halted before the command could start.
    status: int | None
    timed_out: bool = False
    trouble: str | None = None

    @property
    def is_success(self) -> bool:
        return self.status == 0 and not self.timed_out

    def in_words(self) -> str:
        return self.trouble or f"ended with exit status {self.status}"


class Execution:
    def __init__(self, job: Job, launch: Launch) -> None:
        self.job = job
        self.launch = launch
        # Set while the run holds a lease: its processes must not outlive a runner that is killed.
        self.ends_with_runner = False
        self.halted_because: str | None = None
        self._halted = threading.Event()
        self._child: Child | None = None
        # Without it, an order that comes while a process starts would reach nobody.
        self._turn = threading.Lock()

    def halt(self, reason: str) -> None:
        """Let the present process finish, but start no other."""
        with self._turn:
            self.halted_because = self.halted_because or reason
            self._halted.set()

    def stop(self, reason: str, within: float = float("inf")) -> None:
        """SIGTERM now, and SIGKILL after the job's `kill_after`, or after `within` if that is sooner."""
        self.halt(reason)
        if child := self._child:
            child.terminate(min(self.job.kill_after, within))

    def pass_on(self, number: int) -> None:
        self.halt(f"the runner got {signal.Signals(number).name}")
        if child := self._child:
            child.send(number)

    def rest(self, seconds: float) -> bool:
        """False if the run is halted meanwhile."""
        return not self._halted.wait(seconds)

    def attempt(self, number: int, output: Output | None, on_start: Callable[[int], None]) -> Ending:
        variables = {"CRONLOCK_ATTEMPT": str(number)}
        return self._run(self.job.command, output, variables, self.job.timeout, self.job.kill_after, on_start)

    def hook(self, command: Sequence[str], output: Output | None, variables: dict[str, str]) -> Ending:
        return self._run(command, output, variables, self.job.hook_timeout, _KILL_HOOK_AFTER, lambda _: None)

    def _run(
        self,
        command: Sequence[str],
        output: Output | None,
        variables: dict[str, str],
        limit: float | None,
        kill_after: float,
        on_start: Callable[[int], None],
    ) -> Ending:
        launch = self.launch._replace(env=self.launch.env | variables)
        with self._turn:
            if self.halted_because:
                return Ending(None, trouble=f"did not start: {self.halted_because}")
            try:
                child = self._child = Child(
                    command, launch, output, _GUARD if self.ends_with_runner else None
                )
            except OSError as error:
                culprit = quoted(str(error.filename or command[0]))
                return Ending(
                    status_of_failed_start(error), trouble=f"could not start {culprit}: {error.strerror}"
                )
        overran = threading.Event()

        def time_is_up() -> None:
            # It may have ended long ago, while its output waits for a slow reader.
            if child.is_running:
                overran.set()
                child.terminate(kill_after)

        timer = threading.Timer(limit or 0, time_is_up)
        try:
            if limit:
                timer.start()
            on_start(child.pid)
            status = child.wait()
        finally:
            timer.cancel()
            # Only after an error here is it still there, and its lease is about to go.
            child.send(signal.SIGKILL)
        if overran.is_set():
            return Ending(status, True, f"took longer than {duration(limit or 0)}")
        return Ending(status)
