"""Renews the leases of a runner's jobs, and brings them their orders. It has a connection of its own."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cronlock.backend.client import PATIENCE, Backend
from cronlock.errors import CronlockError
from cronlock.records.leases import RENEWALS_PER_LEASE, Lease, revocation_key, revoked_by
from cronlock.records.orders import stop_key, stopped_by
from cronlock.schedule.settings import Schedule


class Watch(NamedTuple):
    run_id: str
    lease: Lease | None
    on_stop: Callable[[str], None]
    # Why, and whether it is certain: a lease that has only run out may yet be taken again.
    on_lost: Callable[[str, bool], None]


class Keeper:
    def __init__(self, schedule: Schedule) -> None:
        self._period = schedule.lease / RENEWALS_PER_LEASE
        self._backend = Backend(schedule.backend, schedule.namespace, max(1, min(self._period, PATIENCE)))
        self._watches: dict[str, Watch] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._serve, daemon=True).start()

    @contextmanager
    def watching(self, watch: Watch) -> Iterator[None]:
        self._watches[watch.run_id] = watch
        try:
            yield
        finally:
            del self._watches[watch.run_id]
            _report_lapse(watch)

    def close(self) -> None:
        self._closed.set()

    def _serve(self) -> None:
        next_round = time.monotonic() + self._period
        while not self._closed.wait(next_round - time.monotonic()):
            next_round = time.monotonic() + self._period
            if not self._round(list(self._watches.values())):
                next_round = time.monotonic() + min(self._period / 3, 1)
        self._backend.close()

    def _round(self, watches: list[Watch]) -> bool:
        """False if the backend failed."""
        keys = [key(self._backend, watch.run_id) for watch in watches for key in (stop_key, revocation_key)]
        worked = True
        try:
            orders = self._backend.read(*keys)
        except CronlockError:
            orders, worked = [None] * len(keys), False
        for watch, stop, revocation in zip(watches, orders[::2], orders[1::2], strict=True):
            # Before renewing: another copy may have come and gone while this process was frozen.
            _report_lapse(watch)
            if stop:
                watch.on_stop(stopped_by(stop))
            try:
                self._renew(watch, revocation)
            except CronlockError:
                worked = False
        return worked

    def _renew(self, watch: Watch, revocation: str | None) -> None:
        if watch.lease and revocation:
            watch.on_lost(revoked_by(revocation), True)
            watch.lease.release(self._backend)
        elif watch.lease and (reason := watch.lease.renew(self._backend)):
            watch.on_lost(reason, True)


def _report_lapse(watch: Watch) -> None:
    if watch.lease and (reason := watch.lease.lapse()):
        watch.on_lost(reason, False)
