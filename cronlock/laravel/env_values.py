"""Finding the values of an application's .env in a text, so that none is written into the schedule."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus

# Their values are words such as sync, database or log, which a command has by chance.
_STOCK_SETTING = re.compile(
    r"APP_ENV|APP_\w*LOCALE|LOG_(CHANNEL|STACK|LEVEL)|\w+_(DRIVER|CONNECTION|STORE|DISK|MAILER)"
)
_SHORTEST = 3
# A shorter value counts only as a word of its own.
_SHORTEST_INSIDE_A_WORD = 8


class EnvValues:
    def __init__(self, files: Iterable[Mapping[str, str | None]]) -> None:
        # Each way in which a value may be spelled, and its variable.
        self._variables: dict[str, str] = {}
        # The values of the first file, .env itself, which a schedule can name as its `secrets_file`.
        self._in_first_file: dict[str, str] = {}
        for place, file in enumerate(files):
            for name, value in file.items():
                if value and _is_telling(name, value):
                    for spelling in _spellings(value):
                        self._variables.setdefault(spelling, name)
                    if place == 0:
                        self._in_first_file.setdefault(value, name)
        longest_first = sorted(self._variables, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern_for, longest_first)) or "(?!)")

    def found_in(self, text: str) -> list[str]:
        """The variables whose values the text has."""
        return sorted({self._variables[value] for value in self._pattern.findall(text)})

    def as_variables(self, text: str) -> str:
        """The text with a ${VAR} in place of each value."""
        return self._pattern.sub(lambda value: f"${{{self._variables[value[0]]}}}", text)

    def can_fill_in(self, text: str) -> bool:
        """Whether .env, as a `secrets_file`, turns `as_variables(text)` back into the text."""
        return "${" not in text and all(value in self._in_first_file for value in self._pattern.findall(text))


def _is_telling(name: str, value: str) -> bool:
    if _STOCK_SETTING.fullmatch(name) and re.fullmatch("[a-z]+", value):
        return False
    return len(value) >= _SHORTEST and value.lower() not in ("true", "false", "null")


def _spellings(value: str) -> list[str]:
    """As it is, in a URL, and inside the shell's single quotes."""
    return [value, quote(value, safe=""), quote_plus(value), value.replace("'", "'\\''")]


def _pattern_for(value: str) -> str:
    if len(value) >= _SHORTEST_INSIDE_A_WORD:
        return re.escape(value)
    # It may be joined to an option of one letter, as in mysql's -pSECRET.
    return rf"(?:(?<![^\W_])|(?<= -\w)){re.escape(value)}(?![^\W_])"
