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
        content = read_if_present(given.removeprefix("@")) or b""
        url = content.decode("utf-8-sig", "surrogateescape").strip()
        os.environ["CRONLOCK_BACKEND"] = url
    except (OSError, ValueError):
        _exit_without_backend(given, "cannot be read")
    else:
        if not url:
            _exit_without_backend(given, "is missing or empty")


def _exit_without_backend(given: str, cause: str) -> None:
    """Ends the process. To go on with another backend would run the jobs a second time."""
    from cronlock.errors import BAD_INPUT

    message = f"the file in CRONLOCK_BACKEND={given!r} {cause}, so nothing was run"
    try:
        os.write(2, os.fsencode(f"cronlock: {message}. Install again with --backend URL\n"))
    finally:
        os._exit(BAD_INPUT)


if __name__ == "__main__":
    main()
