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


class Change(NamedTuple):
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
    path = absolute(locate(config))
    if os.path.exists(path) and not os.path.isfile(path):
        raise Invalid(f"{path} is not an ordinary file, so cron could not read it. Name one with -c")
    schedule = load(path, backend)
    if schedule.problems:
        raise Invalid("\n".join([*schedule.problems, "Nothing was installed. Mend the schedule first"]))
    home = owner().pw_dir
    crontab = Crontab(read_crontab(), [path], home)
    if not backend and crontab.runs and schedule.backend == without_file(None).backend:
        # Without the old line's backend, this server would lock on its own and run every job.
        backend = login_url_of(crontab.runs[0])
    file = backend_file(path, backend)
    cron_home = crontab.variables.get("HOME", home)
    wanted = invocation(path, f"@{file.path}" if file else backend, namespace, cron_home)
    line = crontab.shown(wanted)

    system = read_system_crontabs([path])
    doubled = [text for name in system for text in doubled_jobs(schedule, system[name], name)]
    doubled += doubled_jobs(schedule, crontab)
    if not crontab.runs and (ticking := file_that_ticks(system)):
        advice = "Your crontab gets no line, or jobs would run twice. To change that line, edit the file"
        warnings = [*_system_lines({ticking: system[ticking]}, advice), *doubled]
        return Change("unchanged", path, crontab, crontab.text, warnings, line, installed_in=ticking)

    text = crontab.with_line(wanted)
    is_same = text == crontab.text and (not file or file.is_saved)
    action = "unchanged" if is_same else "updated" if crontab.runs else "added"
    twice = _system_lines(system, "With your crontab's line too, jobs can run twice. Remove one of the two")
    return Change(
        action, path, crontab, text, [*pitfalls(schedule, crontab, wanted), *twice, *doubled], line, file
    )


def removal(config: str | None) -> Change:
    try:
        paths = [absolute(locate(config))]
    except NoSchedule:
        paths = [absolute(path) for path in candidates(config)]
    home = owner().pw_dir
    crontab = Crontab(read_crontab(), paths, home)
    warnings = _system_lines(read_system_crontabs(paths), "To stop that too, remove the line from that file")
    if not crontab.runs:
        return Change("absent", paths[0], crontab, crontab.text, warnings)
    return Change("removed", crontab.runs[0].schedule(home), crontab, crontab.without_line(), warnings)


def _system_lines(system: dict[str, Crontab], advice: str) -> list[str]:
    return [
        f"line {run.entry.line} of {file} runs this schedule as {run.entry.user}. {advice}"
        for file, crontab in system.items()
        for run in crontab.runs
    ]
