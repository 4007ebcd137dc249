"""A crontab's lines, read as crontab(5) says. No message quotes one, because it may hold a password."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cronlock.calendar.zones import find_zone
from cronlock.errors import Invalid

_VARIABLE = re.compile(r"""("[^"=]+"|'[^'=]+'|[^\s="']+)[ \t]*=(.*)""")
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|(?!["']).*""")
_ENTRY = re.compile(
    r"(?P<unlogged>-?)(?P<timing>@\S+|(?:[\d*?~]|H\b)\S*(?:[ \t]+\S+){4})[ \t]+(?P<text>\S.*)"
)
_USER_AND_COMMAND = re.compile(r"(\w[\w.@-]*\$?)(?::([\w./-]+))?[ \t]+(\S.*)")
# A weekday or a year, where the command or its user should begin.
_NUMBER = r"(\d+|(?i:sun|mon|tue|wed|thu|fri|sat))"
_TERM = rf"([*?L]|{_NUMBER}(-{_NUMBER})?)([/#]\d+|L)?"
_SIXTH_FIELD = re.compile(rf"{_TERM}(,{_TERM})*(\s|$)")
_FIRST_OF_SEVERAL_WORDS = re.compile(r"""[("'\[]?(\w[\w/+-]+)[)"'\]]?[ \t]+\S""")
# These are not in the zone database, or are misspelled, but no program is called so.
_MEANT_AS_A_ZONE = re.compile(r"[CEMP][SD]T|[CEW]EST|[BIJ]ST|utc|(Africa|America|Asia|Australia|Europe)/\w+")
# Period, delay, name and command. In a crontab, a day and a month follow the two numbers.
_ANACRON = re.compile(r"(@[a-zA-Z]+|[1-9]\d*)\s+\d+\s+\S+\s+\S")
_DAY_OR_MONTH = re.compile(r"[\d*?~HLW(),/#-]+(\s|$)|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b")
_ANACRON_PERIODS = {"1": "@daily", "7": "@weekly", "30": "@monthly", "365": "@yearly"}
_LONGEST_LINE = 100_000
# A job or a variable that has been commented out.
_DISABLED = re.compile(r"(@[a-z]+|([\d*][\d*,/-]*\s+){3}\S+\s+\S+)\s|[A-Z_][A-Z\d_]*\s*=")
# The dashes or stars at either end of a heading.
_DECORATION = re.compile(r"^[-=*#]{2,}|(?<![-=*#])[-=*#]{2,}$")
# The last lines of the headers that `crontab -e` and the spool folder put on top.
_BOILERPLATE = re.compile(r"m\s+h\s+dom\s|For more information see the manual pages of cron|\(Cron version")


class Entry(NamedTuple):
    """A line with a time and a command."""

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

    @property
    def starts_laravel(self) -> bool:
        return re.search(r"""\bartisan['"]?\s+schedule:run\b""", self.text) is not None


class Variable(NamedTuple):
    line: int
    name: str
    value: str


class Unreadable(NamedTuple):
    line: int
    reason: str


def read_lines(text: str, *, system: bool = False) -> Iterator[Entry | Variable | Unreadable]:
    """Each line that is neither empty nor a comment. An entry gets the comment right above it.

    In the `system` format, a user's name stands before each command.
    """
    variables: dict[str, str] = {}
    comments: list[str] = []
    for number, whole in enumerate(text.split("\n"), 1):
        line = whole.rstrip("\r").lstrip(" \t")
        if line.startswith("#"):
            words = line.lstrip("#").strip()
            if _DISABLED.match(words) or _BOILERPLATE.match(words):
                comments.clear()
            else:
                comments.append(_DECORATION.sub("", words))
            continue
        if len(line) > _LONGEST_LINE:
            yield Unreadable(number, f"it is longer than {_LONGEST_LINE:,} characters. Move it into a script")
        elif setting := _VARIABLE.fullmatch(line):
            name, value = setting.groups()
            variable = _variable(number, name, value.strip(" \t"))
            yield variable
            if isinstance(variable, Variable):
                variables = {**variables, variable.name: variable.value}
        elif line.strip():
            comment_words = " ".join(comments).split()
            yield _entry(number, line, system, variables, " ".join(comment_words))
        comments.clear()


def split_input(text: str) -> tuple[str, str]:
    """The command that the shell gets, and its stdin: what follows the first unescaped %."""
    command, _, rest = re.sub(r"(\\.)|%.*", _break_at_percent, text).partition("\n")
    # In Debian's cron a backslash escapes another in the command, but not in the input.
    command = re.sub(r"\\([\\%])", r"\1", command)
    stdin = re.sub(r"(?<!\\)%", "\n", rest).replace("\\%", "%")
    if stdin and not stdin.endswith("\n"):
        stdin += "\n"
    return command, stdin


def _break_at_percent(found: re.Match[str]) -> str:
    """An escape stays as it is. The first bare % becomes a line break."""
    text = found[0]
    return "\n" + text.removeprefix("%") if text.startswith("%") else text


def _has_job_after_first_word(value: str) -> bool:
    words = value.split(None, 1)
    return len(words) == 2 and _ENTRY.fullmatch(words[1]) is not None


def _variable(number: int, name: str, value: str) -> Variable | Unreadable:
    if _unquoted(name) in ("CRON_TZ", "TZ") and _has_job_after_first_word(value):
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
    if advice := _advice_on_anacron(line):
        return Unreadable(number, advice)
    found = _ENTRY.fullmatch(line)
    if not found:
        if unseen := re.search(r"[^\S \t]|[\x1b\u200b\ufeff]", line):
            return Unreadable(number, f"it has the invisible character U+{ord(unseen[0]):04X}. Type it again")
        return Unreadable(number, "it is neither NAME=value nor five time fields and a command")
    timing = " ".join(found["timing"].split())
    text = found["text"]
    if not timing.startswith("@") and _starts_with_a_time_field(text, system):
        return Unreadable(
            number,
            "it has more than five time fields, like a line with seconds or years for Quartz or supercronic. "
            "Keep minute, hour, day, month and weekday. For seconds, give the job 'every: 10 seconds'",
        )
    if zone := _zone_at_start(text):
        return Unreadable(
            number,
            f"the time zone {zone} follows its time, and cron takes that for the command or the user. "
            f"Take it out, and put a line such as CRON_TZ=Europe/Berlin above the job",
        )
    user = None
    group = None
    if system:
        parts = _USER_AND_COMMAND.fullmatch(text)
        if not parts:
            return Unreadable(
                number, "a user and a command must follow the time. If it has no user, pass --user"
            )
        user, group, text = parts.groups()
    return Entry(number, timing, user, text, variables, comment, bool(found["unlogged"]), group)


def _starts_with_a_time_field(text: str, system: bool) -> bool:
    if system and re.match(r"[a-z]+\s", text):  # A user may be called sun or mon.
        return False
    return _SIXTH_FIELD.match(text) is not None


def _zone_at_start(text: str) -> str | None:
    """The first word, if it is a zone's name, such as Europe/Berlin or (UTC)."""
    found = _FIRST_OF_SEVERAL_WORDS.match(text)
    if not found:
        return None
    word = found[1]
    if _MEANT_AS_A_ZONE.fullmatch(word):
        return word
    if word.islower() and "/" not in word:  # A program or a user may well be called japan.
        return None
    try:
        find_zone(word)
    except Invalid:
        return None
    return word


def _advice_on_anacron(line: str) -> str | None:
    """What to do with a line of an anacrontab. None for any other line.

    It is not converted: anacron counts days from the last run, and the line names no time of day.
    """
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
