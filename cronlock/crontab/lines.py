"""A crontab's lines, read as crontab(5) says. No message quotes one, because it may hold a password."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_VARIABLE = re.compile(r"""("[^"=]+"|'[^'=]+'|[^\s="']+)[ \t]*=(.*)""")
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|(?!["']).*""")
_ENTRY = re.compile(r"(-?)(@\S+|(?:[\d*?~]|H\b)\S*(?:[ \t]+\S+){4})[ \t]+(\S.*)")
_USER_AND_COMMAND = re.compile(r"(\w[\w.@-]*\$?)(?::([\w./-]+))?[ \t]+(\S.*)")
# A weekday or a year, where the command or its user should begin.
_NUMBER = r"(\d+|(?i:sun|mon|tue|wed|thu|fri|sat))"
_TERM = rf"([*?L]|{_NUMBER}(-{_NUMBER})?)([/#]\d+|L)?"
_SIXTH_FIELD = re.compile(rf"{_TERM}(,{_TERM})*(\s|$)")
# Period, delay, name and command. In a crontab, a day and a month follow the two numbers.
_ANACRON = re.compile(r"(@[a-zA-Z]+|[1-9]\d*)\s+\d+\s+\S+\s+\S")
_DAY_OR_MONTH = re.compile(r"[\d*?~HLW(),/#-]+(\s|$)|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b")
_ANACRON_PERIODS = {"1": "@daily", "7": "@weekly", "30": "@monthly", "365": "@yearly"}
_LONGEST_LINE = 100_000
_DISABLED = re.compile(r"(@[a-z]+|([\d*][\d*,/-]*\s+){3}\S+\s+\S+)\s|[A-Z_][A-Z\d_]*\s*=")
# The last lines of the headers that `crontab -e` and the spool folder put on top.
_BOILERPLATE = re.compile(r"m\s+h\s+dom\s|For more information see the manual pages of cron|\(Cron version")


class Entry(NamedTuple):
    line: int
    timing: str
    user: str | None
    # As written, with cron's escapes and the text for stdin.
    text: str
    variables: Mapping[str, str]
    comment: str
    # cronie's leading -, and FreeBSD's user:group.
    is_unlogged: bool
    group: str | None


class Variable(NamedTuple):
    line: int
    name: str
    value: str


class Unreadable(NamedTuple):
    line: int
    reason: str


def read_lines(text: str, *, system: bool = False) -> Iterator[Entry | Variable | Unreadable]:
    """In the `system` format, a user's name stands before each command."""
    variables: dict[str, str] = {}
    comments: list[str] = []
    for number, whole in enumerate(text.split("\n"), 1):
        line = whole.rstrip("\r").lstrip(" \t")
        if line.startswith("#"):
            words = line.lstrip("#").strip()
            if _DISABLED.match(words) or _BOILERPLATE.match(words):
                comments.clear()
            else:
                comments.append(re.sub(r"^[-=*#]{2,}|(?<![-=*#])[-=*#]{2,}$", "", words))
            continue
        if len(line) > _LONGEST_LINE:
            yield Unreadable(number, f"it is longer than {_LONGEST_LINE:,} characters. Move it into a script")
        elif setting := _VARIABLE.fullmatch(line):
            yield (variable := _variable(number, setting[1], setting[2].strip(" \t")))
            if isinstance(variable, Variable):
                variables = {**variables, variable.name: variable.value}
        elif line.strip():
            yield _entry(number, line, system, variables, " ".join(" ".join(comments).split()))
        comments.clear()


def split_input(text: str) -> tuple[str, str]:
    """The command that the shell gets, and its stdin: what follows the first unescaped %."""
    command, _, rest = re.sub(r"(\\.)|%.*", _break_at_percent, text).partition("\n")
    # In Debian's cron a backslash escapes another in the command, but not in the input.
    command = re.sub(r"\\([\\%])", r"\1", command)
    stdin = re.sub(r"(?<!\\)%", "\n", rest).replace("\\%", "%")
    return command, stdin.removesuffix("\n") + "\n" if stdin else ""


def _break_at_percent(found: re.Match[str]) -> str:
    return found[1] or "\n" + found[0][1:]


def _variable(number: int, name: str, value: str) -> Variable | Unreadable:
    if _unquoted(name) in ("CRON_TZ", "TZ") and _ENTRY.fullmatch("".join(value.split(None, 1)[1:])):
        return Unreadable(
            number,
            f"{name}= and a job share the line, so cron takes it all for the variable and runs nothing. "
            "Put CRON_TZ= on a line of its own, above the job",
        )
    if not _VALUE.fullmatch(value):
        return Unreadable(number, "a value that starts with a quote must end at the matching one")
    return Variable(number, _unquoted(name), _unquoted(value))


def _unquoted(text: str) -> str:
    return text[1:-1] if text.startswith(("'", '"')) else text


def _entry(
    number: int, line: str, system: bool, variables: Mapping[str, str], comment: str
) -> Entry | Unreadable:
    if advice := _for_anacron(line):
        return Unreadable(number, advice)
    found = _ENTRY.fullmatch(line)
    if not found:
        if unseen := re.search(r"[^\S \t]|[\x1b\u200b\ufeff]", line):
            return Unreadable(number, f"it has the invisible character U+{ord(unseen[0]):04X}. Type it again")
        return Unreadable(number, "it is neither NAME=value nor five time fields and a command")
    timing, user, group, text = " ".join(found[2].split()), None, None, found[3]
    may_be_a_user = system and re.match(r"[a-z]+\s", text)
    if not timing.startswith("@") and not may_be_a_user and _SIXTH_FIELD.match(text):
        return Unreadable(
            number,
            "it has more than five time fields, like a line with seconds or years for Quartz or supercronic. "
            "Keep minute, hour, day, month and weekday. For seconds, give the job 'every: 10 seconds'",
        )
    if system:
        if not (parts := _USER_AND_COMMAND.fullmatch(text)):
            return Unreadable(
                number, "a user and a command must follow the time. If it has no user, pass --user"
            )
        user, group, text = parts.groups()
    return Entry(number, timing, user, text, variables, comment, bool(found[1]), group)


def _for_anacron(line: str) -> str | None:
    """It is not converted: anacron counts days from the last run, and the line names no time of day."""
    if not _ANACRON.match(line):
        return None
    period, _, name, command = line.split(None, 3)
    if not period.startswith("@") and (_DAY_OR_MONTH.match(name) or _DAY_OR_MONTH.match(command)):
        return None
    macro = period.lower() if period.lower() in _ANACRON_PERIODS.values() else _ANACRON_PERIODS.get(period)
    return (
        "it is a line of an anacrontab: a period, a delay and a name stand before the command. "
        f"Replace those three with {macro or 'five time fields'}, write each % as \\%, and import again. "
        "Then give the job 'catch_up: 1d' or longer, so that it runs after the server was off"
    )
