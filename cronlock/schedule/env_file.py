"""Dotenv files."""

import io

from cronlock.errors import Invalid
from cronlock.schedule.document import MAX_BYTES


def read_limited(path: str) -> bytes:
    """One byte more than the limit allows, so that a caller can tell when it is passed."""
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None


def parse_env_file(path: str, data: bytes) -> dict[str, str]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text or len(data) > MAX_BYTES:
        raise Invalid(f"{path} is not UTF-8 text of at most {MAX_BYTES >> 20} MiB. Save it as that")
    for binding in parse_stream(io.StringIO(text, newline=None)):
        if binding.error or (binding.key and (binding.value is None or "=" in binding.key)):
            source = binding.original.string
            line = binding.original.line + source[: -len(source.lstrip())].count("\n")
            raise Invalid(f"line {line} of {path} is not NAME=value. Check it, and its quotes")
    values = dotenv_values(stream=io.StringIO(text, newline=None))
    return {name: value or "" for name, value in values.items()}


def read_env_file(path: str) -> dict[str, str]:
    return parse_env_file(path, read_limited(path))
