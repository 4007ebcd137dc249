"""The key `for_each`: a list of items, in the schedule or in a file of its own."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.keys import Context, Kind, Section, required
from cronlock.schedule.list_file import cells_of, read_lines
from cronlock.text import quoted

MAX_ITEMS = 10_000
# A browser, or a job that puts the item in a path, would take . and .. for another place.
_FORBIDDEN = "[\0-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029\ufeff]|(?:^|/)\\.\\.?(?:/|$)"

# Each item, once, with its line.
Items = dict[str, int]


class ForEach(NamedTuple):
    file: str | None
    # Empty if they are in a file.
    items: tuple[str, ...]


class ItemFile(Section):
    file = required(
        kinds.PATH, "It names a file with one item on a line. Blank lines and # comments are ignored."
    )


def parse_item_file(data: bytes) -> Items:
    """The items in a file. Raises `Misplaced`, with a line of that file."""
    return _checked(_items_in(data))


def _items_in(data: bytes) -> Iterator[tuple[str, int]]:
    for line in read_lines(data, "items"):
        cells = cells_of(line)
        if len(cells) > 1:
            cure = "Write one item on each line, in double quotes if it has a comma or a semicolon"
            raise Misplaced(line.number, f"{quoted(line.text)} has several values. {cure}")
        if cells:
            yield cells[0], line.number


def _checked(found: Iterable[tuple[str, int]]) -> Items:
    items: Items = {}
    for item, line in found:
        if re.search(_FORBIDDEN, item):
            rule = "An item is one line of printable text, with no tab, and is not . or .."
            raise Misplaced(line, f"{quoted(item)} cannot be part of a job's name. {rule}")
        items.setdefault(item, line)
        if len(items) > MAX_ITEMS:
            raise Misplaced(line, f"there are more than {MAX_ITEMS:,} items. Split them among several jobs")
    return items


def _for_each(node: Node, context: Context) -> ForEach:
    if node.kind == "mapping":
        return ForEach(ItemFile.parse(node, context).file, ())
    if node.kind != "list":  # One word could be an item or a file.
        raise Invalid("write a list, like [acme, globex], or name a file, like {file: tenants.txt}")
    items = _checked((kinds.text(child), child.line) for child in node.children)
    return ForEach(None, tuple(items))


FOR_EACH = Kind(_for_each, {"anyOf": [{"type": "array", "items": kinds.TEXT.schema}, ItemFile.schema()]})
