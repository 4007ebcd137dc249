"""Which servers could run a job, and which of them is a slot's favourite. Every server works out the same."""

import hashlib
import os

from cronlock.records.servers import Server, still_ticking
from cronlock.schedule.job import Job, matches_host
from cronlock.slots.reading import Reading
from cronlock.slots.rules import Due
from cronlock.slots.timetable import latest_slot
from cronlock.text import listed

# A server counts if it ticked for the job's previous slot, give or take this long.
_LATELY = 600


def only_servers_paused(job: Job, reading: Reading) -> str | None:
    """In words, if every server that could run the job is paused."""
    paused = {
        server: pause for (_, server), pause in reading.pauses.items() if server and job.is_for_host(server)
    }
    able = (
        each.name for each in still_ticking(reading.servers, reading.real_time) if _passes_filters(each, job)
    )
    if not paused or any(name not in paused for name in able):
        return None
    return f"{listed(pause.in_words() for pause in paused.values())}, and no other server may run it"


def favourite_elsewhere(due: Due, reading: Reading) -> str | None:
    """Who has a head start over this server, if anybody has."""
    job, here = due.job, reading.server or ""
    if not matches_host(here, job.prefer_hosts):
        return f"any of {listed(job.prefer_hosts)}"
    if not job.spread:
        return None
    # The servers' own times are real, so the slot's distance from now is all that --at may change.
    previous = latest_slot(job.timing, due.slot - 1) or due.slot
    since = reading.real_time - (reading.now - previous) - _LATELY
    ticking = still_ticking(reading.servers, reading.real_time)
    servers = {here, *(each.name for each in ticking if _could_run(each, job, reading, since))}
    # The highest hash wins, so a server that comes or goes moves only its own share of the slots.
    favourite = max(
        servers, key=lambda name: hashlib.sha256(ascii((name, job.id, due.slot)).encode()).digest()
    )
    return None if favourite == here else favourite


def _could_run(server: Server, job: Job, reading: Reading, since: float) -> bool:
    schedule = reading.schedule
    # The file's name counts too, or the first slots after each deploy would all go to one server.
    has_this_schedule = server.schedule == schedule.digest or server.file == os.path.basename(
        schedule.path or ""
    )
    is_there = server.ticked_at >= since and (None, server.name) not in reading.pauses
    return (
        has_this_schedule
        and is_there
        and _passes_filters(server, job)
        and matches_host(server.name, job.prefer_hosts)
    )


def _passes_filters(server: Server, job: Job) -> bool:
    is_its_environment = (server.environment or "").lower() in map(str.lower, job.environments)
    return job.is_for_host(server.name) and (not job.environments or is_its_environment)
