"""What is legal in a schedule, but likely wrong."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

from cronlock.errors import Invalid
from cronlock.schedule.alerts import webhook_doubt
from cronlock.schedule.inherit import implied_locks
from cronlock.schedule.job import Job
from cronlock.schedule.keys import UNKNOWN_HOST
from cronlock.schedule.lint.keys import COMMAND_KEYS, LOCAL_ZONE, Doubts, KeyChecks, misplaced_variables
from cronlock.schedule.lint.places import Places
from cronlock.schedule.lint.secrets import inherited_password, secrets_file_doubts
from cronlock.schedule.lint.server import ReadEnvFile, ServerChecks, read_with_own_rights
from cronlock.schedule.lint.shell import syntax_errors
from cronlock.schedule.selection import is_glob, matching_names
from cronlock.schedule.settings import Schedule
from cronlock.stores import open_store, store_module
from cronlock.text import count


class Findings(NamedTuple):
    errors: list[str]
    warnings: list[str]


def lint(schedule: Schedule, now: float, read_env_file: ReadEnvFile = read_with_own_rights) -> Findings:
    """It never contacts the backend. With `file_only`, it does not look at this server either."""
    places, errors = Places(schedule), list(schedule.problems)
    warnings = [places.at_top(*doubt) for doubt in _in_settings(schedule)]
    try:
        shared = _is_shared(schedule)
    except Invalid as error:
        errors.append(places.at_top("backend", str(error)) if schedule.backend_is_from_file else str(error))
    else:
        doubts = _on_shared_backend(schedule) if shared else _on_local_backend(schedule)
        if schedule.backend_is_given or not schedule.file_only:  # A server may have CRONLOCK_BACKEND.
            warnings += [places.in_job(job, "on_one_server", doubt) for job, doubt in doubts]

    keys, server = KeyChecks(schedule, now), ServerChecks(schedule, read_env_file)
    commands = [getattr(job, name) for job in schedule.written_jobs for name in COMMAND_KEYS]
    unparsed = syntax_errors(filter(None, [*commands, *(alert.command for alert in schedule.alerts)]))
    for job in schedule.written_jobs:
        syntax = [
            (name, unparsed[command]) for name in COMMAND_KEYS if (command := getattr(job, name)) in unparsed
        ]
        here = () if schedule.file_only else (*inherited_password(schedule, job), *server.doubts(job))
        found = (*keys.doubts(job), *syntax, *here)
        warnings += [places.in_job(job, *doubt) for doubt in found]
    for alert in schedule.alerts:
        if alert.command and alert.command in unparsed:
            warnings.append(f"{schedule.path}:{alert.line}: alerts: command: {unparsed[alert.command]}")
    warnings += _in_alerts(schedule)
    # A key under `defaults` gives the same warning for every job.
    return Findings(errors, list(dict.fromkeys(warnings)))


def _in_settings(schedule: Schedule) -> Doubts:
    if not schedule.written_jobs and not schedule.problems:
        yield "jobs", "there are none, so nothing will ever run"
    if schedule.timezone.name == "local":
        yield "timezone", LOCAL_ZONE
    for key, names in [("env_file", schedule.variables.keys()), ("secrets_file", schedule.secret_names)]:
        for problem in misplaced_variables(names - schedule.variables_used):
            yield key, problem
    if not schedule.file_only:
        yield from secrets_file_doubts(schedule)


def _is_shared(schedule: Schedule) -> bool:
    try:
        return open_store(schedule.backend).shared
    except Invalid as error:
        depends_on_server = UNKNOWN_HOST in schedule.backend or isinstance(error.__context__, ImportError)
        if schedule.file_only and depends_on_server:
            return store_module(schedule.backend) not in ("file", "sqlite")
        raise


def _on_local_backend(schedule: Schedule) -> Iterator[tuple[Job, str]]:
    exclusive = [job for job in schedule.written_jobs if job.on_one_server]
    if schedule.backend_is_from_file:
        linked = {job.group or job.name for job in schedule.jobs if job.needed_by}
        linked.update(name for job in schedule.jobs for name in job.empty_needs)
        # Chains and pools need the key on a single server too. Naming a local backend says it is one.
        exclusive = [job for job in exclusive if job.name not in linked and not implied_locks(vars(job))]
    if exclusive:
        problem = f"the backend is local, so every server will run {count(len(exclusive), 'job')}"
        cure = "Set 'backend' to a store that they share, such as redis://host"
        yield exclusive[0], f"{problem} with this key. {cure}"


def _on_shared_backend(schedule: Schedule) -> Iterator[tuple[Job, str]]:
    for job in schedule.written_jobs:
        for_one_host = len(job.hosts) == 1 and not is_glob(job.hosts[0])
        is_meant = "on_one_server" in vars(job) or job.overlap_scope == "server" or for_one_host
        if job.enabled and job.has_timing and not is_meant:
            yield (
                job,
                (
                    "it is not set, so every server will run this job. "
                    "Write 'on_one_server: true', or false if that is what you want"
                ),
            )


def _in_alerts(schedule: Schedule) -> Iterator[str]:
    known = dict.fromkeys(schedule.broken_names) | {
        job.name: job for job in [*schedule.written_jobs, *schedule.jobs]
    }
    unknown_items = tuple(f"{job.name}/" for job in schedule.written_jobs if schedule.lacks_list(job))
    for alert in schedule.alerts:
        place = f"{schedule.path}:{alert.line}: alerts"
        if alert.apprise and not schedule.file_only and not find_spec("apprise"):
            yield f"{place}: apprise: the library is missing. Install cronlock with its 'apprise' extra"
        if doubt := webhook_doubt(alert):
            yield f"{place}: webhook: {doubt}"
        if alert.on == ("recovered",):
            yield f"{place}: on: 'recovered' only follows another alert, so nothing is sent. Add 'failed'"
        try:
            matching_names(
                known, [name for name in alert.jobs if not name.startswith(unknown_items)], alert.tags
            )
        except Invalid as error:
            yield f"{place}: {error}"
