"""What can befall a process at a step, and two ways to choose the steps."""

import math
import signal
from functools import partial

from cronlock.errors import BackendUnavailable
from tests.model.fleet import NOON
from tests.model.simulation import Thread, Time

# A tick that runs one slot has fewer deciding steps than this.
STEPS = 20


def crash(fleet, process, until):
    process.has_ended = process.has_crashed = process.was_out_of_touch = True
    process.server.down_until = min(until, fleet.trouble_ends)
    for command in fleet.commands:
        if command.process is process:
            command.kill()
    Time.sleep(math.inf)


def freeze(fleet, process, until):
    """Its commands go on."""
    process.frozen_until, process.was_out_of_touch = until, True


def lost_message(fleet, process, until):
    """A request or, if the store has acted already, its reply."""
    raise BackendUnavailable("the connection broke")


def cut_off(fleet, process, until):
    process.server.cut_off_until = until


def sigterm(fleet, process, until):
    Thread(partial(process.shutdown.receive, signal.SIGTERM))


def at_random(kinds, rate=0.025):
    return partial(_AtRandom, kinds, rate)


def at_each_step(kind):
    return partial(_AtOneStep, kind)


class _AtRandom:
    """Three servers race. `rate` is the chance of a fault at a deciding step; other steps have less."""

    def __init__(self, kinds, rate, fleet, seed):
        self._kinds, self._rate, self._fleet = kinds, rate, fleet

    def clocks_ahead(self):
        return [0, 0, self._fleet.random.choice([0, 0, 60, -60, 25])]

    def prepare(self):
        pass

    def maybe_strike(self, process, keys, is_reply):
        fleet, random, now = self._fleet, self._fleet.random, Time.monotonic()
        rate = self._rate if _is_deciding(keys) else self._rate / 4
        if fleet.trouble_begins < now < fleet.trouble_ends and random.random() < rate:
            at_a_tick = _during_a_later_tick(fleet, random.randint(1, fleet.scenario.longest_fault))
            until = random.choice([at_a_tick, random.uniform(now, at_a_tick)])
            _strike(random.choice(self._kinds), fleet, process, keys, until)


class _AtOneStep:
    """One server ticks alone, and the seed says at which of the store's replies the one fault comes."""

    def __init__(self, kind, fleet, seed):
        self._kind, self._fleet, self._steps_left = kind, fleet, seed % STEPS

    def clocks_ahead(self):
        return [0, 0]

    def prepare(self, tick=NOON):
        """No server ticks from noon until this tick."""
        first, second = self._fleet.servers

        def leave_the_first_alone():
            first.down_until, second.down_until = tick, tick + 1

        self._tick = tick
        self._fleet.simulation.at(NOON - 1, leave_the_first_alone)

    def maybe_strike(self, process, keys, is_reply):
        if is_reply and _is_deciding(keys) and self._tick < Time.monotonic() < self._tick + 30:
            self._steps_left -= 1
            if self._steps_left == -1:
                until = _during_a_later_tick(self._fleet, self._fleet.scenario.longest_fault)
                process.server.down_until = until if self._kind is freeze else 0
                _strike(self._kind, self._fleet, process, keys, until)

    @property
    def has_struck(self):
        return self._steps_left < 0


def _is_deciding(keys):
    return any(kind in key for key in keys for kind in (":claim:", ":lease:", ":place:", ":slots:"))


def _during_a_later_tick(fleet, ticks):
    """Coming back while the others are taking their locks makes the closest races."""
    every = fleet.scenario.ticks_every
    return (Time.monotonic() // every + ticks) * every + fleet.random.uniform(0, 0.15)


def _strike(kind, fleet, process, keys, until):
    fleet.tell(f"{kind.__name__} at {keys[0] if len(keys) == 1 else 'a read of several keys'}", process)
    kind(fleet, process, until)
