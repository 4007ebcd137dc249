"""The folder, the user and the variables that a run's processes get."""

import os
from contextlib import suppress
from functools import cache

from cronlock.errors import Invalid
from cronlock.records.run import Run
from cronlock.running.launch import Launch, find_user
from cronlock.schedule.env_file import read_env_file
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import iso


def prepare_launch(schedule: Schedule, job: Job, run: Run, keep_stdin: bool) -> Launch:
    """Raises `Invalid` if this server cannot run the job."""
    cwd = job.cwd or schedule.folder
    if cwd and not os.path.isdir(cwd):
        raise Invalid(f"its working folder {cwd} does not exist on this server")
    env = _inherited() | schedule.variables | ({"PWD": os.path.normpath(cwd)} if cwd else {})
    user = find_user(job.user) if job.user else None
    if user:
        env |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
    env |= read_env_file(job.env_file, env) if job.env_file else {}
    env |= job.env or {}
    env |= {"CRONLOCK_JOB": job.name, "CRONLOCK_SLOT": iso(run.slot), "CRONLOCK_RUN_ID": run.run_id}
    env["CRONLOCK_TRIGGER"] = run.trigger
    return Launch(cwd, env, user if user and user.pw_uid != os.geteuid() else None, keep_stdin)


@cache
def _inherited() -> dict[str, str]:
    env = dict(os.environ)
    # Under cron Python sets LC_CTYPE for itself, and that would change what a job's grep or wc does.
    with suppress(OSError), open("/proc/self/environ", "rb") as original:
        env.pop("LC_CTYPE", None)
        for entry in map(os.fsdecode, original.read().split(b"\0")):
            if entry.startswith("LC_CTYPE="):
                env["LC_CTYPE"] = entry.partition("=")[2]
    return env
