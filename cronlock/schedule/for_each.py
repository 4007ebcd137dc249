"""The key `for_each`: a list of items, in the schedule or in a file of its own."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.keys import Context, Kind, Section, required
from cronlock.text import quoted

MAX_ITEMS = 10_000
_LARGEST_FILE = 2 << 20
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
    if len(data) > _LARGEST_FILE:
        raise Misplaced(1, f"it is larger than {_LARGEST_FILE >> 20} MiB. Split it among several jobs")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Misplaced(line, "it is not UTF-8 text. Save it as that") from None
    if not text.strip():
        # That is what an export leaves behind when it fails, or while it is being written.
        raise Misplaced(1, "it is empty. If there are no items on purpose, write the line '# none' in it")
    without_comments = re.sub(r"(?<!\S)#[^\r\n]*", "", text)
    lines = map(str.strip, re.split("\r\n?|\n", without_comments))
    return _checked((item, number) for number, item in enumerate(lines, 1) if item)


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
