"""Which backend and namespace `work` last used for a schedule on this machine."""

import os
from contextlib import suppress

from cronlock.backend.keys import file_name_for
from cronlock.machine import state_dir
from cronlock.records.state_files import read_state_file, write_state_file
from cronlock.schedule.settings import Schedule


def last_used_another(schedule: Schedule) -> bool:
    """If so, the claims of the slots that it ran are not where this schedule would look for them."""
    return read_state_file(_path(schedule)) not in (None, _identity(schedule))


def note_in_use(schedule: Schedule) -> None:
    with suppress(OSError):
        write_state_file(_path(schedule), _identity(schedule))


def _path(schedule: Schedule) -> str:
    return os.path.join(state_dir(), "work", file_name_for(os.path.abspath(schedule.path or "/")))


def _identity(schedule: Schedule) -> str:
    return file_name_for(schedule.backend, schedule.namespace)
