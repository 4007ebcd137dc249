"""The keys that a job has without writing them: those under `defaults`, and the locks that others imply."""

import math
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple

from cronlock.schedule.document import Misplaced, Node

# Parsed values, by the name of their key.
Values = Mapping[str, Any]

# Each way to give a timing, with the keys that belong to it.
_WAYS_TO_SAY_WHEN = {"cron": ("cron",), "every": ("every", "at", "days"), "once": ("once",)}
_ALL_SLOTS = "'slots: all'"


class Implied(NamedTuple):
    """The value that a key must have because of another key, and that other key in words."""

    value: object
    cause: str


def inherit(defaults: Values, own: Values) -> Values:
    """`own` on top of `defaults`. A default that contradicts one of the own keys is left out."""
    if not defaults:
        return own
    left_out = _contradicted_defaults(defaults, own)
    values = {name: value for name, value in defaults.items() if name not in left_out}
    values.update(own)
    if own.get("env") is not None and defaults.get("env"):
        values["env"] = ChainMap(own["env"], defaults["env"])
    return values


def _contradicted_defaults(defaults: Values, own: Values) -> set[str]:
    names = set()
    for name, implied in implied_locks(own).items():
        if defaults.get(name) != implied.value:
            names.add(name)
    has_own_timing = any(map(own.get, _WAYS_TO_SAY_WHEN))
    if has_own_timing:
        for way, keys in _WAYS_TO_SAY_WHEN.items():
            if not own.get(way):
                names.update(keys)
    if own.get("catch_up_all") and defaults.get("on_overlap") == "replace":
        names.add("on_overlap")
    return names


def with_implied_locks(values: Values, node: Node) -> Values:
    """`values` and the locks that they imply. Raises `Misplaced` if a key contradicts one of those."""
    locks = implied_locks(values)
    if not locks:
        return values
    completed = dict(values)
    for name, implied in locks.items():
        if values.get(name) not in (None, implied.value):
            means = "runs each slot on one server" if name == "on_one_server" else "runs one slot at a time"
            problem = f"a job with {implied.cause} {means} in the whole fleet, and this key says otherwise"
            raise Misplaced(node.line_of(name), f"{name}: {problem}. Remove one of the two")
        completed[name] = implied.value
    if values.get("catch_up_all") and values.get("on_overlap") == "replace":
        problem = f"a job with {_ALL_SLOTS} runs every slot to its end, and 'replace' would cut one short"
        raise Misplaced(node.line_of("on_overlap"), f"on_overlap: {problem}. Remove one of the two")
    return completed


def implied_locks(values: Values) -> dict[str, Implied]:
    """The keys that these values imply, by name."""
    if values.get("catch_up_all"):
        return {
            "on_one_server": Implied(True, _ALL_SLOTS),
            "without_overlapping": Implied(math.inf, _ALL_SLOTS),
            "overlap_scope": Implied("fleet", _ALL_SLOTS),
        }
    if values.get("on_overlap") in ("wait", "replace"):
        return {"on_one_server": Implied(True, f"'on_overlap: {values['on_overlap']}'")}
    for name in ("rerun_if_died", "needs", "pool"):
        if values.get(name):
            return {"on_one_server": Implied(True, f"'{name}'")}
    return {}
