"""Renews all that a runner's jobs hold, in one request, and brings them their orders."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.holder import Holder
from cronlock.records.leases import RENEWALS_PER_LEASE, Lease, revocation_key, revoked_by
from cronlock.records.orders import stop_key, stopped_by
from cronlock.text import duration
from cronlock.threads import in_thread

# A job that must not outlive its lease gets SIGTERM after the first share of it without a renewal, and
# SIGKILL after the second too.
STOP_AFTER, KILL_WITHIN = 0.7, 0.2
_LOOK_EVERY = 0.1


class Loss(NamedTuple):
    # Only `lapsed` is not certain: a lease that has run out may yet be taken again.
    kind: Literal["unlocked", "taken", "lapsed"]
    words: str


class Watch(NamedTuple):
    run_id: str
    heartbeat: Lease
    # The heartbeat is among them if losing it matters to the run.
    leases: list[Lease]
    stops_when_lost: bool
    on_stop: Callable[[str], None]
    on_lost: Callable[[Lease, Loss], None]


class Renewer:
    """It has a connection of its own, so that nothing that the tick waits for delays a renewal."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._watches: dict[str, Watch] = {}
        self._trouble: str | None = None
        self._closed = threading.Event()
        self._has_watches = threading.Event()
        in_thread(lambda: self._repeat(self._renew_if_due))
        # In another thread, because a renewal can hang for longer than the lease has left.
        in_thread(lambda: self._repeat(self._report_lapses))
        self._last_round = self._next_try = 0.0

    def watch(self, watch: Watch) -> None:
        self._watches[watch.run_id] = watch
        self._has_watches.set()

    def forget(self, watch: Watch) -> None:
        if self._watches.pop(watch.run_id, None):
            self._report_lapse(watch)
        watch.heartbeat.give_up()

    def close(self) -> None:
        self._closed.set()
        self._has_watches.set()
        self.backend.close()

    def _repeat(self, step: Callable[[list[Watch]], None]) -> None:
        while self._has_watches.wait() and not self._closed.wait(_LOOK_EVERY):
            self._has_watches.clear()
            if watches := list(self._watches.values()):
                self._has_watches.set()
                with suppress(Exception):  # Whatever it was, the other jobs depend on this thread.
                    step(watches)

    def _renew_if_due(self, watches: list[Watch]) -> None:
        def due_at(lease: Lease) -> float:
            return max(lease.confirmed_at, self._last_round) + lease.seconds / RENEWALS_PER_LEASE

        now = time.monotonic()
        if now >= max(self._next_try, min(due_at(watch.heartbeat) for watch in watches) - _LOOK_EVERY):
            # Before renewing: another copy may have come and gone while this process was frozen.
            self._report_lapses(watches)
            try:
                self._renew(watches)
                self._last_round, self._trouble = now, None
            except Exception as error:
                self._trouble, self._next_try = str(error) or repr(error), time.monotonic() + 0.25

    def _renew(self, watches: list[Watch]) -> None:
        held = {
            lease: watch for watch in watches for lease in [*watch.leases, watch.heartbeat] if lease.is_wanted
        }
        try:
            sent_at = time.monotonic()
            made = self.backend.write(*([lease.taking(lease.value)] for lease in held))
            for lease in (lease for lease, is_renewed in zip(held, made, strict=True) if is_renewed):
                lease.confirmed_at = sent_at
        finally:
            # After the renewals: `unlock` leaves its order first and then removes the lease.
            self._bring_orders(watches)
        gone = [lease for lease in held if lease.confirmed_at < sent_at]
        # In batches too: one by one, a few dozen would take so long that all the others ran out.
        while gone := [lease for lease in gone if lease.is_wanted]:
            gone = self._take_again(gone, held)

    def _take_again(self, gone: list[Lease], held: dict[Lease, Watch]) -> list[Lease]:
        """The store has forgotten them, or another copy has them. Returns those that changed meanwhile."""
        free = {}
        for lease, current in zip(gone, self.backend.read(*(lease.key for lease in gone)), strict=True):
            if current is None or current == lease.value:
                free[lease] = lease.taking(current)
            else:
                held[lease].on_lost(
                    lease, Loss("taken", f"a copy on {Holder.decoded(current).server} has it now")
                )
        sent_at = time.monotonic()
        made = dict(zip(free, self.backend.write(*([write] for write in free.values())), strict=True))
        for lease in filter(made.__getitem__, made):
            lease.confirmed_at = sent_at
        # Those whose runs have ended meanwhile were taken again for nobody.
        ended = (lease for lease in made if not lease.is_wanted and lease is not held[lease].heartbeat)
        self.backend.write(*([lease.give_up()] for lease in ended))
        return [lease for lease in made if not made[lease]]

    def _bring_orders(self, watches: list[Watch]) -> None:
        keys = [key(self.backend, watch.run_id) for watch in watches for key in (stop_key, revocation_key)]
        orders = self.backend.read(*keys)
        for watch, stop, revocation in zip(watches, orders[::2], orders[1::2], strict=True):
            if stop:
                watch.on_stop(stopped_by(stop))
            for lease in watch.leases:
                if revocation and lease.can_be_unlocked and lease.is_wanted:
                    watch.on_lost(lease, Loss("unlocked", revoked_by(revocation)))
                    self.backend.write([lease.give_up()])

    def _report_lapses(self, watches: list[Watch]) -> None:
        for watch in watches:
            self._report_lapse(watch)

    def _report_lapse(self, watch: Watch) -> None:
        for lease in watch.leases:
            silence = lease.seconds * (STOP_AFTER if watch.stops_when_lost else 1)
            expires_early = lease.confirmed_at + lease.seconds < lease.ends_at
            if expires_early and lease.confirmed_at + silence < time.monotonic():
                cause = self._trouble or "the backend did not answer, or this process was held up"
                watch.on_lost(
                    lease, Loss("lapsed", f"it could not be renewed for {duration(silence)} ({cause})")
                )
                return
