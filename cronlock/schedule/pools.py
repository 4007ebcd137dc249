"""The top-level key `pools`: limits that several jobs share."""

from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.document import Node
from cronlock.schedule.keys import Context, Kind, Section, bad_entry, key, required

_SIZE = kinds.whole_number(1, 1000)


class Pool(Section):
    size = required(_SIZE, "How many of its jobs may run at the same time.")
    scope = key(kinds.choice("fleet", "server"), "fleet", "Count over the `fleet`, or on each `server`.")


def _pool(node: Node, context: Context) -> Pool:
    if node.kind == "mapping":
        return Pool.parse(node, context)
    return Pool({"size": _SIZE.parse(node, context)})


def _pools(node: Node, context: Context) -> dict[str, Pool]:
    pools = {}
    for name, value in node.entries().items():
        try:
            pools[kinds.parse_name(name)] = _pool(value, context)
        except Invalid as error:
            raise bad_entry(node, name, error) from None
    return pools


POOLS = Kind(_pools, {"type": "object", "additionalProperties": {"anyOf": [_SIZE.schema, Pool.schema()]}})
