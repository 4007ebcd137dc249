"""Requests: runs that a person has asked the fleet for.

Each has a key of its own, and one list names those that are open.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import TEN_YEARS, decode, encode
from cronlock.backend.shapes import as_stored, read_as
from cronlock.errors import Invalid
from cronlock.records.run import Outcome
from cronlock.stores import Write
from cronlock.text import iso

MOST_REQUESTS = 1000
WITHDRAWN = "withdrawn"
_MOST_BYTES = 120_000
# For so long, its key still stands for it.
_TTL_ONCE_ENDED = 7 * 86400


class Request(NamedTuple):
    id: str
    # The job's id, which for a retry may be that of a job with `for_each`, and its name at the time.
    job: str
    name: str
    # start or retry
    trigger: str
    at: int
    # If it has not begun by then, it is missed. A retry gets `within` again with each slot that begins.
    until: int
    within: float
    by: str
    params: dict[str, str] | None = None
    server: str | None = None
    asked_at: float = 0
    # waiting, running, withdrawn, or an outcome
    state: str = Outcome.WAITING
    reason: str | None = None
    # Of a start: the run that has it, and how often it has been run again.
    run_id: str = ""
    ran_on: str = ""
    began_at: float = 0
    reruns: int = 0
    # Of a retry: how many slots it has, and how many of those have had their turn.
    slots: int = 0
    slots_tried: int = 0

    @property
    def has_ended(self) -> bool:
        return self.state not in (Outcome.WAITING, Outcome.RUNNING)

    def public(self) -> dict[str, object]:
        shown = {
            "id": self.id,
            "job": self.name,
            "at": iso(self.at),
            "params": self.params or {},
            "by": self.by,
        }
        return shown | {
            "state": self.state,
            "trigger": self.trigger,
            "server": self.server,
            "reason": self.reason,
        }


class Entry(NamedTuple):
    id: str
    job: str
    at: int


# By the job's id, each request's time and id.
_List = dict[str, list[tuple[int, str]]]


def read_requests(backend: Backend, ids: Sequence[str]) -> list[Request | None]:
    return [_decoded(value) for value in backend.read_each([backend.key("request", each) for each in ids])]


def add_request(backend: Backend, request: Request) -> Request:
    """If there is one with this id already, that one stays and is returned."""
    found = [request]

    def change(old: str | None) -> str | None:
        found[0] = _decoded(old) or request
        return None if _decoded(old) else encode(as_stored(request))

    backend.update(Update(backend.key("request", request.id), change, TEN_YEARS))
    return found[0]


def remove_request(backend: Backend, request: Request) -> None:
    """If it is still as it was added."""
    backend.write([Write(backend.key("request", request.id), encode(as_stored(request)), None)])


def change_request(backend: Backend, request_id: str, change: Callable[[Request], Request]) -> Request | None:
    """Returns it as it now stands. One that has ended changes no more."""
    while True:
        key = backend.key("request", request_id)
        [value] = backend.read(key)
        if not (old := _decoded(value)) or old.has_ended or (new := change(old)) == old:
            return old
        later = {name: each for name, each in decode(value).items() if name not in Request._fields}
        write = Write(
            key, value, encode(later | as_stored(new)), _TTL_ONCE_ENDED if new.has_ended else TEN_YEARS
        )
        if backend.write([write])[0]:
            return new


def read_open_entries(backend: Backend) -> list[Entry]:
    """The earliest first. Some may have ended since a tick last looked."""
    by_job = _list_in(backend.read(backend.key("requests"))[0])
    return sorted(
        (Entry(each, job, at) for job, own in by_job.items() for at, each in own), key=lambda each: each.at
    )


def enter(backend: Backend, request: Request) -> None:
    """Raises `Invalid` if the list is full."""

    def change(old: str | None) -> str | None:
        by_job = _list_in(old)
        if (request.at, request.id) in by_job.setdefault(request.job, []):
            return None
        by_job[request.job].append((request.at, request.id))
        new = encode(decode(old) | {"requests": by_job})
        if sum(map(len, by_job.values())) > MOST_REQUESTS or len(new) > _MOST_BYTES:
            raise Invalid(
                f"too many requests are waiting (the limit is {MOST_REQUESTS:,}). See `cronlock status`"
            )
        return new

    backend.update(Update(backend.key("requests"), change, TEN_YEARS))


def strike(backend: Backend, ids: Collection[str]) -> None:
    def change(old: str | None) -> str:
        by_job = {job: [each for each in own if each[1] not in ids] for job, own in _list_in(old).items()}
        return encode(decode(old) | {"requests": {job: own for job, own in by_job.items() if own}})

    if ids:
        backend.update(Update(backend.key("requests"), change, TEN_YEARS))


def _decoded(value: str | None) -> Request | None:
    return read_as(Request, decode(value))


def _list_in(value: str | None) -> _List:
    return read_as(_List, decode(value).get("requests")) or {}
