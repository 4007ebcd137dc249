"""Replaces secrets in a stream of output, wherever its chunks happen to end."""

import json
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus

if TYPE_CHECKING:
    from cronlock.processes.scanner import Scanner

MASK = b"***"
# Shorter values turn up in ordinary output by chance.
_SHORTEST = 6
# A longer secret is masked in parts, so that little output is ever held back.
_LONGEST = 128
# Only a loud job has this much waiting in its pipe, and only for that is the scanner worth loading.
_LARGE_CHUNK = 16 << 10


@lru_cache(maxsize=32)
def patterns_for(secrets: frozenset[str]) -> tuple[bytes, ...]:
    """Returns the bytes to look for, sorted. None has a line break: such a secret is masked line by line."""
    patterns: set[bytes] = set()
    for secret in secrets:
        if len(secret) >= _SHORTEST:
            for spelling in _spellings(secret):
                patterns.update(_parts(spelling))
    return tuple(sorted(patterns))


def _spellings(secret: str) -> set[bytes]:
    """The secret as it is, and as it stands in a URL, in JSON and in the trace of `set -x`."""
    plain = os.fsencode(secret)
    in_urls = [quote(plain), quote(plain, safe=""), quote_plus(plain)]
    in_lower_case = [re.sub("%..", lambda escape: escape[0].lower(), each) for each in in_urls]
    in_json = json.dumps(secret)[1:-1]
    in_trace = secret.replace("'", "'\\''")
    return set(map(os.fsencode, [secret, *in_urls, *in_lower_case, in_json, in_trace]))


def _parts(spelling: bytes) -> Iterator[bytes]:
    for line in map(bytes.strip, re.split(rb"[\n\0]", spelling)):
        while len(line) > _LONGEST:
            yield line[: _LONGEST // 2]
            line = line[_LONGEST // 2 :]
        if len(line) >= _SHORTEST:
            yield line


class Masker:
    """Masks one stream. `patterns` come from `patterns_for`."""

    def __init__(self, patterns: tuple[bytes, ...]) -> None:
        self._patterns = patterns
        self._longest = max(map(len, patterns), default=0)
        self._held_back = b""

    def mask(self, chunk: bytes) -> bytes:
        """Returns what can be passed on by now. An end that may begin a secret waits for the next chunk."""
        if not self._patterns:
            return chunk
        data = self._held_back + chunk
        found = self._found_in(data)
        cut = self._start_of_unfinished(data)
        for pattern in found:
            cut = _cut_outside(pattern, data, cut)
        self._held_back = data[cut:]
        return _replaced(data[:cut], found)

    def finish(self) -> bytes:
        """Returns what was held back, now that nothing follows it."""
        data = self._held_back
        self._held_back = b""
        return _replaced(data, self._found_in(data))

    def _found_in(self, data: bytes) -> list[bytes]:
        """The longest comes first, because one secret may contain another."""
        if len(data) >= _LARGE_CHUNK:
            found = self._scanner.found_in(data)
        else:
            found = [pattern for pattern in self._patterns if pattern in data]
        return sorted(found, key=len, reverse=True)

    @cached_property
    def _scanner(self) -> "Scanner":
        from cronlock.processes.scanner import Scanner

        return Scanner(self._patterns)

    def _start_of_unfinished(self, data: bytes) -> int:
        """Returns where the longest end begins that more bytes could make a secret, or else the length."""
        earliest = max(0, len(data) - self._longest)
        earliest = max(earliest, data.rfind(b"\n", earliest) + 1)
        if len(data) >= _LARGE_CHUNK:
            return earliest  # A loud job's next chunk comes sooner than the search would end.
        for start in range(earliest, len(data)):
            end = data[start:]
            # If any pattern goes on from there, the next one in sorted order does.
            following = bisect_right(self._patterns, end)
            if following < len(self._patterns) and self._patterns[following].startswith(end):
                return start
        return len(data)


def _cut_outside(pattern: bytes, data: bytes, cut: int) -> int:
    """Returns `cut`, moved to the start of the pattern if it would cut that in two."""
    reach = len(pattern) - 1
    start = data.find(pattern, max(0, cut - reach), cut + reach)
    return cut if start < 0 else start


def _replaced(data: bytes, patterns: Iterable[bytes]) -> bytes:
    for pattern in patterns:
        data = MASK.join(data.split(pattern))  # It searches once, and `replace` twice.
    return data
