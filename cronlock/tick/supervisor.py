"""The detached process that runs a tick's background jobs, and its reports to `run`."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cronlock.errors import FAILED, CronlockError
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.running.detach import detach
from cronlock.running.output import append_to_log, log_path
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.settings import Schedule
from cronlock.stores import open_store
from cronlock.text import duration, iso, printable
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Clock, Due, Plan
from cronlock.tick.runner import BACKGROUND_HEAD_START, Runner
from cronlock.tick.services import Services


class Supervisor:
    """As `run` sees it. Make it before any thread."""

    def __init__(self, schedule: Schedule, plan: Plan, clock: Clock, listener: Listener) -> None:
        def supervise(pipe: int) -> None:
            services = Services(schedule, clock, _Reporter(pipe), Shutdown())
            # After the jitter, `run` has left and nobody would hear of it.
            needs_it_later = any(due.delay and due.job.needs_backend for due in plan.dues)
            if needs_it_later and (error := services.reach_backend()):
                services.listener.warn(None, str(error), error.status)
            runner = Runner(services)
            runner.start(plan)
            runner.finish()

        with suppress(CronlockError):
            open_store(schedule.backend)  # Imports the driver once, for both processes.
        self._listener = listener
        self._started, self._done = threading.Event(), threading.Event()
        threading.Thread(target=self._relay, args=[detach(supervise)], daemon=True).start()

    def wait_until_started(self, shutdown: Shutdown) -> None:
        deadline = time.monotonic() + 2 * BACKGROUND_HEAD_START
        _wait(self._started, lambda: bool(shutdown.signal) or time.monotonic() > deadline)

    def wait_for_reports(self, shutdown: Shutdown) -> None:
        _wait(self._done, lambda: bool(shutdown.signal))

    def _relay(self, pipe: int) -> None:
        with open(pipe, "rb") as reports:
            for line in reports:
                match json.loads(line) if line.endswith(b"\n") else None:
                    case {"run": fields}:
                        self._listener.finished(Run.from_stored(fields))
                    case {"warning": [job, message, status]}:
                        self._listener.warn(job, message, status)
                    case "started":
                        self._started.set()
                    case "done":
                        break
            else:
                self._listener.warn(
                    None, "the supervisor ended before every background job had started", FAILED
                )
        self._started.set()
        self._done.set()


def _wait(event: threading.Event, give_up: Callable[[], bool]) -> None:
    while not event.wait(0.1) and not give_up():
        pass


class _Reporter(Listener):
    """Tells `run` the first news of each slot. Later trouble can only go to the job's log."""

    def __init__(self, pipe: int) -> None:
        self._pipe = open(pipe, "wb")  # noqa: SIM115
        self._unreported: set[tuple[str, int]] = set()
        self._turn = threading.RLock()

    def planned(self, dues: list[Due]) -> None:
        self._unreported = {(due.job.name, due.slot) for due in dues}
        for due in dues:
            if due.delay and not due.job.timing.under_a_minute:
                reason = f"it goes for its locks after a jitter of {duration(due.delay)}"
                self._report(Run(due.job.name, due.slot, Outcome.STARTED, reason=reason))
        if not dues:
            self._close()

    def started(self, run: Run) -> None:
        self._report(replace(run, outcome=Outcome.STARTED))

    def background_started(self) -> None:
        self._send("started")

    def finished(self, run: Run) -> None:
        if run.outcome in {*FAILURES, Outcome.BACKEND_ERROR, Outcome.SKIPPED_LATE}:
            _log(run.job, run.in_words())
        self._report(run)

    def warn(self, job: str | None, message: str, status: int = 0) -> None:
        if job:
            _log(job, message)
        self._send({"warning": [job, message, status]})

    def _report(self, run: Run) -> None:
        with self._turn:
            if (run.job, run.slot) in self._unreported:
                self._unreported.remove((run.job, run.slot))
                self._send({"run": run.stored()})
                if not self._unreported:
                    self._close()

    def _send(self, report: Any) -> None:
        with self._turn, suppress(OSError, ValueError):  # `run` has left, or has heard all it needs.
            self._pipe.write(json.dumps(report).encode() + b"\n")
            self._pipe.flush()

    def _close(self) -> None:
        with self._turn, suppress(OSError):
            self._send("done")
            self._pipe.close()


def _log(job: str, message: str) -> None:
    with suppress(OSError):
        append_to_log(log_path(job), f"{iso(time.time())} cronlock: {printable(message)}\n".encode())
