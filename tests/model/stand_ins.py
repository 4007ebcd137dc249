"""Puts the real commands into the simulation.

Time, threads, signals, the store, child processes, receivers and the standard streams are replaced.
"""

import glob
import math
import os
import pkgutil
import queue
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib import import_module
from types import SimpleNamespace

import click
import pytest

from cronlock import idle, pids, stores
from cronlock.alerts import receivers
from cronlock.cli import terminal
from cronlock.errors import CronlockError
from cronlock.processes import aside, child, detach, execution, output, session, steps, streams
from cronlock.records.run import Run
from cronlock.schedule import load
from tests.model import simulation
from tests.model.fleet import Fleet
from tests.model.jobs import LEASE, PATH, TICK, instant_of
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
    "troubles",
    "work",
]
_OTHERS = ["idle", "text", "threads", "schedule.load"]
_OTHERS += [
    "processes.execution",
    "processes.live_copies",
    "processes.shutdown",
    "processes.steps",
    "commands",
]


class Child:
    must_finish = timed_out = was_killed = was_signalled = False
    failure_to_start = usage = None

    def __init__(self, command, launch, output, announce):
        env, fleet = launch.env, Fleet.current
        job, slot = env["CRONLOCK_JOB"], instant_of(env["CRONLOCK_SLOT"])
        if command[-1] == "when":
            self._command = fleet.ask(job, slot)
        elif command[-1] == "hook":
            self._command = fleet.hook(job, slot)
        else:
            self._command = fleet.begin(job, slot, env["CRONLOCK_TRIGGER"])
        fleet.sessions.append(self._command)
        announce(len(fleet.sessions))

    def wait(self, limit, kill_after, on_start, on_end):
        on_start(1)
        status = self._command.wait()
        on_end()
        return status

    def terminate(self, _):
        self.was_signalled |= self._command.is_running
        self._command.kill()

    send = terminate


class Watchdogs:
    """They are processes of their own, so they keep a deadline while the runner is frozen."""

    def __init__(self):
        self._deadlines = {}

    def prepare(self, kill_at):
        pass

    def watch(self, session, kill_at):
        def kill():
            if self._deadlines.get(session) == kill_at:
                _command_of(session).kill()

        if kill_at < math.inf and kill_at != self._deadlines.get(session):
            Fleet.current.simulation.at(kill_at, kill)
        self._deadlines[session] = kill_at

    def forget(self, session):
        del self._deadlines[session]


def _command_of(session):
    return Fleet.current.sessions[session - 1]


def _has_ended(name):
    return any(process.name == name and process.has_ended for process in Fleet.current.processes)


def _answer(question):
    """The operator says that a server is down only if no runner that is out of touch is alive."""
    if "server down" not in question:
        return True
    fleet = Fleet.current
    now = fleet.simulation.now
    is_down = not any(each.was_absent(now - LEASE, now) and not each.has_ended for each in fleet.processes)
    fleet.hear(f"{question} {'yes' if is_down else 'no'}")
    return is_down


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


def _ask_here(question):
    with suppress(CronlockError):
        return question()


def _never_fork():
    raise AssertionError("a child would play on, and write into the same state folders")


def _nothing(*_, **__):
    pass


def _no_output(*_, **__):
    return SimpleNamespace(
        tail="", excerpt="", size=0, is_in_own_file=False, add_reader=_nothing, close=_nothing
    )


_STAND_INS = [
    (time, simulation.Time),
    (threading, simulation.Threading),
    (queue.SimpleQueue, simulation.SimpleQueue),
    (stores.open_store, _open_store),
    (child.Child, Child),
    (aside.ask_in_a_child, _ask_here),
    (terminal.is_confirmed, _answer),
    (pids.start_of, str),
    (pids.this_process, lambda: Fleet.current.simulation.process.name),
    (pids.has_ended, _has_ended),
    (session.is_alive, lambda number, _: _command_of(number).is_running),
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
        patch.setattr(execution, "_WATCHDOGS", Watchdogs())
        patch.setattr(os, "killpg", lambda number, _: _command_of(number).kill())
        patch.setattr(os, "fork", _never_fork)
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
