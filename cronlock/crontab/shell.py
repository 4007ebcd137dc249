"""Just enough of the shell's syntax to tell which programs a crontab line starts."""

import re
import shlex
from typing import NamedTuple

from cronlock.crontab.lines import split_input
from cronlock.errors import Invalid

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
    | (?P<redirection>(?:\d|&)?[<>]+&?)
    | (?P<separator>[;&|()]+)
    | (?P<word>(?:'[^']*'? | "(?:\\.|[^"\\])*"? | `[^`]*`? | \$\([^)]*\)? | \\.? | [^\s;&|()<>])+)""",
    re.VERBOSE,
)


class Word(NamedTuple):
    value: str
    start: int
    end: int


def simple_commands(text: str) -> list[list[Word]]:
    """The words of each command in an entry's text, without redirections."""
    commands: list[list[Word]] = [[]]
    follows_redirection = False
    for token in _TOKEN.finditer(text):
        if token["separator"]:
            commands.append([])
        elif token["word"] and not follows_redirection:
            commands[-1].append(Word(_value(token[0]), *token.span()))
        follows_redirection = bool(token["redirection"])
    return [words for words in commands if words]


def quote(word: str) -> str:
    """The word, so that it passes through both cron and the shell unchanged."""
    if re.search("[\r\n]", word):
        raise Invalid("a crontab line cannot hold a line break. Rename the path, or change the variable")
    # Crons disagree on a double backslash, so empty quotes keep each apart from what follows it.
    return shlex.quote(word).replace("\\", "\\''").replace("%", "\\%")


def _value(token: str) -> str:
    try:
        return " ".join(shlex.split(split_input(token)[0]))
    except ValueError:
        return token
