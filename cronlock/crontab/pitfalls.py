"""What will go differently under cron than the person who installs a schedule expects."""

import os
from collections.abc import Iterator

from cronlock.crontab.edit import Crontab
from cronlock.crontab.invocation import Invocation
from cronlock.crontab.jobs import SH, command_of
from cronlock.crontab.lines import split_input
from cronlock.crontab.passwords import may_hold_password
from cronlock.crontab.run_line import CARRIED_VARIABLES
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted

_SET_BY_CRON = {"HOME", "LOGNAME", "PATH", "SHELL"}


def pitfalls(schedule: Schedule, crontab: Crontab, invocation: Invocation) -> list[str]:
    return [
        *_missing_variables(schedule, crontab, invocation),
        *_other_settings(crontab, invocation),
        *_doubled_jobs(schedule, crontab),
    ]


def _missing_variables(schedule: Schedule, crontab: Crontab, invocation: Invocation) -> Iterator[str]:
    known = {*_SET_BY_CRON, *schedule.variables, *crontab.variables, *invocation.variables}
    for name in sorted(schedule.variables_used - known):
        if name in os.environ and not any(f"{name}=" in run.before for run in crontab.runs[:1]):
            yield f"${{{name}}} is set only in this shell, so cron will not have it. Use an 'env_file'"


def _other_settings(crontab: Crontab, invocation: Invocation) -> Iterator[str]:
    if may_hold_password(invocation.variables.get("CRONLOCK_BACKEND", "")):
        yield (
            "the backend's login goes into the line, which cron logs and `ps` shows. "
            "Better: give 'backend' in the schedule, with a ${VAR} from an 'env_file'"
        )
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


def _doubled_jobs(schedule: Schedule, crontab: Crontab) -> Iterator[str]:
    names = {_plain(job.command): job.name for job in schedule.jobs if job.enabled}
    for entry in crontab.entries:
        imported = command_of(entry)
        spellings = [
            [SH, "-c", imported] if isinstance(imported, str) else imported,
            [split_input(entry.text)[0]],
        ]
        name = next((names[text] for text in map(_plain, spellings) if text in names), None)
        if name and entry.timing != "@reboot":
            yield (
                f"line {entry.line} of the crontab is also the job {quoted(name)}, so it will run twice. "
                "Remove the line with `crontab -e`"
            )


def _plain(command: tuple[str, ...] | list[str]) -> str:
    return " ".join(" ".join(command).split()).removeprefix(f"{SH} -c ")
