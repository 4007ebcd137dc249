"""Runs the installed command in a fork of `tests/fork_server.py`, which saves Python's start."""

import io
import json
import os
import select
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

# Variables that take effect while Python starts, which a fork is too late for.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")
_ROOM_FOR_VARIABLES = 32_000


def can_fork(command, env, input=""):
    """Whether a fork would behave as a real start does, and the request is small enough to hand over."""
    if any(_needs_real_start(name, value) for name, value in env.items()):
        return False
    return len(json.dumps([command, env])) < _ROOM_FOR_VARIABLES and len(input.encode()) <= select.PIPE_BUF


def _needs_real_start(name, value):
    is_moved_clock = name == "PYTHONPATH" and Path(value, "offset").exists()  # See tests/clock.py.
    return not is_moved_clock and name.startswith(_READ_AT_START)


class ForkServer:
    def __init__(self):
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # -P: tests/site.py and tests/calendar must not stand in for Python's own modules.
            program = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
            self._process = subprocess.Popen(
                [*program, str(theirs.fileno())],
                env={"ROOM": "x" * _ROOM_FOR_VARIABLES},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def start(self, command, *, cwd, env, stdin, stdout, stderr):
        """Like `subprocess.Popen`. The streams are open files."""
        request = {"command": command, "cwd": str(cwd), "env": env}
        return Fork(self, command, self.ask(request, [stdin.fileno(), stdout.fileno(), stderr.fileno()]))

    def run(self, command, *, cwd, env, input, timeout):
        """Like `subprocess.run`, with text in pipes."""
        stdin, feed = _pipe()
        out, stdout = _pipe()
        err, stderr = _pipe()
        with feed:
            feed.write(input.encode())
        with stdin, stdout, stderr:
            fork = self.start(command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
        with out, err:
            try:
                texts = _read_to_end([out, err], timeout)
                return subprocess.CompletedProcess(command, fork.wait(timeout), *texts)
            finally:
                fork.kill()
                fork.wait()

    def ask(self, request, descriptors=()):
        with self._lock:
            socket.send_fds(self._socket, [json.dumps(request).encode()], descriptors)
            return json.loads(self._socket.recv(100))

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._process.wait()


class Fork:
    """The part of `subprocess.Popen` that tests use. The process keeps its id until `poll` sees its end."""

    def __init__(self, server, command, pid):
        self._server = server
        self.args = command
        self.pid = pid
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(min(0.001 + waited / 4, 0.05))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _pipe():
    reading, writing = os.pipe()
    return io.FileIO(reading, "r"), io.FileIO(writing, "w")


def _read_to_end(pipes, timeout):
    """The text of each pipe, once every writer has closed it."""
    deadline = time.monotonic() + timeout
    received = dict.fromkeys(pipes, b"")
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the command's output was still open after {timeout} s")
            for ready, _ in selector.select(1):
                data = ready.fileobj.read(1 << 16)
                received[ready.fileobj] += data
                if not data:
                    selector.unregister(ready.fileobj)
    return [io.TextIOWrapper(io.BytesIO(data), errors="replace").read() for data in received.values()]
