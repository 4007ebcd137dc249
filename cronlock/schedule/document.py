"""YAML as a tree of text with line numbers.

The tree is built from PyYAML's events, because its own composer would read an oversized file to the end
before any limit could be checked. Scalars stay text: `17:00` and `no` are for each key's parser.
"""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from cronlock.errors import Invalid
from cronlock.text import quoted

MAX_BYTES = 16 * 1024 * 1024
MAX_JOBS = 50_000
MAX_DEPTH = 32
MAX_NODES = 1_500_000
MAX_EXPANDED = 4 * MAX_BYTES
_NODE_SIZE = 8


class Misplaced(Invalid):
    """An error that knows its line."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Node:
    """Text, a list or a mapping. A mapping's children are its keys and values in turn."""

    __slots__ = ("children", "kind", "line", "plain", "size", "tag", "text")

    def __init__(self, kind: str, line: int, text: str = "", plain: bool = False, tag: str | None = None):
        self.kind = kind
        self.line = line
        self.text = text
        self.plain = plain
        self.tag = tag
        self.children: list[Node] = _NO_CHILDREN if kind == "text" else []
        self.size = _NODE_SIZE + len(text)

    @property
    def is_blank(self) -> bool:
        return self.plain and not self.text and not self.tag

    @property
    def is_null(self) -> bool:
        return self.plain and not self.tag and self.text in ("~", "null", "Null", "NULL")

    def entries(self) -> dict[str, "Node"]:
        """A mapping's values by key, with `<<` merges applied."""
        if self.kind != "mapping" and not self.is_blank:
            raise Misplaced(self.line, "expected lines of 'key: value' here, with a space after the colon")
        own: dict[str, Node] = {}
        for key, value in zip(self.children[::2], self.children[1::2], strict=True):
            if key.kind != "text":
                raise Misplaced(key.line, "a key must be text. Put a value that starts with { or [ in quotes")
            if key.text in own:
                raise Misplaced(key.line, f"the key {quoted(key.text)} stands twice. Remove one")
            own[key.text] = value
        if (merged := own.pop("<<", None)) is not None:
            for source in merged._as_list():
                for name, value in source.entries().items():
                    own.setdefault(name, value)
        return own

    def find_key(self, name: str) -> "Node | None":
        """The key itself, here or in a merged mapping."""
        merged: list[Node] = []
        for key, value in zip(self.children[::2], self.children[1::2], strict=False):
            if key.text == name:
                return key
            if key.text == "<<":
                merged = value._as_list()
        return next(filter(None, (source.find_key(name) for source in merged)), None)

    def line_of(self, key: str) -> int:
        return (self.find_key(key) or self).line

    def _as_list(self) -> list["Node"]:
        return self.children if self.kind == "list" else [self]


_NO_CHILDREN: list[Node] = []
# Each anchor's node, and how deep the nesting in it goes.
Anchors = dict[str | None, tuple[Node, int]]


class Room:
    """What the files of one schedule have used of the limits so far."""

    def __init__(self) -> None:
        self.size = self.nodes = self.expanded = 0

    def check_size(self, data: bytes) -> None:
        if self.size + len(data) > MAX_BYTES:
            what = "with this file, the schedule" if self.size else "the file"
            raise Misplaced(
                1, f"{what} is larger than {MAX_BYTES >> 20} MiB. Move long commands into scripts"
            )

    def take(self, data: bytes) -> None:
        self.check_size(data)
        self.size += len(data)


def parse_document(data: bytes, room: Room | None = None) -> Node:
    room = room or Room()
    room.take(data)
    try:
        documents = [node for node in _compose(data, room) if not node.is_blank]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise Misplaced(line, f"{error.reason}. Save the file as UTF-8 text") from None
    if len(documents) > 1:
        raise Misplaced(documents[1].line, "a second YAML document starts here. Remove the --- above it")
    return documents[0] if documents else Node("mapping", 1)


def _compose(data: bytes, room: Room) -> list[Node]:
    root = parent = Node("list", 1)
    ancestors: list[tuple[Node, Any]] = []  # With the opening event.
    anchors: Anchors = {}
    depths = [0]  # For each open node, how deep the nesting below it goes.
    number, expanded = room.nodes, room.expanded
    events: Iterable[Any] = yaml.parse(data, Loader=yaml.CBaseLoader)
    for number, event in enumerate(events, room.nodes):
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            node, depth, anchor = Node("text", line, event.value, not event.style, event.tag), 0, event.anchor
            expanded += node.size
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(ancestors) >= MAX_DEPTH:
                raise _too_deep(line)
            ancestors.append((parent, event))
            depths.append(0)
            parent = Node("mapping" if kind is yaml.MappingStartEvent else "list", line)
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            node, depth = parent, depths.pop() + 1
            parent, opening = ancestors.pop()
            anchor = opening.anchor
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise Misplaced(line, "no complete &anchor of this name stands above. If * is text, quote it")
            (node, depth), anchor = anchors[event.anchor], None
            expanded += node.size
            if len(ancestors) + depth > MAX_DEPTH:
                raise _too_deep(line)
        else:
            continue
        if anchor:
            anchors[anchor] = (node, depth)
        if depth > depths[-1]:
            depths[-1] = depth
        parent.children.append(node)
        parent.size += node.size
        if number > MAX_NODES or expanded > MAX_EXPANDED or len(parent.children) > MAX_JOBS:
            raise _too_much(line, number, expanded)
    room.nodes, room.expanded = number, expanded
    return root.children


def _too_deep(line: int) -> Misplaced:
    return Misplaced(line, f"the nesting is more than {MAX_DEPTH} deep. Flatten it")


def _too_much(line: int, nodes: int, expanded: int) -> Misplaced:
    if nodes > MAX_NODES:
        return Misplaced(
            line, f"the schedule has over {MAX_NODES:,} keys and values. Share some under 'defaults'"
        )
    if expanded > MAX_EXPANDED:
        return Misplaced(line, f"aliases expand the file to over {MAX_EXPANDED >> 20} MiB. Use fewer of them")
    return Misplaced(
        line, f"more than {MAX_JOBS:,} jobs, or items in one place. Split it into separate schedules"
    )


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> Misplaced:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(
        error.problem
    ):  # On one line, libyaml reads ahead and meets its own limit first.
        return _too_deep(line)
    # The line only chooses the cure. It is never shown, because it may hold a password.
    lines = data.replace(b"\0", b"").split(b"\n", line)[:line]
    source = lines[-1]
    if any(b":\xc2\xa0" in near for near in lines[-2:]):
        cure = "A no-break space follows a colon, here or on the line above. Type a plain space"
    elif source.startswith(b"```"):
        cure = "Remove the ``` lines, which belong to Markdown"
    elif re.search(rb"cron: *[*@]", source):
        cure = 'Put the cron expression in quotes: cron: "*/5 * * * *"'
    elif re.match(rb" *\t", source):
        cure = "Indent with spaces, not tabs"
    elif re.search(rb"[\[,] *:\d", source):
        cure = 'Put each minute in quotes: [":15", ":45"]'
    else:
        cure = "Check the indentation, and quote a value that holds ': ' or starts with a sign like * @ [ { %"
        if error.context_mark and error.context_mark.line + 1 < line:
            cure += f". The part that it could not finish starts on line {error.context_mark.line + 1}"
    return Misplaced(line, f"not valid YAML ({error.problem}). {cure}")
