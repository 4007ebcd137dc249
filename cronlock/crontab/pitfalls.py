"""What will go differently under cron than the person who installs a schedule expects."""

import os
import re
from collections.abc import Iterator

from cronlock.crontab.edit import Crontab
from cronlock.crontab.invocation import Invocation
from cronlock.crontab.jobs import SH, command_of
from cronlock.crontab.lines import split_input
from cronlock.crontab.run_line import CARRIED_VARIABLES
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted

_SET_BY_CRON = {"HOME", "LOGNAME", "PATH", "SHELL"}
_USE_SECRETS_FILE = "give 'backend' in the schedule, with the password as a ${VAR} from a 'secrets_file'"


def pitfalls(schedule: Schedule, crontab: Crontab, invocation: Invocation) -> list[str]:
    return [
        *_missing_variables(schedule, crontab, invocation),
        *_passwords(crontab, invocation),
        *_other_settings(crontab, invocation),
    ]


def doubled_jobs(schedule: Schedule, crontab: Crontab, file: str | None = None) -> Iterator[str]:
    """The lines whose commands are also jobs. `file` is a system crontab's."""
    names = {_plain(job.command): job.name for job in schedule.jobs if job.enabled}
    for entry in crontab.entries:
        imported = command_of(entry)
        spellings = [
            [SH, "-c", imported] if isinstance(imported, str) else imported,
            [split_input(entry.text)[0]],
            [entry.text],
        ]
        name = next((names[text] for text in map(_plain, spellings) if text in names), None)
        if name and entry.timing != "@reboot":
            yield (
                f"line {entry.line} of {file or 'the crontab'} is also the job {quoted(name)}, so it will "
                f"run twice. Remove the line{'' if file else ' with `crontab -e`'}"
            )


def _missing_variables(schedule: Schedule, crontab: Crontab, invocation: Invocation) -> Iterator[str]:
    in_files = {*schedule.variables, *schedule.secret_names}
    known = {*_SET_BY_CRON, *in_files, *crontab.variables, *invocation.variables}
    for name in sorted(schedule.variables_used - known):
        if name in os.environ and not any(f"{name}=" in run.before for run in crontab.runs[:1]):
            yield (
                f"${{{name}}} is set only in this shell, so cron will not have it. "
                "Put it in a 'secrets_file', or in an 'env_file' if the jobs need it too"
            )


def _passwords(crontab: Crontab, invocation: Invocation) -> Iterator[str]:
    backend = invocation.variables.get("CRONLOCK_BACKEND", "")
    if is_in_a_file := backend.startswith("@"):
        yield (
            f"the backend's URL has a login, so the line reads it from the private file {backend[1:]}. "
            f"Jobs still find it in CRONLOCK_BACKEND. To hide it from them too, {_USE_SECRETS_FILE}"
        )
    for run in crontab.runs[:1]:
        if re.search(r"://[^\s/:]*:[^\s$]*@", run.before):
            yield (
                f"line {run.entry.line} has a password in front of cronlock, which cron logs and `ps` shows. "
                f"Take it out with `crontab -e`, and {_USE_SECRETS_FILE}"
            )
        if is_in_a_file and re.search(r"\b(sudo|doas|runuser)\s", run.before):
            yield (
                f"line {run.entry.line} starts cronlock as another user, who cannot read that file, "
                "and then no job runs. Install as that user instead"
            )


def _other_settings(crontab: Crontab, invocation: Invocation) -> Iterator[str]:
    for name in CARRIED_VARIABLES:
        if crontab.variables.get(name) and name not in invocation.variables:
            yield f"the crontab sets {name} and this shell does not, so the two may not share their locks"
    kept = {*invocation.variables, *invocation.words}
    for run in crontab.runs:
        for name in run.settings:
            carried = "CRONLOCK_BACKEND" if name == "--backend" else name
            is_lost = carried not in kept and f"{name}=" not in run.before
            if is_lost and carried in (*CARRIED_VARIABLES, "--namespace"):
                yield f"line {run.entry.line} loses its {name}. To keep that, install again with it"


def _plain(command: tuple[str, ...] | list[str]) -> str:
    return " ".join(" ".join(command).split()).removeprefix(f"{SH} -c ")
