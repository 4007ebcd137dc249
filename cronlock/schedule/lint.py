"""What is legal in a schedule, but likely wrong."""

import os
import pwd
from collections import ChainMap
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from cronlock.calendar.timing import Timing
from cronlock.errors import Invalid
from cronlock.schedule.build import name_in
from cronlock.schedule.document import Node, parse_document
from cronlock.schedule.env_file import read_env_file
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job
from cronlock.schedule.kinds import COMMAND
from cronlock.schedule.programs import CRON_PATH, missing_program
from cronlock.schedule.settings import Schedule
from cronlock.stores import open_store
from cronlock.text import count, duration, listed, quoted

_NEEDS = {
    "overlap_scope": "without_overlapping",
    "on_lock_lost": "without_overlapping",
    "retry_delay": "retries",
}
_COMMAND_KEYS = [name for name, declared in Job.keys().items() if declared.kind is COMMAND]
_LOCAL_ZONE = "servers may disagree on 'local', and then on when a job is due. Use an IANA name"

# The key at fault, and what is wrong with it.
_Doubts = Iterator[tuple[str, str]]


class Findings(NamedTuple):
    errors: list[str]
    warnings: list[str]


def lint(schedule: Schedule, now: float) -> Findings:
    """It looks at this server's files and users, but never contacts the backend."""
    places, errors = _Places(schedule), list(schedule.problems)
    try:
        shared = open_store(schedule.backend).shared
    except Invalid as error:
        shared = True
        errors.append(places.at_top("backend", str(error)) if schedule.backend_is_from_file else str(error))

    warnings = [places.at_top(*doubt) for doubt in _in_settings(schedule)]
    exclusive = [job for job in schedule.jobs if job.on_one_server]
    if exclusive and not shared:
        problem = (
            f"the backend is local, so every server will run {count(len(exclusive), 'job')} with this key. "
            "Set 'backend' to a store that they share, such as redis://host"
        )
        warnings.append(places.in_job(exclusive[0], "on_one_server", problem))
    keys, server = _KeyChecks(schedule, now), _ServerChecks(schedule)
    for job in schedule.jobs:
        warnings += [places.in_job(job, *doubt) for doubt in (*keys.doubts(job), *server.doubts(job))]
    # A key under `defaults` gives the same warning for every job.
    return Findings(errors, list(dict.fromkeys(warnings)))


def _in_settings(schedule: Schedule) -> _Doubts:
    if not schedule.jobs and not schedule.problems:
        yield "jobs", "there are none, so nothing will ever run"
    if schedule.timezone.name == "local":
        yield "timezone", _LOCAL_ZONE
    for problem in _misplaced_variables(schedule.variables.keys() - schedule.variables_used):
        yield "env_file", problem


def _misplaced_variables(variables: Iterable[str]) -> Iterator[str]:
    if names := sorted(name for name in variables if name.startswith("CRONLOCK_")):
        yield f"cronlock does not read its own {listed(names)} from this file. Set that in the crontab"


class _KeyChecks:
    """What follows from a job's keys alone."""

    def __init__(self, schedule: Schedule, now: float) -> None:
        self._now = now
        # A default is there for the jobs that can use it, and is no mistake in the others.
        self._useful_defaults = {
            name: schedule.defaults.get(name)
            for name, needed in _NEEDS.items()
            if any(getattr(job, needed) for job in schedule.jobs)
        }
        self._intervals: dict[Timing, float] = {}

    def doubts(self, job: Job) -> _Doubts:
        for doubt in job.timing.doubts():
            yield "cron" if job.cron else "days", doubt
        if job.timezone and job.timezone.name == "local":
            yield "timezone", _LOCAL_ZONE
        for name, needed in _NEEDS.items():
            harmless = Job.keys()[name].default, self._useful_defaults.get(name)
            if getattr(job, name) not in harmless and not getattr(job, needed):
                yield name, f"it does nothing without '{needed}'"
        if job.jitter and job.jitter > (interval := self._interval(job.timing)):
            yield "jitter", f"it is longer than the {duration(interval)} between two slots. Shorten it"

    def _interval(self, timing: Timing) -> float:
        if timing not in self._intervals:
            gaps = (later - earlier for earlier, later in pairwise(islice(timing.after(self._now), 25)))
            self._intervals[timing] = min(gaps, default=float("inf"))
        return self._intervals[timing]


class _ServerChecks:
    """Whether this server has what a job needs."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._env_files: dict[str, dict[str, str]] = {}

    def doubts(self, job: Job) -> _Doubts:
        if not job.enabled or filtered_here(job):
            return
        if job.user and not _is_user(job.user):
            yield "user", f"there is no user {quoted(job.user)} on this server"
        try:
            from_file = self._read(job.env_file) if job.env_file else {}
        except Invalid as error:
            yield "env_file", str(error)
            return  # Without it, the job's PATH is unknown.
        for problem in _misplaced_variables(from_file):
            yield "env_file", problem
        cwd = job.cwd or self._schedule.folder or "."
        if not os.path.isdir(cwd):
            yield "cwd", f"there is no folder {cwd} on this server"
            return
        path = ChainMap(job.env or {}, from_file, self._schedule.variables).get("PATH", CRON_PATH)
        if job.env and "$" in job.env.get("PATH", ""):
            yield "env", "a $ in PATH is not expanded here. List every folder, or set PATH in an env_file"
        for name in _COMMAND_KEYS:
            if (command := getattr(job, name)) and (missing := missing_program(command, cwd, path)):
                yield name, missing

    def _read(self, path: str) -> dict[str, str]:
        if path not in self._env_files:
            outer = {**os.environ, "PATH": CRON_PATH, **self._schedule.variables}
            self._env_files[path] = read_env_file(path, outer)
        return self._env_files[path]


def _is_user(name: str) -> bool:
    try:
        return bool(pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name))
    except (KeyError, OverflowError, ValueError):
        return False


class _Places:
    """Puts the file and line before a message. To save memory, a loaded schedule keeps no key's line."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def at_top(self, key: str, problem: str) -> str:
        return f"{self._schedule.path}:{self._document.line_of(key)}: {key}: {problem}"

    def in_job(self, job: Job, key: str, problem: str) -> str:
        own = self._jobs[job.name].find_key(key)
        if not own and self._defaults and (shared := self._defaults.find_key(key)):
            return f"{self._schedule.path}:{shared.line}: defaults: {key}: {problem}"
        return f"{self._schedule.path}:{(own or job).line}: job {quoted(job.name)}: {key}: {problem}"

    @cached_property
    def _document(self) -> Node:
        return parse_document(self._schedule.sources[self._schedule.path or ""])

    @cached_property
    def _defaults(self) -> Node | None:
        return self._document.entries().get("defaults")

    @cached_property
    def _jobs(self) -> dict[str, Node]:
        lines = {job.name: job.line for job in self._schedule.jobs}
        nodes = self._document.entries()["jobs"].children
        return {name: node for node in nodes if lines.get(name := name_in(node)) == node.line}
