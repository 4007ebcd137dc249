"""Recognising a crontab line that starts `cronlock run`, whether `install` or a person wrote it."""

import os
import re
import sys
from typing import NamedTuple

from cronlock.crontab.lines import Entry
from cronlock.crontab.shell import ASSIGNMENT, Word, simple_commands

CARRIED_VARIABLES = ("CRONLOCK_STATE_DIR", "CRONLOCK_SERVER", "CRONLOCK_ENV", "CRONLOCK_BACKEND")
_REPLACED = re.compile(f"({'|'.join([*CARRIED_VARIABLES, 'CRONLOCK_SCHEDULE'])})=")
_SETTING = re.compile(r"(-c|--config|--backend|--namespace)=?(.*)")
_HARMLESS_FLAGS = ("-v", "--verbose", "--json", "--wait")
_PREPARATION = ("cd", ".", "source", "export", "umask", "test", "[")


class Run(NamedTuple):
    entry: Entry
    # The text around the part that `install` writes: a `cd`, a wrapper, a redirection.
    before: str
    after: str
    # By the name of the option or variable.
    settings: dict[str, str]
    flags: list[str]
    folder: str
    has_other_commands: bool

    @property
    def is_tick(self) -> bool:
        """False for a line that, say, forces one job."""
        return self.entry.timing != "@reboot" and all(flag in _HARMLESS_FLAGS for flag in self.flags)

    def schedule(self, home: str) -> str:
        """The file that the line would run."""
        home = self.entry.variables.get("HOME", home)

        def expanded(path: str) -> str:
            known = {**self.entry.variables, "HOME": home}
            path = re.sub(r"^~(?=/|$)", "${HOME}", path)
            return re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda m: known.get(m[1] or m[2], m[0]), path)

        folder = os.path.join(home, expanded(self.folder))
        given = {**self.entry.variables, **self.settings}
        if named := given.get("-c") or given.get("--config") or given.get("CRONLOCK_SCHEDULE"):
            return (
                named
                if os.path.isabs(named) and os.path.exists(named)
                else os.path.join(folder, expanded(named))
            )
        folders = [folder, f"{home}/.config/cronlock", "/etc/cronlock"]
        places = [f"{place}/schedule.{suffix}" for place in folders for suffix in ("yaml", "yml")]
        return next(filter(os.path.lexists, places), places[0])


def find_run(entry: Entry) -> Run | None:
    commands = simple_commands(entry.text)
    programs = ("cronlock", os.path.basename(sys.argv[0]))
    folder = ""
    for words in commands:
        values = [word.value for word in words]
        if values[0] == "cd" and values[1:]:
            folder = os.path.join(folder, values[-1])
        for place in range(len(words) - 1):
            if os.path.basename(values[place]) in programs and values[place + 1] == "run":
                others = any(other is not words and other[0].value not in _PREPARATION for other in commands)
                start = _start(values, place)
                settings, flags = _arguments(words[:place], values[place + 2 :])
                before, after = entry.text[: words[start].start], entry.text[words[-1].end :]
                return Run(entry, before, after, settings, flags, folder, others)
    return None


def _start(values: list[str], place: int) -> int:
    if values[place - 1 : place] == ["-m"]:
        while place and values[place - 1].startswith("-"):
            place -= 1
        place = max(place - 1, 0)
        if place and values[place - 1].startswith("PYTHONPATH="):
            place -= 1
    while place and _REPLACED.match(values[place - 1]):
        place -= 1
    return place - 1 if values[place - 1 : place] == ["env"] else place


def _arguments(prefix: list[Word], arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    settings = dict(word.value.split("=", 1) for word in prefix if ASSIGNMENT.match(word.value))
    flags = []
    remaining = iter(arguments)
    for argument in remaining:
        if found := _SETTING.fullmatch(argument):
            settings[found[1]] = found[2] or next(remaining, "")
        else:
            flags.append(argument)
    return settings, flags
