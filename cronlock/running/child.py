"""One running command: its output, its signals and its end."""

import errno
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from cronlock.running.guard import Guard, Ticket
from cronlock.running.launch import Launch
from cronlock.running.output import Output
from cronlock.running.session import live_groups, signal_session

_CHUNK = 65536
# The most that a pipe can hold. What comes after it was written after the command ended.
_PIPE_CAPACITY = 1 << 20
_CHECK_EVERY_MS = 100


class Child:
    """Without `output`, the command shares this process's streams."""

    def __init__(self, command: Sequence[str], launch: Launch, output: Output | None, guard: Guard | None):
        self._output = output
        self._guard = guard
        self._signalled = self._terminated = self._killed = self._ended = False
        self._killer: threading.Timer | None = None
        self._pipes: dict[int, int] = {}
        ends = [self._open_pipe(target, launch) for target in output.targets] if output else []
        self._ticket: Ticket | None = None
        try:
            self._ticket = guard.admit() if guard else None
            stdout, stderr = (ends[0], ends[-1]) if ends else (None, None)
            self._process = launch.start(command, stdout, stderr, self._ticket)
        except BaseException:
            self._leave_guard()
            _close(*self._pipes)
            raise
        finally:
            _close(*ends)
        self.pid = self._process.pid
        if guard and self._ticket:
            guard.remember(self._ticket, self.pid)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def send(self, number: int) -> None:
        """Signal the whole session."""
        if not self._ended:
            self._signalled = True
            self._killed |= number == signal.SIGKILL
            signal_session(self.pid, number, signal.SIGCONT)

    def terminate(self, kill_after: float) -> None:
        if not self._terminated:
            self._terminated = True
            self.send(signal.SIGTERM)
            self._killer = threading.Timer(kill_after, self.send, [signal.SIGKILL])
            self._killer.daemon = True
            self._killer.start()

    def wait(self) -> int:
        """Pass the output on until the command has ended. Death by signal N is status 128 + N."""
        while self._pipes and self.is_running:
            self._pump(_CHECK_EVERY_MS)
        status = self._process.wait()
        # A signal ends the shell of `sh -c` at once, while the real work may still be winding down.
        winding_down = self._terminated or (self._signalled and status < 0)
        while winding_down and not self._killed and live_groups(self.pid):
            self._pump(_CHECK_EVERY_MS // 4)
        if self._killed:
            _wait_briefly_for_session(self.pid)
        self._ended = True
        if self._killer:
            self._killer.cancel()
        self._leave_guard()
        self._drain()
        return status if status >= 0 else 128 - status

    def _leave_guard(self) -> None:
        if self._guard and self._ticket:
            self._guard.forget(self._ticket)

    def _open_pipe(self, target: int, launch: Launch) -> int:
        reading, writing = os.pipe()
        self._pipes[reading] = target
        launch.hand_over(writing)
        return writing

    def _pump(self, milliseconds: int) -> bool:
        poller = select.poll()
        for pipe in self._pipes:
            poller.register(pipe, select.POLLIN)
        ready = poller.poll(milliseconds)
        for pipe, _ in ready:
            if (data := os.read(pipe, _CHUNK)) and self._output:
                self._output.write(self._pipes[pipe], data)
            else:
                del self._pipes[pipe]
                os.close(pipe)
        return bool(ready)

    def _drain(self) -> None:
        for _ in range(_PIPE_CAPACITY // _CHUNK + 1):
            if not self._pipes or not self._pump(0):
                break
        for pipe in self._pipes:
            # A descendant lives on and holds the pipe. With nobody reading, its next write would kill it.
            with suppress(OSError), open(pipe, "rb") as source:
                if self._output:
                    _copy_for_ever(source.fileno(), self._output)


def status_of_failed_start(error: OSError) -> int:
    """What a shell would give."""
    return 127 if error.errno == errno.ENOENT else 126


def _copy_for_ever(pipe: int, output: Output) -> None:
    with output.open_for_stragglers() as file:
        copier = subprocess.Popen(
            ["/bin/cat"], stdin=pipe, stdout=file, stderr=subprocess.DEVNULL, cwd="/", start_new_session=True
        )
    threading.Thread(target=copier.wait, daemon=True).start()


def _wait_briefly_for_session(session: int) -> None:
    # Not for ever: a process that is stuck in the kernel, or is another user's, survives SIGKILL.
    deadline = time.monotonic() + 2
    while live_groups(session) and time.monotonic() < deadline:
        time.sleep(0.01)


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
