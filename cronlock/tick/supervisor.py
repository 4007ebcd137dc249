"""The detached process that runs a tick's background jobs, and its reports to `run`."""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from cronlock.errors import FAILED, CronlockError
from cronlock.processes.detach import detach
from cronlock.processes.log import append_to_log, log_path
from cronlock.processes.shutdown import Shutdown
from cronlock.records.late_news import keep_late_news
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.stores import open_store
from cronlock.text import duration, iso, printable
from cronlock.threads import in_thread
from cronlock.tick.listener import Listener, Process
from cronlock.tick.plan import Clock, Plan, is_for_supervisor
from cronlock.tick.runner import Runner
from cronlock.tick.wake import HandOver


class Supervisor:
    """As `run` sees it. Make it before any thread."""

    def __init__(
        self,
        schedule: Schedule,
        plan: Plan,
        clock: Clock,
        listener: Listener,
        hand_over: HandOver,
        hears_requests: bool,
    ) -> None:
        def supervise(reports: int) -> None:
            os.close(orders_out)
            reporter = _Reporter(reports, schedule)
            runner = Runner(schedule, Process(clock, reporter, Shutdown(), None), hand_over)
            _supervise(runner, plan, orders_in, reporter, hears_requests)

        with suppress(CronlockError):
            open_store(schedule.backend)  # Imports the driver once, for both processes.
        orders_in, orders_out = os.pipe()
        reports = detach(supervise)
        os.close(orders_in)
        self._orders = open(orders_out, "w")  # noqa: SIM115
        self._listener = listener
        self._patience = 2 * (schedule.backend_timeout + 1)
        self._started = threading.Event()
        self._done = threading.Event()
        self._lock = threading.Lock()
        in_thread(partial(self._relay, reports))

    def take_over(self, jobs: list[Job]) -> list[Job]:
        """Has it check the background jobs among these, and returns the others."""
        if names := [job.name for job in jobs if is_for_supervisor(job)]:
            with self._lock, suppress(OSError):
                print(json.dumps(names), file=self._orders, flush=True)
        return [job for job in jobs if not is_for_supervisor(job)]

    def wait_until_started(self, shutdown: Shutdown) -> None:
        deadline = time.monotonic() + self._patience
        _wait(self._started, lambda: bool(shutdown.signal) or time.monotonic() > deadline)

    def wait_for_reports(self, shutdown: Shutdown) -> None:
        with suppress(OSError):
            self._orders.close()
        _wait(self._done, lambda: bool(shutdown.signal))

    def _relay(self, pipe: int) -> None:
        with open(pipe, "rb") as reports:
            for line in reports:
                if not line.endswith(b"\n"):
                    continue  # The supervisor died as it wrote this.
                match json.loads(line):
                    case {"run": fields} if run := Run.from_stored(fields):
                        self._listener.finished(run)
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


def _supervise(runner: Runner, plan: Plan, orders: int, reporter: "_Reporter", hears_requests: bool) -> None:
    _report_delayed_jobs(runner, plan, reporter)
    runner.start(plan)
    if hears_requests:
        runner.hear_requests(lambda job: is_for_supervisor(job) and plan.includes(job.id))
    # Each line has the names of background jobs that something in `run` has woken.
    with open(orders) as lines:
        for line in lines:
            runner.waker.wake(json.loads(line))
    runner.agenda.wait_for_reports()
    runner.connections.memory.save()
    reporter.close()
    runner.finish()


def _report_delayed_jobs(runner: Runner, plan: Plan, reporter: "_Reporter") -> None:
    """After their jitter, `run` has left, and nobody would hear of them or of a dead backend."""
    delayed = [each for each in plan.candidates if each.delay and not each.job.timing.under_a_minute]
    for candidate in delayed:
        reason = f"it goes for its locks after a jitter of {duration(candidate.delay)}"
        reporter.started(Run(candidate.job.name, candidate.slot, reason=reason))
    if any(candidate.job.needs_backend for candidate in delayed):
        try:
            runner.connections.try_backend()
        except CronlockError as error:
            reporter.warn(None, str(error), error.status)


def _wait(event: threading.Event, give_up: Callable[[], bool]) -> None:
    while not event.wait(0.1) and not give_up():
        pass


class _Reporter(Listener):
    """Tells `run` the first news of each slot. Later trouble goes to the job's log, and to the next tick."""

    def __init__(self, pipe: int, schedule: Schedule) -> None:
        self._schedule = schedule
        self._pipe = open(pipe, "wb")  # noqa: SIM115
        self._reported: set[tuple[str, int]] = set()
        self._lock = threading.RLock()

    def started(self, run: Run) -> None:
        self._report(replace(run, outcome=Outcome.STARTED))

    def background_started(self) -> None:
        self._send("started")

    def finished(self, run: Run) -> None:
        is_trouble = run.outcome in {*FAILURES, Outcome.BACKEND_ERROR, Outcome.SKIPPED_LATE, Outcome.MISSED}
        if is_trouble:
            _log(run.job, run.in_words())
        if not self._report(run) and is_trouble:
            self._leave_to_next_tick(run.job, f"{run.in_words()} (in the background, for {iso(run.slot)})")

    def warn(self, job: str | None, message: str, status: int = 0) -> None:
        if job:
            _log(job, message)
        if not self._send({"warning": [job, message, status]}):
            self._leave_to_next_tick(job, message)

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._send("done")
            self._pipe.close()

    def _report(self, run: Run) -> bool:
        """Returns whether `run` has been told."""
        with self._lock:
            if self._pipe.closed or (run.job, run.slot) in self._reported:
                return False
            if run.outcome != Outcome.WAITING:
                self._reported.add((run.job, run.slot))
            return self._send({"run": run.stored()})

    def _send(self, report: Any) -> bool:
        with self._lock, suppress(OSError, ValueError):  # `run` has left, or has heard all it needs.
            self._pipe.write(json.dumps(report).encode() + b"\n")
            self._pipe.flush()
            return True
        return False

    def _leave_to_next_tick(self, job: str | None, message: str) -> None:
        if not self._schedule.alerts:
            keep_late_news(self._schedule, f"{job}: {message}" if job else message)


def _log(job: str, message: str) -> None:
    with suppress(OSError):
        append_to_log(log_path(job), f"{iso(time.time())} cronlock: {printable(message)}\n".encode())
