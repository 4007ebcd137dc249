"""Ticks without cron."""

import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from cronlock.backend.client import Backend, Update
from cronlock.errors import CronlockError, Invalid
from cronlock.processes.shutdown import Shutdown
from cronlock.records.servers import leaving, signing_off
from cronlock.records.state_files import has_unsent_logs, undelivered_folder
from cronlock.schedule.settings import Schedule
from cronlock.slots.timetable import tick_of
from cronlock.tick.listener import Listener, Process
from cronlock.tick.plan import Clock, Plan, jobs_to_check
from cronlock.tick.runner import Runner
from cronlock.tracking.memory import ServerMemory
from cronlock.work.due_times import DueTimes
from cronlock.work.last_backend import last_used_another, note_in_use
from cronlock.work.reloader import Reloader

_LOOK_AGAIN_AFTER = 0.25


def work(schedule: Schedule, reload: Callable[[], Schedule], listener: Listener, stdout: int) -> None:
    """Until a signal comes. It ends with `Invalid` if the file names another backend or namespace."""
    shutdown = Shutdown()
    warn = partial(listener.warn, None)
    due_times = DueTimes(time.time(), warn, can_trust_claims=not last_used_another(schedule))
    note_in_use(schedule)
    reloader = Reloader(schedule, reload, listener)
    runner = Runner(schedule, Process(Clock(), listener, shutdown, stdout, stays=True))
    memory = runner.connections.memory
    followed = None
    while not shutdown.cause:
        time.sleep(min(1, max(0, due_times.next_second - time.time())))
        if reloader.moved:
            warn(f"the file names another {reloader.moved}, so nothing more is started")
            shutdown.begin(f"a file with another {reloader.moved}")
            break
        if reloader.may_be_moving():
            shutdown.wait(_LOOK_AGAIN_AFTER)
            continue
        schedule = reloader.schedule
        now = time.time()
        plan = due_times.plan(schedule.jobs, now)
        has_changed = schedule is not followed
        if has_changed:
            followed = schedule
            memory.follow(schedule, tick_of(now))
            runner.connections.follow(schedule, reloader.needs_restart)
        if plan.is_tick:
            plan = _for_new_minute(plan, schedule, memory, now)
        if shutdown.cause:
            break
        if has_changed:
            runner.start(plan._replace(is_tick=True))
        elif plan.is_tick or not plan.is_empty:
            runner.start(plan)
        if schedule.takes_requests and not plan.is_tick:
            runner.hear_requests()
    if runner.agenda.threads:
        _tell_fleet(runner.connections.backend, leaving)
    runner.finish()
    _tell_fleet(runner.connections.backend, signing_off)
    if reloader.moved:
        raise Invalid(
            f"`work` has ended, because its {reloader.moved} changed. Start it again to use the new one"
        )


def _for_new_minute(plan: Plan, schedule: Schedule, memory: ServerMemory, now: float) -> Plan:
    """With the jobs that must be checked, and with the housekeeping only if that may have work."""
    # Unlike `run`, it has its connection already, and so can afford to read the rechecks every minute.
    may_have_rechecks = schedule.alerts or schedule.takes_requests
    has_undelivered = os.path.exists(undelivered_folder(schedule)) or has_unsent_logs(schedule)
    has_loose_ends = has_undelivered or schedule.problems or memory.next_check() <= now
    is_tick = bool(plan.candidates or may_have_rechecks or has_loose_ends)
    return plan._replace(jobs=jobs_to_check(schedule, memory, now), is_tick=is_tick)


def _tell_fleet(backend: Backend, news: Callable[[Backend], Update]) -> None:
    if not backend.outage:
        with suppress(CronlockError), closing(backend.another()) as last:
            last.update(news(last))
