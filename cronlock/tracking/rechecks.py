"""A recheck is a stored order to check a job outside its timing, because of what a person did."""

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
_MOST_RECHECKS = 100
# If no server has answered one for this long, no schedule has its job any more.
_DROPPED_AFTER = 8 * 86400
# The name of the key, and of the mapping in its value.
_STORED_AS = "calls"


class Recheck(NamedTuple):
    at: float
    # Each has a new one, so that a server that answers an earlier recheck does not wipe this one out.
    token: str = ""


# By the jobs' ids.
Rechecks = dict[str, Recheck]


def rechecks_key(backend: Backend) -> str:
    return backend.key(_STORED_AS)


def decode_rechecks(value: str | None) -> Rechecks:
    return read_as(Rechecks, decode(value).get(_STORED_AS)) or {}


def read_rechecks(backend: Backend) -> Rechecks:
    [value] = backend.read(rechecks_key(backend))
    return decode_rechecks(value)


def is_any_due(schedule: Schedule, now: float) -> bool:
    backend = Backend(schedule.backend, schedule.namespace, schedule.backend_timeout)
    due = (job_id for job_id, recheck in read_rechecks(backend).items() if recheck.at <= now)
    return any(job_id in (REQUESTS, EVERY_JOB) or job_id in schedule.ids for job_id in due)


def order_rechecks(backend: Backend, times: Mapping[str, float]) -> None:
    """A job that has one already keeps the earlier time."""
    token = os.urandom(4).hex()

    def add(rechecks: Rechecks) -> Rechecks:
        if len(rechecks.keys() | times.keys()) > _MOST_RECHECKS and REQUESTS not in times:
            return rechecks | {EVERY_JOB: Recheck(int(time.time()), token)}
        for job_id, at in times.items():
            earliest = min(at, rechecks[job_id].at) if job_id in rechecks else at
            rechecks[job_id] = Recheck(int(earliest), token)
        return rechecks

    if times:
        _change(backend, add)


def answer_rechecks(backend: Backend, heard: Rechecks, times: Mapping[str, float | None]) -> None:
    """Puts these off until the given times, unless they are newer than was `heard`. None removes one."""

    def put_off(rechecks: Rechecks) -> Rechecks:
        for job_id, at in times.items():
            if rechecks.get(job_id) != heard[job_id]:
                continue
            if at is None:
                del rechecks[job_id]
            else:
                rechecks[job_id] = rechecks[job_id]._replace(at=int(at))
        return rechecks

    if times:
        _change(backend, put_off)


def _change(backend: Backend, change: Callable[[Rechecks], Rechecks]) -> None:
    def changed(old: str | None) -> str:
        oldest = time.time() - _DROPPED_AFTER
        rechecks = decode_rechecks(old)
        kept = {job_id: each for job_id, each in rechecks.items() if each.at > oldest or job_id == REQUESTS}
        return encode(decode(old) | {_STORED_AS: as_stored(change(kept))})

    backend.update(Update(rechecks_key(backend), changed, TEN_YEARS))
