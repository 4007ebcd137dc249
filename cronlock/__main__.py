"""The entry point. It imports next to nothing until it knows that there is work to do."""

import gc
import os
import sys
import time

from cronlock.idle import nothing_is_due, read_if_present


def main() -> None:
    # Read once, before the slow imports: a tick belongs to the minute in which it started.
    started_at = time.time()
    _read_backend_from_file()
    if nothing_is_due(sys.argv[1:], started_at):
        os._exit(0)

    # Imports and parsing make many objects and no garbage.
    gc.set_threshold(200_000)
    from cronlock.cli.group import run_command

    # Everything is written and released by now. The interpreter's own teardown only takes time.
    os._exit(run_command(started_at))


def _read_backend_from_file() -> None:
    """CRONLOCK_BACKEND=@FILE stands for the URL in that file. `install` keeps a password there."""
    given = os.environ.get("CRONLOCK_BACKEND", "")
    if not given.startswith("@"):
        return
    try:
        url = (read_if_present(given[1:]) or b"").decode("utf-8-sig", "surrogateescape").strip()
        cause = "is missing or empty"
        os.environ["CRONLOCK_BACKEND"] = url
    except (OSError, ValueError):
        url, cause = "", "cannot be read"
    if not url:
        from cronlock.errors import BAD_INPUT

        # To go on with another backend would run the jobs a second time.
        message = f"the file in CRONLOCK_BACKEND={given!r} {cause}, so nothing was run"
        try:
            os.write(2, os.fsencode(f"cronlock: {message}. Install again with --backend URL\n"))
        finally:
            os._exit(BAD_INPUT)


if __name__ == "__main__":
    main()
