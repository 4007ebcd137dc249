"""What would keep a request from starting at the next tick, until somebody or the clock changes it."""

from collections.abc import Mapping

from cronlock.backend.client import Backend
from cronlock.records.pauses import pause_of
from cronlock.reports.status import load_snapshot
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.servers import only_servers_paused
from cronlock.slots.snapshot import Snapshot


def read_obstacles(backend: Backend, schedule: Schedule, jobs: Mapping[Job, str | None]) -> dict[str, str]:
    """Returns the obstacles in words, by the job's name. `jobs` has the server that each is to run on."""
    snapshot = load_snapshot(backend, schedule, [job.name for job in jobs], for_history=False)
    found = {job.name: _obstacle(job, server, snapshot) for job, server in jobs.items()}
    return {name: words for name, words in found.items() if words}


def _obstacle(job: Job, server: str | None, snapshot: Snapshot) -> str | None:
    if not job.enabled:
        return "it has 'enabled: false'"
    if pause := pause_of(snapshot.pauses, job, server):
        return f"it is {pause.in_words()}" if pause.job else pause.in_words()
    if excluded := filtered_at(job, int(snapshot.now)):
        _, reason = excluded
        return reason
    return only_servers_paused(job, snapshot)
