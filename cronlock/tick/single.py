"""A single tick, as `run` does it."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from cronlock.errors import CronlockError
from cronlock.idle import read_if_present
from cronlock.machine import server_name
from cronlock.processes.shutdown import Shutdown
from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate
from cronlock.slots.decide.reasons import filtered
from cronlock.slots.decisions import new_run, write_hold_into
from cronlock.slots.local import Local
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.tick.listener import Listener, Process, WaitsLast
from cronlock.tick.plan import Clock, Plan, is_for_supervisor
from cronlock.tick.runner import Runner
from cronlock.tracking.memory import ServerMemory

if TYPE_CHECKING:
    from cronlock.tick.supervisor import Supervisor


def run_tick(
    schedule: Schedule,
    plan: Plan,
    clock: Clock,
    listener: Listener,
    stdout: int,
    memory: ServerMemory,
    wait: bool,
) -> None:
    """Without `wait`, the background jobs go to a supervisor."""
    listener = WaitsLast(listener)
    supervisor = None
    if not wait and _needs_supervisor(schedule, plan):
        # Before anything has connected: on macOS, a driver that was used before a fork can crash after it.
        memory.save()
        supervisor = _fork_supervisor(schedule, plan, clock, listener)
        plan = plan.without_background()
    shutdown = Shutdown()

    def hand_over(jobs: list[Job]) -> list[Job]:
        jobs = _unless_outdated(schedule, jobs)
        return supervisor.take_over(jobs) if supervisor else jobs

    runner = Runner(schedule, Process(clock, listener, shutdown, stdout, memory), hand_over)
    if supervisor:
        # So that both processes wait for a dead backend at the same time.
        with suppress(CronlockError):
            runner.connections.try_backend()
        supervisor.wait_until_started(shutdown)
    runner.start(plan)
    runner.finish()
    if supervisor:
        supervisor.wait_for_reports(shutdown)
    listener.close()


def rehearse_tick(schedule: Schedule, candidates: list[Candidate], tick: int, listener: Listener) -> None:
    """For --dry-run. It applies only the filters that need neither the backend nor a command."""
    snapshot = Snapshot(schedule, Moment(now=tick, tick=tick, real_time=tick))
    local = Local(tick, server_name())
    for candidate in candidates:
        run = new_run(candidate)
        run.outcome = Outcome.DUE
        if hold := filtered(candidate, snapshot, local):
            write_hold_into(run, hold)
        listener.finished(run)


def _needs_supervisor(schedule: Schedule, plan: Plan) -> bool:
    # It cannot be forked later, so it must also be there for a background job that may be woken.
    if plan.is_tick and any(map(is_for_supervisor, schedule.jobs)):
        return True
    return not plan.only_background().is_empty


def _fork_supervisor(schedule: Schedule, plan: Plan, clock: Clock, listener: Listener) -> "Supervisor":
    from cronlock.tick.supervisor import Supervisor

    hears_requests = plan.is_tick and schedule.takes_requests
    hand_over = partial(_unless_outdated, schedule)
    return Supervisor(schedule, plan.only_background(), clock, listener, hand_over, hears_requests)


def _unless_outdated(schedule: Schedule, jobs: list[Job]) -> list[Job]:
    """A long job may end after a deploy. What follows it is then left to a tick with the new file."""
    with suppress(OSError):
        if jobs and any(read_if_present(path) != data for path, data in schedule.sources.items()):
            return []
    return jobs
