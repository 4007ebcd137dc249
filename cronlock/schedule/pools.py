"""The top-level key `pools`: limits that several jobs share."""

from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.keys import Context, Kind, Section, key, required
from cronlock.text import quoted

_SIZE = kinds.whole_number(1, 1000)


class Pool(Section):
    size = required(_SIZE, "How many of its jobs may run at the same time.")
    scope = key(kinds.choice("fleet", "server"), "fleet", "Count over the `fleet`, or on each `server`.")


def _pools(node: Node, context: Context) -> dict[str, Pool]:
    pools = {}
    for name, value in node.entries().items():
        try:
            if value.kind == "mapping":
                pools[kinds.parse_name(name)] = Pool.parse(value, context)
            else:
                pools[kinds.parse_name(name)] = Pool({"size": _SIZE.parse(value, context)})
        except Invalid as error:
            line = error.line if isinstance(error, Misplaced) else node.line_of(name)
            raise Misplaced(line, f"{quoted(name)}: {error}") from None
    return pools


POOLS = Kind(_pools, {"type": "object", "additionalProperties": {"anyOf": [_SIZE.schema, Pool.schema()]}})
