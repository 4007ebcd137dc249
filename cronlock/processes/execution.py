"""The processes of one run, one after another, and the ways to end them early."""

import errno
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cronlock.backend.shapes import ByteCount
from cronlock.processes.child import Child, Usage
from cronlock.processes.launch import Launch
from cronlock.processes.live_copies import CopyNote
from cronlock.processes.output import Output
from cronlock.processes.watchdog import Watchdogs
from cronlock.schedule.job import Job
from cronlock.text import duration, quoted

_KILL_HOOK_AFTER = 2.0
_WATCHDOGS = Watchdogs()
_SIGNAL_BY_STATUS = {128 + each: each.name for each in signal.Signals}
_OVERDUE = "its runner was held up until another copy could start"


class Ending(NamedTuple):
    """How one process ended."""

    # None if the run was halted before the command could start.
    status: int | None
    timed_out: bool = False
    # What went wrong, where the status does not say it.
    trouble: str | None = None
    # Whether a signal has ended this very process. A shell gives the same status if one ends its child.
    was_killed: bool = False

    @property
    def is_success(self) -> bool:
        return self.status == 0 and not self.timed_out

    def in_words(self) -> str:
        return self.trouble or f"ended with exit status {self.status}"

    def signal_in_words(self) -> str | None:
        name = _SIGNAL_BY_STATUS.get(self.status or 0)
        if name is None:
            return None
        return f"killed by {name}" if self.was_killed else f"that status stands for {name}"


class Execution:
    """Runs a job's command and its hooks, one at a time. Any thread may halt or stop it."""

    def __init__(self, job: Job, launch: Launch) -> None:
        self.job = job
        self.launch = launch
        # Whether the time given to `kill_at` came before the run had ended.
        self.is_overdue = False
        self.halted_because: str | None = None
        # False if the last process has ended by itself, and no other was to follow.
        self.was_interrupted = False
        # Whether the last process could not start for want of files, processes or memory.
        self.lacked_resources = False
        # Of all its processes that have ended: their sum, and in bytes the largest one's.
        self.cpu_seconds: float | None = None
        self.max_rss: ByteCount | None = None
        self._halted = threading.Event()
        self._child: Child | None = None
        # Without it, a stop or a signal that comes while a process starts would reach nobody.
        self._start_lock = threading.Lock()
        self._notes: Sequence[CopyNote] = ()
        self._kill_at = math.inf
        # The session of the present process, for as long as a watchdog knows of it.
        self._watched: int | None = None
        # Without it, a renewal could hand a watchdog a process that has just ended.
        self._watch_lock = threading.Lock()

    def keep_notes(self, notes: Sequence[CopyNote]) -> None:
        """From now on its processes are noted there, and none starts beside another run's."""
        self._notes = notes

    def kill_at(self, instant: float) -> None:
        """Has a watchdog kill the run at this time of `time.monotonic`, unless a later call moves it."""
        with self._watch_lock:
            if self._watched:
                _WATCHDOGS.watch(self._watched, instant)
            # Only now: until the new watchdog had it, the old one could still kill it.
            self._halt_if_overdue()
            self._kill_at = instant

    def halt(self, reason: str) -> None:
        """Let the present process finish, but start no other."""
        with self._start_lock:
            self._note_halt(reason)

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
        self.was_interrupted = self._halted.wait(seconds)
        return not self.was_interrupted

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
        command = self.job.in_shell(command)
        launch = self.launch._replace(env=self.launch.env | variables, is_under_lease=self._is_under_lease)
        limit = self.job.hook_timeout if is_hook else self.job.timeout
        kill_after = _KILL_HOOK_AFTER if is_hook else self.job.kill_after
        with self._start_lock:
            self._halt_if_overdue()
            self._halt_if_another_copy_runs()
            if self.halted_because:
                self.was_interrupted = True
                return Ending(None, trouble=f"did not start: {self.halted_because}")
            try:
                _WATCHDOGS.prepare(self._kill_at)
                child = Child(command, launch, output, self._watch)
            except OSError as error:
                self._forget()
                return self._failed_start(error, command, launch)
            self._child = child
        if is_hook:
            child.must_finish = True
        status = child.wait(limit, kill_after, on_start, self._forget)
        # Only the status tells of the watchdog's signal.
        self.was_interrupted = child.was_signalled or status == 128 + signal.SIGKILL
        if child.failure_to_start:
            return self._failed_start(child.failure_to_start, command, launch)
        if child.usage:
            self._count(child.usage)
        if child.timed_out and is_hook:
            return Ending(status, timed_out=True, trouble=f"took longer than {duration(limit or 0)}")
        # A job that timed out needs no such words. Its outcome has them: "timed out after 5m".
        return Ending(status, timed_out=child.timed_out, was_killed=child.was_killed)

    def _count(self, usage: Usage) -> None:
        self.cpu_seconds = round((self.cpu_seconds or 0) + usage.cpu_seconds, 3)
        self.max_rss = ByteCount(max(self.max_rss or 0, usage.max_rss))

    @property
    def _is_under_lease(self) -> bool:
        return bool(self._notes) or self._kill_at < math.inf

    def _watch(self, session: int) -> None:
        for note in self._notes:
            if note.lease.is_wanted:
                note.write(session)
        with self._watch_lock:
            _WATCHDOGS.watch(session, self._kill_at)
            self._watched = session
            self._halt_if_overdue()
        if self.is_overdue:
            # This process was frozen while it started the command, and the watchdog's time is past.
            os.killpg(session, signal.SIGKILL)

    def _forget(self) -> None:
        with self._watch_lock:
            if self._watched:
                _WATCHDOGS.forget(self._watched)
            self._watched = None
            self._halt_if_overdue()
        for note in self._notes:
            note.remove(note.lease.value)

    def _halt_if_overdue(self) -> None:
        if time.monotonic() >= self._kill_at and not self.halted_because:
            self.is_overdue = True
            self._note_halt(_OVERDUE)

    def _halt_if_another_copy_runs(self) -> None:
        """Between two of this run's processes, another run may have found the lease forgotten."""
        if any(note.lease.is_wanted and note.other_copy() for note in self._notes):
            self._note_halt("another copy has started on this machine")

    def _note_halt(self, reason: str) -> None:
        self.halted_because = self.halted_because or reason
        self._halted.set()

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
