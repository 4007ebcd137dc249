"""Words that several views share."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime

from cronlock.records.run import Run
from cronlock.text import listed, quoted

# Writes a time for the reader.
Spelling = Callable[[float], str]
MOST_NAMED = 10
_UTC_TIME = re.compile(r"(?<=until |since )2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def some_of(words: Iterable[str], last_joint: str = "and", most: int = MOST_NAMED) -> str:
    """Lists the first few: "a, b and 4,998 more". It never says "1 more"."""
    every = list(words)
    if len(every) <= most + 1:
        return listed(every, last_joint)
    return listed([*every[:most], f"{len(every) - most:,} more"], last_joint)


def respelled(reason: str, spell: Spelling) -> str:
    """Returns the reason with its beginning or end in the reader's time. The stored UTC would mislead."""

    def respell(found: re.Match[str]) -> str:
        try:
            return spell(datetime.fromisoformat(found[0]).timestamp())
        except ValueError:
            return found[0]

    return _UTC_TIME.sub(respell, reason)


def how_it_was_asked_for(run: Run) -> str:
    """Such as "start by ops@web1 with ORDER='123'". Empty unless a person caused it."""
    parts = []
    if run.trigger == "force":
        parts.append("forced")
    elif run.trigger in ("backfill", "retry", "start"):
        parts.append(run.trigger)
    if run.by:
        parts.append(f"by {run.by}")
    if run.params:
        parts.append(f"with {params_in_words(run.params)}")
    return " ".join(parts)


def params_in_words(params: dict[str, str]) -> str:
    return " ".join(f"{name}={quoted(value)}" for name, value in params.items())
