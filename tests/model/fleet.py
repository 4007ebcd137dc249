"""Servers that tick through a calm start, a time of faults, and a calm end."""

import os
from collections import defaultdict
from functools import partial

from cronlock.records.slots import SlotRecord

from cronlock.backend.keys import make_key
from cronlock.errors import BackendUnavailable
from cronlock.records.holder import Holder
from cronlock.text import iso
from cronlock.tick.listener import Listener
from tests.model import programs
from tests.model.simulation import Event, Process, Simulation, Thread, Time
from tests.model.stand_ins import SimulatedShutdown, simulated
from tests.model.store import Keys

NOON = 1_800_014_400  # 2027-01-15 12:00 UTC
_TIME_TO_FINISH = 900


class Server:
    def __init__(self, name, folder, clock_ahead):
        self.name = name
        self.environment = {"CRONLOCK_SERVER": name, "CRONLOCK_STATE_DIR": os.path.join(folder, name)}
        self.clock_ahead = clock_ahead
        self.down_until = self.cut_off_until = 0


class ServerProcess(Process):
    def __init__(self, server, program):
        super().__init__(server.environment, server.clock_ahead)
        self.server = server
        self.is_last_release = program is programs.tick_of_last_release
        self.shutdown = SimulatedShutdown()
        self.has_crashed = False
        # Whether the others had reason to take it for dead.
        self.was_out_of_touch = False


class Command:
    """What really happened, whatever the store says."""

    def __init__(self, job, slot, trigger, process, seconds, fails):
        self.job, self.slot, self.trigger, self.process = job, slot, trigger, process
        self.began_at = Time.monotonic()
        self.ends_at = self.began_at + seconds
        self.status = int(fails)
        self._killed = Event()

    @property
    def is_running(self):
        return Time.monotonic() < self.ends_at

    @property
    def has_succeeded(self):
        return not self.is_running and self.status == 0

    def wait(self):
        self._killed.wait(self.ends_at - Time.monotonic())
        return self.status

    def kill(self):
        if self.is_running:
            self.ends_at, self.status = Time.monotonic(), 143
            self._killed.set()


class Fleet(Listener):
    def __init__(self, scenario, seed, folder):
        self.scenario, self.schedule = scenario, scenario.schedule
        self.simulation = Simulation(seed, NOON - scenario.ticks_every - 61)
        self.random = self.simulation.random
        self.trouble_begins = NOON - 1
        self.trouble_ends = NOON + scenario.troubled_ticks * scenario.ticks_every - 1
        self.end = self.trouble_ends + scenario.calm_ticks * scenario.ticks_every
        self.faults = scenario.faults(self, seed)
        clocks = self.faults.clocks_ahead()
        self.servers = [Server(name, folder, ahead) for name, ahead in zip("abc", clocks, strict=False)]
        self.keys = Keys()
        self.processes, self.commands, self.story = [], [], []
        # For each slot, the processes that told the store that it had begun.
        self.announcers = defaultdict(list)
        self.data_lost_at = []
        self.before_command = lambda command: None
        self._announced_runs = set()

    def run(self):
        with simulated(self):
            for server in self.servers:
                is_old = self.scenario.has_last_release and server is self.servers[1]
                for minute in range(NOON - self.scenario.ticks_every, self.end, self.scenario.ticks_every):
                    program = programs.tick_of_last_release if is_old else programs.tick
                    self.start_at(minute - server.clock_ahead, server, program)
            self.faults.prepare()
            self.scenario.events(self)
            self.simulation.run_until(self.end + _TIME_TO_FINISH)

    def start_at(self, instant, server, program):
        def run(process):
            program(self, process)
            process.has_ended = True

        def start():
            if self.simulation.now >= server.down_until:
                self.processes.append(process := ServerProcess(server, program))
                Thread(partial(run, process), process)

        self.simulation.at(instant + self.random.uniform(0.001, 0.03), start)

    def tell(self, what, process=None):
        who = f"{process.server.name}{self.processes.index(process)}" if process else "store"
        self.story.append(f"{self.simulation.now - NOON:9.3f} {who}: {what}")

    def record_of(self, job):
        return SlotRecord(self.value_of("slots", job))

    def value_of(self, kind, *parts):
        return self.keys.get(make_key(self.schedule.namespace, kind, *parts))

    # What the stand-ins call.

    def begin(self, job, slot, trigger):
        seconds = self.random.choice(self.scenario.seconds.get(job, [0.01, 2, 8]))
        fails = job in self.scenario.failing and self.random.random() < 0.25
        command = Command(job, slot, trigger, self.simulation.process, seconds, fails)
        self.tell(f"BEGINS {job} for {iso(slot)} ({trigger})", command.process)
        self.before_command(command)
        self.commands.append(command)
        return command

    def step(self, keys, *, is_reply):
        """A request, or its reply, is on its way. Other threads and servers go on meanwhile."""
        process = self.simulation.process
        self.faults.maybe_strike(process, keys, is_reply)
        Time.sleep(self.random.expovariate(300))
        if self.simulation.now < process.server.cut_off_until:
            process.was_out_of_touch = True
            Time.sleep(2)
            raise BackendUnavailable("cut off")

    def saw(self, write):
        process, (kind, *parts) = self.simulation.process, write.key.split(":")[3:]
        if kind in ("claim", "lease", "place", "slots", "queue") and write.old != write.new:
            self.tell(f"{write.key} = {write.new}", process)
        if kind == "claim" and process.is_last_release:
            self.announcers[parts[0], Holder.decoded(write.new).slot].append(process)
        for begun in SlotRecord(write.new).begun.values() if kind == "slots" else ():
            if begun.run_id and begun.run_id not in self._announced_runs:
                self._announced_runs.add(begun.run_id)
                self.announcers[parts[0], begun.slot].append(process)

    def finished(self, run):
        self.tell(f"{run.job} for {iso(run.slot)} {run.in_words()}", self.simulation.process)
        if "could not run it" in (run.reason or ""):
            self._fail(run.reason)

    def warn(self, job, message, status=0):
        self.tell(f"warns: {message}", self.simulation.process)
        if "cut short" in message:
            self._fail(message)

    def _fail(self, message):
        def fail():
            raise AssertionError(f"an exception in the tick: {message}")

        self.simulation.at(self.simulation.now, fail)
