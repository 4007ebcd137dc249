"""Forks: one that outlives its caller, and one that leaves an init behind. Both must precede any thread."""

import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from cronlock.processes.launch import inherited_descriptors
from cronlock.processes.shutdown import SIGNALS


def detach(work: Callable[[int], None]) -> int:
    """Do `work` in a new session that holds none of the caller's streams. Returns a pipe from it.

    Call it before any connection or name lookup too. On macOS those start threads inside the system's
    libraries, and the child of a process that has ever had one crashes in libpq or in a search for proxies.
    """
    reading, writing = os.pipe()
    if os.fork():
        os.close(writing)
        return reading
    try:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in {0, 1, 2, reading, *inherited_descriptors()}:
            if descriptor <= 2:
                os.dup2(null, descriptor)
            else:
                os.close(descriptor)
        work(writing)
    finally:
        os._exit(0)


def leave_an_init_behind() -> None:
    """As process 1, go on in a child, so that reaping orphans cannot take a job's exit status away."""
    if os.getpid() == 1:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        if worker := os.fork():
            _be_init(worker)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


def _be_init(worker: int) -> NoReturn:
    """Pass signals on to the worker, reap every orphan, and end with the worker's exit status."""
    for number in SIGNALS:
        signal.signal(number, lambda received, _: os.kill(worker, received))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    while True:
        pid, status = os.wait()
        if pid == worker:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def allow_open_files(needed: int) -> None:
    """Raise this process's limit on open files to `needed`, or as far as the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < needed:
        is_unlimited = hard < 0
        allowed = needed if is_unlimited else min(needed, hard)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
