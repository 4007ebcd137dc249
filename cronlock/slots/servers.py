"""Which servers could run a job, and which of them is a slot's favourite. Every server works out the same."""

import hashlib
import os

from cronlock.records.servers import Server, still_ticking
from cronlock.schedule.job import Job, matches_host
from cronlock.schedule.settings import Schedule
from cronlock.slots.local import Local
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.timetable import latest_slot
from cronlock.text import listed

# A server counts if it ticked for the job's previous slot, give or take this long.
_LATELY = 600


def only_servers_paused(job: Job, snapshot: Snapshot) -> str | None:
    """In words, if every server that could run the job is paused."""
    pauses = snapshot.pauses.values()
    paused = {pause.server: pause for pause in pauses if pause.server and job.is_for_host(pause.server)}
    if not paused:
        return None
    for server in still_ticking(snapshot.servers, snapshot.real_time):
        if _passes_filters(server, job) and server.name not in paused:
            return None
    return f"{listed(pause.in_words() for pause in paused.values())}, and no other server may run it"


def favourite_elsewhere(job: Job, slot: int, snapshot: Snapshot, local: Local) -> str | None:
    """Who has a head start over this server, if anybody has."""
    here = local.server or ""
    if not matches_host(here, job.prefer_hosts):
        return f"any of {listed(job.prefer_hosts)}"
    if not job.spread:
        return None
    # The servers' own times are real, so the slot's distance from now is all that --at may change.
    previous = latest_slot(job.timing, slot - 1) or slot
    since = snapshot.real_time - (local.now - previous) - _LATELY
    names = {here}
    for server in still_ticking(snapshot.servers, snapshot.real_time):
        if server.ticked_at >= since and _could_run(server, job, snapshot):
            names.add(server.name)
    # The highest hash wins, so a server that comes or goes moves only its own share of the slots.
    favourite = max(names, key=lambda name: hashlib.sha256(ascii((name, job.id, slot)).encode()).digest())
    return None if favourite == here else favourite


def _could_run(server: Server, job: Job, snapshot: Snapshot) -> bool:
    is_paused = (None, server.name) in snapshot.pauses
    if is_paused or not _has_schedule(server, snapshot.schedule):
        return False
    return _passes_filters(server, job) and matches_host(server.name, job.prefer_hosts)


def _has_schedule(server: Server, schedule: Schedule) -> bool:
    # The file's name counts too, or the first slots after each deploy would all go to one server.
    return server.schedule == schedule.digest or server.file == os.path.basename(schedule.path or "")


def _passes_filters(server: Server, job: Job) -> bool:
    environment = (server.environment or "").lower()
    if job.environments and environment not in map(str.lower, job.environments):
        return False
    return job.is_for_host(server.name)
