"""Adding, updating and removing one schedule's line. Every other line stays byte for byte."""

import os
from collections.abc import Mapping, Sequence

from cronlock.crontab.invocation import Invocation, same_file
from cronlock.crontab.lines import Entry, Variable, read_lines
from cronlock.crontab.run_line import Run, find_run
from cronlock.errors import Invalid


class Crontab:
    """A crontab, and in it the lines that run the schedule at one of `paths`.

    `home` is its owner's. A system crontab has None, because each of its lines names a user.
    """

    def __init__(self, text: str, paths: Sequence[str], home: str | None) -> None:
        self.text = text
        self.entries: list[Entry] = []
        self.runs: list[Run] = []
        at_the_end = {}
        for item in read_lines(text, system=home is None):
            if isinstance(item, Variable):
                at_the_end[item.name] = item.value
            elif isinstance(item, Entry):
                self.entries.append(item)
                run = find_run(item)
                if run and run.is_tick:
                    schedule = run.schedule(os.path.expanduser(f"~{item.user}") if home is None else home)
                    if any(same_file(schedule, path) for path in paths):
                        self.runs.append(run)
        # What the crontab sets for the schedule's line, where it stands or will stand.
        self.variables: Mapping[str, str] = self.runs[0].entry.variables if self.runs else at_the_end

    def shown(self, invocation: Invocation) -> str:
        """The line for messages. What a person put around it may hold a password, and is left out."""
        old = self.runs[0] if self.runs else None
        before, after = ("... " if old and old.before else ""), (" ..." if old and old.after else "")
        return f"* * * * * {before}{invocation.text()}{after}"

    def _line(self, invocation: Invocation) -> str:
        if not self.runs:
            return f"* * * * * {invocation.text()}"
        old = self.runs[0]
        # After a wrapper such as `nice`, the shell no longer takes NAME=value for a variable.
        env = "env " if old.before and invocation.variables else ""
        command = f"{old.before}{env}{' '.join([invocation.text(), *old.flags])}{old.after}"
        return f"{'-' if old.entry.is_unlogged else ''}* * * * * {command}"

    def with_line(self, invocation: Invocation) -> str:
        """What a person put around an existing line is kept."""
        line = self._line(invocation)
        if not self.runs:
            return self.text + ("\n" if self.text and not self.text.endswith("\n") else "") + line + "\n"
        return self._edited({**self._removals(self.runs[1:]), self.runs[0].entry.line: line + "\n"})

    def without_line(self) -> str:
        return self._edited(self._removals(self.runs))

    def _removals(self, runs: Sequence[Run]) -> dict[int, str]:
        for run in runs:
            if run.has_other_commands:
                raise Invalid(
                    f"line {run.entry.line} of the crontab runs this schedule and other commands too, "
                    "so nothing was changed. Take cronlock out of it with `crontab -e`"
                )
        return {run.entry.line: "" for run in runs}

    def _edited(self, changes: Mapping[int, str]) -> str:
        *ended, last = self.text.split("\n")
        lines = [*(line + "\n" for line in ended), last]
        return "".join(changes.get(number, line) for number, line in enumerate(lines, 1))
