"""The folder, the user and the variables that a run's processes get."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial

from cronlock.errors import Invalid
from cronlock.processes.files import never_blocks, open_file
from cronlock.processes.launch import Launch
from cronlock.processes.secrets import secret_patterns
from cronlock.processes.user import User, find_user
from cronlock.records.run import Run
from cronlock.schedule.clean_environment import cleaned
from cronlock.schedule.document import MAX_BYTES
from cronlock.schedule.env_file import parse_env_file, read_env_file, refuse_oversized
from cronlock.schedule.filters import previous_slot
from cronlock.schedule.for_run import run_variables
from cronlock.schedule.job import Job
from cronlock.schedule.params import checked_params
from cronlock.schedule.refusals import missing_secrets
from cronlock.schedule.settings import Schedule
from cronlock.text import iso


def prepare_launch(schedule: Schedule, job: Job, run: Run, keep_stdin: bool) -> Launch:
    """What this run's processes start with. Raises `Invalid` if this server cannot run the job."""
    cwd = job.cwd or job.folder or schedule.folder
    if cwd and not os.path.isdir(cwd):
        raise Invalid(f"its working folder {cwd} does not exist")
    user = find_user(job.user) if job.user else None
    env = _variables(schedule, job, cwd, user)
    if job.env_file:  # Without one, loading has checked this.
        for key, problem in missing_secrets(schedule, job, env):
            raise Invalid(f"{key}: {problem}")
    # After the env_file, so that no ${VAR} in it can carry a parameter into another variable.
    env |= checked_params(job, run.params or {})
    env |= _about_the_run(job, run)
    other_user = user if _is_another_user(user) else None
    return Launch(cwd, env, other_user, keep_stdin, partial(secret_patterns, schedule, env))


def _variables(schedule: Schedule, job: Job, cwd: str | None, user: User | None) -> dict[str, str]:
    """Those that do not depend on the run. Each source overrides the ones before it."""
    inherited = cleaned(_inherited()) if user else _inherited()
    env = inherited | schedule.variables
    if cwd:
        env["PWD"] = os.path.normpath(cwd)
    if user:
        env |= {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
    if job.env_file:
        env |= _read_env_file_for(user, job.env_file, env)
    if job.env:
        env |= job.env
    return env


def _about_the_run(job: Job, run: Run) -> dict[str, str]:
    previous = previous_slot(job, run.slot)
    return run_variables(job, run.slot, run.run_id) | {
        "CRONLOCK_PREVIOUS_SLOT": "" if previous is None else iso(previous),
        "CRONLOCK_TRIGGER": run.trigger,
    }


def read_job_env_file(path: str, outer: Mapping[str, str], user_name: str | None) -> dict[str, str]:
    """A job's env_file as a run would read it, for `check`.

    If this process could not run the job as that user, it reads the file with its own rights.
    """
    try:
        user = find_user(user_name) if user_name else None
    except Invalid:
        return _read_untrusted_env_file(None, path, outer)
    return _read_env_file_for(user, path, outer)


def _is_another_user(user: User | None) -> bool:
    return user is not None and user.uid != os.geteuid()


def _read_env_file_for(user: User | None, path: str, outer: Mapping[str, str]) -> dict[str, str]:
    if _is_another_user(user):
        return _read_untrusted_env_file(user, path, outer)
    return read_env_file(path, outer)


def _read_untrusted_env_file(user: User | None, path: str, outer: Mapping[str, str]) -> dict[str, str]:
    try:
        with open(open_file(path, os.O_RDONLY, user), "rb") as file:
            # A pipe or a terminal would let the user keep the runner waiting.
            if not never_blocks(file.fileno()):
                raise Invalid(f"cannot read {path}: it is not an ordinary file")
            return refuse_oversized(path, parse_env_file(path, file.read(MAX_BYTES + 1), outer))
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None


@cache
def _inherited() -> dict[str, str]:
    """The variables that this process was started with."""
    env = dict(os.environ)
    env.pop("CRONLOCK_ITEM", None)  # That of a job which has called cronlock.
    # Under cron Python sets LC_CTYPE for itself, and that would change what a job's grep or wc does.
    with suppress(OSError), open("/proc/self/environ", "rb") as original:
        env.pop("LC_CTYPE", None)
        for entry in map(os.fsdecode, original.read().split(b"\0")):
            if entry.startswith("LC_CTYPE="):
                env["LC_CTYPE"] = entry.partition("=")[2]
    return env
