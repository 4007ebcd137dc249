"""Dotenv files, and the bounded reading of any file that a schedule names."""

import io
import os
import re
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress

from cronlock.errors import Invalid
from cronlock.schedule.document import MAX_BYTES
from cronlock.text import quoted

# A process cannot be started with much more than this in its environment.
_LARGEST = 1 << 20
# Linux's limit for one NAME=value, with the NUL that ends it.
_LARGEST_VARIABLE = 128 << 10
_MOST_BLANKS = 10_000
_REFERENCE = r"\$\{(\w+)(?::-([^{}]*))?\}"


def read_ordinary_file(path: str) -> bytes:
    """Like `read_limited`, but it never waits, as it would for a pipe that nobody writes to."""
    return read_limited(path, only_ordinary=True)


def read_limited(path: str, only_ordinary: bool = False) -> bytes:
    """The file's bytes, up to one more than MAX_BYTES, so that a caller can tell when it is too big."""
    more_flags = os.O_NONBLOCK if only_ordinary else 0
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | more_flags)) as file:
            if only_ordinary and not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Invalid(f"cannot read {path}: it is not an ordinary file")
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    except UnicodeEncodeError:
        raise Invalid(f"cannot read {path}: this locale cannot spell the name. Set LC_ALL=C.UTF-8") from None


def parse_env_file(path: str, data: bytes, outer: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables that it sets. A ${VAR} is taken from the lines above it, or else from `outer`."""
    # python-dotenv's own expansion reaches into single quotes, has no bound, and takes quadratic time.
    from dotenv.parser import parse_stream

    text = _decode(path, data)
    _refuse_long_blanks(path, text)
    values: dict[str, str] = {}
    room = _LARGEST

    def fill_in(reference: re.Match[str]) -> str:
        nonlocal room
        name, fallback = reference.groups(default="")
        value = values.get(name, outer.get(name)) or fallback
        room -= len(value)
        if room < 0:
            raise Invalid(f"the ${{VAR}}s in {path} expand to more than 1 MiB. Use fewer of them")
        return value

    for name, value, (source, line), error in parse_stream(io.StringIO(text, newline=None)):
        if error or (name and (value is None or "=" in name)):
            # The parser's line is that of the blank lines before the entry.
            line += source[: -len(source.lstrip())].count("\n")
            raise Invalid(f"line {line} of {path} is not NAME=value. Check it, and its quotes")
        if name and value is not None:
            single_quoted = source.partition("=")[2].lstrip().startswith("'")
            values[name] = value if single_quoted else re.sub(_REFERENCE, fill_in, value)
    return values


def variables_named_in(data: bytes) -> list[str]:
    """The name in each ${VAR} of a dotenv file."""
    return [name.decode() for name in re.findall(rb"\$\{(\w+)", data)]


def read_env_file(path: str, outer: Mapping[str, str] = os.environ) -> dict[str, str]:
    return refuse_oversized(path, parse_env_file(path, read_limited(path), outer))


def refuse_oversized(path: str, variables: dict[str, str]) -> dict[str, str]:
    """Returns `variables`, unless one is too large to start a process with."""
    if sys.platform != "linux":
        return variables
    for name, value in variables.items():
        if len(f"{name}={value}".encode(errors="replace")) >= _LARGEST_VARIABLE:
            raise Invalid(
                f"the variable {quoted(name)} in {path} is 128 KiB or larger, and Linux starts no process "
                "with such a variable. Keep the value in a file of its own"
            )
    return variables


def _refuse_long_blanks(path: str, text: str) -> None:
    """The parser's time grows with the square of each row of blanks, and no lease is renewed meanwhile."""
    room = _MOST_BLANKS**2
    for blanks in re.finditer(r"[^\S\r\n]{32,}", text):
        room -= len(blanks[0]) ** 2
        if room < 0:
            line = text.count("\n", 0, blanks.start()) + 1
            raise Invalid(f"line {line} of {path} has too many blanks in a row. Remove them")


def _decode(path: str, data: bytes) -> str:
    if len(data) > _LARGEST:
        raise Invalid(f"{path} is larger than 1 MiB. Keep large values in files of their own")
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    raise Invalid(f"{path} is not UTF-8 text. Save it as that")
