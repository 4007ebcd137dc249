"""Imports are most of what a tick with one job due costs. This lists what it may import."""

import sys

from tests.site import BOTH_LOCKS, job
from tests.tick.test_idle import imported, imports_of_a_tick

# Each with whatever it imports itself. Add one only if every due tick needs it.
LIBRARIES = """array, bisect, click, copy, dataclasses, difflib, fcntl, fnmatch, gc, graphlib, hashlib,
heapq, hiredis, json, locale, pwd, queue, resource, shlex, signal, socket, subprocess, urllib.parse,
yaml, zlib"""
# The packages that a tick is made of, and the modules in them that only some schedules or commands need.
PACKAGES = {"backend", "calendar", "records", "processes", "schedule", "slots", "tick", "tracking"}
ONLY_WHEN_NEEDED = """
records.incidents records.outputs records.requests processes.hook_file processes.log_format
schedule.describe schedule.lint schedule.programs slots.request_rules tick.acquire.by_request
tick.due_requests tick.forced tick.supervisor"""
FROM_OTHER_PACKAGES = """__main__ errors idle machine migrations pids text threads cli cli.group cli.options
cli.overview cli.progress cli.streams cli.terminal notices notices.notify stores stores._base
stores._connected stores._redis_errors stores._redis_node stores._redis_url stores._url troubles
troubles.listed troubles.of_fleet troubles.to_tell"""


def test_a_tick_with_a_plain_job_due_on_redis_imports_only_what_is_listed(redis_fleet):
    redis_fleet.write(job(cron="* * * * *", **BOTH_LOCKS))
    names = imports_of_a_tick(redis_fleet) - {"cronlock"}
    assert len(redis_fleet.runs()) == 1

    own = {name.removeprefix("cronlock.") for name in names if name.startswith("cronlock.")}
    assert not own & set(ONLY_WHEN_NEEDED.split())
    assert {name for name in own if name.partition(".")[0] not in PACKAGES} <= set(
        FROM_OTHER_PACKAGES.split()
    )
    code = f"import {' '.join(LIBRARIES.split())}"
    listed = imported(redis_fleet.cronlock(prefix=[sys.executable, "-X", "importtime", "-c", code]).err)
    assert {name for name in names if not name.startswith("cronlock.")} - listed == set()
