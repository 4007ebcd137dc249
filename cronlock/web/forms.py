"""What each button asks, and what it does once that is answered. `sending.py` has the rule for all."""

import time
from collections.abc import Callable
from typing import NamedTuple

from flask import current_app, request

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY, HOUR, MINUTE
from cronlock.errors import Invalid
from cronlock.records.pauses import Pause, read_pauses
from cronlock.records.requests import WITHDRAWN, Request
from cronlock.reports.activity import read_activity
from cronlock.reports.words import some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering import pauses, request_queue, retries, stops
from cronlock.steering.risks import storing_risks
from cronlock.steering.silent_runs import SilentCopy, copies_in_the_way, copies_in_words, count_as_ended
from cronlock.steering.submit_retry import submit_retry
from cronlock.text import count, quoted
from cronlock.web.fleet import known_jobs
from cronlock.web.obstacles import read_obstacles
from cronlock.web.sending import Done, Form, digest
from cronlock.web.words import in_zone, job_url, request_url, url, zone_of

_LENGTHS_OF_A_PAUSE = {"15 minutes": 15 * MINUTE, "1 hour": HOUR, "8 hours": 8 * HOUR, "1 day": DAY}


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
    if not job.enabled:
        raise Invalid(f"{quoted(job.name)} has 'enabled: false', and so no slots to retry")
    server = request.args.get("server") or None
    plan = retries.plan_retry(backend, schedule, job, (first, last), server=server)
    servers = {each: server if each in plan.picked else None for each, _ in plan.slots}
    obstacles = read_obstacles(backend, schedule, servers)
    silent = copies_in_the_way(backend, schedule, plan.slots, server)

    def submit(by: str) -> Done:
        _obey_box(backend, silent, by)
        what = f"a retry of {job.name}, with {count(len(plan.slots), 'slot')}"
        return _store_request(backend, what, lambda: submit_retry(backend, schedule, plan, by)[0])

    shown = {
        "the list of slots": [(each.id, slot) for each, slot in plan.slots],
        "what holds it back": [*obstacles, *silent],
    }
    facts = {"plan": plan, "obstacles": obstacles, "silent": copies_in_words(silent) if silent else None}
    return Form(job.name, job_url(job.name), facts, shown, submit if plan.slots else None)


def start(backend: Backend, schedule: Schedule) -> Form:
    job = _job_asked_for(schedule)
    if job.is_group:
        raise Invalid(f"{quoted(job.name)} has 'for_each'. Start one of its items")
    obstacles = read_obstacles(backend, schedule, {job: None})
    silent = copies_in_the_way(backend, schedule, [(job, None)], None)

    def submit(by: str) -> Done:
        given = _given_params(job)
        what = f"one extra run of {job.name}"
        done = _store_request(backend, what, lambda: request_queue.start(backend, job, by, given))
        _obey_box(backend, silent, by)
        return done

    shown = {"the list of parameters": _params_as_shown(job), "what holds it back": [*obstacles, *silent]}
    facts = {"job": job, "obstacles": obstacles, "typed_in_vain": _typed_for_other_params(job)}
    facts["silent"] = copies_in_words(silent) if silent else None
    return Form(job.name, job_url(job.name), facts, shown, submit)


def _obey_box(backend: Backend, silent: list[SilentCopy], by: str) -> None:
    if "server-is-down" in request.form:
        count_as_ended(backend, silent, by)


def _given_params(job: Job) -> dict[str, str]:
    """An empty field stands for the default, unless the box beside it is ticked."""
    given = {}
    for name in job.params:
        value = request.form.get(f"param-{name}", "")
        is_meant_to_be_empty = f"empty-{name}" in request.form
        if value and is_meant_to_be_empty:
            raise Invalid(f"{name} has a value, and is also to be empty. Clear the field or the box")
        if value or is_meant_to_be_empty:
            given[name] = value
    return given


def _params_as_shown(job: Job) -> dict[str, object]:
    """A hidden default stays out: guesses could be tested against its digest."""
    if current_app.config["HIDE_COMMANDS"]:
        return {name: param.default is None for name, param in job.params.items()}
    return {name: param.default for name, param in job.params.items()}


def _typed_for_other_params(job: Job) -> dict[str, str]:
    """The values that were typed for parameters which the job no longer has."""
    fields = request.form.items()
    typed = {field.removeprefix("param-"): value for field, value in fields if field.startswith("param-")}
    return {name: value for name, value in typed.items() if value and name not in job.params}


