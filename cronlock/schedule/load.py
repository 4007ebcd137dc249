"""Read a schedule file. A bad job is left out and reported; a bad setting stops everything."""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cronlock.calendar.timing import Timing
from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node, parse_document
from cronlock.schedule.env_file import parse_env_file, read_limited
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Context
from cronlock.schedule.settings import Schedule, Settings
from cronlock.schedule.timing_keys import parse_timing
from cronlock.stores import store_module
from cronlock.text import quoted

# Nobody reads more than this, and under cron it is mailed every minute.
_MOST_PROBLEMS = 200


def load(path: str, backend: str | None = None) -> Schedule:
    """`backend` overrides the file's, which is then not even read."""
    if backend:
        store_module(backend)
    sources = {path: read_limited(path)}
    variables: dict[str, str] = {}
    used: set[str] = set()

    def variable(name: str) -> str | None:
        used.add(name)
        return variables.get(name, os.environ.get(name))

    context = Context(os.path.dirname(os.path.abspath(path)), variable)
    try:
        document = parse_document(sources[path])
        _refuse_other_shapes(document)
        variables.update(_read_env_file(document, context, sources))
        values = Settings.parse_values(document, context, skip=("backend",) if backend else ())
        settings = Settings.complete(values, document.line)
    except Misplaced as error:
        raise Invalid(f"{path}:{error.line}: {error}") from None

    if settings.env_file:  # It may refer to variables too.
        used.update(name.decode() for name in re.findall(rb"\$\{(\w+)", sources[settings.env_file]))
    schedule = Schedule(path, settings, backend)
    schedule.sources, schedule.variables, schedule.variables_used = sources, variables, used
    _add_jobs(schedule, settings, context)
    return schedule


def without_file(backend: str | None) -> Schedule:
    if backend:
        store_module(backend)
    return Schedule(None, Settings({}), backend)


def _refuse_other_shapes(document: Node) -> None:
    if document.kind == "list":
        raise Misplaced(document.line, "the file is a bare list. Put the line 'jobs:' above it")
    if document.kind == "text":
        raise Misplaced(document.line, "this is not a schedule. If it is a crontab, see `cronlock import`")


def _read_env_file(document: Node, context: Context, sources: dict[str, bytes]) -> dict[str, str]:
    others = tuple(name for name in Settings.keys() if name != "env_file")  # noqa: SIM118
    path = Settings.parse_values(document, context, skip=others).get("env_file")
    if not path:
        return {}
    try:
        sources[path] = read_limited(path)
        return parse_env_file(path, sources[path])
    except Invalid as error:
        raise Misplaced(document.line_of("env_file"), f"env_file: {error}") from None


def _add_jobs(schedule: Schedule, settings: Settings, context: Context) -> None:
    lines: dict[str, int] = {}
    timings: dict[object, Timing] = {}
    unreported = 0
    for node in settings.jobs:
        try:
            job = _parse_job(node, schedule.defaults, context)
            if job.name in lines:
                raise Misplaced(node.line, f"the job on line {lines[job.name]} has this name too. Rename one")
            zone = job.timezone or schedule.timezone
            spelling = (job.cron, job.every, job.at, job.days, zone.name)
            if spelling not in timings:
                timings[spelling] = parse_timing(job, zone, node)
            job.line, job.timing, lines[job.name] = node.line, timings[spelling], node.line
            schedule.jobs.append(job)
        except Misplaced as error:
            name = name_in(node)
            schedule.broken_names.update([name] if name else [])
            if len(schedule.problems) < _MOST_PROBLEMS:
                label = f"job {quoted(name)}" if name else "a job without a name"
                schedule.problems.append(f"{schedule.path}:{error.line}: {label}: {error}")
            else:
                unreported += 1
    if unreported:
        schedule.problems.append(f"{schedule.path}: {unreported:,} more jobs have errors, and do not run")


def _parse_job(node: Node, defaults: Mapping[str, Any], context: Context) -> Job:
    own = Job.parse_values(node, context)
    values = {**defaults, **own}
    if own.get("cron") or own.get("every"):
        # A job's own way to say when replaces the other way under `defaults`.
        for name in ("every", "at", "days") if own.get("cron") else ("cron",):
            if name not in own:
                values.pop(name, None)
    if own.get("env") is not None and defaults.get("env"):
        values["env"] = ChainMap(own["env"], defaults["env"])
    return Job.complete(values, node.line)


def name_in(node: Node) -> str:
    with suppress(Misplaced, KeyError):
        return node.entries()["name"].text.strip()
    pairs = zip(node.children[::2], node.children[1::2], strict=False)
    return next((value.text.strip() for key, value in pairs if key.text == "name"), "")
