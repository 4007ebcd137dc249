"""What a server keeps about a backend in its state folder: private files, each written whole."""

import os
import time
from contextlib import suppress

from cronlock.backend.keys import AS_LONG_AS_HISTORY, file_name_for
from cronlock.machine import private_folder, state_dir
from cronlock.schedule.settings import Schedule


def seen_file(schedule: Schedule) -> str:
    """Returns the path of what this server has seen of the schedule's slot records."""
    name = file_name_for(schedule.backend, schedule.namespace, os.path.abspath(schedule.path or "/"))
    return os.path.join(state_dir(), "seen", name)


def remove_abandoned_seen_files() -> None:
    """A schedule whose path changes with each release leaves one behind each time."""
    with suppress(OSError), os.scandir(os.path.join(state_dir(), "seen")) as files:
        for file in files:
            if file.stat(follow_symlinks=False).st_mtime < time.time() - AS_LONG_AS_HISTORY:
                remove_state_file(file.path)


def undelivered_folder(schedule: Schedule) -> str:
    """Returns the path of the results that the backend did not take."""
    return os.path.join(state_dir(), "undelivered", file_name_for(schedule.backend, schedule.namespace))


def unsent_logs_folder(schedule: Schedule) -> str:
    """Returns the path of the notes on logs that have yet to reach `logs.to`."""
    return os.path.join(state_dir(), "unsent-logs", _name_for_logs(schedule))


def has_unsent_logs(schedule: Schedule) -> bool:
    return bool(schedule.logs.to) and os.path.exists(unsent_logs_folder(schedule))


def log_cleanup_file(schedule: Schedule) -> str:
    """Returns the path of an empty file, which is written at each clean-up of logs."""
    return os.path.join(state_dir(), "log-cleanups", _name_for_logs(schedule))


def _name_for_logs(schedule: Schedule) -> str:
    # Not by `logs.to`, so that the logs that wait are still sent once a mistake in it has been mended.
    return file_name_for(schedule.backend, schedule.namespace)


def is_own(path: str) -> bool:
    """Whether it exists, in a place that no other user could have steered."""
    try:
        if os.lstat(path).st_uid != os.geteuid():
            return False
        _private_folder_of(path)
    except OSError:
        return False
    return True


def read_state_file(path: str) -> str | None:
    with suppress(OSError, ValueError):
        if is_own(path):
            with open(path, encoding="utf-8") as file:
                return file.read()
    return None


def write_state_file(path: str, text: str) -> None:
    """Replaces the file in one step, so that no reader finds half of it. Raises `OSError`."""
    draft = os.path.join(_private_folder_of(path), f".{os.urandom(8).hex()}")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "w") as file:
            file.write(text)
        os.replace(draft, path)
    except OSError:
        remove_state_file(draft)
        raise


def remove_state_file(path: str) -> None:
    with suppress(OSError):
        if is_own(path):
            os.unlink(path)


def _private_folder_of(path: str) -> str:
    """Returns the file's folder, which it makes if need be. Raises `OSError` if that is not private."""
    below_state_folder = os.path.relpath(os.path.dirname(path), state_dir())
    return private_folder(*below_state_folder.split(os.sep))
