"""Keys that can be read, but under which a job would give a wrong result. Each is an error of the job."""

import os
import re
from collections.abc import Container, Iterator

from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.inherit import Values
from cronlock.schedule.job import Job, commands_of
from cronlock.schedule.run_variables import names_in
from cronlock.schedule.settings import NAME_A_BACKEND, Schedule

# The key at fault, and what is wrong with it.
Refusals = Iterator[tuple[str, str]]

# An item's name has the item in it.
_TELL_ITEMS_APART = {"CRONLOCK_ITEM", "CRONLOCK_JOB"}


def refuse_wrong_results(schedule: Schedule, job: Job, written: Values, node: Node) -> None:
    """Raises `Misplaced`. `written` has the job's keys without those that others only imply."""
    for key, problem in _refusals(schedule, job, written):
        raise Misplaced(node.line_of(key), f"{key}: {problem}")


def _refusals(schedule: Schedule, job: Job, written: Values) -> Refusals:
    if job.every:
        yield from _minutes_or_months(job.every[0])
    if job.ping or job.output:
        yield from _shared_by_items(job) if job.for_each else _item_without_a_list(job)
    if schedule.file_only:  # The rest depends on a server's variables.
        return
    if written.get("on_one_server") and not schedule.backend_is_given:
        yield "on_one_server", f"no backend is named, so every server would run it. {NAME_A_BACKEND}"
    if job.environments and not schedule.environment:
        cure = "Write CRONLOCK_ENV=production, or this server's own, in the crontab or the top-level env_file"
        yield "environments", f"CRONLOCK_ENV is not set, so nothing says which one this is. {cure}"
    if not job.env_file:  # That file is read only for a run, and by `check`.
        yield from missing_secrets(schedule, job, ())


def _minutes_or_months(period: str) -> Refusals:
    if amount := re.fullmatch(r"([0-9]+) ?M", period):
        cure = f"Write '{amount[1]} months' or '{amount[1]} minutes'"
        yield "every", f"M could mean minutes or, as in systemd, months. {cure}"


def _shared_by_items(job: Job) -> Refusals:
    if job.ping and not all(map(_tells_items_apart, job.ping.paths_and_queries)):
        problem = "all items would share a URL, so one's success would hide another's failure"
        yield "ping", f"{problem}. Write ${{CRONLOCK_ITEM}} in each URL"
    if job.output and job.output.overwrites_a_file and not _tells_items_apart(job.output.path):
        yield "output", "each item would overwrite the others' output. Write ${CRONLOCK_ITEM} in the path"


def _tells_items_apart(text: str) -> bool:
    return not _TELL_ITEMS_APART.isdisjoint(names_in(text))


def _item_without_a_list(job: Job) -> Refusals:
    problem = "the job has no 'for_each', and so no ${CRONLOCK_ITEM}. Write ${CRONLOCK_JOB}"
    if job.ping and any("CRONLOCK_ITEM" in names_in(text) for text in job.ping.paths_and_queries):
        yield "ping", problem
    if job.output and "CRONLOCK_ITEM" in names_in(job.output.path):
        yield "output", problem


def missing_secrets(schedule: Schedule, job: Job, from_own_file: Container[str]) -> Refusals:
    """Each variable that a command uses, and that would be empty because only the secrets_file sets it."""
    if not schedule.secrets_file:
        return
    sources = [from_own_file, schedule.variables, job.env or {}, job.params]
    if not job.user:
        sources.append(os.environ)
    for key, command in commands_of(job):
        text = " ".join(command)
        if os.path.basename(schedule.secrets_file) in text:
            continue  # It reads the file itself.
        for name in re.findall(r"(?<!\\)\$\{?(\w+)", text):
            if name not in schedule.secret_names or re.search(rf"\b{name}=", text):
                continue
            if not any(name in source for source in sources):
                yield key, f"${name} is in the secrets_file, which no job gets. Put it in the job's env_file"
