"""A call asks every server to look at a job outside its timing, because of what a person did."""

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import TEN_YEARS, decode, encode
from cronlock.backend.shapes import as_stored, read_as
from cronlock.schedule.settings import Schedule

# It stands where a job's id does, for all requests together. So the value stays small.
REQUESTS = "\0requests"
# For all jobs at once, if there would be too many calls.
EVERY_JOB = "\0every job"
_MOST_CALLS = 100
# No schedule has the job any more.
_UNANSWERED_FOR = 8 * 86400


class Call(NamedTuple):
    at: float
    # Each call has a new one, so that a server that answers an earlier call does not wipe this one out.
    token: str = ""


# By the jobs' ids.
Calls = dict[str, Call]


def calls_key(backend: Backend) -> str:
    return backend.key("calls")


def decode_calls(value: str | None) -> Calls:
    return read_as(Calls, decode(value).get("calls")) or {}


def is_any_due(schedule: Schedule, now: float) -> bool:
    backend = Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)
    calls = decode_calls(backend.read(calls_key(backend))[0])
    return any(
        each.at <= now and (job in (REQUESTS, EVERY_JOB) or job in schedule.ids)
        for job, each in calls.items()
    )


def call(backend: Backend, times: Mapping[str, float]) -> None:
    token = os.urandom(4).hex()

    def add(calls: Calls) -> Calls:
        if len(calls.keys() | times.keys()) > _MOST_CALLS and REQUESTS not in times:
            return calls | {EVERY_JOB: Call(int(time.time()), token)}
        return calls | {
            job: Call(int(min(at, calls.get(job, Call(at)).at)), token) for job, at in times.items()
        }

    if times:
        _change(backend, add)


def answer(backend: Backend, heard: Calls, times: Mapping[str, float | None]) -> None:
    """Puts these calls off until the given times. With None, nothing is left to do."""

    def put_off(calls: Calls) -> Calls:
        later = {job: at for job, at in times.items() if calls.get(job) == heard[job]}
        return {
            job: each._replace(at=int(at)) for job, each in calls.items() if (at := later.get(job, each.at))
        }

    if times:
        _change(backend, put_off)


def _change(backend: Backend, change: Callable[[Calls], Calls]) -> None:
    def changed(old: str | None) -> str:
        calls = {
            job: each
            for job, each in decode_calls(old).items()
            if each.at > time.time() - _UNANSWERED_FOR or job == REQUESTS
        }
        return encode(decode(old) | {"calls": as_stored(change(calls))})

    backend.update(Update(calls_key(backend), changed, TEN_YEARS))
