"""What each button asks, and what it does once that is answered."""

import hashlib
import time
from collections.abc import Callable
from typing import NamedTuple

from flask import request

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY, HOUR, MINUTE
from cronlock.errors import Invalid
from cronlock.records.pauses import Target, read_pauses
from cronlock.records.requests import Request
from cronlock.reports.activity import read_activity
from cronlock.reports.names import id_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering import pauses, repairs, request_queue, stops
from cronlock.steering.risks import storing_risks
from cronlock.text import count, quoted
from cronlock.web.fleet import known_jobs
from cronlock.web.words import job_url, request_url, url

_LENGTHS_OF_A_PAUSE = {"15 minutes": 15 * MINUTE, "1 hour": HOUR, "8 hours": 8 * HOUR, "1 day": DAY}


class Done(NamedTuple):
    # The page that shows what comes of it.
    address: str
    notes: list[str]


class Form(NamedTuple):
    # What it is about, in words, and that page.
    subject: str
    back: str
    # For the template.
    facts: dict[str, object]
    # It is given who asks. None if there is nothing to do.
    submit: Callable[[str], Done] | None


def retry(backend: Backend, schedule: Schedule) -> Form:
    job, first = _job(schedule), request.args.get("slot", 0, type=int)
    if not 0 < first <= (last := request.args.get("to", first, type=int)) <= time.time():
        raise Invalid("this address names no slot of the past")
    plan = repairs.plan_retry(
        backend, schedule, job, (first, last), server=request.args.get("server") or None
    )
    listed = hashlib.sha256(ascii([(each.id, at) for each, at in plan.slots]).encode()).hexdigest()

    def submit(by: str) -> Done:
        if request.form.get("listed") != listed:
            raise Invalid("what it would run has changed since you opened this page. Look at the list again")
        return _ask(backend, lambda: repairs.submit_retry(backend, schedule, plan, by))

    return Form(job.name, job_url(job.name), {"plan": plan, "listed": listed}, submit if plan.slots else None)


def start(backend: Backend, schedule: Schedule) -> Form:
    if (job := _job(schedule)).is_group:
        raise Invalid(f"{quoted(job.name)} has 'for_each'. Start one of its items")

    def submit(by: str) -> Done:
        given = {name: value for name in job.params if (value := request.form.get(f"param-{name}"))}
        return _ask(backend, lambda: request_queue.start(backend, job, by, given, key=sent_form()))

    return Form(job.name, job_url(job.name), {"job": job}, submit)


def withdraw(backend: Backend, schedule: Schedule) -> Form:
    found = request_queue.as_it_stands(
        backend, schedule, request_queue.find_request(backend, request.args["request"])
    )
    name = schedule.name_of(found.job)

    def submit(by: str) -> Done:
        return Done(
            request_url(found.id), stops.stop_request(backend, schedule, [name], found.id, by).warnings
        )

    subject = f"the request to {found.trigger} {name}"
    return Form(subject, request_url(found.id), {}, None if found.has_ended else submit)


def stop(backend: Backend, schedule: Schedule) -> Form:
    name = request.args["job"]
    copies = read_activity(backend, schedule, [job.name for job in schedule.items_of(name)] or [name]).running

    def submit(by: str) -> Done:
        told = stops.stop(backend, schedule, [name], by)
        return Done(job_url(name), [f"{count(len(told.copies), 'run')} told to stop", *told.warnings])

    return Form(name, job_url(name), {"copies": copies}, submit if copies else None)


def pause(backend: Backend, schedule: Schedule) -> Form:
    (name, server), subject, back = _target()
    if name and not schedule.find_group(name) and name not in known_jobs(backend, schedule):
        raise Invalid(f"there is no job {quoted(name)}")

    def submit(by: str) -> Done:
        reason = request.form.get("reason", "").strip() or None
        seconds = _LENGTHS_OF_A_PAUSE.get(request.form.get("length", ""))
        paused = pauses.pause(backend, schedule, [(name, server)], by, reason, seconds=seconds)
        return Done(back, paused.warnings)

    return Form(subject, back, {"lengths": _LENGTHS_OF_A_PAUSE, "longest": pauses.LONGEST_REASON}, submit)


def resume(backend: Backend, schedule: Schedule) -> Form:
    (name, server), subject, back = _target()
    found = read_pauses(backend).get((name and id_of(schedule, name), server))

    def submit(by: str) -> Done:
        return Done(back, pauses.resume(backend, schedule, [(name, server)], by).warnings)

    return Form(subject, back, {"pause": found}, submit if found else None)


FORMS = {form.__name__: form for form in (retry, start, withdraw, stop, pause, resume)}


def sent_form() -> str:
    """The same for a form that is sent twice. Each one that is shown has a random `key` among its fields."""
    return hashlib.sha256(ascii([request.full_path, *request.form.items()]).encode()).hexdigest()


def _job(schedule: Schedule) -> Job:
    name = request.args["job"]
    if not (job := schedule.find(name) or schedule.find_group(name)):
        raise Invalid(schedule.problem_of.get(name, f"there is no job {quoted(name)}"))
    return job


def _target() -> tuple[Target, str, str]:
    """A job, or else a server, or else the fleet; the same in words; and its page."""
    if name := request.args.get("job"):
        return (name, None), name, job_url(name)
    server = request.args.get("server") or None
    return (None, server), f"the server {server}" if server else "the whole fleet", url()


def _ask(backend: Backend, store_it: Callable[[], Request]) -> Done:
    notes = storing_risks(backend, "request")
    return Done(request_url(store_it().id), notes)
