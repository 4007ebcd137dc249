"""What depends on this server's files, users and variables."""

import os
import pwd
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress

from cronlock.errors import Invalid
from cronlock.schedule.clean_environment import cleaned
from cronlock.schedule.env_file import read_env_file
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job, commands_of
from cronlock.schedule.lint.keys import Warnings, hook_names_jobs, misplaced_variables
from cronlock.schedule.lint.secrets import password_in
from cronlock.schedule.lint.user_variables import OuterVariables, undeclared_in_env_file, undeclared_variables
from cronlock.schedule.programs import CRON_PATH, missing_program
from cronlock.schedule.refusals import Refusals, missing_secrets
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted

# Gets the file's path, the variables that it may use, and the job's `user`. Raises `Invalid`.
ReadEnvFile = Callable[[str, Mapping[str, str], str | None], dict[str, str]]


def read_with_own_rights(path: str, outer: Mapping[str, str], _: str | None) -> dict[str, str]:
    return read_env_file(path, outer)


class ServerChecks:
    """Whether this server has what a job needs."""

    def __init__(self, schedule: Schedule, read: ReadEnvFile) -> None:
        self._schedule = schedule
        self._read_env_file = read
        self._env_files: dict[tuple[str, str | None], dict[str, str]] = {}
        self._outer: dict[tuple[str, str | None], OuterVariables] = {}

    def errors(self, job: Job) -> Refusals:
        """Those that show only in the job's own env_file, which loading does not read."""
        if job.env_file and self._schedule.secret_names and job.enabled and not filtered_here(job):
            with suppress(Invalid):  # A file that cannot be read has a warning.
                yield from missing_secrets(self._schedule, job, self._read(job.env_file, job.user))

    def warnings(self, job: Job) -> Warnings:
        if not job.enabled or filtered_here(job):
            return
        if job.user and not _is_user(job.user):
            yield "user", f"there is no user {quoted(job.user)} on this server"
        try:
            from_file = self._read(job.env_file, job.user) if job.env_file else {}
        except Invalid as error:
            yield "env_file", str(error)
            return  # Without it, the job's PATH is unknown.
        # The same file may be the schedule's `secrets_file` too, as Laravel's .env is.
        for problem in misplaced_variables(from_file.keys() - self._schedule.secret_names):
            yield "env_file", problem
        yield from password_in(self._schedule, job, from_file, "its own env_file")
        yield from undeclared_variables(self._schedule, job, from_file)
        if job.env_file:
            yield from undeclared_in_env_file(job, self._outer[job.env_file, job.user], from_file)
        yield from self._in_commands(job, from_file)

    def _in_commands(self, job: Job, from_file: dict[str, str]) -> Warnings:
        """What would keep the job's commands from starting. `from_file` is what its env_file sets."""
        cwd = job.cwd or job.folder or "."
        if not os.path.isdir(cwd):
            yield "cwd", f"there is no folder {cwd} on this server"
            return
        path = ChainMap(job.env or {}, from_file, self._schedule.variables).get("PATH", CRON_PATH)
        if job.env and "$" in job.env.get("PATH", ""):
            yield "env", "a $ in PATH is not expanded here. List every folder, or set PATH in an env_file"
        for key, command in commands_of(job):
            if key == "after" and hook_names_jobs(self._schedule, job):
                continue  # That has a warning of its own.
            if problem := missing_program(job.in_shell(command), cwd, path):
                yield key, problem

    def _read(self, path: str, user: str | None) -> dict[str, str]:
        if (path, user) not in self._env_files:
            inherited = dict(os.environ)
            if user:
                inherited = cleaned(inherited) | {"HOME": os.path.expanduser(f"~{user}")}
            outer = OuterVariables({**inherited, "PATH": CRON_PATH, **self._schedule.variables})
            self._outer[path, user] = outer
            self._env_files[path, user] = self._read_env_file(path, outer, user)
        return self._env_files[path, user]


def _is_user(name: str) -> bool:
    try:
        if name.isdecimal():
            pwd.getpwuid(int(name))
        else:
            pwd.getpwnam(name)
    except (KeyError, OverflowError, ValueError):
        return False
    return True
