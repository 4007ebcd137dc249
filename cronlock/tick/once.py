"""One tick, as `run` does it."""

import math
import os
from contextlib import nullcontext, suppress
from functools import partial

from cronlock.backend.client import Backend
from cronlock.errors import CronlockError
from cronlock.idle import read_if_present
from cronlock.machine import server_name
from cronlock.records.seen_here import SeenHere
from cronlock.records.state_files import undelivered_folder
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.facts import FactFinder, Facts
from cronlock.tick.listener import Listener, WaitsLast
from cronlock.tick.owed import next_look
from cronlock.tick.plan import Clock, Plan
from cronlock.tick.reasons import filtered
from cronlock.tick.runner import Runner
from cronlock.tick.slot import Surroundings
from cronlock.tick.supervisor import Supervisor, Watching


def run_tick(
    schedule: Schedule,
    plan: Plan,
    clock: Clock,
    listener: Listener,
    stdout: int,
    wait: bool,
    watching: Watching = nullcontext,
    watching_background: Watching = nullcontext,
) -> None:
    listener, supervisor = WaitsLast(listener), None
    while_current = partial(_unless_outdated, schedule)
    if not wait and not (background := plan.only(background=True)).is_empty:
        supervisor = Supervisor(schedule, background, clock, listener, while_current, watching_background)
        plan = plan.only(background=False)
    shutdown = Shutdown()

    def hand_over(jobs: list[Job]) -> list[Job]:
        return supervisor.take_over(while_current(jobs)) if supervisor else while_current(jobs)

    with watching(listener) as heard_by:
        if not plan.is_empty or not supervisor:
            runner = Runner(schedule, Surroundings(clock, heard_by, shutdown, stdout), hand_over)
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


def when_to_look_next(schedule: Schedule, plan: Plan, clock: Clock, listener: Listener) -> float | None:
    """For a tick with nothing due. None after an error. It leaves no thread behind, so a fork may follow."""
    now = clock.now()
    if os.path.exists(undelivered_folder(schedule)):
        return now
    backend, seen = (
        Backend(schedule.backend, schedule.namespace, schedule.backend_timeout),
        SeenHere(schedule),
    )
    finder = FactFinder(backend, seen)
    try:
        finder.retire(schedule)
        facts = finder.look(schedule, [], plan.kept, plan.start, now)
        seen.saw_backend(is_up=True)
    except CronlockError as error:
        if plan.kept:
            seen.saw_backend(is_up=False)
            listener.warn(None, f"cannot look for slots to catch up: {error}", error.status)
        return None
    finally:
        seen.save()
    backend.close(wait=True)
    for run in facts.missed_to_report(schedule):
        listener.finished(run)
    return min((next_look(job, facts.records[job.name], now) for job in plan.kept), default=math.inf)


def rehearse_tick(schedule: Schedule, plan: Plan, listener: Listener) -> None:
    """Only the filters that need neither the backend nor a command."""
    situation = Situation(schedule, Facts(), plan.start, server_name())
    for due in plan.dues:
        listener.finished((filtered(due, situation) or Decision(due)).as_run())


def _unless_outdated(schedule: Schedule, jobs: list[Job]) -> list[Job]:
    """A long job may end after a deploy. What follows it is then left to a tick with the new file."""
    with suppress(OSError):
        if jobs and any(read_if_present(path) != data for path, data in schedule.sources.items()):
            return []
    return jobs
