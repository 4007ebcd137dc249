"""A program that imports cronlock once, and then forks for each command that a test asks for.

Python's start is most of what a short command costs. `tests/forks.py` is the other end of the socket.
"""

import ctypes
import gc
import importlib
import json
import os
import pkgutil
import runpy
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

# cronlock imports these only inside functions, so importing its modules does not load them.
LATE_LIBRARIES = ["croniter", "cronsim", "dotenv.parser", "encodings.idna", "regex", "wcwidth", "zoneinfo"]
LARGEST_REQUEST = 1 << 17


def import_everything():
    import cronlock

    modules = [module.name for module in pkgutil.walk_packages(cronlock.__path__, "cronlock.")]
    for name in [*modules, *LATE_LIBRARIES]:
        # If a command needs a module that is missing or broken, it fails by itself, as after a real start.
        with suppress(Exception):
            importlib.import_module(name)
    # A collection in a fork would otherwise touch, and so copy, every page.
    gc.freeze()


def serve(tests):
    """Answers requests until the tests hang up. Returns only in a fork, which is then ready to run."""
    while True:
        message, streams, _, _ = socket.recv_fds(tests, LARGEST_REQUEST, 3)
        if not message:
            os._exit(0)
        request = json.loads(message)
        if "poll" in request:
            tests.send(json.dumps(exit_status(request["poll"])).encode())
        elif os.fork() == 0:
            try:
                become(request, streams)
            finally:
                # Not sooner: once a test knows of the process, it may look for it in /proc.
                tests.send(json.dumps(os.getpid()).encode())
            return
        for descriptor in streams:
            os.close(descriptor)


def exit_status(pid):
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


def become(request, streams):
    """Gives this process what a real start would have given it."""
    take_streams(streams)
    take_environment(request["env"])
    os.chdir(request["cwd"])
    sys.argv = request["command"]
    if "PYTHONPATH" in os.environ:
        move_clock(os.environ["PYTHONPATH"])


def take_streams(descriptors):
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    # Python's own objects remember what kind of file they were opened on.
    sys.stdin = sys.__stdin__ = reopened(sys.stdin)
    sys.stdout = sys.__stdout__ = reopened(sys.stdout)
    sys.stderr = sys.__stderr__ = reopened(sys.stderr)


def reopened(stream):
    buffering = 1 if stream.line_buffering else -1
    return open(stream.fileno(), stream.mode, buffering, stream.encoding, stream.errors, "\n", closefd=False)


def take_environment(variables):
    # Python has set this one for itself, as it does at every start without a locale.
    for name in os.environ.keys() - {"LC_CTYPE"}:
        del os.environ[name]
    os.environ.update(variables)
    time.tzset()
    show_in_proc(variables)


def show_in_proc(variables):
    """Overwrites the memory that /proc/PID/environ shows. Both cronlock and `Site.descendants` read that."""
    fields_after_name = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    start, end = map(int, fields_after_name[47:49])  # env_start and env_end in proc(5).
    room = (ctypes.c_char * (end - start)).from_address(start)
    entries = b"".join(os.fsencode(f"{name}={value}\0") for name, value in variables.items())
    room.raw = entries.ljust(len(room), b"\0")


def move_clock(folder):
    """Runs the start-up file of tests/clock.py. That it comes after the imports does no harm for as long as
    cronlock looks up `time.time` at each call."""
    sys.path.insert(0, folder)
    sys.modules.pop("sitecustomize", None)  # Debian has one of its own.
    importlib.import_module("sitecustomize")


if __name__ == "__main__":
    import_everything()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        serve(connection)
    runpy.run_path(sys.argv[0], run_name="__main__")
