"""The repairs that a page offers: each as a command, and as a button."""

from collections.abc import Iterable
from typing import NamedTuple

from cronlock.records.servers import Server
from cronlock.reports.repairs import Repair, repair_commands


class Offer(NamedTuple):
    command: str
    # Of a job, or of all its items.
    name: str
    first: int
    last: int
    # One button for each, and so none for a job that takes no requests. None is any server.
    servers: list[str | None]


def offers(repairs: Iterable[Repair], servers: list[Server]) -> list[Offer]:
    alike: dict[object, list[Repair]] = {}
    for each in repairs:
        alike.setdefault((each.job.group or each.job.name, each.server), []).append(each)
    return [_offer(own, servers) for own in alike.values()]


def _offer(repairs: list[Repair], known: list[Server]) -> Offer:
    (job, _, server), slots = repairs[0], [each.slot for each in repairs]
    [command] = repair_commands(repairs, as_ranges=True)
    name = job.group if job.group and any(each.job is not job for each in repairs) else job.name
    servers = (
        [server]
        if server or job.on_one_server
        else [each.name for each in known if job.is_for_host(each.name)]
    )
    return Offer(command, name, min(slots), max(slots), [*servers] if job.on_request else [])
