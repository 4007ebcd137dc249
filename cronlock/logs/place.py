"""What a folder and a bucket both offer. Every method raises `OSError`."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple, Protocol


class Entry(NamedTuple):
    path: str
    written_at: float
    size: int


class Place(Protocol):
    def put(self, path: str, content: BinaryIO) -> None:
        """No reader sees a part of it."""

    def open(self, path: str) -> BinaryIO | None:
        """None if it is not there."""

    def folders_in(self, folder: str) -> list[str]:
        """Their names."""

    def names_in(self, folder: str, start: str) -> list[str]:
        """Those that begin like that."""

    def files_below(self, folder: str) -> Iterator[Entry]:
        """At any depth, and whoever wrote them."""

    def remove(self, paths: Sequence[str]) -> None:
        """Another server may have removed some of them already."""


def cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) or "it does not answer"
