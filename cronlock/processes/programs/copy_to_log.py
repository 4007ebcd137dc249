"""Copies stdin to a job's log, for a process that the job left running."""

import os
import sys
from contextlib import suppress


def main(path: str) -> None:
    from cronlock.processes.log import append_to_log

    while data := os.read(0, 65536):
        with suppress(OSError):  # If this process ended, the writer would die of SIGPIPE.
            append_to_log(path, data)


if __name__ == "__main__":
    sys.path.append(os.path.abspath(f"{__file__}/../../../.."))
    main(sys.argv[1])
