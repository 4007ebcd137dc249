"""What each button asks, and what it does once that is answered."""

import hashlib
import time
from collections.abc import Callable
from typing import NamedTuple

from flask import request

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY, HOUR, MINUTE
from cronlock.errors import Invalid
from cronlock.records.pauses import read_pauses
from cronlock.records.requests import Request
from cronlock.reports.activity import read_activity
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering import pauses, request_queue, retries, stops
from cronlock.steering.risks import storing_risks
from cronlock.text import count, quoted
from cronlock.web.fleet import known_jobs
from cronlock.web.words import job_url, request_url, url

_LENGTHS_OF_A_PAUSE = {"15 minutes": 15 * MINUTE, "1 hour": HOUR, "8 hours": 8 * HOUR, "1 day": DAY}


class Done(NamedTuple):
    """The answer to a form that was sent."""

    # The page that shows what comes of it.
    address: str
    notes: list[str]


class Form(NamedTuple):
    """What a button asks before it acts."""

    # What it is about, in words, and the address of that thing's page.
    subject: str
    back: str
    # For the template.
    facts: dict[str, object]
    # Does it, given who asks. None if there is nothing to do.
    submit: Callable[[str], Done] | None


class _PauseTarget(NamedTuple):
    job: str | None
    server: str | None
    # As in a `Form`.
    subject: str
    back: str


def retry(backend: Backend, schedule: Schedule) -> Form:
    job = _job_asked_for(schedule)
    first = request.args.get("slot", 0, type=int)
    last = request.args.get("to", first, type=int)
    if not 0 < first <= last <= time.time():
        raise Invalid("this address names no slot of the past")
    server = request.args.get("server") or None
    plan = retries.plan_retry(backend, schedule, job, (first, last), server=server)
    # The form sends this back, which shows whether its reader has seen the same list.
    listed = _digest([(each.id, slot) for each, slot in plan.slots])

    def submit(by: str) -> Done:
        if request.form.get("listed") != listed:
            raise Invalid("what it would run has changed since you opened this page. Look at the list again")
        return _store_request(backend, lambda: retries.submit_retry(backend, schedule, plan, by))

    return Form(job.name, job_url(job.name), {"plan": plan, "listed": listed}, submit if plan.slots else None)


def start(backend: Backend, schedule: Schedule) -> Form:
    job = _job_asked_for(schedule)
    if job.is_group:
        raise Invalid(f"{quoted(job.name)} has 'for_each'. Start one of its items")

    def submit(by: str) -> Done:
        fields = {name: request.form.get(f"param-{name}") for name in job.params}
        given = {name: value for name, value in fields.items() if value}
        return _store_request(
            backend, lambda: request_queue.start(backend, job, by, given, key=sent_form_key())
        )

    return Form(job.name, job_url(job.name), {"job": job}, submit)


def withdraw(backend: Backend, schedule: Schedule) -> Form:
    stored = request_queue.find_request(backend, request.args["request"])
    found = request_queue.as_it_stands(backend, schedule, stored)
    name = schedule.name_of(found.job)

    def submit(by: str) -> Done:
        told = stops.stop_request(backend, schedule, [name], found.id, by)
        return Done(request_url(found.id), told.warnings)

    subject = f"the request to {found.trigger} {name}"
    return Form(subject, request_url(found.id), {}, None if found.has_ended else submit)


def stop(backend: Backend, schedule: Schedule) -> Form:
    name = request.args["job"]
    names = [job.name for job in schedule.items_of(name)] or [name]
    copies = read_activity(backend, schedule, names).running

    def submit(by: str) -> Done:
        told = stops.stop(backend, schedule, [name], by)
        return Done(job_url(name), [f"{count(len(told.copies), 'run')} told to stop", *told.warnings])

    return Form(name, job_url(name), {"copies": copies}, submit if copies else None)


def pause(backend: Backend, schedule: Schedule) -> Form:
    name, server, subject, back = _pause_target()
    if name and not schedule.find_group(name) and name not in known_jobs(backend, schedule):
        raise Invalid(f"there is no job {quoted(name)}")

    def submit(by: str) -> Done:
        reason = request.form.get("reason", "").strip() or None
        seconds = _LENGTHS_OF_A_PAUSE.get(request.form.get("length", ""))
        paused = pauses.pause(backend, schedule, [(name, server)], by, reason, seconds=seconds)
        return Done(back, paused.warnings)

    return Form(subject, back, {"lengths": _LENGTHS_OF_A_PAUSE, "longest": pauses.LONGEST_REASON}, submit)


def resume(backend: Backend, schedule: Schedule) -> Form:
    name, server, subject, back = _pause_target()
    job_id = schedule.id_of(name) if name else None
    found = read_pauses(backend).get((job_id, server))

    def submit(by: str) -> Done:
        return Done(back, pauses.resume(backend, schedule, [(name, server)], by).warnings)

    return Form(subject, back, {"pause": found}, submit if found else None)


# By the last part of their address.
FORMS = {form.__name__: form for form in (retry, start, withdraw, stop, pause, resume)}


def sent_form_key() -> str:
    """Returns a key that is the same when a form is sent twice. Each one shown has a random field."""
    return _digest([request.full_path, *request.form.items()])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _job_asked_for(schedule: Schedule) -> Job:
    name = request.args["job"]
    job = schedule.find(name) or schedule.find_group(name)
    if not job:
        raise Invalid(schedule.problem_of.get(name, f"there is no job {quoted(name)}"))
    return job


def _pause_target() -> _PauseTarget:
    """The job that the address names, or else its server, or else the whole fleet."""
    if name := request.args.get("job"):
        return _PauseTarget(name, None, name, job_url(name))
    if server := request.args.get("server"):
        return _PauseTarget(None, server, f"the server {server}", url())
    return _PauseTarget(None, None, "the whole fleet", url())


def _store_request(backend: Backend, store_it: Callable[[], Request]) -> Done:
    notes = storing_risks(backend, "request")
    return Done(request_url(store_it().id), notes)
