"""The stored format of keys and values. It is a public promise: see docs/internals/formats.md."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

FORMAT = 1
# Every key expires, and those that should stay do so after this long.
TEN_YEARS = 3660 * 86400
_LONGEST_PART = 60
_COMPACT = json.JSONEncoder(separators=(",", ":"))


def make_key(namespace: str, kind: str, *parts: str) -> str:
    return ":".join(["cronlock", str(FORMAT), _escape(namespace), kind, *map(_escape, parts)])


@lru_cache(maxsize=1024)
def _escape(text: str) -> str:
    escaped = quote(text, safe="", errors="surrogatepass")
    if len(escaped) <= _LONGEST_PART:
        return escaped
    # No escaped text has a bare =, so a hashed name cannot meet a short one.
    return f"{escaped[:19]}={hashlib.sha256(escaped.encode()).hexdigest()[:40]}"


def encode(fields: dict[str, Any]) -> str:
    return _COMPACT.encode({**fields, "v": FORMAT})


def decode(value: str | None) -> dict[str, Any]:
    """A value's fields. One that is absent, or is not cronlock's, has none."""
    try:
        fields = json.loads(value or "{}")
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


Shape = Callable[[Any], bool]
# The year 9000. Later times cannot be shown.
_LARGEST_NUMBER = 222 * 10**9


def is_text(value: Any) -> bool:
    return type(value) is str


def is_flag(value: Any) -> bool:
    return type(value) is bool


def is_whole(value: Any) -> bool:
    return type(value) is int and abs(value) < _LARGEST_NUMBER


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _LARGEST_NUMBER


def well_formed(fields: Any, shapes: Mapping[str, Shape]) -> dict[str, Any]:
    """The fields that are known and have their shape. Any other counts as absent."""
    if type(fields) is not dict:
        return {}
    return {name: value for name, value in fields.items() if name in shapes and shapes[name](value)}


def mappings_in(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if type(item) is dict] if type(items) is list else []


def mappings_by_name(items: Any) -> dict[str, dict[str, Any]]:
    return {name: item for name, item in items.items() if type(item) is dict} if type(items) is dict else {}


def file_name_for(url: str, *parts: str) -> str:
    """Names what a server keeps about one backend in its state folder. A new login does not change it."""
    return hashlib.sha256(ascii([re.sub("://[^/]*@", "://", url), *parts]).encode()).hexdigest()[:16]
