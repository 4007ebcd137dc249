"""Ends a run in time when its runner cannot renew what it holds. `slots/deadline.py` says when that is."""

import math
import time
from collections.abc import Callable

from cronlock.processes.execution import Execution
from cronlock.records.leases import Lease
from cronlock.records.renewer import KILL_WITHIN, STOP_AFTER, Loss, Watch
from cronlock.records.run import Run
from cronlock.slots.candidates import Candidate
from cronlock.slots.deadline import by_real_clock, copy_for, deadline, stops_without
from cronlock.slots.snapshot import Snapshot
from cronlock.tick.acquire.locks import Locks

# Shares of a lease, counted back from the deadline: SIGTERM, and then the watchdog's SIGKILL.
_STOP_BEFORE = 1 - STOP_AFTER
_KILL_BEFORE = _STOP_BEFORE - KILL_WITHIN
# The watchdog's times are rounded down to this share, so that jobs can share one.
_ROUNDED_TO = 0.02


class LeaseGuard:
    """`warn` gets a message and its topic."""

    def __init__(
        self,
        candidate: Candidate,
        snapshot: Snapshot,
        run: Run,
        locks: Locks,
        execution: Execution,
        warn: Callable[[str, str], None],
    ) -> None:
        self._run = run
        self._execution = execution
        self._warn = warn
        self._has_stopped_it = False
        self.copy = copy_for(candidate, snapshot)
        # The copy as each clock sees it, by that clock's offset. With --at, the fleet may go by either.
        self._by_offset = {snapshot.now - snapshot.real_time: self.copy}
        if snapshot.moment.is_trial:
            self._by_offset[0] = by_real_clock(self.copy, snapshot.real_time)
        self._leases = locks.leases
        if self.copy.is_rerun_if_dead:
            self._leases = [*self._leases, locks.heartbeat]
        self.watch = Watch(
            run.run_id,
            locks.heartbeat,
            self._leases,
            is_out_of_time=self._is_out_of_time,
            on_renewed=self.set_watchdog,
            on_stop=execution.stop,
            on_lost=self._on_lost,
        )

    @property
    def has_cut_it_short(self) -> bool:
        """Whether the run was ended for a lost lease, so that a failure is no fault of the command's."""
        execution = self._execution
        return execution.was_interrupted and (self._has_stopped_it or execution.is_overdue)

    def set_watchdog(self) -> None:
        """Before the run begins, and after each renewal."""
        self._execution.kill_at(min(map(self._kill_time, self._leases), default=math.inf))

    def _kill_time(self, lease: Lease) -> float:
        kill_at = self._deadline(lease) - lease.seconds * _KILL_BEFORE
        if kill_at == math.inf:
            return kill_at
        step = lease.seconds * _ROUNDED_TO
        return math.floor(kill_at / step) * step

    def _is_out_of_time(self, lease: Lease) -> bool:
        return time.monotonic() > self._deadline(lease) - lease.seconds * _STOP_BEFORE

    def _deadline(self, lease: Lease) -> float:
        """By `time.monotonic`, if the lease is not renewed again."""
        runs_out_at = lease.confirmed_at + lease.seconds
        to_real_time = time.time() - time.monotonic()
        deadlines = []
        for offset, copy in self._by_offset.items():
            to_clock = to_real_time + offset
            deadlines.append(deadline(copy, lease.kind, runs_out_at + to_clock) - to_clock)
        # After its cap, or after `unlock`, another copy is meant to start beside this one.
        return min(deadlines) if min(deadlines) < lease.ends_at else math.inf

    def _on_lost(self, lease: Lease, loss: Loss) -> None:
        execution = self._execution
        reason = f"lost its {lease.name}: {loss.words}"
        self._run.reason = reason
        stops = self._stops_after(lease, loss)
        if stops and loss.kind == "unlocked":
            execution.stop(reason)  # A person took it away, and no rerun follows that.
        elif stops:
            self._has_stopped_it = self._has_stopped_it or not execution.halted_because
            execution.stop(reason, within=lease.seconds * KILL_WITHIN)
        elif loss.kind != "lapsed":
            execution.halt(reason)
        consequence = "It is being stopped" if stops else "It goes on"
        self._warn(f"{reason}. {consequence}", f"{lease.name} {loss.kind}")

    def _stops_after(self, lease: Lease, loss: Loss) -> bool:
        if loss.kind == "unlocked":
            return self.copy.job.on_lock_lost == "stop"
        if loss.kind == "taken":
            return stops_without(self.copy, lease.kind)
        return loss.kind == "overdue"
