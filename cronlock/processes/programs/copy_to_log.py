"""Copies stdin to a job's log, masked, for a process that the job left running."""

import marshal
import os
import site
import sys
from collections.abc import Iterator
from contextlib import suppress


def main(path: str, pipe_with_patterns: int) -> None:
    from cronlock.processes.log import append_to_log

    with open(pipe_with_patterns, "rb") as pipe:
        patterns = marshal.load(pipe)
    for data in filter(None, _masked_input(patterns)):
        with suppress(OSError):  # If this process ended, the writer would die of SIGPIPE.
            append_to_log(path, data)


def _masked_input(patterns: tuple[bytes, ...]) -> Iterator[bytes]:
    from cronlock.processes.masking import Masker

    masker = Masker(patterns)
    while chunk := os.read(0, 65536):
        yield masker.mask(chunk)
    yield masker.finish()


if __name__ == "__main__":
    site.main()  # Masking needs an installed library.
    sys.path.insert(0, os.path.abspath(f"{__file__}/../../../.."))
    main(sys.argv[1], int(sys.argv[2]))