def withdraw(backend: Backend, schedule: Schedule) -> Form:
    stored = request_queue.find_request(backend, _from_address("request"))
    found = request_queue.as_it_stands(backend, schedule, stored)
    name = schedule.name_of(found.job)
    subject = f"the request to {found.trigger} {name}"

    def submit(by: str) -> Done:
        told = stops.stop_request(backend, schedule, [name], found.id, by)
        if told.request and told.request.state != WITHDRAWN:
            raise Invalid("the request has just ended")
        return Done(request_url(found.id), [f"you withdrew {subject}", *told.warnings])

    shown = {"the request's state": found.state}
    return Form(subject, request_url(found.id), {"asked": found}, shown, None if found.has_ended else submit)


def stop(backend: Backend, schedule: Schedule) -> Form:
    """It stops those of the listed copies that still run. Among many items, the list never stands still."""
    name = _from_address("job")
    names = [job.name for job in schedule.items_of(name)] or [name]
    copies = {digest(run.run_id): run for run in read_activity(backend, schedule, names).running}

    def submit(by: str) -> Done:
        were_listed = set(request.form.get("copies", "").split())
        to_stop = [run for key, run in copies.items() if key in were_listed]
        if not to_stop:
            raise Invalid("what this page showed has ended, and another run has begun since")
        warnings = stops.stop_copies(backend, schedule, to_stop, by)
        notes = [f"you told {some_of(f'{run.job} on {run.server}' for run in to_stop)} to stop"]
        if newer := len(copies) - len(to_stop):
            notes.append(f"that leaves {count(newer, 'run')} that began after you opened the form")
        return Done(job_url(name), notes + warnings)

    return Form(name, job_url(name), {"copies": copies}, {}, submit if copies else None)


def pause(backend: Backend, schedule: Schedule) -> Form:
    target = _pause_target()
    name, server, subject, back = target
    if name and not schedule.find_group(name) and name not in known_jobs(backend, schedule):
        raise Invalid(f"there is no job {quoted(name)}")
    earlier = _own_pause(backend, schedule, target)

    def submit(by: str) -> Done:
        reason = request.form.get("reason", "").strip() or None
        length = request.form.get("length", "")
        if length and length not in _LENGTHS_OF_A_PAUSE:
            raise Invalid(f"{quoted(length)} is not one of the lengths on offer")
        seconds = _LENGTHS_OF_A_PAUSE.get(length)
        paused = pauses.pause(backend, schedule, [(name, server)], by, reason, seconds=seconds)
        how_long = f"for {length}" if length else "until it is resumed"
        warnings = [in_zone(warning, zone_of(schedule, name)) for warning in paused.warnings]
        return Done(back, [f"you paused {subject} {how_long}", *warnings])

    facts = {"pause": earlier, "lengths": _LENGTHS_OF_A_PAUSE, "longest": pauses.LONGEST_REASON}
    return Form(subject, back, facts, {"its pause": earlier}, submit)


def resume(backend: Backend, schedule: Schedule) -> Form:
    target = _pause_target()
    name, server, subject, back = target
    found = _own_pause(backend, schedule, target)

    def submit(by: str) -> Done:
        resumed = pauses.resume(backend, schedule, [(name, server)], by)
        if not resumed.ended:
            raise Invalid("its pause has just ended")
        return Done(back, [f"you resumed {subject}", *resumed.warnings])

    return Form(subject, back, {"pause": found}, {"its pause": found}, submit if found else None)


# By the last part of their address.
FORMS = {form.__name__: form for form in (retry, start, withdraw, stop, pause, resume)}


def _from_address(key: str) -> str:
    value = request.args.get(key)
    if not value:
        raise Invalid(f"this address names no {key}")
    return value


def _job_asked_for(schedule: Schedule) -> Job:
    name = _from_address("job")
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


def _own_pause(backend: Backend, schedule: Schedule, target: _PauseTarget) -> Pause | None:
    job_id = schedule.id_of(target.job) if target.job else None
    return read_pauses(backend).get((job_id, target.server))


def _store_request(backend: Backend, what: str, store_it: Callable[[], Request]) -> Done:
    warnings = storing_risks(backend, "request")
    return Done(request_url(store_it().id), [f"you asked for {what}", *warnings])
