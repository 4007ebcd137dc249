"""The soak's two schedules. A job's name begins with its lane: its schedule, and where it runs."""

from datetime import UTC, datetime

from benchmarks.soak.evidence import DAY, lane_of
from benchmarks.soak.record import END_MARK, OVERLAP_MARK, START_MARK, STOP_MARK

SCHEDULES = ["brief", "long"]
OWED_TAG = "owed"
POOLS = {
    "fleet": {"size": 2},
    "each": {"size": 1, "scope": "server"},
    "single": {"size": 1},
    "other": {"size": 1},
}
RERUN = {"rerun_if_died": 20}


def every_slot(within=DAY):
    return {"catch_up": {"within": f"{within}s", "slots": "all"}, "without_overlapping": True}


# These promise to run every slot, whatever happens. Here are the keys in which they differ.
_NEVER_LOST = {
    "brief-foreground-alone": {},
    "brief-background-alone": {},
    "long-foreground-alone": {},
    "long-background-alone": {},
    # A chain with a fan-in, whose steps have to cross servers.
    "brief-foreground-orders": {"hosts": ["web1"]},
    "brief-background-stock": {"hosts": ["web2"], "pool": "fleet"},
    "brief-background-load": {
        "needs": ["brief-foreground-orders", "brief-background-stock"],
        "pool": "fleet",
    },
    "brief-foreground-report": {"needs": ["brief-background-load"], "hosts": ["web1"]},
    # Two whose steps may run anywhere.
    "long-background-after": {"needs": ["long-foreground-alone", "long-background-alone"]},
    "brief-foreground-after": {"needs": ["brief-foreground-alone", "brief-background-alone"], "pool": "each"},
    # These only compete for places.
    "brief-foreground-pooled1": {"pool": "fleet", "hosts": ["web1"]},
    "brief-foreground-pooled2": {"pool": "fleet"},
    "brief-background-pooled1": {"pool": "fleet"},
    "brief-background-pooled2": {"pool": "each"},
    "brief-foreground-pooled3": {"pool": "each"},
    "long-background-pooled1": {"pool": "single"},
    "long-background-pooled2": {"pool": "single"},
}
OWED = {job: every_slot() | RERUN | {"tags": [OWED_TAG]} | keys for job, keys in _NEVER_LOST.items()}
# These promise less: a slot runs, or is told.
OWED |= {
    "brief-foreground-once": every_slot(),
    "long-background-once": every_slot(),
    "brief-background-short": every_slot(60),
    "long-background-short": every_slot(120) | RERUN,
    "brief-foreground-latest": {"catch_up": {"within": "120s"}},
    "long-background-latest": {"catch_up": {"within": "180s"}, "without_overlapping": True},
    "brief-background-rerun": RERUN,
    "long-background-waits": {"without_overlapping": True, "on_overlap": "wait"},
    "brief-foreground-extract": {},
    "brief-background-transform": {"needs": ["brief-foreground-extract"], "pool": "other"},
    "brief-foreground-publish": {"needs": ["brief-background-transform"]},
    "brief-foreground-pooled4": {"pool": "other"},
}
_AT_THE_GATE = 'flock --shared "gates/$SOAK_TICK" true'


def slot_at(second):
    return f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%SZ}"


def job_names(count):
    sizes = {"long-foreground": 1, "long-background": max(2, count // 40), "brief-background": count // 5}
    sizes["brief-foreground"] = count - sum(sizes.values())
    return [f"{lane}-{number}" for lane, size in sizes.items() for number in range(size)]


def schedule_of(name, jobs, owed, lease, webhook):
    entries = [_plain(job) for job in jobs if job.startswith(name)]
    entries += [_owed(job, keys) for job, keys in owed.items() if job.startswith(name)]
    return {
        "lease": f"{lease}s",
        "pools": POOLS,
        "alerts": [{"webhook": f"{webhook}/{name}"}],
        "jobs": entries,
    }


def _plain(job):
    work = [_alone_as(job), _AT_THE_GATE] if job.startswith("long") else []
    return _entry(job, START_MARK, *work, END_MARK) | {"without_overlapping": True}


def _owed(job, keys):
    work = _AT_THE_GATE if job.startswith("long") else "sleep 0.1"
    return _entry(job, *marked(work, job, keys, POOLS)) | keys


def marked(work, job, keys, pools):
    lock = _lock_of(job, keys, pools)
    return (
        f"trap '{STOP_MARK}; exit 1' TERM",
        START_MARK,
        *([_alone_as(lock)] if lock else []),
        work,
        END_MARK,
    )


def _lock_of(job, keys, pools):
    """A name that no two running copies may share."""
    pool = pools.get(keys.get("pool"), {})
    if pool.get("size") == 1:
        return f"{keys['pool']}-$CRONLOCK_SERVER" if pool.get("scope") == "server" else keys["pool"]
    return job if keys.get("without_overlapping") else None


def _alone_as(name):
    """A copy that SIGKILL ends leaves no mark, so the kernel has to say whether it was still there."""
    return f'exec 9>"alone-{name}"; flock --nonblock 9 || {OVERLAP_MARK}'


def _entry(job, *steps):
    in_background = lane_of(job).endswith("background")
    keys = {"every": "minute", "on_one_server": True, "run_in_background": in_background}
    return {"name": job, "command": "; ".join(steps), **keys}
