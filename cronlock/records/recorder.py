"""Writes history in the background, on a connection of its own, so that no job ever waits for it."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cronlock.backend.client import Backend
from cronlock.backend.keys import encode
from cronlock.errors import CronlockError
from cronlock.records.history import RUNS, SKIPS, heartbeat_key
from cronlock.records.journal import LONGEST_AGE, Journal
from cronlock.records.run import Outcome, Run

# A job that ends within this time is written once, not twice.
_GATHER = 0.1
_RETRY_AFTER = 1.0
_MOST_UNWRITTEN = 50_000
_CHORES_EVERY = 55


class Recorder:
    """`chores` is other writing that can wait. It is done about once a minute, while there are runs."""

    def __init__(self, backend: Backend, lease: float, chores: Callable[[Backend], None]) -> None:
        self._backend = backend
        self._lease = lease
        self._chores = chores
        self._chores_due = 0.0
        self._unwritten: dict[str, Run] = {}
        self._heartbeats_due: dict[str, float] = {}
        self._turn = threading.Lock()
        self._news = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def record(self, run: Run) -> None:
        with self._turn:
            if len(self._unwritten) < _MOST_UNWRITTEN:
                self._unwritten[run.run_id] = run.copy()
            if run.outcome == Outcome.RUNNING:
                self._heartbeats_due.setdefault(run.run_id, 0)
            else:
                self._heartbeats_due.pop(run.run_id, None)
        self._news.set()

    def close(self, wait: bool) -> None:
        self._closing.set()
        self._news.set()
        if wait:
            self._thread.join()

    def _serve(self) -> None:
        last_round = False
        while not last_round:
            self._news.wait(_RETRY_AFTER if self._unwritten else self._lease / 8)
            last_round = self._closing.wait(_GATHER)
            self._news.clear()
            with suppress(CronlockError):
                self._write_round()
            if self._closing.is_set():
                self._news.set()
        self._backend.close()

    def _write_round(self) -> None:
        with self._turn:
            runs = list(self._unwritten.values())
        # Heartbeats first: a running entry without one reads as dead.
        self._beat()
        by_key: dict[str, list[Run]] = {}
        for run in runs:
            by_key.setdefault(self._backend.key(SKIPS if run.is_skip else RUNS, run.job), []).append(run)
        self._backend.update_each({key: partial(_with_runs, by_key[key]) for key in by_key}, LONGEST_AGE)
        with self._turn:
            for run in runs:
                if self._unwritten.get(run.run_id) is run:
                    del self._unwritten[run.run_id]
        if runs and time.monotonic() >= self._chores_due:
            self._chores_due = time.monotonic() + _CHORES_EVERY
            self._chores(self._backend)

    def _beat(self) -> None:
        now = time.monotonic()
        with self._turn:
            due = [run_id for run_id, due_at in self._heartbeats_due.items() if due_at <= now]
        for run_id in due:
            self._backend.put(heartbeat_key(self._backend, run_id), encode({}), self._lease)
            with self._turn:
                if run_id in self._heartbeats_due:
                    self._heartbeats_due[run_id] = now + self._lease / 4


def _with_runs(runs: list[Run], old: str | None) -> str:
    return Journal(old).with_runs(runs)
