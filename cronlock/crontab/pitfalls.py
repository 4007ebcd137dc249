"""What will go differently under cron than the person who installs a schedule expects."""

import os
import re
from collections.abc import Iterator

from cronlock.crontab.edit import Crontab
from cronlock.crontab.invocation import Invocation
from cronlock.crontab.jobs import SH, command_of
from cronlock.crontab.lines import Entry, split_input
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
    """A warning for each line whose command is also a job. `file` is a system crontab's."""
    names_by_command = {_plain(job.command): job.name for job in schedule.jobs if job.enabled}
    where = file or "the crontab"
    cure = "Remove the line" if file else "Remove the line with `crontab -e`"
    for entry in crontab.entries:
        name = _job_with_same_command(entry, names_by_command)
        if name and entry.timing != "@reboot":
            yield f"line {entry.line} of {where} is also the job {quoted(name)}, so it will run twice. {cure}"
        elif entry.starts_laravel and any(re.search(r"\bartisan ", command) for command in names_by_command):
            yield (
                f"line {entry.line} of {where} starts Laravel's scheduler, so an event that is also a job "
                f"will run twice. {cure}, unless its events are others"
            )


def _job_with_same_command(entry: Entry, names_by_command: dict[str, str]) -> str | None:
    """The job may have been imported from the line, or copied with or without the text after a %."""
    imported = command_of(entry)
    if isinstance(imported, str):
        imported = [SH, "-c", imported]
    without_stdin, _ = split_input(entry.text)
    for spelling in (imported, [without_stdin], [entry.text]):
        command = _plain(spelling)
        if command in names_by_command:
            return names_by_command[command]
    return None


def _missing_variables(schedule: Schedule, crontab: Crontab, invocation: Invocation) -> Iterator[str]:
    in_files = {*schedule.variables, *schedule.secret_names}
    known = {*_SET_BY_CRON, *in_files, *crontab.variables, *invocation.variables}
    before_cronlock = crontab.run_lines[0].before if crontab.run_lines else ""
    for name in sorted(schedule.variables_used - known):
        if name in os.environ and f"{name}=" not in before_cronlock:
            yield (
                f"${{{name}}} is set only in this shell, so cron will not have it. "
                "Put it in a 'secrets_file', or in an 'env_file' if the jobs need it too"
            )


def _passwords(crontab: Crontab, invocation: Invocation) -> Iterator[str]:
    backend = invocation.variables.get("CRONLOCK_BACKEND", "")
    is_in_a_file = backend.startswith("@")
    if is_in_a_file:
        yield (
            f"the backend's URL has a login, so the line reads it from the private file {backend[1:]}. "
            f"Jobs still find it in CRONLOCK_BACKEND. To hide it from them too, {_USE_SECRETS_FILE}"
        )
    if not crontab.run_lines:
        return
    line = crontab.run_lines[0]
    if re.search(r"://[^\s/:]*:[^\s$]*@", line.before):
        yield (
            f"line {line.entry.line} has a password in front of cronlock, which cron logs and `ps` shows. "
            f"Take it out with `crontab -e`, and {_USE_SECRETS_FILE}"
        )
    if is_in_a_file and re.search(r"\b(sudo|doas|runuser)\s", line.before):
        yield (
            f"line {line.entry.line} starts cronlock as another user, who cannot read that file, "
            "and then no job runs. Install as that user instead"
        )


def _other_settings(crontab: Crontab, invocation: Invocation) -> Iterator[str]:
    for name in CARRIED_VARIABLES:
        if crontab.variables.get(name) and name not in invocation.variables:
            yield f"the crontab sets {name} and this shell does not, so the two may not share their locks"
    kept = {*invocation.variables, *invocation.words}
    for line in crontab.run_lines:
        for name in line.settings:
            carried = "CRONLOCK_BACKEND" if name == "--backend" else name
            is_lost = carried not in kept and f"{name}=" not in line.before
            if is_lost and carried in (*CARRIED_VARIABLES, "--namespace"):
                yield f"line {line.entry.line} loses its {name}. To keep that, install again with it"


def _plain(command: tuple[str, ...] | list[str]) -> str:
    """The command for comparing: with single spaces, and without the default shell."""
    words = " ".join(command).split()
    return " ".join(words).removeprefix(f"{SH} -c ")
