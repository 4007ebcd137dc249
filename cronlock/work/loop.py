"""Ticks without cron."""

import time
from collections.abc import Callable

from cronlock.alerts.watcher import Watcher
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.settings import Schedule
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Clock, tick_of
from cronlock.tick.runner import Runner
from cronlock.tick.slot import Surroundings
from cronlock.work.due_times import DueTimes
from cronlock.work.reloader import Reloader


def work(schedule: Schedule, reload: Callable[[], Schedule], listener: Listener, stdout: int) -> None:
    """Until a signal comes."""
    shutdown = Shutdown()
    due_times = DueTimes(time.time(), lambda message: listener.warn(None, message))
    reloader = Reloader(schedule, reload, listener)
    # Even without alerts, since a reload may bring some. Until then it contacts nothing.
    watcher, watched_minute = Watcher(schedule, Clock(), listener), 0
    runner = Runner(schedule, Surroundings(Clock(), watcher, shutdown, stdout))
    decider, has_changed = runner.decider, True
    while not shutdown.signal:
        time.sleep(min(1, max(0, due_times.next_second - time.time())))
        if reloader.schedule is not schedule:
            # Running jobs end under the schedule with which they started.
            schedule, has_changed = reloader.schedule, True
            decider.follow(schedule, reloader.needs_restart)
        plan = due_times.plan(schedule.jobs, now := time.time())
        plan = plan._replace(kept=[job for job in plan.kept if decider.next_look.get(job.name, 0) <= now])
        if has_changed:
            runner.connections.announce(schedule, [due.job for due in plan.dues], decider.needs_restart)
        if not shutdown.signal and (has_changed or not plan.is_empty):
            runner.start(plan)
        if has_changed or watched_minute != tick_of(now):
            watcher.tick(schedule)
        has_changed, watched_minute = False, tick_of(now)
    runner.finish()
    watcher.close()
