"""Adding, updating and removing one schedule's line. Every other line stays byte for byte."""

import os
from collections.abc import Mapping, Sequence

from cronlock.crontab.invocation import Invocation, same_file
from cronlock.crontab.lines import Entry, Variable, read_lines
from cronlock.crontab.run_line import RunLine, find_run_line
from cronlock.errors import Invalid


class Crontab:
    """A crontab, and in it the lines that run the schedule at one of `paths`.

    `home` is its owner's. A system crontab has None, because each of its lines names a user.
    """

    def __init__(self, text: str, paths: Sequence[str], home: str | None) -> None:
        self.text = text
        self.entries: list[Entry] = []
        self.run_lines: list[RunLine] = []
        variables_at_the_end = {}
        for item in read_lines(text, system=home is None):
            if isinstance(item, Variable):
                variables_at_the_end[item.name] = item.value
            elif isinstance(item, Entry):
                self.entries.append(item)
                line = find_run_line(item)
                if line and line.is_tick and _runs_one_of(paths, line, home):
                    self.run_lines.append(line)
        # What the crontab sets for the schedule's line, where it stands or will stand.
        self.variables: Mapping[str, str] = variables_at_the_end
        if self.run_lines:
            self.variables = self.run_lines[0].entry.variables

    def shown(self, invocation: Invocation) -> str:
        """The line for messages. What a person put around it may hold a password, and is left out."""
        command = invocation.text()
        if self.run_lines:
            old = self.run_lines[0]
            if old.before:
                command = f"... {command}"
            if old.after:
                command = f"{command} ..."
        return f"* * * * * {command}"

    def with_line(self, invocation: Invocation) -> str:
        """The text with exactly one line for the schedule. What a person put around the first is kept."""
        if not self.run_lines:
            text = self.text
            if text and not text.endswith("\n"):
                text += "\n"
            return f"{text}* * * * * {invocation.text()}\n"
        first, *others = self.run_lines
        changes = {first.entry.line: _updated_line(first, invocation)}
        return self._edited(changes | _removals(others))

    def without_line(self) -> str:
        """The text with no line for the schedule."""
        return self._edited(_removals(self.run_lines))

    def _edited(self, changes: Mapping[int, str]) -> str:
        """The text with some lines replaced. `changes` has their new texts, by their numbers."""
        *ended, last = self.text.split("\n")
        lines = [*(line + "\n" for line in ended), last]
        return "".join(changes.get(number, line) for number, line in enumerate(lines, 1))


def _runs_one_of(paths: Sequence[str], line: RunLine, home: str | None) -> bool:
    if home is None:
        home = os.path.expanduser(f"~{line.entry.user}")
    schedule = line.schedule(home)
    return any(same_file(schedule, path) for path in paths)


def _updated_line(old: RunLine, invocation: Invocation) -> str:
    command = " ".join([invocation.text(), *old.flags])
    if old.before and invocation.variables:
        # After a wrapper such as `nice`, the shell no longer takes NAME=value for a variable.
        command = f"env {command}"
    timing = "-* * * * *" if old.entry.is_unlogged else "* * * * *"
    return f"{timing} {old.before}{command}{old.after}\n"


def _removals(lines: Sequence[RunLine]) -> dict[int, str]:
    for line in lines:
        if line.has_other_commands:
            raise Invalid(
                f"line {line.entry.line} of the crontab runs this schedule and other commands too, "
                "so nothing was changed. Take cronlock out of it with `crontab -e`"
            )
    return {line.entry.line: "" for line in lines}
