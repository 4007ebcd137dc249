"""Gives each slot of a plan its thread or its turn."""

import threading
import time
from collections.abc import Callable
from functools import partial

from cronlock.backend.client import PATIENCE
from cronlock.errors import FAILED, CronlockError
from cronlock.running.detach import allow_open_files
from cronlock.tick.catch_up import missed_slots
from cronlock.tick.plan import Due, Plan
from cronlock.tick.services import Services
from cronlock.tick.slot import Slot

# Longer than a dead backend takes to fail them; a slow `when` gets no more.
BACKGROUND_HEAD_START = PATIENCE + 1
_FILES_PER_RUN = 6


class Runner:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._threads: set[threading.Thread] = set()

    def start(self, plan: Plan) -> None:
        """Returns at once."""
        self._spawn(partial(self._tick, plan))

    def finish(self) -> None:
        while threads := list(self._threads):
            threads[0].join(1)  # Not for ever: signal handlers run only while the main thread does.
        self._services.close()

    def _tick(self, plan: Plan) -> None:
        dues = sorted(plan.dues + self._missed(plan), key=lambda due: due.job.line)
        self._services.listener.planned(dues)
        timed = [due for due in dues if due.is_timed]
        background = [due for due in dues if not due.is_timed and due.job.run_in_background]
        foreground = [due for due in dues if not due.is_timed and not due.job.run_in_background]

        allow_open_files(_FILES_PER_RUN * (len(self._threads) + len(timed) + len(background)) + 100)
        if timed:
            self._spawn(partial(self._start_each_on_time, timed))
        self._start_together(background)
        for due in foreground:
            Slot(due, self._services).handle()

    def _missed(self, plan: Plan) -> list[Due]:
        try:
            return missed_slots(self._services.backend, plan)
        except CronlockError as error:
            self._services.listener.warn(None, f"cannot look for slots to catch up: {error}", error.status)
            return []

    def _start_together(self, dues: list[Due]) -> None:
        slots = [self._start_slot(due) for due in dues]
        deadline = time.monotonic() + BACKGROUND_HEAD_START
        for slot in slots:
            slot.settled.wait(deadline - time.monotonic())
        self._services.listener.background_started()

    def _start_each_on_time(self, dues: list[Due]) -> None:
        clock, shutdown = self._services.clock, self._services.shutdown
        for due in sorted(dues, key=lambda due: due.start_at):
            while (early := due.start_at - clock.now()) > 0 and not shutdown.wait(min(early, 1)):
                pass
            self._start_slot(due)

    def _start_slot(self, due: Due) -> Slot:
        slot = Slot(due, self._services)
        self._spawn(slot.handle)
        return slot

    def _spawn(self, work: Callable[[], None]) -> None:
        def work_then_leave() -> None:
            started.wait()
            try:
                work()
            except Exception as error:  # Whatever was left to do is lost, and that must not pass for success.
                self._services.listener.warn(None, f"the tick was cut short: {error!r}", FAILED)
            finally:
                self._threads.discard(thread)

        started, thread = threading.Event(), threading.Thread(target=work_then_leave, daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The system allows no more threads. Late is better than lost.
            work()
        else:
            self._threads.add(thread)
            started.set()
