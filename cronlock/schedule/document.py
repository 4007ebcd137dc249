"""YAML as a tree of text with line numbers.

The tree is built from PyYAML's events, because its own composer would read an oversized file to the end
before any limit could be checked. Scalars stay text: `17:00` and `no` are for each key's parser.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from cronlock.errors import Invalid
from cronlock.text import quoted

MAX_BYTES = 16 * 1024 * 1024
MAX_JOBS = 50_000
MAX_DEPTH = 32
MAX_NODES = 1_500_000
MAX_EXPANDED = 4 * MAX_BYTES
# What a node counts towards MAX_EXPANDED, besides its text.
_NODE_SIZE = 8
_NULLS = frozenset({"~", "null", "Null", "NULL"})
_CLOSING_EVENTS = (yaml.MappingEndEvent, yaml.SequenceEndEvent, yaml.StreamEndEvent)
_NO_CHILDREN: list["Node"] = []


class Misplaced(Invalid):
    """An error that knows its line."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Node:
    """Text, a list or a mapping. A mapping's children are its keys and values in turn."""

    __slots__ = ("children", "kind", "line", "plain", "tag", "text")

    def __init__(self, kind: str, line: int, text: str = "", plain: bool = False, tag: str | None = None):
        self.kind = kind
        self.line = line
        self.text = text
        # Whether it is text that is written without quotes, | or >.
        self.plain = plain
        self.tag = tag
        self.children = _NO_CHILDREN

    @property
    def is_blank(self) -> bool:
        return self.plain and not self.text and not self.tag

    @property
    def is_null(self) -> bool:
        return self.text in _NULLS and self.plain and not self.tag

    def as_list(self) -> list["Node"]:
        """The items of a list. Any other node counts as a list of itself."""
        return self.children if self.kind == "list" else [self]

    def pairs(self) -> Iterator[tuple["Node", "Node"]]:
        """A mapping's keys and values as they are written, with nothing checked or merged."""
        children = iter(self.children)
        return zip(children, children)  # noqa: B905

    def entries(self) -> dict[str, "Node"]:
        """A mapping's values by key, with `<<` merges applied."""
        if self.kind != "mapping" and not self.is_blank:
            raise Misplaced(self.line, "expected lines of 'key: value' here, with a space after the colon")
        entries: dict[str, Node] = {}
        for key, value in self.pairs():
            if key.kind != "text":
                raise Misplaced(key.line, "a key must be text. Put a value that starts with { or [ in quotes")
            if key.text in entries:
                raise Misplaced(key.line, f"the key {quoted(key.text)} stands twice. Remove one")
            entries[key.text] = value
        if "<<" in entries:
            for merged in entries.pop("<<").as_list():
                for name, value in merged.entries().items():
                    entries.setdefault(name, value)
        return entries

    def find_key(self, name: str) -> "Node | None":
        """The node of the key itself, here or in a merged mapping."""
        merged: list[Node] = []
        for key, value in self.pairs():
            if key.text == name:
                return key
            if key.text == "<<":
                merged = value.as_list()
        for mapping in merged:
            if found := mapping.find_key(name):
                return found
        return None

    def line_of(self, key: str) -> int:
        """The line of that key, or else of the mapping."""
        return (self.find_key(key) or self).line


class Usage:
    """What the files of one schedule have used of the limits so far."""

    def __init__(self) -> None:
        self.bytes_read = 0
        self.nodes = 0
        # The size of all text, with each alias written out.
        self.expanded = 0

    def check_size(self, data: bytes) -> None:
        """Raises `Misplaced` if there is no room for one more file that holds `data`."""
        if self.bytes_read + len(data) > MAX_BYTES:
            what = "with this file, the schedule" if self.bytes_read else "the file"
            problem = f"{what} is larger than {MAX_BYTES >> 20} MiB"
            raise Misplaced(1, f"{problem}. Move long commands into scripts")


def parse_document(data: bytes, usage: Usage | None = None) -> Node:
    """The tree of one file. What it uses of the limits is added to `usage`."""
    usage = usage or Usage()
    usage.check_size(data)
    usage.bytes_read += len(data)
    try:
        roots = _TreeBuilder(data, usage).read_documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise Misplaced(line, f"{error.reason}. Save the file as UTF-8 text") from None
    documents = [root for root in roots if not root.is_blank]
    if len(documents) > 1:
        raise Misplaced(documents[1].line, "a second YAML document starts here. Remove the --- above it")
    return documents[0] if documents else Node("mapping", 1)


class _Extent(NamedTuple):
    """How large a node is, and how deep the nesting in it goes, with each alias written out."""

    size: int
    depth: int


