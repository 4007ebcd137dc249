"""What can befall a process at a step, and two ways to choose the steps."""

import math
from functools import partial

from cronlock.errors import BackendUnavailable
from tests.model.jobs import NOON
from tests.model.simulation import Time, spend

# A tick that runs one slot has fewer deciding steps than this.
STEPS = 24


def crash(fleet, process, until):
    process.crash()
    process.server.down_until = min(until, fleet.trouble_ends)
    for command in fleet.commands:
        if command.process is process:
            command.kill()
    spend(math.inf)


def freeze(fleet, process, until):
    """Its commands go on."""
    process.frozen_until = until
    process.absences.append((Time.monotonic(), until))


def lost_message(fleet, process, until):
    """A request or, if the store has acted already, its reply."""
    process.failed_attempts.append((Time.monotonic(), 0))
    raise BackendUnavailable("the connection broke")


def late_message(fleet, process, until):
    """It arrives after its sender has given up on it."""
    seconds = fleet.random.uniform(4, 20)
    process.absences.append((Time.monotonic(), Time.monotonic() + seconds))
    process.failed_attempts.append((Time.monotonic(), seconds))
    spend(seconds)


def cut_off(fleet, process, until):
    process.server.cut_off_until = until


def sigterm(fleet, process, until):
    process.stop()
    if process.has_ended:
        spend(math.inf)


EVERY_FAULT = (crash, freeze, freeze, lost_message, lost_message, late_message, cut_off, sigterm)


def at_random(kinds=EVERY_FAULT, rate=0.015):
    return partial(_AtRandom, kinds, rate)


def at_each_step(kind, tick=NOON):
    return partial(_AtOneStep, kind, tick)


class _AtRandom:
    """`rate` is the chance of a fault at a deciding step. Other steps have less, and so have some seeds."""

    def __init__(self, kinds, rate, fleet, seed):
        self._kinds, self._fleet = kinds, fleet
        self._rate = rate * fleet.random.choice([0.2, 1, 1, 2])

    def prepare(self):
        pass

    def maybe_strike(self, process, keys, is_reply):
        fleet, random, now = self._fleet, self._fleet.random, Time.monotonic()
        rate = self._rate * (4 if process.server is fleet.desk else 1)
        if self._happens(rate) and (_is_deciding(keys) or random.random() < 0.25):
            at_a_tick = _during_a_later_tick(fleet, random.randint(1, fleet.scenario.longest_fault))
            until = random.choice([at_a_tick, random.uniform(now, at_a_tick)])
            _strike(random.choice(self._kinds), fleet, process, keys, until)

    def trouble_of_receiver(self):
        return self._fleet.random.choice(["refused", "no reply"]) if self._happens(8 * self._rate) else None

    def _happens(self, chance):
        fleet = self._fleet
        return fleet.trouble_begins < Time.monotonic() < fleet.trouble_ends and fleet.random.random() < chance


class _AtOneStep:
    """One server ticks alone, and the seed says at which of the store's replies the one fault comes."""

    def __init__(self, kind, tick, fleet, seed):
        self._kind, self._tick, self._fleet, self._steps_left = kind, tick, fleet, seed % STEPS

    def prepare(self):
        """No server ticks from noon until that tick."""

        def leave_the_first_alone():
            first, second = self._fleet.servers
            first.down_until, second.down_until = self._tick, self._tick + 1

        self._fleet.simulation.at(NOON - 1, leave_the_first_alone)

    def maybe_strike(self, process, keys, is_reply):
        if is_reply and self._tick < Time.monotonic() < self._tick + 30 and _is_deciding(keys):
            self._steps_left -= 1
            if self._steps_left == -1:
                until = _during_a_later_tick(self._fleet, self._fleet.scenario.longest_fault)
                process.server.down_until = until if self._kind is freeze else 0
                _strike(self._kind, self._fleet, process, keys, until)

    def trouble_of_receiver(self):
        return None

    @property
    def has_struck(self):
        return self._steps_left < 0


def _is_deciding(keys):
    kinds = (":claim:", ":lease:", ":place:", ":slots:", ":alerts:", ":request")
    return any(kind in key for key in keys for kind in kinds)


def _during_a_later_tick(fleet, ticks):
    """Coming back while the others are taking their locks makes the closest races."""
    every = fleet.scenario.ticks_every
    return (Time.monotonic() // every + ticks) * every + fleet.random.uniform(0, 0.1)


def _strike(kind, fleet, process, keys, until):
    fleet.tell(f"{kind.__name__.upper()} at {keys[0] if len(keys) == 1 else 'several keys'}", process)
    kind(fleet, process, until)
