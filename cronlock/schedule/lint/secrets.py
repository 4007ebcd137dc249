"""Secrets that a job would get and should not, or expects and will not get."""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote

from cronlock.schedule.job import Job
from cronlock.schedule.lint.keys import COMMAND_KEYS, Doubts
from cronlock.schedule.settings import Schedule


def inherited_password(schedule: Schedule, job: Job) -> Doubts:
    if job.user:
        yield from password_in(schedule, job, schedule.variables, "the top-level env_file")
        names = {"CRONLOCK_BACKEND", *schedule.variables_used} - schedule.variables.keys()
        own = {name: os.environ[name] for name in sorted(names) if name in os.environ}
        yield from password_in(schedule, job, own, "cronlock's own environment")


def password_in(schedule: Schedule, job: Job, variables: Mapping[str, str], source: str) -> Doubts:
    if job.user in (None, "root", "0") or not (passwords := _passwords(schedule.backend)):
        return
    for name, value in variables.items():
        if name not in (job.env or ()) and passwords & {value, *_passwords(value)}:
            yield (
                "user",
                (
                    f"the job gets the backend's password in {name}, from {source}. "
                    "Move the password to a 'secrets_file', which no job gets"
                ),
            )


def _passwords(url: str) -> set[str]:
    found = re.findall(r"^[\w+]+://[^:/]*:(.+)@", url) + re.findall(r"[?&]\w*password=([^&]+)", url)
    return {*found, *map(unquote, found)}


def missing_secrets(schedule: Schedule, job: Job, from_file: Mapping[str, str]) -> Doubts:
    for key in COMMAND_KEYS if schedule.secret_names else ():
        for name in re.findall(r"\$\{?(\w+)", " ".join(getattr(job, key) or ())):
            given = name in schedule.variables or name in from_file or name in (job.env or ())
            if name in schedule.secret_names and not given:
                yield key, f"${name} is in the secrets_file, which no job gets. Put it in the job's env_file"


def secrets_file_doubts(schedule: Schedule) -> Doubts:
    if not schedule.secrets_file:
        return
    with suppress(OSError):
        if any(job.user for job in schedule.jobs) and os.stat(schedule.secrets_file).st_mode & stat.S_IROTH:
            yield "secrets_file", "every user can read it, so a job with 'user' can too. Run chmod 600 on it"
    for name in map(
        bytes.decode, re.findall(rb"\$\{(\w+)", schedule.sources.get(schedule.env_file or "", b""))
    ):
        if name in schedule.secret_names and name not in schedule.variables:
            yield (
                "env_file",
                f"${{{name}}} is not filled in from the secrets_file, because every job would get it",
            )
