"""Puts the real commands into the simulation.

Time, threads, signals, the store, child processes, receivers and the standard streams are replaced.
"""

import glob
import os
import pkgutil
import queue
import signal
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from types import SimpleNamespace

import click
import pytest

from cronlock import idle, stores
from cronlock.alerts import receivers
from cronlock.processes import child, detach, output, steps, streams
from cronlock.records.run import Run
from cronlock.schedule import load
from tests.model import simulation
from tests.model.fleet import Fleet
from tests.model.jobs import PATH, TICK, instant_of
from tests.model.store import SimulatedStore

_PACKAGES = [
    "alerts",
    "backend",
    "cli",
    "records",
    "reports",
    "slots",
    "steering",
    "tick",
    "tick.acquire",
    "tracking",
    "work",
]
_OTHERS = ["idle", "text", "threads", "schedule.load"]
_OTHERS += ["processes.execution", "processes.shutdown", "processes.steps", "commands"]


class Child:
    must_finish = timed_out = False
    failure_to_start = None

    def __init__(self, command, launch, *_):
        env, fleet = launch.env, Fleet.current
        job, slot = env["CRONLOCK_JOB"], instant_of(env["CRONLOCK_SLOT"])
        is_when = command[-1] == "when"
        self._command = fleet.ask(job, slot) if is_when else fleet.begin(job, slot, env["CRONLOCK_TRIGGER"])

    def wait(self, limit, kill_after, on_start):
        on_start(1)
        return self._command.wait()

    def terminate(self, _):
        self._command.kill()

    send = terminate


def _open_store(url, *_):
    fleet = Fleet.current
    if url.startswith("file:"):
        return SimulatedStore(fleet.simulation.process.disk.keys)
    return SimulatedStore(fleet.keys, fleet.step, fleet.saw)


def _read_if_present(path, real=idle.read_if_present):
    """An idle tick checks that cronlock's own files have not changed. Here they never do."""
    return b"" if path.endswith(".py") else real(path)


@lru_cache(maxsize=64)
def _parsed(data, real=load.parse_schedule):
    return real(PATH, data)


def _print(line, **_):
    Fleet.current.hear(line.decode() if isinstance(line, bytes) else line)
    return True


def _nothing(*_, **__):
    pass


def _no_output(*_, **__):
    return SimpleNamespace(tail="", size=0, close=_nothing)


_STAND_INS = [
    (time, simulation.Time),
    (threading, simulation.Threading),
    (queue.SimpleQueue, simulation.SimpleQueue),
    (stores.open_store, _open_store),
    (child.Child, Child),
    (receivers.send, lambda alert, message, *_: Fleet.current.receive(alert.command[-1], message.public())),
    (steps.open_output, _no_output),
    (output.discarded_output, _no_output),
    (streams.own_stream, lambda _: SimpleNamespace(write_line=_print)),
    (streams.wait_until_all_is_written, _nothing),
    (streams.note_shutdown_signal, _nothing),
    (detach.allow_open_files, _nothing),
    (detach.leave_an_init_behind, _nothing),
    (idle.read_if_present, _read_if_present),
    (load.parse_schedule, lambda path, data, *_: _parsed(data)),
    # `work` would look through this machine's processes for one that writes the schedule.
    (glob, SimpleNamespace(iglob=lambda _: ())),
]


@cache
def _replacements():
    names = [f"cronlock.{name}" for name in _OTHERS]
    for package in (f"cronlock.{name}" for name in [*_PACKAGES, "commands"]):
        names += [each.name for each in pkgutil.iter_modules(import_module(package).__path__, f"{package}.")]
    Run.from_stored({})  # The first time, that draws a random id, which would shift the first seed's story.
    by_id = {id(real): stand_in for real, stand_in in _STAND_INS}
    modules = list(map(import_module, names))
    return [
        (module, name, by_id[id(value)])
        for module in modules
        for name, value in vars(module).items()
        if id(value) in by_id
    ]


@contextmanager
def simulated(fleet):
    replacements = _replacements()
    with pytest.MonkeyPatch.context() as patch, open(os.devnull, "w") as nowhere:
        for replacement in replacements:
            patch.setattr(*replacement)
        patch.setattr("cronlock.commands.work.gc", SimpleNamespace(freeze=_nothing, set_threshold=_nothing))
        patch.setattr(os, "urandom", fleet.random.randbytes)
        patch.setattr(os, "getpid", lambda: 1)
        patch.setattr(os, "isatty", lambda _: False)
        patch.setattr(signal, "signal", lambda *pair: fleet.simulation.process.handlers.update([pair]))
        patch.setattr(click, "echo", _print)
        patch.setattr(sys, "argv", ["cronlock", *TICK])
        patch.setattr(sys, "stdout", nowhere)
        patch.setattr(sys, "stderr", nowhere)
        for variable in [name for name in os.environ if name.startswith("CRONLOCK_")]:
            patch.delenv(variable)
        # So that these are put back.
        patch.chdir(os.getcwd())
        for variable in ("CRONLOCK_SERVER", "CRONLOCK_STATE_DIR"):
            patch.setenv(variable, "")
        try:
            yield
        finally:
            fleet.simulation.close()
