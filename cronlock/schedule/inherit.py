"""The keys that a job has without writing them: those under `defaults`, and the locks that others imply."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from cronlock.schedule.document import Misplaced, Node

Values = Mapping[str, Any]

_WAYS_TO_SAY_WHEN = {"cron": ("cron",), "every": ("every", "at", "days"), "once": ("once",)}
_ALL_SLOTS = "'slots: all'"
_ONE_AT_A_TIME = {"without_overlapping": float("inf"), "overlap_scope": "fleet"}


def inherit(defaults: Values, own: Values) -> dict[str, Any]:
    """`own` on top of `defaults`. A default that contradicts one of the own keys is left out."""
    left_out = {name for name, (value, _) in implied_locks(own).items() if defaults.get(name) != value}
    if any(map(own.get, _WAYS_TO_SAY_WHEN)):
        left_out.update(
            name for way, names in _WAYS_TO_SAY_WHEN.items() if not own.get(way) for name in names
        )
    if own.get("catch_up_all") and defaults.get("on_overlap") == "replace":
        left_out.add("on_overlap")
    values = {name: value for name, value in defaults.items() if name not in left_out} | dict(own)
    if own.get("env") is not None and defaults.get("env"):
        values["env"] = ChainMap(own["env"], defaults["env"])
    return values


def with_implied_locks(values: Values, node: Node) -> Values:
    implied = implied_locks(values)
    for name, (value, cause) in implied.items():
        if values.get(name) not in (None, value):
            means = "runs each slot on one server" if name == "on_one_server" else "runs one slot at a time"
            problem = f"a job with {cause} {means} in the whole fleet, and this key says otherwise"
            raise Misplaced(node.line_of(name), f"{name}: {problem}. Remove one of the two")
    if values.get("catch_up_all") and values.get("on_overlap") == "replace":
        problem = f"a job with {_ALL_SLOTS} runs every slot to its end, and 'replace' would cut one short"
        raise Misplaced(node.line_of("on_overlap"), f"on_overlap: {problem}. Remove one of the two")
    return {**values, **{name: value for name, (value, _) in implied.items()}}


def implied_locks(values: Values) -> dict[str, tuple[object, str]]:
    """For each implied key, its value and the key that implies it."""
    if values.get("catch_up_all"):
        return {
            name: (value, _ALL_SLOTS) for name, value in {"on_one_server": True, **_ONE_AT_A_TIME}.items()
        }
    if values.get("on_overlap") in ("wait", "replace"):
        return {"on_one_server": (True, f"'on_overlap: {values['on_overlap']}'")}
    for name in ("rerun_if_died", "needs", "pool"):
        if values.get(name):
            return {"on_one_server": (True, f"'{name}'")}
    return {}
