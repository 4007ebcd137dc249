"""Parse the parts of a file one by one: everything but its jobs, and then single jobs."""

from collections.abc import Sequence
from itertools import pairwise

from cronlock.errors import Invalid
from cronlock.schedule.build import job_nodes
from cronlock.schedule.document import Anchors, Node, parse_document
from cronlock.schedule.index import Place


class CannotExcerpt(Invalid):
    """The file has to be parsed as a whole."""


class Excerpts:
    """`cut` comes from `cut_of`. Jobs that define anchors must be asked for before those that use them."""

    def __init__(self, data: bytes, cut: Sequence[int]) -> None:
        start, end, lines, column, size = cut
        self._anchors: Anchors = {}
        try:
            self._text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise CannotExcerpt from None
        # One empty job stands in for all, and what follows keeps its line and column.
        filler = "{}" + ("\n" * lines + " " * column if lines else "") if end else ""
        self.outline = self._parse(self._text[:start] + filler + self._text[end:], size)

    def job(self, place: Place) -> Node:
        node = self._parse(" " * place.indent + self._text[place.start : place.end], place.size)
        node.line = place.line
        return node

    def _parse(self, text: str, size: int) -> Node:
        node = parse_document(text.encode(), anchors=self._anchors)
        if node.size != size:
            raise CannotExcerpt
        return node


def cut_of(document: Node) -> list[int]:
    """The stretch of the file that its jobs fill, and the size of what is left without it."""
    nodes = job_nodes(document)
    spans = [node.span for node in nodes if node.span]
    if len(spans) < len(nodes) or any(earlier.end > later.start for earlier, later in pairwise(spans)):
        raise CannotExcerpt
    if not nodes:
        return [0, 0, 0, 0, document.size]
    size = document.size - sum(node.size for node in nodes) + Node("mapping", 1).size
    return [spans[0].start, spans[-1].end, spans[-1].end_line - nodes[0].line, spans[-1].end_column, size]
