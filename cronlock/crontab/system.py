"""/etc/crontab and the files in /etc/cron.d. They are only ever read."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from cronlock.crontab.edit import Crontab
from cronlock.idle import read_if_present

ETC = "/etc"
# What editors and package managers leave behind.
_LEFTOVER = re.compile(r"^[.#]|~$|\.(rpm|dpkg-|ucf-)\w+$")


def read_system_crontabs(paths: Sequence[str]) -> dict[str, Crontab]:
    """Those that this user may read, by their file. `paths` are the schedule's, as for `Crontab`."""
    found = {}
    for file in _files():
        with suppress(OSError):
            if data := read_if_present(file):
                found[file] = Crontab(os.fsdecode(data), paths, home=None)
    return found


def file_that_ticks(system: dict[str, Crontab]) -> str | None:
    """A file from which cron already starts the schedule every minute."""
    for file, crontab in system.items():
        # Debian's cron skips a file with any other sign in its name, such as a dot.
        is_read = re.fullmatch(r"[\w-]+", os.path.basename(file), re.ASCII)
        if is_read and any(line.entry.timing == "* * * * *" for line in crontab.run_lines):
            return file
    return None


def _files() -> Iterator[str]:
    yield f"{ETC}/crontab"
    with suppress(OSError):
        names = sorted(os.listdir(f"{ETC}/cron.d"))
        yield from (f"{ETC}/cron.d/{name}" for name in names if not _LEFTOVER.search(name))
