"""Ticks without cron."""

import os
import time
from collections.abc import Callable
from contextlib import closing, suppress

from cronlock.errors import CronlockError
from cronlock.records.servers import signing_off
from cronlock.records.state_files import undelivered_folder
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.settings import Schedule
from cronlock.tick.listener import Listener, Process
from cronlock.tick.plan import Clock, jobs_to_look_at
from cronlock.tick.runner import Runner
from cronlock.work.due_times import DueTimes
from cronlock.work.reloader import Reloader


def work(schedule: Schedule, reload: Callable[[], Schedule], listener: Listener, stdout: int) -> None:
    """Until a signal comes."""
    shutdown = Shutdown()
    due_times = DueTimes(time.time(), lambda message: listener.warn(None, message))
    reloader = Reloader(schedule, reload, listener)
    runner, followed = Runner(schedule, Process(Clock(), listener, shutdown, stdout, stays=True)), None
    seen = runner.connections.seen
    while not shutdown.signal:
        time.sleep(min(1, max(0, due_times.next_second - time.time())))
        plan = due_times.plan((schedule := reloader.schedule).jobs, now := time.time())
        if has_changed := schedule is not followed:
            seen.follow(followed := schedule)
            runner.connections.follow(schedule, reloader.needs_restart)
        if plan.is_tick:
            # Unlike `run`, it has its connection already, and so can afford to read the calls every minute.
            is_called_or_behind = (
                schedule.alerts or schedule.takes_requests or os.path.exists(undelivered_folder(schedule))
            )
            has_loose_ends = seen.next_look() <= now or schedule.problems or is_called_or_behind
            plan = plan._replace(
                jobs=jobs_to_look_at(schedule, seen, now), is_tick=bool(plan.dues or has_loose_ends)
            )
        if not shutdown.signal and (has_changed or plan.is_tick or not plan.is_empty):
            runner.start(plan._replace(is_tick=plan.is_tick or has_changed))
        if not shutdown.signal and schedule.takes_requests and not plan.is_tick:
            runner.hear_requests()
    runner.finish()
    if not (backend := runner.connections.backend).outage:
        with suppress(CronlockError), closing(backend.another()) as last:
            last.update(signing_off(last))
