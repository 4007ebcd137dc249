"""What is legal in a schedule, but likely wrong."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import NamedTuple

from cronlock.errors import Invalid
from cronlock.schedule.alerts import Alert, webhook_warning
from cronlock.schedule.job import Job, commands_of
from cronlock.schedule.keys import UNKNOWN_HOST
from cronlock.schedule.kinds import Command
from cronlock.schedule.lint.keys import LOCAL_ZONE, KeyChecks, Warnings
from cronlock.schedule.lint.pipes import pipe_warnings
from cronlock.schedule.lint.places import Places
from cronlock.schedule.lint.secrets import inherited_password, secrets_file_warnings
from cronlock.schedule.lint.server import ReadEnvFile, ServerChecks, read_with_own_rights
from cronlock.schedule.lint.shell import syntax_errors
from cronlock.schedule.lint.tls import tls_warnings
from cronlock.schedule.lint.user_variables import undeclared_variables
from cronlock.schedule.logs_key import NO_BOTOCORE, S3Address
from cronlock.schedule.selection import is_glob, matching_names
from cronlock.schedule.settings import Schedule
from cronlock.stores import open_store, store_module


class Findings(NamedTuple):
    errors: list[str]
    warnings: list[str]


def lint(schedule: Schedule, now: float, read_env_file: ReadEnvFile = read_with_own_rights) -> Findings:
    """All that is wrong with the schedule, each with its file and line.

    It never contacts the backend. With `file_only`, it does not check this server either.
    """
    places = Places(schedule)
    unparsable = syntax_errors(_all_commands(schedule))
    backend = _in_backend(schedule, places)
    warnings = [places.at_top(key, warning) for key, warning in _in_settings(schedule)]
    warnings += [places.at_top(key, warning) for key, warning in tls_warnings(schedule, places)]
    warnings += backend.warnings
    server_checks = ServerChecks(schedule, read_env_file)
    for job, key, warning in _in_jobs(schedule, now, server_checks, unparsable):
        warnings.append(places.in_job(job, key, warning))
    warnings += _in_alerts(schedule, unparsable)
    errors = schedule.problems + backend.errors
    for job in schedule.written_jobs:
        errors += [places.in_job(job, key, error) for key, error in server_checks.errors(job)]
    # A key under `defaults` gives the same warning for every job.
    return Findings(errors, list(dict.fromkeys(warnings)))


def _all_commands(schedule: Schedule) -> Iterator[Command]:
    for job in schedule.written_jobs:
        for _, command in commands_of(job):
            yield job.in_shell(command)
    for alert in schedule.alerts:
        if alert.command:
            yield alert.command


def _in_settings(schedule: Schedule) -> Warnings:
    if not schedule.written_jobs and not schedule.problems:
        yield "jobs", "there are none, so nothing will ever run"
    if schedule.timezone.name == "local":
        yield "timezone", LOCAL_ZONE
    if not schedule.file_only:
        yield from secrets_file_warnings(schedule)
        if isinstance(schedule.logs.to, S3Address) and not find_spec("botocore"):
            yield "logs", NO_BOTOCORE


def _in_backend(schedule: Schedule, places: Places) -> Findings:
    """An error if the backend's URL is bad, or else the jobs whose `on_one_server` does not fit it."""
    try:
        is_shared = _is_shared(schedule)
    except Invalid as error:
        message = places.at_top("backend", str(error)) if schedule.backend_is_from_file else str(error)
        return Findings(errors=[message], warnings=[])
    if not is_shared:
        return Findings(errors=[], warnings=[])
    found = _on_shared_backend(schedule)
    warnings = [places.in_job(job, "on_one_server", warning) for job, warning in found]
    return Findings(errors=[], warnings=warnings)


def _is_shared(schedule: Schedule) -> bool:
    try:
        return open_store(schedule.backend).shared
    except Invalid as error:
        depends_on_server = UNKNOWN_HOST in schedule.backend or isinstance(error.__context__, ImportError)
        if schedule.file_only and depends_on_server:
            return store_module(schedule.backend) not in ("file", "sqlite")
        raise


def _on_shared_backend(schedule: Schedule) -> Iterator[tuple[Job, str]]:
    problem = "it is not set, so every server will run this job"
    cure = "Write 'on_one_server: true', or false if that is what you want"
    for job in schedule.written_jobs:
        if job.enabled and job.has_timing and not _says_which_servers(job):
            yield job, f"{problem}. {cure}"


def _says_which_servers(job: Job) -> bool:
    """Whether its keys show that its author has thought about several servers."""
    is_for_one_host = len(job.hosts) == 1 and not is_glob(job.hosts[0])
    return "on_one_server" in vars(job) or job.overlap_scope == "server" or is_for_one_host


def _in_jobs(
    schedule: Schedule, now: float, server_checks: ServerChecks, unparsable: Mapping[Command, str]
) -> Iterator[tuple[Job, str, str]]:
    """Each warning about a job, after that job and the key at fault."""
    key_checks = KeyChecks(schedule, now)
    for job in schedule.written_jobs:
        found = list(key_checks.warnings(job))
        for key, command in commands_of(job):
            if error := unparsable.get(job.in_shell(command)):
                found.append((key, error))
        found += pipe_warnings(job)
        if not schedule.file_only:
            found += inherited_password(schedule, job)
            found += server_checks.warnings(job)
        elif not schedule.env_file and not job.env_file:  # A file that is not read may set any variable.
            found += undeclared_variables(schedule, job, ())
        for key, warning in found:
            yield job, key, warning


def _in_alerts(schedule: Schedule, unparsable: Mapping[Command, str]) -> Iterator[str]:
    def placed(alert: Alert, warning: str) -> str:
        return f"{schedule.path}:{alert.line}: alerts: {warning}"

    for alert in schedule.alerts:
        if alert.command and alert.command in unparsable:
            yield placed(alert, f"command: {unparsable[alert.command]}")
    for alert in schedule.alerts:
        for warning in _in_alert(schedule, alert):
            yield placed(alert, warning)


def _in_alert(schedule: Schedule, alert: Alert) -> Iterator[str]:
    if alert.apprise and not schedule.file_only and not find_spec("apprise"):
        yield "apprise: the library is missing. Install cronlock with its 'apprise' extra"
    if warning := webhook_warning(alert):
        yield f"webhook: {warning}"
    if alert.on == ("recovered",):
        yield "on: 'recovered' only follows another alert, so nothing is sent. Add 'failed'"
    if not alert.is_for_all_jobs:
        yield from _unknown_job_or_tag(schedule, alert)


def _unknown_job_or_tag(schedule: Schedule, alert: Alert) -> Iterator[str]:
    known: dict[str, Job | None] = dict.fromkeys(schedule.broken_names)
    known |= {job.name: job for job in [*schedule.written_jobs, *schedule.jobs]}
    # Where the list of items is missing, any item may exist.
    unknown_items = tuple(f"{job.name}/" for job in schedule.written_jobs if schedule.lacks_list(job))
    names = [name for name in alert.jobs if not name.startswith(unknown_items)]
    try:
        matching_names(known, names, alert.tags)
    except Invalid as error:
        yield str(error)
