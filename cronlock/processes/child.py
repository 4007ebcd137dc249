"""One running command: its output, its time limit, its signals and its end."""

import os
import select
import selectors
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from typing import NamedTuple

from cronlock.processes.launch import Announce, Launch, Started, failure_to_start
from cronlock.processes.output import Output
from cronlock.processes.session import live_groups, signal_session

_CHUNK = 65536
# The most that a pipe can hold. What comes after it was written after the command ended.
_PIPE_CAPACITY = 1 << 20
_CHECK_EVERY = 0.1
# Hundreds of threads that each woke that often would keep the lease renewer from its work.
_CHECKS_A_SECOND_IN_ALL = 100
# A process that is stuck in the kernel, or is another user's, survives SIGKILL.
_WAIT_AFTER_KILL = 2.0
_BYTES_IN_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

# The pids of the commands that some thread is waiting for.
_waited_for: set[int] = set()


class Usage(NamedTuple):
    """What a command has used, with the processes that it has waited for."""

    cpu_seconds: float
    max_rss: int


class Child:
    """A command, which starts as this is made. Any thread may signal it.

    Without `output`, the command shares this process's streams. `announce` is given its pid.
    """

    def __init__(
        self, command: Sequence[str], launch: Launch, output: Output | None, announce: Announce
    ) -> None:
        self.timed_out = False
        self.was_killed = False
        # Whether a signal has found it alive. It may have ended unnoticed, while this process was held up.
        self.was_signalled = False
        self.usage: Usage | None = None
        self.failure_to_start: OSError | None = None
        # Once this is set, the command is no longer kept waiting for a reader that has stalled.
        self.must_finish = False
        self._output = output
        self._terminated = False
        self._ended = False
        self._time_is_up_at = inf
        self._kill_at = inf
        self._killed_at = inf
        self._kill_after = 0.0
        # The reading end of each pipe that is still open, and the name of the stream that it brings.
        self._pipes: dict[int, str] = {}
        # Unlike `poll`, it names the pipes in the order in which they were written to.
        self._selector = selectors.DefaultSelector()
        try:
            self._process, self._failure_pipe = self._start(command, launch, announce)
        except BaseException:
            self._selector.close()
            _close(*self._pipes)
            raise
        self.pid = self._process.pid

    def _start(self, command: Sequence[str], launch: Launch, announce: Announce) -> Started:
        if not self._output:
            return launch.start(command, (None, None), announce)
        writing_ends: list[int] = []
        try:
            for stream in self._output.streams:
                reading, writing = os.pipe()
                self._pipes[reading] = stream
                writing_ends.append(writing)
                self._selector.register(reading, selectors.EVENT_READ)
                launch.give_to_user(writing)
            # If there is only one pipe, stdout and stderr share it.
            return launch.start(command, (writing_ends[0], writing_ends[-1]), announce)
        finally:
            _close(*writing_ends)

    def send(self, number: int) -> None:
        """Signal the whole session."""
        if not self._ended:
            self.was_signalled = self.was_signalled or bool(live_groups(self.pid))
            self.must_finish = True
            if number == signal.SIGKILL:
                self._killed_at = min(self._killed_at, time.monotonic())
            signal_session(self.pid, number, signal.SIGCONT)

    def terminate(self, kill_after: float) -> None:
        """Send SIGTERM, once, and have SIGKILL follow within `kill_after` seconds."""
        self._kill_at = min(self._kill_at, time.monotonic() + kill_after)
        if not self._terminated:
            self._terminated = True
            self.send(signal.SIGTERM)
        elif time.monotonic() >= self._kill_at:  # The waiting thread may be asleep.
            self.send(signal.SIGKILL)

    def wait(
        self,
        limit: float | None,
        kill_after: float,
        on_start: Callable[[int], None],
        on_end: Callable[[], None],
    ) -> int:
        """Pass the output on until the command has ended. Death by signal N is status 128 + N."""
        self._time_is_up_at = time.monotonic() + (limit or inf)
        self._kill_after = kill_after
        _waited_for.add(self.pid)
        try:
            self._wait_for_start()
            if not self.failure_to_start:
                on_start(self.pid)
            status = self._wait_for_exit()
            # A signal ends the shell of `sh -c` at once, while the real work may still be winding down.
            if self._terminated or (self.was_signalled and status < 0):
                self._wait_for_session()
        except BaseException:
            self.send(signal.SIGKILL)  # Its lease is about to go.
            raise
        finally:
            self._ended = True
            self.must_finish = True
            _waited_for.discard(self.pid)
            on_end()
            with self._selector:
                self._drain()
        self.was_killed = status < 0
        return status if status >= 0 else 128 - status

    def _poll(self) -> int | None:
        """As `Popen.poll`, which would throw away what the command has used."""
        if self._process.returncode is None:
            pid, status, used = os.wait4(self.pid, os.WNOHANG)
            if pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self.usage = Usage(used.ru_utime + used.ru_stime, used.ru_maxrss * _BYTES_IN_RSS_UNIT)
        return self._process.returncode

    def _wait_for_start(self) -> None:
        if self._failure_pipe is None:
            return
        with open(self._failure_pipe, "rb", buffering=0) as failures:
            while not _readable([self._failure_pipe], self._enforce_deadlines()):
                pass
            if report := failures.read(_CHUNK):
                self.failure_to_start = failure_to_start(report)

    def _wait_for_exit(self) -> int:
        while self._pipes and self._poll() is None:
            self._pass_output_on(self._enforce_deadlines())
        if (status := self._poll()) is not None:
            return status
        # The pipes usually close a moment before the exit.
        try:
            exit_notice = os.pidfd_open(self.pid)
        except (AttributeError, OSError):  # Only Linux 5.3 and later can announce an exit.
            return self._poll_for_exit()
        try:
            while (status := self._poll()) is None:
                _readable([exit_notice], self._enforce_deadlines())
            return status
        finally:
            os.close(exit_notice)

    def _poll_for_exit(self) -> int:
        """Check often at first, and then less and less."""
        pause = 0.001
        while (status := self._poll()) is None:
            time.sleep(min(pause, self._enforce_deadlines()))
            pause = min(2 * pause, 1)
        return status

    def _wait_for_session(self) -> None:
        while live_groups(self.pid) and time.monotonic() < self._killed_at + _WAIT_AFTER_KILL:
            next_check = time.monotonic() + _CHECK_EVERY / 4
            while (left := next_check - time.monotonic()) > 0:
                self._pass_output_on(min(left, self._enforce_deadlines()))

    def _enforce_deadlines(self) -> float:
        """Send the signals that are due. Returns the seconds until this must be called again."""
        now = time.monotonic()
        if now >= self._time_is_up_at:
            self._time_is_up_at = inf
            if self._poll() is None:
                self.timed_out = True
                self.terminate(self._kill_after)
        if now >= self._kill_at:
            self._kill_at = inf
            self.send(signal.SIGKILL)
        return max(0, min(self._check_interval(), self._time_is_up_at - now, self._kill_at - now))

    def _check_interval(self) -> float:
        if self.must_finish:
            return _CHECK_EVERY
        fair_share = len(_waited_for) / _CHECKS_A_SECOND_IN_ALL
        return min(1, max(_CHECK_EVERY, fair_share))

    def _pass_output_on(self, seconds: float) -> bool:
        """Wait this long at most for output, and pass it on. True if there was any, or a pipe has ended."""
        if self._output and not self._output.wait_for_room(seconds, self.must_finish):
            return False
        ready = [key.fd for key, _ in self._selector.select(seconds)]
        for pipe in ready:
            data = os.read(pipe, _CHUNK)
            if data and self._output:
                self._output.write(self._pipes[pipe], data)
            else:
                del self._pipes[pipe]
                self._selector.unregister(pipe)
                os.close(pipe)
        return bool(ready)

    def _drain(self) -> None:
        """Pass on what the command left in its pipes. Those that are still open get a copier of their own."""
        output = self._output
        if not output:
            return
        for _ in range(_PIPE_CAPACITY // _CHUNK + 1):
            _wait_for_room(output)
            if not self._pipes or not self._pass_output_on(0):
                break
        _wait_for_room(output)
        output.command_ended()
        for pipe in self._pipes:
            with suppress(OSError, RuntimeError):
                output.keep_copying(pipe)
            os.close(pipe)


def _wait_for_room(output: Output) -> None:
    while not output.wait_for_room(_CHECK_EVERY, must_finish=True):
        pass


def _readable(descriptors: list[int], seconds: float) -> list[int]:
    """Those that can be read, after waiting this long at most for the first."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(seconds * 1000)]


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
