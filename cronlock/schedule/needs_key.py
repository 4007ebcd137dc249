"""The key `needs` as it is written: names, or mappings that also say what is needed of a job."""

from typing import Any, NamedTuple

from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.document import Node
from cronlock.schedule.keys import Context, Kind, Section, key, required
from cronlock.text import quoted


class Need(NamedTuple):
    """What a job needs of one other."""

    # The name as it is written, which may be that of a job with `for_each`.
    job: str
    slots: str = "latest"
    outcome: str = "success"
    # The job with `for_each` through which an item is needed.
    group: str | None = None
    slots_is_written: bool = False


class NeedKeys(Section):
    job = required(kinds.TEXT, "It names the job to wait for.")
    slots = key(
        kinds.choice("latest", "all"),
        "latest",
        "Wait for that job's `latest` slot, or for `all` of its slots since this job's previous one.",
    )
    outcome = key(
        kinds.choice("success", "any"),
        "success",
        "Wait for a `success`, or for `any` end, which includes a slot that is paused or blocked.",
    )


def _need(node: Node, context: Context) -> Need:
    if node.kind != "mapping":
        return Need(kinds.text(node))
    keys = NeedKeys.parse(node, context)
    return Need(keys.job, keys.slots, keys.outcome, slots_is_written="slots" in vars(keys))


def _needs(node: Node, context: Context) -> tuple[Need, ...]:
    if node.kind == "text":
        return tuple(map(Need, kinds.items(node)))
    needs: dict[str, Need] = {}
    for entry in node.as_list():
        need = _need(entry, context)
        if need.job in needs and needs[need.job] != need:
            raise Invalid(f"{quoted(need.job)} stands twice, in different ways. Keep one")
        needs[need.job] = need
    return tuple(needs.values())


_SHAPES = [kinds.TEXT.schema, NeedKeys.schema()]
# `Job.parse_values` turns these into `written_needs`, and their names into `needs`.
NEEDS: Kind[Any] = Kind(_needs, {"anyOf": [*_SHAPES, {"type": "array", "items": {"anyOf": _SHAPES}}]})
