"""Requests: runs that a person has asked the fleet for.

Each has a key of its own, and one list names those that are open.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, TypeVar

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import TEN_YEARS, decode, encode
from cronlock.backend.shapes import Fields, as_stored, read_as
from cronlock.errors import Invalid
from cronlock.records.run import Outcome
from cronlock.stores import Write
from cronlock.text import iso

MOST_REQUESTS = 1000
WITHDRAWN = "withdrawn"
_MOST_BYTES = 120_000
# For so long, repeating a command with its `--key` still finds it.
_TTL_ONCE_ENDED = 7 * 86400


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a start and a retry have in common."""

    trigger: ClassVar[str]

    id: str
    # The job's id, which for a retry may be that of a job with `for_each`, and its name at the time.
    job: str
    name: str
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

    @property
    def has_ended(self) -> bool:
        return self.state not in (Outcome.WAITING, Outcome.RUNNING)

    @property
    def can_change(self) -> bool:
        return not self.has_ended

    def public(self) -> dict[str, object]:
        return {
            "id": self.id,
            "job": self.name,
            "at": iso(self.at),
            "params": self.params or {},
            "by": self.by,
            "state": self.state,
            "trigger": self.trigger,
            "server": self.server,
            "reason": self.reason,
        }


@dataclass(frozen=True, kw_only=True)
class StartRequest(Request):
    """Asks for one extra run."""

    trigger = "start"

    # The run that has it, and how often it has been run again.
    run_id: str = ""
    ran_on: str = ""
    began_at: float = 0
    reruns: int = 0
    # While it waits to be run again, the run that died. That one's result may still come.
    dead_run_id: str = ""

    @property
    def can_change(self) -> bool:
        """`died` holds only until the run's own result comes."""
        return super().can_change or self.state == Outcome.DIED


@dataclass(frozen=True, kw_only=True)
class RetryRequest(Request):
    """Asks for past slots to be run. Marks in the slot records say which."""

    trigger = "retry"

    # How many slots it has, and how many of those have been tried.
    slots: int = 0
    slots_tried: int = 0
    # Once it is missed, the job's id and the slot that it would have run next.
    missed_job: str = ""
    missed_slot: int = 0


AnyRequest = TypeVar("AnyRequest", bound=Request)


class OpenRequest(NamedTuple):
    """What the list of open requests says of one."""

    id: str
    job: str
    at: int


# The list as it is stored: by the job's id, each request's time and id.
_OpenByJob = dict[str, list[tuple[int, str]]]


def read_requests(backend: Backend, ids: Sequence[str]) -> list[Request | None]:
    keys = [_request_key(backend, request_id) for request_id in ids]
    return [_request_in(value) for value in backend.read_each(keys)]


def add_request(backend: Backend, request: Request) -> Request:
    """Stores the request and returns it. If one has this id already, that one stays and is returned."""
    stored = request

    def change(old: str | None) -> str | None:
        nonlocal stored
        existing = _request_in(old)
        stored = existing or request
        return None if existing else encode(_stored(request))

    backend.update(Update(_request_key(backend, request.id), change, TEN_YEARS))
    return stored


def remove_request(backend: Backend, request: Request) -> None:
    """Removes the request, if it is still as it was added."""
    backend.write([Write(_request_key(backend, request.id), encode(_stored(request)), None)])


def change_request(
    backend: Backend, request: AnyRequest, change: Callable[[AnyRequest], AnyRequest]
) -> AnyRequest | None:
    """Returns the request as it now stands. One whose end is final changes no more."""
    key = _request_key(backend, request.id)
    known_fields = vars(request)
    while True:
        [value] = backend.read(key)
        old = read_as(type(request), decode(value))
        if old is None or not old.can_change:
            return old
        new = change(old)
        if new == old:
            return old
        unknown_fields = {name: field for name, field in decode(value).items() if name not in known_fields}
        ttl = _TTL_ONCE_ENDED if new.has_ended else TEN_YEARS
        [made] = backend.write([Write(key, value, encode(unknown_fields | _stored(new)), ttl)])
        if made:
            return new


def fail_unless_begun(backend: Backend, start: StartRequest, reason: str | None) -> None:
    def fail(stored: StartRequest) -> StartRequest:
        return stored if stored.run_id else replace(start, state=Outcome.FAILED, reason=reason)

    change_request(backend, start, fail)


def read_open_entries(backend: Backend) -> list[OpenRequest]:
    """Returns the open requests' entries, the earliest first. Some may have ended since a tick read it."""
    [value] = backend.read(_list_key(backend))
    entries = []
    for job, own in _open_in(value).items():
        entries += [OpenRequest(request_id, job, at) for at, request_id in own]
    return sorted(entries, key=lambda entry: entry.at)


def add_to_open_list(backend: Backend, request: Request) -> None:
    """Puts the request on the list of those that are open. Raises `Invalid` if the list is full."""

    def change(old: str | None) -> str | None:
        by_job = _open_in(old)
        own = by_job.setdefault(request.job, [])
        if (request.at, request.id) in own:
            return None
        own.append((request.at, request.id))
        new = encode(decode(old) | {"requests": by_job})
        if sum(map(len, by_job.values())) > MOST_REQUESTS or len(new) > _MOST_BYTES:
            raise Invalid(
                f"too many requests are waiting (the limit is {MOST_REQUESTS:,}). See `cronlock status`"
            )
        return new

    backend.update(Update(_list_key(backend), change, TEN_YEARS))


def remove_from_open_list(backend: Backend, ids: Collection[str]) -> None:
    """Takes these requests off the list of those that are open."""

    def change(old: str | None) -> str:
        by_job: _OpenByJob = {}
        for job, own in _open_in(old).items():
            still_open = [(at, request_id) for at, request_id in own if request_id not in ids]
            if still_open:
                by_job[job] = still_open
        return encode(decode(old) | {"requests": by_job})

    if ids:
        backend.update(Update(_list_key(backend), change, TEN_YEARS))


def _request_key(backend: Backend, request_id: str) -> str:
    return backend.key("request", request_id)


def _list_key(backend: Backend) -> str:
    return backend.key("requests")


def _request_in(value: str | None) -> Request | None:
    fields = decode(value)
    for kind in (StartRequest, RetryRequest):
        if fields.get("trigger") == kind.trigger:
            return read_as(kind, fields)
    return None


def _stored(request: Request) -> Fields:
    fields: Fields = as_stored(request)
    return fields | {"trigger": request.trigger}


def _open_in(value: str | None) -> _OpenByJob:
    return read_as(_OpenByJob, decode(value).get("requests")) or {}
