"""A copy of the main file as the latest tick here could read it. It says whom to tell once none can."""

import os
from contextlib import suppress

from cronlock.backend.keys import file_name_for
from cronlock.errors import Invalid
from cronlock.machine import state_dir
from cronlock.records.state_files import read_state_file, write_state_file
from cronlock.schedule.load import parse_schedule
from cronlock.schedule.settings import Schedule


def keep_as_last_good(schedule: Schedule) -> None:
    """As it is written: no ${VAR} is filled in, so nothing of a dotenv file is copied."""
    if not schedule.path:
        return
    copy = _copy_of(schedule.path)
    text = schedule.sources[schedule.path].hex()
    if read_state_file(copy) != text:
        with suppress(OSError):
            write_state_file(copy, text)


def last_good_schedule(path: str, backend: str | None) -> Schedule | None:
    text = read_state_file(_copy_of(path))
    if text:
        with suppress(Invalid, ValueError):
            return parse_schedule(path, bytes.fromhex(text), backend)
    return None


def _copy_of(path: str) -> str:
    return os.path.join(state_dir(), "last-good", file_name_for(os.path.abspath(path)))
