"""The jobs that both sides get. Each has a command of its own, because Laravel's locks go by the command."""

from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice
from random import Random

from cronsim import CronSim

# Laravel knows only the real clock, so idle jobs must be idle for as long as a case can take.
_IDLE_FOR = timedelta(minutes=12)
_PATTERNS = [
    "{minute} * * * *",
    "{early},{late} * * * *",
    "{minute} */{step} * * *",
    "{minute} {hour} * * *",
    "{minute} {hour} * * *",
    "{minute} 8-18 * * 1-5",
    "*/15 {hour} * * *",
    "{minute} {hour} * * {weekday}",
    "{minute} {hour} {day} * *",
    "0 {hour} 1 1,4,7,10 *",
]


def job(number, cron="* * * * *", background=False):
    return {
        "name": f"job-{number}",
        "command": f"true {number}",
        "cron": cron,
        "on_one_server": True,
        "without_overlapping": True,
        "run_in_background": background,
    }


def due_jobs(count, background=False):
    return [job(number, background=background) for number in range(count)]


def idle_jobs(count, first=0):
    since = datetime.now(UTC) - timedelta(minutes=1)
    is_idle = cache(lambda cron: next(CronSim(cron, since)) > since + _IDLE_FOR)
    return [
        job(number, cron) for number, cron in enumerate(islice(filter(is_idle, _expressions()), count), first)
    ]


def _expressions():
    random = Random(0)
    while True:
        minute = random.randrange(60)
        yield random.choice(_PATTERNS).format(
            minute=minute,
            early=minute % 30,
            late=minute % 30 + 30,
            step=random.choice([2, 3, 4, 6, 12]),
            hour=random.randrange(24),
            weekday=random.randrange(7),
            day=random.randint(1, 28),
        )
