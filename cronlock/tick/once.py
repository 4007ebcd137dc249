"""One tick, as `run` does it."""

from contextlib import suppress
from functools import partial

from cronlock.accounts.seen_here import SeenHere
from cronlock.errors import CronlockError
from cronlock.idle import read_if_present
from cronlock.machine import server_name
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.reading import Reading
from cronlock.slots.reasons import Decision, filtered
from cronlock.slots.rules import Due
from cronlock.tick.listener import Listener, Process, WaitsLast
from cronlock.tick.plan import Clock, Plan, is_for_supervisor
from cronlock.tick.runner import Runner


def run_tick(
    schedule: Schedule, plan: Plan, clock: Clock, listener: Listener, stdout: int, seen: SeenHere, wait: bool
) -> None:
    listener, supervisor = WaitsLast(listener), None
    while_current = partial(_unless_outdated, schedule)
    own, background = plan.split()
    hears_requests = plan.is_tick and schedule.takes_requests
    may_be_woken = plan.is_tick and any(map(is_for_supervisor, schedule.jobs))
    if not wait and (may_be_woken or not background.is_empty):
        from cronlock.tick.supervisor import Supervisor

        # Before anything has connected: on macOS, a driver that was used before a fork can crash after it.
        seen.save()
        supervisor, plan = (
            Supervisor(schedule, background, clock, listener, while_current, hears_requests),
            own,
        )
    shutdown = Shutdown()

    def hand_over(jobs: list[Job]) -> list[Job]:
        return supervisor.take_over(while_current(jobs)) if supervisor else while_current(jobs)

    runner = Runner(schedule, Process(clock, listener, shutdown, stdout, seen), hand_over)
    if supervisor:
        # So that both processes wait for a dead backend at the same time.
        with suppress(CronlockError):
            runner.connections.backend.read(runner.connections.backend.key("pauses"))
        supervisor.wait_until_started(shutdown)
    runner.start(plan)
    runner.finish()
    if supervisor:
        supervisor.wait_for_reports(shutdown)
    listener.close()


def rehearse_tick(schedule: Schedule, dues: list[Due], tick: int, listener: Listener) -> None:
    """Only the filters that need neither the backend nor a command."""
    reading = Reading(schedule, tick, tick, tick, 0, server=server_name())
    for due in dues:
        listener.finished((filtered(due, reading) or Decision(due)).as_run())


def _unless_outdated(schedule: Schedule, jobs: list[Job]) -> list[Job]:
    """A long job may end after a deploy. What follows it is then left to a tick with the new file."""
    with suppress(OSError):
        if jobs and any(read_if_present(path) != data for path, data in schedule.sources.items()):
            return []
    return jobs
