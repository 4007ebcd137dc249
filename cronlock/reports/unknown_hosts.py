"""Names under `hosts` and `prefer_hosts` that fit no server. A typing mistake there is otherwise silent."""

from collections.abc import Iterator, Sequence

from cronlock.machine import server_name
from cronlock.records.servers import Server
from cronlock.reports.words import some_of
from cronlock.schedule.filters import is_for_another_environment
from cronlock.schedule.job import Job, matches_host
from cronlock.schedule.lint.places import Places
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted, suggestion


def unknown_hosts(schedule: Schedule, servers: Sequence[Server]) -> Iterator[str]:
    """Yields a warning for each such name, at the first job that has it."""
    names = sorted({server_name(), *(server.name for server in servers)})
    places = Places(schedule)
    for (key, host), job in _first_jobs(schedule).items():
        if any(matches_host(name, [host]) for name in names):
            continue
        hint = suggestion(host, names) or f" The known ones are {some_of(names)}"
        problem = f"{quoted(host)} fits neither this server nor any that has ticked lately"
        yield places.in_job(job, key, f"{problem}.{hint}")


def _first_jobs(schedule: Schedule) -> dict[tuple[str, str], Job]:
    """By a key and one of its names."""
    first: dict[tuple[str, str], Job] = {}
    for job in schedule.written_jobs:
        # Another environment's servers may well use another backend.
        if not job.enabled or is_for_another_environment(job):
            continue
        for key in ("hosts", "prefer_hosts"):
            for host in getattr(job, key):
                first.setdefault((key, host), job)
    return first
