"""Every command and every page, on a small fleet and on one that is a hundred times as large."""

import time
from random import Random

from benchmarks.against_laravel.fleet import Fleet, marking
from benchmarks.against_laravel.rows import row
from benchmarks.against_laravel.views import serving
from cronlock.slots.timetable import tick_of
from cronlock.text import iso

_SMALL, _LARGE = 100, 10_000
_OUTAGE = 2 * 24 * 60
_PAGES = ["/", "/jobs/job-0", "/timeline", "/metrics", "/healthz"]
# In this order, each finds something to do.
_COMMANDS = [
    "check",
    "list",
    "status",
    "status --all",
    "why job-0",
    "history",
    "history --failed",
    "history job-0",
    "logs job-0",
    "timeline",
    "metrics",
    "pause job-0",
    "resume job-0",
    "retry job-1",
    "start job-0",
    "mark-done job-2 --from {yesterday}",
    "backfill job-3 --from {yesterday} --yes",
    "test-lock",
]


def _jobs(count, start):
    """The first is due each minute. The others are daily, and none is due near `start`, days later or not."""
    random = Random(count)
    jobs = [marking(0, on_request=True)]
    for number in range(1, count):
        due_at = time.gmtime(start + 60 * random.randrange(30, 23 * 60))
        jobs.append(marking(number, cron=time.strftime("%M %H * * *", due_at), on_request=number < 3))
    return jobs


def _costs(sides, count):
    """Yields what was timed, its seconds, and its peak memory."""
    start = tick_of(time.time()) - 60 * (_OUTAGE + 3)
    # Its alerts go elsewhere than those of `ALERTS`, because after the outage it must have some.
    fleet = Fleet(sides, _jobs(count, start), start=start, alerts=[{"command": "cat >> told"}])
    ticks = {
        "The very first tick": 0,
        "A tick with one job due": 1,
        "The first tick after an outage of two days": _OUTAGE,
        "The tick after that": _OUTAGE + 1,
    }
    for title, minute in ticks.items():
        cost = fleet.tick_that_runs(1, minute)
        yield title, cost.seconds, cost.peak_mib
    for words in _COMMANDS:
        arguments = words.format(yesterday=iso(fleet.slot(_OUTAGE // 2))).split()
        done = fleet.command(_OUTAGE + 2, *arguments).measured()
        yield f"`{words.partition(' --from')[0]}`", done.seconds, done.peak_mib
    for path in _PAGES:
        with serving(sides, fleet.command(_OUTAGE + 2, "serve"), path=path) as page:
            yield f"The page `{path}`", page.run().seconds, page.peak_mib


def everything(sides, rounds, large=_LARGE):
    for (title, *many), (_, *few) in zip(_costs(sides, large), list(_costs(sides, _SMALL)), strict=True):
        seconds, peaks = zip(many, few, strict=True)
        yield row(f"{title}, {large:,} jobs against {_SMALL}", seconds, "s", large // _SMALL, peaks=peaks)


CASES = {"everything": everything}