class _TreeBuilder:
    """Makes nodes from the parser's events, and stops as soon as a limit is passed."""

    def __init__(self, data: bytes, usage: Usage) -> None:
        events: Iterator[Any] = iter(yaml.CBaseLoader(data).get_event, None)
        # The numbers go on from those of the files before.
        self._events = enumerate(events, usage.nodes)
        self._usage = usage
        self._expanded = usage.expanded
        self._anchors: dict[str, Node] = {}
        self._extents: dict[Node, _Extent] = {}

    def read_documents(self) -> list[Node]:
        stream = Node("list", 1)
        last_number, _ = self._read_children(stream, depth=0)
        self._usage.nodes = last_number
        self._usage.expanded = self._expanded
        return stream.children

    def _read_children(self, parent: Node, depth: int) -> tuple[int, Any]:
        """Fills in `parent`, and returns the event that closes it, with its number.

        A tick spends much of its time in this loop, so text is read here and not by a method of its own.
        """
        children: list[Node] = []
        parent.children = children
        for number, event in self._events:
            kind = type(event)
            if kind is yaml.ScalarEvent:
                node = Node("text", event.start_mark.line + 1, event.value, not event.style, event.tag)
                self._expanded += _NODE_SIZE + len(node.text)
                anchor = event.anchor
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                node = _empty_collection(event, depth)
                anchor = event.anchor
                number, event = self._read_children(node, depth + 1)
            elif kind is yaml.AliasEvent:
                node = self._follow_alias(event, depth)
                anchor = None
            elif kind in _CLOSING_EVENTS:
                break
            else:
                continue
            if anchor:
                self._anchors[anchor] = node
            children.append(node)
            if number > MAX_NODES or self._expanded > MAX_EXPANDED or len(children) > MAX_JOBS:
                raise _too_much(event.start_mark.line + 1, number, self._expanded)
        return number, event

    def _follow_alias(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if event.anchor not in self._anchors:
            raise Misplaced(line, "no complete &anchor of this name stands above. If * is text, quote it")
        node = self._anchors[event.anchor]
        extent = self._extent_of(node)
        self._expanded += extent.size
        if depth + extent.depth > MAX_DEPTH:
            raise _too_deep(line)
        return node

    def _extent_of(self, node: Node) -> _Extent:
        if node.kind == "text":
            return _Extent(_NODE_SIZE + len(node.text), depth=0)
        # Each is measured once: aliases of aliases would take exponential time.
        if node not in self._extents:
            parts = [self._extent_of(child) for child in node.children]
            size = _NODE_SIZE + sum(part.size for part in parts)
            depth = 1 + max((part.depth for part in parts), default=0)
            self._extents[node] = _Extent(size, depth)
        return self._extents[node]


def _empty_collection(opening: Any, depth: int) -> Node:
    """The mapping or list that this event opens, inside `depth` others."""
    line = opening.start_mark.line + 1
    if depth >= MAX_DEPTH:
        raise _too_deep(line)
    return Node("mapping" if type(opening) is yaml.MappingStartEvent else "list", line)


def _too_deep(line: int) -> Misplaced:
    return Misplaced(line, f"the nesting is more than {MAX_DEPTH} deep. Flatten it")


def _too_much(line: int, nodes: int, expanded: int) -> Misplaced:
    if nodes > MAX_NODES:
        message = f"the schedule has over {MAX_NODES:,} keys and values. Share some under 'defaults'"
    elif expanded > MAX_EXPANDED:
        message = f"aliases expand the file to over {MAX_EXPANDED >> 20} MiB. Use fewer of them"
    else:
        message = f"more than {MAX_JOBS:,} jobs, or items in one place. Split it into separate schedules"
    return Misplaced(line, message)


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> Misplaced:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    # On one line, libyaml reads ahead and meets its own limit first.
    if "nesting depth" in str(error.problem):
        return _too_deep(line)
    cure = _cure_for_common_mistake(data, line) or _general_cure(error, line)
    return Misplaced(line, f"not valid YAML ({error.problem}). {cure}")


def _cure_for_common_mistake(data: bytes, line: int) -> str | None:
    # The line only chooses the cure. It is never shown, because it may hold a password.
    lines = data.replace(b"\0", b"").split(b"\n", line)[:line]
    source = lines[-1]
    if any(b":\xc2\xa0" in near for near in lines[-2:]):
        return "A no-break space follows a colon, here or on the line above. Type a plain space"
    if source.startswith(b"```"):
        return "Remove the ``` lines, which belong to Markdown"
    if re.search(rb"cron: *[*@]", source):
        return 'Put the cron expression in quotes: cron: "*/5 * * * *"'
    if re.match(rb" *\t", source):
        return "Indent with spaces, not tabs"
    if re.search(rb"[\[,] *:\d", source):
        return 'Put each minute in quotes: [":15", ":45"]'
    return None


def _general_cure(error: yaml.MarkedYAMLError, line: int) -> str:
    cure = "Check the indentation, and quote a value that holds ': ' or starts with a sign like * @ [ { %"
    if error.context_mark and error.context_mark.line + 1 < line:
        cure += f". The part that it could not finish starts on line {error.context_mark.line + 1}"
    return cure
