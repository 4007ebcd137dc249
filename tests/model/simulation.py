"""Processes, threads and clocks that take turns in an order which depends on the seed alone.

A thread runs until it waits. Time then jumps to the next thing that happens, so waiting costs nothing.
"""

import heapq
import itertools
import math
import os
import random
import time as time_module
from collections import deque
from queue import Empty

from greenlet import GreenletExit, getcurrent, greenlet

_MOST_TURNS = 300_000
# Polling would be most of the work. So a thread that has had only time-outs for a while oversleeps, as on a
# busy machine, up to the next multiple of this many seconds.
_PUNCTUAL_POLLS, SLACK = 3, 3


class Simulation:
    current = None

    def __init__(self, seed, start):
        Simulation.current = self
        self.random = random.Random(seed)
        self.now = start
        self.process = None
        self.is_over = False
        self.threads = []
        self.numbers = itertools.count()
        self.main = getcurrent()
        self._agenda = []
        self._place = None

    def at(self, instant, action):
        heapq.heappush(self._agenda, (max(instant, self.now), next(self.numbers), action))

    def run_until(self, end):
        agenda = self._agenda
        for _ in range(_MOST_TURNS):
            if not agenda or agenda[0][0] > end:
                self.now = end
                return
            self.now, _, action = heapq.heappop(agenda)
            action()
        raise AssertionError("all come to rest: an endless loop")

    def enter(self, process):
        self.process = process
        if process.place is not self._place:
            self._place = folder, environment = process.place
            os.chdir(folder)
            os.environ.update(environment)

    def close(self):
        self.is_over = True
        for thread in self.threads:
            if thread:
                self.enter(thread.process)
                thread.throw()


class Process:
    """Its `place` is its working folder and its variables."""

    def __init__(self, place, clock_ahead):
        self.place = place
        self.clock_ahead = clock_ahead
        self.frozen_until = 0
        self.has_ended = False


class Thread(greenlet):
    def __init__(self, target, daemon=True, process=None):
        self._simulation = simulation = Simulation.current
        super().__init__(parent=simulation.main)
        self.process = process or simulation.process
        self._target, self._ended = target, Event()
        self._turn = self._polls = 0

    def start(self):
        self._simulation.threads.append(self)
        self.wake()

    def run(self):
        self._target()
        self._ended.set()

    def join(self, timeout=None):
        self._ended.wait(timeout)

    def is_alive(self):
        return not self.dead and not self.process.has_ended

    def wake(self):
        self._polls = 0
        self._wake_at(self._simulation.now)

    def wait(self, seconds, is_exact=False):
        """Until then, unless something wakes it first."""
        simulation = self._simulation
        if simulation.is_over:
            raise GreenletExit
        if seconds < math.inf:
            instant = simulation.now + max(seconds, 1e-6)
            if not is_exact:
                self._polls += 1
                if self._polls > _PUNCTUAL_POLLS:
                    instant = math.ceil(instant / SLACK) * SLACK + simulation.random.random() / 50
            self._wake_at(instant)
        simulation.main.switch()

    def _wake_at(self, instant):
        simulation, process, turn = self._simulation, self.process, self._turn

        def wake():
            if turn != self._turn or process.has_ended:
                return
            if process.frozen_until > simulation.now:
                simulation.at(process.frozen_until + simulation.random.random() / 1000, wake)
            else:
                self._turn += 1
                simulation.enter(process)
                self.switch()

        simulation.at(instant, wake)


def spend(seconds):
    getcurrent().wait(seconds, is_exact=True)


class Time:
    """Stands in for the module."""

    @staticmethod
    def monotonic():
        return Simulation.current.now

    @staticmethod
    def time():
        return Simulation.current.now + Simulation.current.process.clock_ahead

    @staticmethod
    def time_ns():
        """Never the same twice, because files are named by it."""
        return int(Time.time()) * 10**9 + next(Simulation.current.numbers)

    @staticmethod
    def sleep(seconds):
        getcurrent().wait(seconds)

    gmtime, strftime = time_module.gmtime, time_module.strftime


class Condition:
    """It needs no lock, because no other thread runs until this one waits."""

    def __init__(self):
        self._waiting = []

    def __enter__(self):
        pass

    def __exit__(self, *_):
        pass

    def wait(self, timeout=None, is_exact=False):
        self._waiting.append(thread := getcurrent())
        thread.wait(math.inf if timeout is None else timeout, is_exact)
        self._waiting.remove(thread)

    def wait_for(self, is_met, timeout=None, is_exact=False):
        deadline = math.inf if timeout is None else Simulation.current.now + timeout
        while not is_met() and (left := deadline - Simulation.current.now) > 0:
            self.wait(left, is_exact)
        return is_met()

    def notify_all(self):
        for thread in self._waiting:
            thread.wake()


class Event:
    def __init__(self):
        self._is_set, self._changed = False, Condition()

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True
        self._changed.notify_all()

    def clear(self):
        self._is_set = False

    def wait(self, timeout=None, is_exact=False):
        return self._is_set or self._changed.wait_for(self.is_set, timeout, is_exact)


class Lock:
    def __init__(self):
        self._owners, self._changed = [], Condition()

    def __enter__(self):
        thread = getcurrent()
        while self._owners and self._owners[0] is not thread:
            self._changed.wait()
        self._owners.append(thread)

    def __exit__(self, *_):
        self._owners.pop()
        self._changed.notify_all()


class SimpleQueue:
    def __init__(self):
        self._items, self._changed = deque(), Condition()

    def put(self, item):
        self._items.append(item)
        self._changed.notify_all()

    def get(self, timeout=None):
        if not self._changed.wait_for(self._items.__len__, timeout, is_exact=True):
            raise Empty
        return self._items.popleft()


class Threading:
    """Stands in for the module."""

    Thread, Condition, Event, Lock, RLock = Thread, Condition, Event, Lock, Lock
