"""Which server is a slot's favourite. Every server works out the same one. Pure."""

import hashlib
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase

from cronlock.records.servers import Server
from cronlock.text import listed
from cronlock.tick.decision import Situation
from cronlock.tick.plan import Due

# A server counts if it ticked for the job's previous slot, give or take this long.
_LATELY = 600


def favourite_elsewhere(due: Due, situation: Situation) -> str | None:
    """Who has a head start over this server, if anybody has."""
    job, here = due.job, situation.server or ""
    if job.prefer_hosts and not _matches(here, job.prefer_hosts):
        return f"any of {listed(job.prefer_hosts)}"
    if not job.spread:
        return None
    # The servers' own times are real, so the slot's distance from now is all that --at may change.
    previous = next(iter(job.timing.latest(due.slot - 1)), due.slot)
    since = situation.facts.real_time - (situation.now - previous) - _LATELY
    servers = {
        here,
        *(each.name for each in situation.facts.servers if _could_run(each, due, situation, since)),
    }
    # The highest hash wins, so a server that comes or goes moves only its own share of the slots.
    favourite = max(
        servers, key=lambda name: hashlib.sha256(ascii((name, job.name, due.slot)).encode()).digest()
    )
    return None if favourite == here else favourite


def _could_run(server: Server, due: Due, situation: Situation, since: float) -> bool:
    job, schedule = due.job, situation.schedule
    # The file's name counts too, or the first slots after each deploy would all go to one server.
    has_this_schedule = server.schedule == schedule.digest or server.file == os.path.basename(
        schedule.path or ""
    )
    return (
        has_this_schedule
        and server.ticked_at >= since
        and (None, server.name) not in situation.facts.pauses
        and all(_matches(server.name, globs) for globs in (job.hosts, job.prefer_hosts) if globs)
        and (not job.environments or (server.environment or "").lower() in map(str.lower, job.environments))
    )


def _matches(server: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(server.lower(), glob.lower()) for glob in globs)
