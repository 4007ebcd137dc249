"""Listens to a runner, and checks for trouble in a thread of its own, so that no job waits for an alert."""

import math
import threading
import time
from collections.abc import Callable, Collection

from cronlock.alerts.check import Check, problems_by_job
from cronlock.backend.client import Backend
from cronlock.records.alert_checks import changing_checks
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.schedule.settings import Schedule
from cronlock.threads import in_thread
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Clock

# Jobs that end together are checked together.
_GATHER = 0.5


class Watcher(Listener):
    """It passes everything on to `listener`. With `only`, a tick checks no other jobs than those."""

    def __init__(
        self, schedule: Schedule, clock: Clock, listener: Listener, only: Collection[str] | None = None
    ) -> None:
        self._schedule = schedule
        self._clock = clock
        self._listener = listener
        self._only = only
        self._backend = Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)
        self._running: dict[str, Run] = {}
        self._ended: list[Run] = []
        # By run, the real time at which it becomes slow.
        self._slow_at: dict[str, float] = {}
        self._names: set[str] = set()
        self._is_tick = False
        self._turn = threading.Lock()
        self._news, self._closing = threading.Event(), threading.Event()
        self._thread = in_thread(self._serve)

    def tick(self, schedule: Schedule, also: Collection[str] = ()) -> None:
        """Checks the jobs whose time for that has come, on whichever server they run."""
        with self._turn:
            self._schedule, self._is_tick = schedule, True
            self._names.update(also)
        self._news.set()

    def started(self, run: Run) -> None:
        self._listener.started(run)
        with self._turn:
            is_new, self._running[run.run_id] = run.run_id not in self._running, run.copy()
            if is_new and (job := self._schedule.find(run.job)) and job.warn_after:
                self._slow_at[run.run_id] = run.started_at + job.warn_after
            if run.trigger == "force":  # No tick expects it, so none would notice its death.
                self._names.add(run.job)
        self._news.set()

    def finished(self, run: Run) -> None:
        self._listener.finished(run)
        with self._turn:
            self._running.pop(run.run_id, None)
            self._slow_at.pop(run.run_id, None)
            if not run.is_skip or run.outcome == Outcome.BACKEND_ERROR:
                self._ended.append(run.copy())
            if run.outcome in FAILURES or run.outcome == Outcome.MISSED:
                self._names.add(run.job)
        self._news.set()

    def output_reader(self, run: Run) -> Callable[[str, bytes], None] | None:
        return self._listener.output_reader(run)

    def background_started(self) -> None:
        self._listener.background_started()

    def warn(self, job: str | None, message: str, status: int = 0) -> None:
        self._listener.warn(job, message, status)

    def close(self) -> None:
        """Waits until what has happened so far has been told, or has been tried."""
        self._closing.set()
        self._news.set()
        self._thread.join()
        self._backend.close()

    def _serve(self) -> None:
        last_round = False
        while not last_round:
            with self._turn:
                wait = min(self._slow_at.values(), default=math.inf) - time.time()
            self._news.wait(max(0, min(wait, threading.TIMEOUT_MAX)))
            # The tick's own jobs start first.
            self._closing.wait(_GATHER)
            self._news.clear()
            last_round = self._closing.is_set()
            try:
                self._check()
            except Exception as error:  # Whatever it was, the later alerts depend on this thread.
                self.warn(None, f"cannot check for alerts: {error!r}")

    def _check(self) -> None:
        with self._turn:
            schedule, is_tick, names, ended = self._schedule, self._is_tick, self._names, self._ended
            self._is_tick, self._names, self._ended = False, set(), []
            for run_id in [run_id for run_id, at in self._slow_at.items() if at <= time.time()]:
                del self._slow_at[run_id]
                names.add(self._running[run_id].job)
            own_runs = [*self._running.values(), *ended]
        if not schedule.alerts or not (is_tick or names or ended):
            return
        if is_tick or names:
            with changing_checks(schedule) as checks:
                checks.follow(schedule)
                # First, so that the next tick takes over if this process dies or the backend is down.
                checks.times |= dict.fromkeys(names, 0)
                if is_tick:
                    names |= {*checks.due(self._clock.now(), self._only), *problems_by_job(schedule)}
        Check(self._backend, schedule, self._clock, lambda text: self.warn(None, text)).perform(
            names, own_runs
        )
