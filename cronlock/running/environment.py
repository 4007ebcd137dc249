"""The folder, the user and the variables that a run's processes get."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from cronlock.errors import Invalid
from cronlock.records.run import Run
from cronlock.running.files import open_file
from cronlock.running.launch import Launch
from cronlock.running.user import User, find_user
from cronlock.schedule.document import MAX_BYTES
from cronlock.schedule.env_file import parse_env_file, read_env_file, refuse_oversized
from cronlock.schedule.filters import previous_slot
from cronlock.schedule.job import Job
from cronlock.schedule.params import checked_params
from cronlock.schedule.settings import Schedule
from cronlock.text import iso


def prepare_launch(schedule: Schedule, job: Job, run: Run, keep_stdin: bool) -> Launch:
    """Raises `Invalid` if this server cannot run the job."""
    cwd = job.cwd or job.folder or schedule.folder
    if cwd and not os.path.isdir(cwd):
        raise Invalid(f"its working folder {cwd} does not exist")
    env = _inherited() | schedule.variables | ({"PWD": os.path.normpath(cwd)} if cwd else {})
    user = find_user(job.user) if job.user else None
    if user:
        env |= {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
        user = user if user.uid != os.geteuid() else None
    if job.env_file:
        env |= _read_for(user, job.env_file, env) if user else read_env_file(job.env_file, env)
    env |= job.env or {}
    # After the env_file, so that no ${VAR} in it can carry a parameter into another variable.
    env |= checked_params(job, run.params or {})
    return Launch(cwd, env | _about_the_run(job, run), user, keep_stdin)


def _about_the_run(job: Job, run: Run) -> dict[str, str]:
    previous = previous_slot(job, run.slot)
    return {
        "CRONLOCK_JOB": job.name,
        "CRONLOCK_SLOT": iso(run.slot),
        "CRONLOCK_DATE": job.timing.zone.local(run.slot).date().isoformat(),
        "CRONLOCK_PREVIOUS_SLOT": "" if previous is None else iso(previous),
        "CRONLOCK_RUN_ID": run.run_id,
        "CRONLOCK_TRIGGER": run.trigger,
        **({} if job.item is None else {"CRONLOCK_ITEM": job.item}),
    }


def read_job_env_file(path: str, outer: Mapping[str, str], user_name: str | None) -> dict[str, str]:
    """For `check`: as a run would read it. Where the job could not run, with this process's own rights."""
    try:
        user = find_user(user_name) if user_name else None
    except Invalid:
        return _read_for(None, path, outer)
    return _read_for(user, path, outer) if user and user.uid != os.geteuid() else read_env_file(path, outer)


def _read_for(user: User | None, path: str, outer: Mapping[str, str]) -> dict[str, str]:
    try:
        with open(open_file(path, os.O_RDONLY, user), "rb") as file:
            # A pipe or a terminal would let the user keep the runner waiting.
            facts = os.fstat(file.fileno())
            if not stat.S_ISREG(facts.st_mode) and not os.path.samestat(facts, os.stat(os.devnull)):
                raise Invalid(f"cannot read {path}: it is not an ordinary file")
            return refuse_oversized(path, parse_env_file(path, file.read(MAX_BYTES + 1), outer))
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None


@cache
def _inherited() -> dict[str, str]:
    env = dict(os.environ)
    env.pop("CRONLOCK_ITEM", None)  # That of a job which has called cronlock.
    # Under cron Python sets LC_CTYPE for itself, and that would change what a job's grep or wc does.
    with suppress(OSError), open("/proc/self/environ", "rb") as original:
        env.pop("LC_CTYPE", None)
        for entry in map(os.fsdecode, original.read().split(b"\0")):
            if entry.startswith("LC_CTYPE="):
                env["LC_CTYPE"] = entry.partition("=")[2]
    return env
