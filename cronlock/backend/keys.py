"""The stored format of keys and values. It is a public promise: see docs/internals/formats.md."""

import hashlib
import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote

FORMAT = 1
# Every key expires, and those that should stay do so after this long.
TEN_YEARS = 3660 * 86400
# For what a job or a schedule leaves behind when it goes.
AS_LONG_AS_HISTORY = 400 * 86400
_LONGEST_PART = 60
_COMPACT = json.JSONEncoder(separators=(",", ":"))


def make_key(namespace: str, kind: str, *parts: str) -> str:
    return ":".join(["cronlock", str(FORMAT), _escape(namespace), kind, *map(_escape, parts)])


@lru_cache(maxsize=1024)
def _escape(text: str) -> str:
    """Returns the text percent-encoded. If that is too long, a hash stands for most of it."""
    escaped = quote(text, safe="", errors="surrogatepass")
    if len(escaped) <= _LONGEST_PART:
        return escaped
    # No escaped text has a bare =, so a hashed name cannot meet a short one.
    digest = hashlib.sha256(escaped.encode()).hexdigest()
    return f"{escaped[:19]}={digest[:40]}"


def encode(fields: dict[str, Any]) -> str:
    """Returns the value to store: the fields as ASCII JSON, with the format's number."""
    return _COMPACT.encode({**fields, "v": FORMAT})


def decode(value: str | None) -> dict[str, Any]:
    """Returns a value's fields. One that is absent, or is not cronlock's, has none."""
    try:
        fields = json.loads(value or "{}")
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def file_name_for(url: str, *parts: str) -> str:
    """Names what a server keeps about one backend in its state folder. A new login does not change it."""
    identity = ascii([without_login(url), *parts])
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def without_login(url: str) -> str:
    return re.sub("://[^/]*@", "://", url)
