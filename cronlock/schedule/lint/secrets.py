"""Secrets that a job would get and should not, or expects and will not get."""

import os
import re
import stat
from collections.abc import Mapping
from urllib.parse import unquote

from cronlock.schedule.env_file import variables_named_in
from cronlock.schedule.job import Job
from cronlock.schedule.lint.keys import Warnings
from cronlock.schedule.settings import Schedule


def inherited_password(schedule: Schedule, job: Job) -> Warnings:
    """Warns if a job with `user` gets the backend's password among the variables that all jobs get."""
    yield from password_in(schedule, job, schedule.variables, "the top-level env_file")


def password_in(schedule: Schedule, job: Job, variables: Mapping[str, str], source: str) -> Warnings:
    """Warns of each of these variables that hands the backend's password to a user other than root."""
    if job.user in (None, "root", "0"):
        return
    passwords = _passwords(schedule.backend)
    for name, value in variables.items():
        holds_password = value in passwords or not passwords.isdisjoint(_passwords(value))
        if holds_password and not _sets_itself(job, name):
            problem = f"the job gets the backend's password in {name}, from {source}"
            yield "user", f"{problem}. Move the password to a 'secrets_file', which no job gets"


def _sets_itself(job: Job, variable: str) -> bool:
    return job.env is not None and variable in job.env


def _passwords(url: str) -> set[str]:
    """The passwords in a URL, both as they are written and decoded."""
    in_login = re.findall(r"^[\w+]+://[^:/]*:(.+)@", url)
    in_query = re.findall(r"[?&]\w*password=([^&]+)", url)
    written = in_login + in_query
    return {*written, *map(unquote, written)}


def secrets_file_warnings(schedule: Schedule) -> Warnings:
    if not schedule.secrets_file:
        return
    if any(job.user for job in schedule.jobs) and _everybody_can_read(schedule.secrets_file):
        yield "secrets_file", "every user can read it, so a job with 'user' can too. Run chmod 600 on it"
    env_file = schedule.sources.get(schedule.env_file or "", b"")
    for name in variables_named_in(env_file):
        if name in schedule.secret_names and name not in schedule.variables:
            warning = f"${{{name}}} is not filled in from the secrets_file, because every job would get it"
            yield "env_file", warning


def _everybody_can_read(path: str) -> bool:
    try:
        return bool(os.stat(path).st_mode & stat.S_IROTH)
    except OSError:
        return False
