"""Renews all that a runner's jobs hold, in one request, and brings them their orders."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.holder import Holder
from cronlock.records.leases import RENEWALS_PER_LEASE, Lease, revocation_key, revoked_by
from cronlock.records.stop_orders import stop_key, stopped_by
from cronlock.stores import Write
from cronlock.text import duration
from cronlock.threads import in_thread

# Shares of a lease. A job whose deadline is the end of its lease gets SIGTERM after the first without a
# renewal, and SIGKILL after the second too.
STOP_AFTER = 0.7
KILL_WITHIN = 0.2
_CHECK_EVERY = 0.1
_RETRY_AFTER = 0.25


class Loss(NamedTuple):
    """How a lease was lost."""

    # One that has `lapsed` may yet be taken again. When it is `overdue`, the run can no longer wait for that.
    kind: Literal["unlocked", "taken", "lapsed", "overdue"]
    words: str


class Watch(NamedTuple):
    """What one run holds, and whom to tell when it is ordered to stop or loses a lease."""

    run_id: str
    heartbeat: Lease
    # The heartbeat is among them if losing it matters to the run.
    leases: list[Lease]
    # Whether the run must be stopped now, because this lease has not been renewed.
    is_out_of_time: Callable[[Lease], bool] = lambda lease: False
    on_renewed: Callable[[], None] = lambda: None
    on_stop: Callable[[str], None] = lambda reason: None
    on_lost: Callable[[Lease, Loss], None] = lambda lease, loss: None


class Renewer:
    """Renews in the background, on a connection of its own, so that nothing in the tick delays a renewal."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._watches: dict[str, Watch] = {}
        # When the last round that worked began.
        self._last_round = 0.0
        # If the latest round failed: why, and the earliest time for the next.
        self._failure: str | None = None
        self._next_try = 0.0
        self._closed = threading.Event()
        self._has_watches = threading.Event()
        in_thread(lambda: self._repeat(self._renew_if_due))
        # In another thread, because a renewal can hang for longer than the lease has left.
        in_thread(lambda: self._repeat(self._report_lapses))

    def watch(self, watch: Watch) -> None:
        self._watches[watch.run_id] = watch
        self._has_watches.set()

    def forget(self, watch: Watch) -> None:
        """Ends the renewals for a run. It still hears of a lapse that the threads have not come to."""
        if self._watches.pop(watch.run_id, None):
            self._report_lapse(watch)
        watch.heartbeat.give_up()

    def close(self) -> None:
        self._closed.set()
        self._has_watches.set()
        self.backend.close()

    def _repeat(self, step: Callable[[list[Watch]], None]) -> None:
        """Takes the step again and again until the renewer is closed, and sleeps while nothing runs."""
        while True:
            self._has_watches.wait()
            if self._closed.wait(_CHECK_EVERY):
                return
            # Cleared before the watches are read, so that one that is added meanwhile is not slept through.
            self._has_watches.clear()
            if watches := list(self._watches.values()):
                self._has_watches.set()
                with suppress(Exception):  # Whatever it was, the other jobs depend on this thread.
                    step(watches)

    def _renew_if_due(self, watches: list[Watch]) -> None:
        now = time.monotonic()
        if now < self._next_round_at(watches):
            return
        # Before renewing: another copy may have come and gone while this process was frozen.
        self._report_lapses(watches)
        try:
            self._renew(watches)
        except Exception as error:
            self._failure = str(error) or repr(error)
            self._next_try = time.monotonic() + _RETRY_AFTER
        else:
            self._last_round = now
            self._failure = None
        # A round that failed may have renewed some.
        for watch in watches:
            watch.on_renewed()

    def _next_round_at(self, watches: list[Watch]) -> float:
        def due_at(lease: Lease) -> float:
            return max(lease.confirmed_at, self._last_round) + lease.seconds / RENEWALS_PER_LEASE

        first_due = min(due_at(watch.heartbeat) for watch in watches)
        return max(self._next_try, first_due - _CHECK_EVERY)

    def _renew(self, watches: list[Watch]) -> None:
        held = _wanted_leases(watches)
        began = time.monotonic()
        try:
            self._write_leases({lease: lease.taking(lease.value) for lease in held})
            # At once, because the requests that follow may hang until after the old deadlines.
            for watch in watches:
                watch.on_renewed()
        finally:
            # After the renewals: `unlock` leaves its order first and then removes the lease.
            self._bring_orders(watches)
        gone = [lease for lease in held if lease.confirmed_at < began]
        # In batches too: one by one, a few dozen would take so long that all the others ran out.
        while gone := [lease for lease in gone if lease.is_wanted]:
            gone = self._acquire_again(gone, held)

    def _write_leases(self, writes: dict[Lease, Write]) -> list[Lease]:
        """Confirms each lease whose write is made. Returns the others."""
        sent_at = time.monotonic()
        made = self.backend.write(*([write] for write in writes.values()))
        refused = []
        for lease, was_made in zip(writes, made, strict=True):
            if was_made:
                lease.confirmed_at = sent_at
            else:
                refused.append(lease)
        return refused

    def _acquire_again(self, gone: list[Lease], held: dict[Lease, Watch]) -> list[Lease]:
        """Acquires those that the store has forgotten, and reports those that another copy has.

        Returns those that changed meanwhile.
        """
        free = {}
        current_values = self.backend.read(*(lease.key for lease in gone))
        for lease, current in zip(gone, current_values, strict=True):
            if current is None or current == lease.value:
                free[lease] = lease.taking(current)
            else:
                server = Holder.decoded(current).server
                held[lease].on_lost(lease, Loss("taken", f"a copy on {server} has it now"))
        changed = self._write_leases(free)
        # Those whose runs have ended meanwhile were acquired again for nobody.
        ended = (lease for lease in free if not lease.is_wanted and lease is not held[lease].heartbeat)
        self.backend.write(*([lease.give_up()] for lease in ended))
        return changed

    def _bring_orders(self, watches: list[Watch]) -> None:
        keys = []
        for watch in watches:
            keys += [stop_key(self.backend, watch.run_id), revocation_key(self.backend, watch.run_id)]
        orders = self.backend.read(*keys)
        for watch, stop, revocation in zip(watches, orders[::2], orders[1::2], strict=True):
            if stop:
                watch.on_stop(stopped_by(stop))
            if revocation:
                self._obey_unlock(watch, revocation)

    def _obey_unlock(self, watch: Watch, revocation: str) -> None:
        unlocked = [lease for lease in watch.leases if lease.kind in ("lease", "place") and lease.is_wanted]
        if unlocked:
            watch.on_lost(unlocked[0], Loss("unlocked", revoked_by(revocation)))
            releases = [[lease.give_up()] for lease in unlocked]
            self.backend.write(*releases)

    def _report_lapses(self, watches: list[Watch]) -> None:
        for watch in watches:
            self._report_lapse(watch)

    def _report_lapse(self, watch: Watch) -> None:
        """Tells the run of each lease that has gone too long without a renewal."""
        cause = self._failure or "the backend did not answer, or this process was held up"
        for lease in watch.leases:
            silence = time.monotonic() - lease.confirmed_at
            needs_renewal = lease.confirmed_at + lease.seconds < lease.ends_at
            if not needs_renewal or silence <= lease.seconds * STOP_AFTER:
                continue
            words = f"it could not be renewed for {duration(silence)} ({cause})"
            if watch.is_out_of_time(lease):
                watch.on_lost(lease, Loss("overdue", words))
                return
            if silence > lease.seconds:
                watch.on_lost(lease, Loss("lapsed", words))


def _wanted_leases(watches: list[Watch]) -> dict[Lease, Watch]:
    """Returns each lease and heartbeat that is to be renewed, with its run."""
    held = {}
    for watch in watches:
        for lease in [*watch.leases, watch.heartbeat]:
            if lease.is_wanted:
                held[lease] = watch
    return held
