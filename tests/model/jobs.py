"""Jobs as the model knows them: their slots and windows, worked out from the manual and not by cronlock."""

import json
from datetime import datetime
from fnmatch import fnmatch
from typing import NamedTuple

NOON = 1_800_014_400  # 2027-01-15 12:00 UTC
MINUTE, HOUR, DAY = 60, 3600, 86400
LEASE = 40
# A slot is missed this long after it was due, and one that waits for needs or a pool has this much more time.
GRACE = 2 * MINUTE
# A job or a slot that no server has offered for this long has left the schedule.
LEFT_AFTER = 10 * MINUTE

# Every server has its schedule at the same path, and yet each has its own: it is in its working folder.
PATH = "/proc/self/cwd/schedule.yaml"
# With --wait, background jobs run in threads, and no supervisor is forked.
TICK = ["run", "--wait", "-c", PATH]


class Need(NamedTuple):
    job: str
    all_slots: bool = False
    any_outcome: bool = False


class Job(NamedTuple):
    name: str
    # Both in minutes. The period divides an hour, or is some hours that divide twelve.
    period: int = 1
    offset: int = 0
    within: int = 0
    all_slots: bool = False
    reruns: int = 0
    needs: tuple[Need, ...] = ()
    pool: str | None = None
    # None, skip or wait
    overlap: str | None = None
    on_one_server: bool = True
    in_background: bool = False
    jitter: int = 0
    has_when: bool = False
    enabled: bool = True
    on_request: bool = False
    items: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    # What its command does.
    seconds: tuple[float, ...] = (0.01, 2, 8)
    fails: float = 0
    hook_fails: float = 0

    def has(self, slot):
        return self.enabled and (slot - NOON - self.offset * MINUTE) % (self.period * MINUTE) == 0

    def is_for(self, server):
        return not self.hosts or any(fnmatch(server, pattern) for pattern in self.hosts)

    def latest(self, instant):
        return int(instant - (instant - NOON - self.offset * MINUTE) % (self.period * MINUTE))

    def slots(self, first, last):
        step = self.period * MINUTE
        return range(self.latest(first - 1) + step, int(last) + 1, step)

    @property
    def has_lease(self):
        return bool(self.overlap or self.all_slots)

    def surely_owed_until(self, slot):
        """Provided that it had to wait, or has `catch_up`."""
        next_slot = slot + self.period * MINUTE
        return slot + self.within if self.all_slots else min(next_slot, slot + (self.within or DAY))

    def written(self):
        minutes = ",".join(map(str, range(self.offset % 60, 60, self.period)))
        hours = (
            ",".join(map(str, range(self.offset // 60, 24, self.period // 60))) if self.period > 60 else "*"
        )
        keys = {
            "catch_up": self.within
            and {"within": f"{self.within}s"} | ({"slots": "all"} if self.all_slots else {}),
            "rerun_if_died": self.reruns,
            "needs": [
                {"job": need.job}
                | ({"slots": "all"} if need.all_slots else {})
                | ({"outcome": "any"} if need.any_outcome else {})
                for need in self.needs
            ],
            "pool": self.pool,
            "without_overlapping": self.has_lease,
            "on_overlap": self.overlap == "wait" and "wait",
            "on_one_server": self.on_one_server,
            "run_in_background": self.in_background,
            "jitter": self.jitter and f"{self.jitter}s",
            "when": self.has_when and ["when"],
            "after": self.hook_fails and ["hook"],
            "on_request": self.on_request,
            "for_each": self.items,
            "hosts": self.hosts,
        }
        always = {"name": self.name, "cron": f"{minutes} {hours} * * *", "enabled": self.enabled}
        return always | {key: value for key, value in keys.items() if value}


class File:
    """One version of the schedule. `jobs` has each item of a `for_each` by itself."""

    def __init__(self, written, places=1, has_alerts=True):
        self.written, self.places, self.has_alerts = tuple(written), places, has_alerts
        self.jobs = {
            name: job._replace(name=name)
            for job in self.written
            for name in [f"{job.name}/{item}" for item in job.items] or [job.name]
        }
        # For each receiver, the jobs that it covers. The second one hears of no failure up the chain.
        self.receivers = {"everything": None} if has_alerts else {}
        if has_alerts and (dependants := [job.name for job in self.written if job.needs]):
            self.receivers["the last job"] = dependants[-1]
        if has_alerts and (items := [name for name in self.jobs if name != group_of(name)]):
            self.receivers["one item"] = f"{group_of(items[0])}/globex"

    def changed(self, name, **changes):
        jobs = (job._replace(**changes) if job.name == name else job for job in self.written)
        return File(jobs, self.places, self.has_alerts)

    def without(self, name):
        return File((job for job in self.written if job.name != name), self.places, self.has_alerts)

    def needed_by(self, name):
        return [job for job in self.jobs.values() if any(need.job == group_of(name) for need in job.needs)]

    def needs_of(self, job, slot):
        """Each job and slot that this slot waits for."""
        for need in job.needs:
            for other in (each for each in self.jobs.values() if group_of(each.name) == need.job):
                first = slot - job.period * MINUTE + 1
                for its_slot in (need.all_slots and other.slots(first, slot)) or [other.latest(slot)]:
                    yield need, other, its_slot

    def can_be_owed(self, job):
        waits = job.needs or job.pool or job.overlap == "wait"
        return bool(job.within or job.reruns or waits or self.needed_by(job.name))

    def text(self):
        alerts = [
            {"command": [name], "repeat": "1d"} | ({"jobs": [job]} if job else {})
            for name, job in self.receivers.items()
        ]
        settings = {"backend": "redis://127.0.0.1", "timezone": "UTC", "lease": f"{LEASE}s"}
        settings |= {"defaults": {"command": ["job"], "cwd": "/"}, "pools": {"db": self.places}}
        jobs = [job.written() for job in self.written]
        return json.dumps(settings | ({"alerts": alerts} if alerts else {}) | {"jobs": jobs})


def group_of(name):
    return name.partition("/")[0]


def instant_of(text):
    return text and int(datetime.fromisoformat(text).timestamp())


def clock(instant):
    minutes, seconds = divmod(instant - NOON + 12 * HOUR, MINUTE)
    return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}" + (f":{seconds:06.3f}" if seconds else "")
