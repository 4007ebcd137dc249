"""What a background job had to say after its tick had ended. Without `alerts`, the next tick prints it."""

import os
import time
from contextlib import suppress

from cronlock.backend.keys import decode, encode
from cronlock.machine import state_dir
from cronlock.records.state_files import is_own, read_state_file, seen_file, write_state_file
from cronlock.schedule.settings import Schedule


def late_news_folder(schedule: Schedule) -> str:
    """It exists only while something waits, and that is all that an idle tick looks at."""
    return os.path.join(state_dir(), "late-news", os.path.basename(seen_file(schedule)))


def keep_late_news(schedule: Schedule, line: str) -> None:
    path = os.path.join(late_news_folder(schedule), f"{time.time_ns()}-{os.urandom(4).hex()}")
    with suppress(OSError):
        write_state_file(path, encode({"line": line}))


def take_late_news(schedule: Schedule) -> list[str]:
    """Returns the lines, oldest first. Of two ticks at once, only one gets each."""
    folder = late_news_folder(schedule)
    if not is_own(folder):
        return []
    lines = []
    with suppress(OSError):
        # A name with a dot is a file that is still being written.
        for name in sorted(name for name in os.listdir(folder) if not name.startswith(".")):
            path = os.path.join(folder, name)
            line = decode(read_state_file(path)).get("line")
            os.unlink(path)
            if isinstance(line, str):
                lines.append(line)
        os.rmdir(folder)
    return lines
