"""The entry point. It imports next to nothing until it knows that there is work to do."""

import gc
import os
import sys
import time

from cronlock.idle import nothing_is_due


def main() -> None:
    # Read once, before the slow imports: a tick belongs to the minute in which it started.
    started_at = time.time()
    if nothing_is_due(sys.argv[1:], started_at):
        os._exit(0)

    # Imports and parsing make many objects and no garbage.
    gc.set_threshold(200_000)
    from cronlock.cli.group import run_command

    # Everything is written and released by now. The interpreter's own teardown only takes time.
    os._exit(run_command(started_at))


if __name__ == "__main__":
    main()
