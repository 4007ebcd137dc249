"""The logs that have yet to reach `logs.to`. Each has an empty file as its note, from its first byte on.

So a later tick also sends what a killed runner has left. The folder is there only while it has a note.
"""

import os
from contextlib import suppress

from cronlock.logs.folder import own_folder, try_lock
from cronlock.logs.names import LogName, parse_path
from cronlock.logs.place import Place
from cronlock.records.state_files import is_own, remove_state_file, unsent_logs_folder, write_state_file
from cronlock.schedule.settings import Schedule

# It stands for a slash. No escaped name has it.
_SEPARATOR = "+"


class Outbox:
    def __init__(self, schedule: Schedule) -> None:
        self._folder = unsent_logs_folder(schedule)

    def add(self, name: LogName) -> None:
        try:
            write_state_file(self._note_of(name), "")
        except FileNotFoundError:  # Another process has just removed the empty folder.
            write_state_file(self._note_of(name), "")

    def left_over(self) -> list[LogName]:
        """Those that nobody is writing or sending, the oldest first."""
        notes = os.listdir(self._folder) if is_own(self._folder) else []
        names = filter(None, (parse_path(note.replace(_SEPARATOR, "/")) for note in sorted(notes)))
        free = [name for name in names if not _is_in_use(name)]
        self._remove_if_empty()
        return free

    def send(self, name: LogName, shared: Place) -> None:
        """Moves the log there. Raises `OSError`."""
        own = own_folder()
        if file := own.open(name.path):
            with file:
                if not try_lock(file.fileno()):
                    return  # Another process is sending it.
                shared.put(name.path, file)
                # It has no name left if `logs.to` is this very folder, and the copy has taken its place.
                if os.fstat(file.fileno()).st_nlink:
                    own.remove([name.path])
        remove_state_file(self._note_of(name))
        self._remove_if_empty()

    def _note_of(self, name: LogName) -> str:
        return os.path.join(self._folder, name.path.replace("/", _SEPARATOR))

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            os.rmdir(self._folder)


def _is_in_use(name: LogName) -> bool:
    file = own_folder().open(name.path)
    if file is None:
        return False
    with file:
        return not try_lock(file.fileno())
