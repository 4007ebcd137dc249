"""One running command: its output, its time limit, its signals and its end."""

import os
import select
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

from cronlock.running.launch import Launch, failure_to_start
from cronlock.running.output import Output
from cronlock.running.session import live_groups, signal_session
from cronlock.running.watchdog import Watchdog

_CHUNK = 65536
# The most that a pipe can hold. What comes after it was written after the command ended.
_PIPE_CAPACITY = 1 << 20
_CHECK_EVERY = 0.1
# Hundreds of threads that each woke that often would keep the lease renewer from its work.
_CHECKS_A_SECOND_IN_ALL = 100
_waited_for: set[int] = set()
# A process that is stuck in the kernel, or is another user's, survives SIGKILL.
_WAIT_AFTER_KILL = 2.0


class Child:
    """Without `output`, the command shares this process's streams. Any thread may signal it."""

    def __init__(
        self, command: Sequence[str], launch: Launch, output: Output | None, watchdog: Watchdog | None
    ) -> None:
        self.timed_out = False
        self.failure_to_start: OSError | None = None
        # Once this is set, the command is no longer kept waiting for a reader that has stalled.
        self.must_finish = False
        self._output = output
        self._watchdog = watchdog
        self._signalled = self._terminated = self._ended = False
        self._time_is_up_at = self._kill_at = self._killed_at = inf
        self._kill_after = 0.0
        self._pipes: dict[int, str] = {}
        ends: list[int] = []
        try:
            for stream in output.streams if output else []:
                reading, writing = os.pipe()
                self._pipes[reading] = stream
                ends.append(writing)
                launch.hand_over(writing)
            streams = (ends[0], ends[-1]) if ends else (None, None)
            self._process, self._failures = launch.start(
                command, streams, watchdog.watch if watchdog else None
            )
        except BaseException:
            _close(*self._pipes)
            raise
        finally:
            _close(*ends)
        self.pid = self._process.pid

    def send(self, number: int) -> None:
        """Signal the whole session."""
        if not self._ended:
            self._signalled = self.must_finish = True
            if number == signal.SIGKILL:
                self._killed_at = min(self._killed_at, time.monotonic())
            signal_session(self.pid, number, signal.SIGCONT)

    def terminate(self, kill_after: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + kill_after)
        if not self._terminated:
            self._terminated = True
            self.send(signal.SIGTERM)
        elif time.monotonic() >= self._kill_at:  # The waiting thread may be asleep.
            self.send(signal.SIGKILL)

    def wait(self, limit: float | None, kill_after: float, on_start: Callable[[int], None]) -> int:
        """Pass the output on until the command has ended. Death by signal N is status 128 + N."""
        self._time_is_up_at, self._kill_after = time.monotonic() + (limit or inf), kill_after
        _waited_for.add(self.pid)
        try:
            self._wait_for_start()
            if not self.failure_to_start:
                on_start(self.pid)
            status = self._wait_for_exit()
            # A signal ends the shell of `sh -c` at once, while the real work may still be winding down.
            if self._terminated or (self._signalled and status < 0):
                self._wait_for_session()
        except BaseException:
            self.send(signal.SIGKILL)  # Its lease is about to go.
            raise
        finally:
            self._ended = self.must_finish = True
            _waited_for.discard(self.pid)
            if self._watchdog:
                self._watchdog.forget(self.pid)
            self._drain()
        return status if status >= 0 else 128 - status

    def _wait_for_start(self) -> None:
        if self._failures is not None:
            with open(self._failures, "rb", buffering=0) as failures:
                while not _ready([self._failures], self._keep_time()):
                    pass
                if report := failures.read(_CHUNK):
                    self.failure_to_start = failure_to_start(report)

    def _wait_for_exit(self) -> int:
        while self._pipes and self._process.poll() is None:
            self._pass_output_on(self._keep_time())
        if (status := self._process.poll()) is not None:
            return status
        # The pipes usually close a moment before the exit. Where the kernel cannot announce that, look often.
        exits, pause = _descriptor_of_exit(self.pid), 0.0005
        try:
            while (status := self._process.poll()) is None:
                _ready(exits, min(self._keep_time(), inf if exits else (pause := min(2 * pause, 1))))
            return status
        finally:
            _close(*exits)

    def _wait_for_session(self) -> None:
        while live_groups(self.pid) and time.monotonic() < self._killed_at + _WAIT_AFTER_KILL:
            next_look = time.monotonic() + _CHECK_EVERY / 4
            while (left := next_look - time.monotonic()) > 0:
                self._pass_output_on(min(left, self._keep_time()))

    def _keep_time(self) -> float:
        """Send the signals that are due, and say how long it is until the next look."""
        now = time.monotonic()
        if now >= self._time_is_up_at:
            self._time_is_up_at = inf
            if self._process.poll() is None:
                self.timed_out = True
                self.terminate(self._kill_after)
        if now >= self._kill_at:
            self._kill_at = inf
            self.send(signal.SIGKILL)
        pause = (
            _CHECK_EVERY
            if self.must_finish
            else min(1, max(_CHECK_EVERY, len(_waited_for) / _CHECKS_A_SECOND_IN_ALL))
        )
        return max(0, min(pause, self._time_is_up_at - now, self._kill_at - now))

    def _pass_output_on(self, seconds: float) -> bool:
        """Whether there was any, or the end of a pipe."""
        if self._output and not self._output.wait_for_room(seconds, self.must_finish):
            return False
        ready = _ready(list(self._pipes), seconds)
        for pipe in ready:
            if (data := os.read(pipe, _CHUNK)) and self._output:
                self._output.write(self._pipes[pipe], data)
            else:
                del self._pipes[pipe]
                os.close(pipe)
        return bool(ready)

    def _drain(self) -> None:
        if not (output := self._output):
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


def _ready(descriptors: list[int], seconds: float) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(seconds * 1000)]


def _descriptor_of_exit(pid: int) -> list[int]:
    """One that becomes readable when the process ends, on Linux 5.3 and later."""
    try:
        return [os.pidfd_open(pid)]
    except (AttributeError, OSError):
        return []


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
