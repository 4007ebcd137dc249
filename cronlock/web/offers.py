"""The repairs that a page offers: each as a command, and as a button."""

from collections.abc import Iterable
from typing import NamedTuple

from cronlock.records.servers import Server
from cronlock.reports.repairs import Repair, repair_commands
from cronlock.schedule.job import Job


class Offer(NamedTuple):
    command: str
    # Of a job, or of all its items.
    name: str
    first: int
    last: int
    # One button for each, and so none for a job that takes no requests. None is any server.
    servers: list[str | None]


def offers(repairs: Iterable[Repair], servers: list[Server]) -> list[Offer]:
    """One offer for each job and server. The items of a job share theirs."""
    by_job_and_server: dict[tuple[str, str | None], list[Repair]] = {}
    for repair in repairs:
        name = repair.job.group or repair.job.name
        by_job_and_server.setdefault((name, repair.server), []).append(repair)
    return [_offer(alike, servers) for alike in by_job_and_server.values()]


def _offer(repairs: list[Repair], servers: list[Server]) -> Offer:
    job = repairs[0].job
    slots = [repair.slot for repair in repairs]
    has_several_items = any(repair.job is not job for repair in repairs)
    [command] = repair_commands(repairs, as_ranges=True)
    return Offer(
        command=command,
        name=job.group if job.group and has_several_items else job.name,
        first=min(slots),
        last=max(slots),
        servers=_servers_to_offer(job, repairs[0].server, servers),
    )


def _servers_to_offer(job: Job, failed_on: str | None, servers: list[Server]) -> list[str | None]:
    if not job.on_request:
        return []
    if failed_on or job.on_one_server:
        return [failed_on]
    return [server.name for server in servers if job.is_for_host(server.name)]
