"""Recognising a crontab line that starts `cronlock run`, whether `install` or a person wrote it."""

import os
import re
import sys
from typing import NamedTuple

from cronlock.crontab.lines import Entry
from cronlock.crontab.shell import ASSIGNMENT, Word, simple_commands

CARRIED_VARIABLES = ("CRONLOCK_STATE_DIR", "CRONLOCK_SERVER", "CRONLOCK_ENV", "CRONLOCK_BACKEND")
# The assignments that `install` writes anew, or makes needless.
_REPLACED = tuple(f"{name}=" for name in [*CARRIED_VARIABLES, "CRONLOCK_SCHEDULE"])
_SETTING = re.compile(r"(-c|--config|--backend|--namespace)=?(.*)")
_HARMLESS_FLAGS = ("-v", "--verbose", "--json", "--wait")
_PREPARATION = ("cd", ".", "source", "export", "umask", "test", "[")


class RunLine(NamedTuple):
    """A crontab line that starts `cronlock run`, taken apart."""

    entry: Entry
    # The text around the part that `install` writes: a `cd`, a wrapper, a redirection.
    before: str
    after: str
    # By the name of the option or variable.
    settings: dict[str, str]
    flags: list[str]
    # Where the line's `cd` commands lead, as it is written there.
    folder: str
    has_other_commands: bool

    @property
    def is_tick(self) -> bool:
        """False for a line that, say, forces one job."""
        return self.entry.timing != "@reboot" and all(flag in _HARMLESS_FLAGS for flag in self.flags)

    def schedule(self, home: str) -> str:
        """The file that the line would run."""
        home = self.entry.variables.get("HOME", home)
        variables = {**self.entry.variables, "HOME": home}
        folder = os.path.join(home, _expanded(self.folder, variables))
        given = {**self.entry.variables, **self.settings}
        named = given.get("-c") or given.get("--config") or given.get("CRONLOCK_SCHEDULE")
        if not named:
            return _default_schedule(folder, home)
        if os.path.isabs(named) and os.path.exists(named):
            return named
        return os.path.join(folder, _expanded(named, variables))


def _expanded(path: str, variables: dict[str, str]) -> str:
    """The path with ~, $NAME and ${NAME} filled in. A name that is not known stays as it is."""

    def value_of(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return variables.get(name, found[0])

    path = re.sub(r"^~(?=/|$)", "${HOME}", path)
    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", value_of, path)


def _default_schedule(folder: str, home: str) -> str:
    folders = [folder, f"{home}/.config/cronlock", "/etc/cronlock"]
    paths = [f"{place}/schedule.{suffix}" for place in folders for suffix in ("yaml", "yml")]
    for path in paths:
        if os.path.lexists(path):
            return path
    return paths[0]


def find_run_line(entry: Entry) -> RunLine | None:
    """The entry taken apart, if one of its commands is `cronlock run`."""
    commands = simple_commands(entry.text)
    folder = ""
    for words in commands:
        values = [word.value for word in words]
        if values[0] == "cd" and len(values) > 1:
            folder = os.path.join(folder, values[-1])
        place = _place_of_cronlock(values)
        if place is None:
            continue
        first_word = words[_start_of_invocation(values, place)]
        settings, flags = _arguments(words[:place], values[place + 2 :])
        other_programs = [other[0].value for other in commands if other is not words]
        return RunLine(
            entry,
            before=entry.text[: first_word.start],
            after=entry.text[words[-1].end :],
            settings=settings,
            flags=flags,
            folder=folder,
            has_other_commands=any(program not in _PREPARATION for program in other_programs),
        )
    return None


def _place_of_cronlock(words: list[str]) -> int | None:
    """Where `cronlock run` begins among a command's words."""
    programs = ("cronlock", os.path.basename(sys.argv[0]))
    for place in range(len(words) - 1):
        if os.path.basename(words[place]) in programs and words[place + 1] == "run":
            return place
    return None


def _start_of_invocation(words: list[str], place: int) -> int:
    """Where the part that `install` writes begins, going back from cronlock's name at `place`.

    At its longest that part is: env CRONLOCK_ENV=... PYTHONPATH=... python -P -m cronlock run ...
    """

    def word_before(place: int) -> str:
        return words[place - 1] if place > 0 else ""

    if word_before(place) == "-m":
        while word_before(place).startswith("-"):
            place -= 1
        place = max(place - 1, 0)  # The interpreter.
        if word_before(place).startswith("PYTHONPATH="):
            place -= 1
    while word_before(place).startswith(_REPLACED):
        place -= 1
    if word_before(place) == "env":
        place -= 1
    return place


def _arguments(prefix: list[Word], arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """The settings, from the assignments before cronlock and the options after it, and the other flags."""
    settings = dict(word.value.split("=", 1) for word in prefix if ASSIGNMENT.match(word.value))
    flags = []
    remaining = iter(arguments)
    for argument in remaining:
        if found := _SETTING.fullmatch(argument):
            option, attached_value = found.groups()
            settings[option] = attached_value or next(remaining, "")
        else:
            flags.append(argument)
    return settings, flags
