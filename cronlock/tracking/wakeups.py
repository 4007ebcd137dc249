"""A wake-up asks every server to check a job outside its timing, because of what a person did."""

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import TEN_YEARS, decode, encode
from cronlock.backend.shapes import as_stored, read_as
from cronlock.schedule.settings import Schedule

# These stand where a job's id does, and keep the value small: one for all requests together, and one for all
# jobs at once if there would be too many.
REQUESTS = "\0requests"
EVERY_JOB = "\0every job"
_MOST_WAKEUPS = 100
# If no server has answered one for this long, no schedule has its job any more.
_DROPPED_AFTER = 8 * 86400
# The name of the key, and of the mapping in its value.
_STORED_AS = "calls"


class Wakeup(NamedTuple):
    at: float
    # Each has a new one, so that a server that answers an earlier wake-up does not wipe this one out.
    token: str = ""


# By the jobs' ids.
Wakeups = dict[str, Wakeup]


def wakeups_key(backend: Backend) -> str:
    return backend.key(_STORED_AS)


def decode_wakeups(value: str | None) -> Wakeups:
    return read_as(Wakeups, decode(value).get(_STORED_AS)) or {}


def read_wakeups(backend: Backend) -> Wakeups:
    [value] = backend.read(wakeups_key(backend))
    return decode_wakeups(value)


def is_any_due(schedule: Schedule, now: float) -> bool:
    backend = Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)
    due = (job_id for job_id, wakeup in read_wakeups(backend).items() if wakeup.at <= now)
    return any(job_id in (REQUESTS, EVERY_JOB) or job_id in schedule.ids for job_id in due)


def add_wakeups(backend: Backend, times: Mapping[str, float]) -> None:
    """A job that has one already keeps the earlier time."""
    token = os.urandom(4).hex()

    def add(wakeups: Wakeups) -> Wakeups:
        if len(wakeups.keys() | times.keys()) > _MOST_WAKEUPS and REQUESTS not in times:
            return wakeups | {EVERY_JOB: Wakeup(int(time.time()), token)}
        for job_id, at in times.items():
            earliest = min(at, wakeups[job_id].at) if job_id in wakeups else at
            wakeups[job_id] = Wakeup(int(earliest), token)
        return wakeups

    if times:
        _change(backend, add)


def answer_wakeups(backend: Backend, heard: Wakeups, times: Mapping[str, float | None]) -> None:
    """Puts these off until the given times, unless they are newer than was `heard`. None removes one."""

    def put_off(wakeups: Wakeups) -> Wakeups:
        for job_id, at in times.items():
            if wakeups.get(job_id) != heard[job_id]:
                continue
            if at is None:
                del wakeups[job_id]
            else:
                wakeups[job_id] = wakeups[job_id]._replace(at=int(at))
        return wakeups

    if times:
        _change(backend, put_off)


def _change(backend: Backend, change: Callable[[Wakeups], Wakeups]) -> None:
    def changed(old: str | None) -> str:
        oldest = time.time() - _DROPPED_AFTER
        wakeups = decode_wakeups(old)
        kept = {job_id: each for job_id, each in wakeups.items() if each.at > oldest or job_id == REQUESTS}
        return encode(decode(old) | {_STORED_AS: as_stored(change(kept))})

    backend.update(Update(wakeups_key(backend), changed, TEN_YEARS))
