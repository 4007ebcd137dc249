"""The key `catch_up`: a duration, or a mapping that also says which slots are run late."""

from typing import Any

from cronlock.schedule import kinds
from cronlock.schedule.document import Node
from cronlock.schedule.keys import Context, Kind, Section, key, required

_WITHIN = kinds.duration(60)


class CatchUp(Section):
    within = required(_WITHIN, "How late a slot may still start.")
    slots = key(
        kinds.choice("latest", "all"),
        "latest",
        "Run only the `latest` missed slot, or `all`, oldest first and one at a time.",
    )


def _catch_up(node: Node, context: Context) -> CatchUp:
    if node.kind == "mapping":
        return CatchUp.parse(node, context)
    return CatchUp({"within": _WITHIN.parse(node, context)})


# `Job.parse_values` turns the mapping into `catch_up` and `catch_up_all`.
CATCH_UP: Kind[Any] = Kind(_catch_up, {"anyOf": [_WITHIN.schema, CatchUp.schema()]})
