"""What `install` is going to do. It is worked out in full before anything is written."""

import os
from contextlib import nullcontext
from typing import NamedTuple

from cronlock.crontab.backend_file import BackendFile, backend_file, login_url_of, remove_unused
from cronlock.crontab.edit import Crontab
from cronlock.crontab.invocation import absolute, invocation
from cronlock.crontab.pitfalls import doubled_jobs, pitfalls
from cronlock.crontab.program import owner, read_crontab, write_crontab
from cronlock.crontab.system import file_that_ticks, read_system_crontabs
from cronlock.errors import Invalid
from cronlock.schedule.load import load, without_file
from cronlock.schedule.locate import NoSchedule, candidates, locate
from cronlock.schedule.settings import Schedule


class Change(NamedTuple):
    # "added", "updated" or "unchanged", or for a removal "removed" or "absent".
    action: str
    schedule: str
    old: Crontab
    new_text: str
    warnings: list[str]
    line: str | None = None
    backend_file: BackendFile | None = None
    # The system crontab that makes a line of our own needless.
    installed_in: str | None = None

    def apply(self) -> None:
        with self.backend_file.saved() if self.backend_file else nullcontext():
            if self.new_text != self.old.text:
                write_crontab(self.new_text)
        remove_unused(self.old, self.new_text)


def addition(config: str | None, backend: str | None, namespace: str | None) -> Change:
    """The change that makes cron run the schedule every minute."""
    path = absolute(locate(config))
    schedule = _load_for_cron(path, backend)
    home = owner().pw_dir
    crontab = Crontab(read_crontab(), [path], home)
    backend = backend or _backend_to_keep(crontab, schedule)
    file = backend_file(path, backend)
    cron_home = crontab.variables.get("HOME", home)
    wanted = invocation(path, f"@{file.path}" if file else backend, namespace, cron_home)
    line = crontab.shown(wanted)

    system = read_system_crontabs([path])
    doubled = _all_doubled_jobs(schedule, crontab, system)
    ticking = file_that_ticks(system)
    if ticking and not crontab.run_lines:
        advice = "Your crontab gets no line, or jobs would run twice. To change that line, edit the file"
        warnings = [*_system_lines({ticking: system[ticking]}, advice), *doubled]
        return Change("unchanged", path, crontab, crontab.text, warnings, line, installed_in=ticking)

    text = crontab.with_line(wanted)
    advice = "With your crontab's line too, jobs can run twice. Remove one of the two"
    warnings = [*pitfalls(schedule, crontab, wanted), *_system_lines(system, advice), *doubled]
    return Change(_action(crontab, text, file), path, crontab, text, warnings, line, file)


def _load_for_cron(path: str, backend: str | None) -> Schedule:
    if os.path.exists(path) and not os.path.isfile(path):
        raise Invalid(f"{path} is not an ordinary file, so cron could not read it. Name one with -c")
    schedule = load(path, backend)
    if schedule.problems:
        raise Invalid("\n".join([*schedule.problems, "Nothing was installed. Mend the schedule first"]))
    return schedule


def _backend_to_keep(crontab: Crontab, schedule: Schedule) -> str | None:
    """The old line's backend, if the schedule names none.

    Without it, this server would lock on its own and run every job.
    """
    if crontab.run_lines and schedule.backend == without_file(None).backend:
        return login_url_of(crontab.run_lines[0])
    return None


def _all_doubled_jobs(schedule: Schedule, own: Crontab, system: dict[str, Crontab]) -> list[str]:
    warnings: list[str] = []
    for file, crontab in system.items():
        warnings.extend(doubled_jobs(schedule, crontab, file))
    warnings.extend(doubled_jobs(schedule, own))
    return warnings


def _action(old: Crontab, new_text: str, file: BackendFile | None) -> str:
    if new_text == old.text and (file is None or file.is_saved):
        return "unchanged"
    return "updated" if old.run_lines else "added"


def removal(config: str | None) -> Change:
    """The change that takes the schedule's lines out, even if its file is gone."""
    try:
        paths = [absolute(locate(config))]
    except NoSchedule:
        paths = [absolute(path) for path in candidates(config)]
    home = owner().pw_dir
    crontab = Crontab(read_crontab(), paths, home)
    warnings = _system_lines(read_system_crontabs(paths), "To stop that too, remove the line from that file")
    if not crontab.run_lines:
        return Change("absent", paths[0], crontab, crontab.text, warnings)
    return Change("removed", crontab.run_lines[0].schedule(home), crontab, crontab.without_line(), warnings)


def _system_lines(system: dict[str, Crontab], advice: str) -> list[str]:
    """A warning for each line of a system crontab that runs the schedule."""
    return [
        f"line {line.entry.line} of {file} runs this schedule as {line.entry.user}. {advice}"
        for file, crontab in system.items()
        for line in crontab.run_lines
    ]
