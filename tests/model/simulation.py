"""Processes, threads and clocks that take turns in an order which depends on the seed alone.

A thread runs until it waits. Time then jumps to the next thing that happens, so waiting costs nothing.
"""

import heapq
import itertools
import math
import os
import random
from collections import deque

from greenlet import GreenletExit, getcurrent, greenlet

_MOST_TURNS = 1_000_000


class Simulation:
    current = None

    def __init__(self, seed, start):
        Simulation.current = self
        self.random = random.Random(seed)
        self.now = start
        self.process = None
        self.is_over = False
        self.threads = []
        self._agenda = []
        self.numbers = itertools.count()

    def at(self, instant, action):
        heapq.heappush(self._agenda, (instant, next(self.numbers), action))

    def run_until(self, end):
        for _ in range(_MOST_TURNS):
            if not self._agenda or self._agenda[0][0] > end:
                return
            self.now, _, action = heapq.heappop(self._agenda)
            action()
        raise AssertionError("endless loop: the servers never come to rest")

    def enter(self, process):
        if process is not self.process:
            self.process = process
            os.environ.update(process.environment)

    def close(self):
        self.is_over = True
        for thread in self.threads:
            thread.throw()


class Process:
    def __init__(self, environment, clock_ahead):
        self.environment = environment
        self.clock_ahead = clock_ahead
        self.frozen_until = 0
        self.has_ended = False


class Thread(greenlet):
    def __init__(self, work, process=None):
        self._simulation = simulation = Simulation.current
        super().__init__(work, parent=getattr(getcurrent(), "parent", None) or getcurrent())
        self.process = process or simulation.process
        self._turn = 0
        simulation.threads.append(self)
        self.wake_after(0)

    def is_alive(self):
        return not self.dead and not self.process.has_ended

    def wake_after(self, seconds):
        """Unless something else wakes it first."""
        simulation, turn = self._simulation, self._turn

        def wake():
            if turn != self._turn or not self.is_alive():
                return
            if (thaw := self.process.frozen_until) > simulation.now:
                simulation.at(thaw + simulation.random.random() / 1000, wake)
            else:
                self._turn += 1
                simulation.enter(self.process)
                self.switch()

        simulation.at(simulation.now + seconds, wake)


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
        if Simulation.current.is_over:
            raise GreenletExit
        thread = getcurrent()
        if seconds < math.inf:
            thread.wake_after(seconds)
        thread.parent.switch()


class Condition:
    """It needs no lock, because no other thread runs until this one waits."""

    def __init__(self):
        self._waiting = []

    def __enter__(self):
        pass

    def __exit__(self, *_):
        pass

    def wait_for(self, is_met, timeout=None):
        deadline = math.inf if timeout is None else Time.monotonic() + timeout
        while not is_met() and (left := deadline - Time.monotonic()) > 0:
            self._waiting.append(thread := getcurrent())
            Time.sleep(left)
            self._waiting.remove(thread)
        return is_met()

    def notify_all(self):
        for thread in self._waiting:
            thread.wake_after(0)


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

    def wait(self, timeout=None):
        return self._changed.wait_for(self.is_set, timeout)


class Lock:
    def __init__(self):
        self._owners, self._changed = [], Condition()

    def __enter__(self):
        thread = getcurrent()
        self._changed.wait_for(lambda: not self._owners or self._owners[0] is thread)
        self._owners.append(thread)

    def __exit__(self, *_):
        self._owners.pop()
        self._changed.notify_all()


class Threading:
    """Stands in for the module."""

    Thread, Condition, Event, Lock, RLock = Thread, Condition, Event, Lock, Lock


def in_thread(work):
    ended = Event()

    def work_then_end():
        work()
        ended.set()

    thread = Thread(work_then_end)
    thread.join = ended.wait
    return thread


class Worker:
    """Like the real one, it goes on with a call that its caller has given up on."""

    def __init__(self):
        self._calls, self._changed = deque(), Condition()
        self.thread = in_thread(self._serve)

    def call(self, work, seconds):
        reply = []
        self._put((work, reply))
        if not self._changed.wait_for(lambda: reply, max(0, seconds)):
            raise TimeoutError
        if isinstance(reply[0], Exception):
            raise reply[0]
        return reply[0]

    def close(self, last_work=None):
        self._put(None)

    def _put(self, call):
        self._calls.append(call)
        self._changed.notify_all()

    def _serve(self):
        while self._changed.wait_for(lambda: self._calls) and (call := self._calls.popleft()):
            work, reply = call
            try:
                reply.append(work())
            except Exception as error:
                reply.append(error)
            self._changed.notify_all()
