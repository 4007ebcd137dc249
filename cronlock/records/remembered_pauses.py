"""The pauses that this server last saw. They are in the state folder, where the backend cannot lose them.

For each job, each server and the fleet, the later change counts, whether the backend or this server has it.
So a pause that the backend has lost is put back, and so is a resume.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import TEN_YEARS, file_name_for
from cronlock.errors import BackendError
from cronlock.machine import state_dir
from cronlock.records.pauses import PauseList, Pauses, decode_pauses, pause_keys
from cronlock.records.state_files import read_state_file, write_state_file


def remembered_pauses(backend: Backend) -> Pauses:
    """Returns what to obey while the backend is down."""
    return decode_pauses([read_state_file(_path_for(backend, key)) for key in pause_keys(backend)])


def read_and_keep_pauses(backend: Backend) -> Pauses:
    return keep_pauses(backend, backend.read(*pause_keys(backend)))


def keep_pauses(backend: Backend, values: Sequence[str | None]) -> Pauses:
    """Returns the pauses that hold. `values` are those of `pause_keys`, as they have just been read.

    It remembers them, after putting back what they have lost.
    """
    pairs = zip(pause_keys(backend), values, strict=True)
    return decode_pauses([_keep(backend, key, value) for key, value in pairs])


def _keep(backend: Backend, key: str, stored: str | None) -> str | None:
    """Returns the value that holds."""
    path = _path_for(backend, key)
    remembered = read_state_file(path)
    if stored == remembered:
        return stored
    if mended := _mended(stored, remembered):
        try:
            stored = _mend_in_backend(backend, key, remembered)
        except BackendError:
            # It is obeyed, but not remembered: a time that the backend never had would outrank a resume.
            return mended
    if stored:
        with suppress(OSError):
            write_state_file(path, stored)
    return stored


def _mend_in_backend(backend: Backend, key: str, remembered: str | None) -> str | None:
    """Returns the value that the backend then has. It is read anew, so a resume meanwhile is not undone."""
    present = None

    def change(old: str | None) -> str | None:
        nonlocal present
        mended = _mended(old, remembered)
        present = mended or old
        return mended

    backend.update(Update(key, change, TEN_YEARS))
    return present


def _mended(stored: str | None, remembered: str | None) -> str | None:
    """Returns the stored value with the changes that it has lost, or None if there are none."""
    pauses = PauseList(stored)
    before = pauses.encoded()
    pauses.date_undated_pauses()
    pauses.take_later_changes(PauseList(remembered))
    after = pauses.encoded()
    return after if after != before else None


def _path_for(backend: Backend, key: str) -> str:
    return os.path.join(state_dir(), "pauses", file_name_for(backend.url, key))
