"""What can be read of a file that has a mistake at its top level. No job is ever run from that."""

import re

from cronlock.errors import Invalid
from cronlock.schedule.env_file import read_limited
from cronlock.schedule.load import Unreadable, parse_schedule
from cronlock.schedule.settings import Schedule
from cronlock.text import closest

_TOP_LEVEL_KEY = re.compile(rb"([A-Za-z_][\w-]*) *:")
# Without one of these, or with one misspelt, a command would go to another fleet.
_FIND_THE_FLEET = ("backend", "namespace", "env_file", "secrets_file")
_MOST_MISTAKES = 5


def salvage(path: str, backend: str | None) -> Schedule | None:
    """The schedule without the top-level keys that have mistakes. None if that leaves its fleet in doubt."""
    try:
        lines = read_limited(path).splitlines()
        for _ in range(_MOST_MISTAKES):
            try:
                return parse_schedule(path, b"\n".join(lines), backend)
            except Unreadable as error:
                lines = _without_key_at(error.line, lines)
    except Invalid:
        pass
    return None


def _without_key_at(line: int, lines: list[bytes]) -> list[bytes]:
    """Blanks the top-level key that this line belongs to. Raises `Invalid` if it cannot be done without."""
    keys = {
        place: found[1].decode() for place, text in enumerate(lines) if (found := _TOP_LEVEL_KEY.match(text))
    }
    first = max((place for place in keys if place < line), default=None)
    if first is None:
        raise Invalid("it belongs to no key")
    end = min((place for place in keys if place > first), default=len(lines))
    if any(_may_find_the_fleet(text) for text in lines[first:end]):
        raise Invalid("the key says where the fleet is")
    stand_in = b"jobs: []" if keys[first] == "jobs" else b""
    # So that the next mistake is named with its own line's number.
    blank_lines = [b"" for _ in lines[first + 1 : end]]
    return [*lines[:first], stand_in, *blank_lines, *lines[end:]]


def _may_find_the_fleet(line: bytes) -> bool:
    """Also if it has lost its colon, or has been indented by mistake. A job has an `env_file` of its own."""
    first_word = re.match(rb"(\s*)([\w-]+)", line)
    if not first_word:
        return False
    keys = ("backend", "namespace") if first_word[1] else _FIND_THE_FLEET
    return bool(closest(first_word[2].decode(), keys, cutoff=0.75))
