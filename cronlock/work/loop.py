"""Ticks without cron."""

import threading
import time
from collections.abc import Callable

from cronlock.running.shutdown import Shutdown
from cronlock.schedule.settings import Schedule
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Clock
from cronlock.tick.runner import Runner
from cronlock.tick.services import Services
from cronlock.work.due_times import Beats
from cronlock.work.reloader import Watcher


def work(schedule: Schedule, reload: Callable[[], Schedule], listener: Listener, stdout: int) -> None:
    """Until a signal comes."""
    shutdown = Shutdown()
    beats = Beats(time.time(), lambda message: listener.warn(None, message))
    watcher = Watcher(schedule, reload, listener)
    runner = Runner(Services(schedule, Clock(), listener, shutdown, stdout))
    retiring: list[threading.Thread] = []
    while not shutdown.signal:
        time.sleep(min(1, max(0, beats.next_second - time.time())))
        if watcher.schedule is not schedule:
            # Running jobs end under the schedule, and the backend, with which they started.
            retiring = [*filter(threading.Thread.is_alive, retiring), threading.Thread(target=runner.finish)]
            retiring[-1].start()
            schedule = watcher.schedule
            runner = Runner(Services(schedule, Clock(), listener, shutdown, stdout))
        if not shutdown.signal and not (plan := beats.plan(schedule.jobs, time.time())).is_empty:
            runner.start(plan)
    runner.finish()
    for thread in retiring:
        thread.join()
