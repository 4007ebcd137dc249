"""Which schedules tick on this machine's default backend, although nobody has named it.

A command that steers any other schedule there would report a success, while the real fleet ran on.
"""

import os
from contextlib import suppress

from cronlock.backend.keys import file_name_for
from cronlock.errors import Invalid
from cronlock.machine import state_dir
from cronlock.records.state_files import read_state_file, remove_state_file, write_state_file
from cronlock.schedule.settings import Schedule


def note_backend_in_use(schedule: Schedule) -> None:
    """For a tick and for `exec`. The latest one counts, so a trial by hand misleads nobody for long."""
    note = _note_for(schedule)
    if schedule.backend_is_given:
        remove_state_file(note)
    elif not os.path.exists(note):
        with suppress(OSError):
            write_state_file(note, os.fsencode(_path_of(schedule)).hex())


def refuse_unused_default(schedule: Schedule) -> None:
    """Raises `Invalid` if nobody has named a backend, and the schedule does not tick on the default one."""
    if schedule.backend_is_given or any(_is_same_file(path, schedule) for path in _noted_paths(schedule)):
        return
    if schedule.path:
        problem = f"no backend is named, and {schedule.path} has not ticked on this machine's own"
        cure = "Give --backend with the URL that cron uses"
    else:
        problem = "no schedule file was found, and no backend is named"
        cure = "Give -c PATH or --backend URL"
    raise Invalid(f"{problem}, so nothing was done. {cure}, or --backend local for this machine's own")


def _folder_for(schedule: Schedule) -> str:
    return os.path.join(state_dir(), "ticks-locally", file_name_for(schedule.namespace))


def _note_for(schedule: Schedule) -> str:
    return os.path.join(_folder_for(schedule), file_name_for(_path_of(schedule)))


def _path_of(schedule: Schedule) -> str:
    """An `exec` without a schedule has the root's."""
    return os.path.abspath(schedule.path or "/")


def _noted_paths(schedule: Schedule) -> list[str]:
    folder = _folder_for(schedule)
    paths = []
    with suppress(OSError):
        for name in os.listdir(folder):
            with suppress(ValueError):
                paths.append(os.fsdecode(bytes.fromhex(read_state_file(os.path.join(folder, name)) or "")))
    return [path for path in paths if path]


def _is_same_file(path: str, schedule: Schedule) -> bool:
    # Links are followed only now, because a deploy may have moved one since the tick.
    return os.path.realpath(path) == os.path.realpath(_path_of(schedule))
