"""Puts cronlock's real tick into the simulation. Only time, threads, the store and commands are replaced."""

import os
import pkgutil
import sys
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module
from types import SimpleNamespace

import pytest
from cronlock.tick.facts import Facts

from cronlock import threads
from cronlock.running.shutdown import Shutdown
from tests.model import simulation
from tests.model.simulation import Event, Simulation, Time
from tests.model.store import SimulatedStore

_PACKAGES = ["cronlock.backend", "cronlock.records", "cronlock.tick"]
_MODULES = ["cronlock.running.execution", "cronlock.running.steps"]
_MODULES += [
    module.name
    for package in _PACKAGES
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
]
for _name in _MODULES:
    import_module(_name)


@contextmanager
def simulated(fleet):
    stand_ins = [
        ("time", time, Time),
        ("threading", threading, simulation.Threading),
        ("in_thread", threads.in_thread, simulation.in_thread),
        ("Worker", threads.Worker, simulation.Worker),
    ]
    make_facts = Facts.__init__

    def make_facts_now(facts, *values, **named):
        make_facts(facts, *values, **{"asked_at": Time.monotonic(), "real_time": Time.time()} | named)

    with pytest.MonkeyPatch.context() as patch:
        for module in map(sys.modules.get, _MODULES):
            for name, real, stand_in in stand_ins:
                if getattr(module, name, None) is real:
                    patch.setattr(module, name, stand_in)
        patch.setattr(Facts, "__init__", make_facts_now)
        patch.setattr(os, "urandom", Simulation.current.random.randbytes)
        patch.setattr(os, "getpid", lambda: 1)
        patch.setattr("cronlock.backend.client.open_store", lambda *_: SimulatedStore(fleet))
        patch.setattr("cronlock.running.execution.Child", lambda _, launch, *__: Child(fleet, launch.env))
        patch.setattr("cronlock.running.steps.open_output", lambda *_, **__: _NO_OUTPUT)
        patch.setattr("cronlock.tick.runner.allow_open_files", lambda _: None)
        # Ten looks a second would be most of the simulation's work.
        patch.setattr("cronlock.records.renewer._LOOK_EVERY", 1.0)
        for variable in ("CRONLOCK_SERVER", "CRONLOCK_STATE_DIR"):
            patch.setenv(variable, "")  # So that they are put back.
        try:
            yield
        finally:
            Simulation.current.close()


_NO_OUTPUT = SimpleNamespace(tail="", size=0, close=lambda: None)


class Child:
    must_finish = timed_out = False
    failure_to_start = None

    def __init__(self, fleet, env):
        slot = int(datetime.fromisoformat(env["CRONLOCK_SLOT"]).timestamp())
        self._command = fleet.begin(env["CRONLOCK_JOB"], slot, env["CRONLOCK_TRIGGER"])

    def wait(self, limit, kill_after, on_start):
        on_start(1)
        return self._command.wait()

    def terminate(self, _):
        self._command.kill()

    send = terminate


class SimulatedShutdown(Shutdown):
    def __init__(self):
        self.signal, self.sigterms, self._requested, self._listeners = None, 0, Event(), []

    @contextmanager
    def passed_to(self, listener):
        self._listeners.append(listener)
        yield
        self._listeners.remove(listener)

    def receive(self, number):
        self.signal, self.sigterms = number, self.sigterms + 1
        self._requested.set()
        for listener in list(self._listeners):
            listener(number)
