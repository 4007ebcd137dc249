"""Tick after tick, each raced by every server."""

import fcntl
import time
from datetime import UTC, datetime
from typing import NamedTuple

from benchmarks.soak.jobs import OWED_TAG, SCHEDULES, slot_at
from tests.servers import wait_until

_FIRST_SLOT = datetime(2026, 3, 2, tzinfo=UTC)
_LONGEST_TICK = 300
_GIVE_UP_AFTER_TICKS = 3


class Gate(NamedTuple):
    """The long jobs that one tick's runners start go on until this file is closed."""

    slot: str
    file: object
    opens_at_tick: int
    opens_at: float


def _slot(number):
    return slot_at(_FIRST_SLOT.timestamp() + 60 * number)


class Race:
    def __init__(self, folder, fleet, record, injector, random):
        self._fleet, self._record, self._injector, self._random = fleet, record, injector, random
        self._gate_folder = folder / "gates"
        self._gate_folder.mkdir()
        self._gates, self._holders = [], []
        self.ticks = 0

    def tick(self):
        slot = _slot(self.ticks)
        with self._record.span("tick", slot=slot):
            # Long jobs go on through a fault, so that a lease that it frees leads to an overlap.
            calm = self._injector.is_idle
            opened = self._open_a_gate() if calm else None
            self._close_gate(slot)
            # A job that no tick has seen is owed nothing, so the first tick is left alone.
            self._run_everywhere(slot, may_strike=calm and self.ticks > 0)
            # Every lease of a job that has ended is released before the next tick, so no skip is in doubt.
            self._wait_for_end("brief", slot)
            if opened:
                self._wait_for_end("long", opened)
        self.ticks += 1

    def finish(self):
        wait_until(lambda: self._injector.is_idle, "the last fault to end", _LONGEST_TICK)
        for gate in self._gates:
            gate.file.close()
        self._wait_for_end()

    def spare_tick(self):
        """After the last fault, so that windows close and what was missed is told."""
        slot = _slot(self.ticks)
        with self._record.span("tick", slot=slot, is_spare=True):
            (self._gate_folder / slot).touch()
            self._run_everywhere(slot, may_strike=False)
            self._wait_for_end()
        self.ticks += 1

    def run_what_is_owed(self, jobs):
        """Repeats the last tick, as a new one would owe new slots, until all have run or nothing moves."""
        slots = [_slot(number) for number in range(self.ticks)]
        wanted = {(job, slot) for job in jobs for slot in slots}
        before, moved_at, idle_ticks = None, 0, 0
        # A dead holder's lease must run out, and after an outage a server waits for a lease more.
        patience = 2 * self._record.lease + 2
        while left := wanted - self._record.finished_slots(jobs):
            if left != before:
                before, moved_at, idle_ticks = left, time.monotonic(), 0
            elif time.monotonic() > moved_at + patience and idle_ticks >= _GIVE_UP_AFTER_TICKS:
                break
            time.sleep(min(idle_ticks, 1))
            for server in self._fleet.servers:
                for schedule in SCHEDULES:
                    self._fleet.tick(server, schedule, slots[-1], "--tag", OWED_TAG)
            self._wait_for_end()
            idle_ticks += 1

    def _run_everywhere(self, slot, may_strike):
        servers = self._random.sample(self._fleet.servers, len(self._fleet.servers))
        runners = [self._fleet.tick(server, "long", slot) for server in servers[:2]]
        runners += [self._fleet.tick(server, "brief", slot) for server in servers]
        starts = []
        self._follow_marks()
        self._holders = [start for start in self._holders if self._is_behind_a_gate(start.parent)]
        earlier = list(self._holders)

        def settled():
            nonlocal may_strike
            starts.extend(self._follow_marks())
            may_strike = may_strike and not self._injector.strike_if_ripe(starts, earlier)
            holding = {start.parent for start in self._holders}
            return all(runner.poll() is not None or runner.pid in holding for runner in runners)

        wait_until(settled, f"the runners of {slot}", _LONGEST_TICK)

    def _follow_marks(self):
        starts = self._record.new_starts()
        self._holders += [start for start in starts if start.lane.startswith("long")]
        return starts

    def _is_behind_a_gate(self, pid):
        return any(self._fleet.owns(pid, "long", gate.slot) for gate in self._gates)

    def _close_gate(self, slot):
        file = (self._gate_folder / slot).open("w")
        fcntl.flock(file, fcntl.LOCK_EX)
        opens_at = time.monotonic() + self._random.uniform(0.5, 2.5) * self._record.lease
        self._gates.append(Gate(slot, file, self.ticks + 2, opens_at))

    def _open_a_gate(self):
        """Open the oldest that has jobs behind it, if its time has come. Returns its slot."""
        while self._gates:
            gate = self._gates[0]
            in_use = self._fleet.processes("long", gate.slot)
            if in_use and (self.ticks < gate.opens_at_tick or time.monotonic() < gate.opens_at):
                break
            self._gates.pop(0).file.close()
            if in_use:
                return gate.slot
        return None

    def _wait_for_end(self, *schedule_and_slot):
        wait_until(lambda: not self._fleet.processes(*schedule_and_slot), "processes to end", _LONGEST_TICK)
