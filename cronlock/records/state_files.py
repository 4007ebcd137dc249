"""What a server keeps about a backend in its state folder: private files, each written whole."""

import os
from contextlib import suppress

from cronlock.backend.keys import file_name_for
from cronlock.machine import private_folder, state_dir
from cronlock.schedule.settings import Schedule


def seen_file(schedule: Schedule) -> str:
    name = file_name_for(schedule.backend, schedule.namespace, os.path.abspath(schedule.path or "/"))
    return os.path.join(state_dir(), "seen", name)


def undelivered_folder(schedule: Schedule) -> str:
    return os.path.join(state_dir(), "undelivered", file_name_for(schedule.backend, schedule.namespace))


def is_own(path: str) -> bool:
    """Whether it exists, in a place that no other user could have steered."""
    with suppress(OSError):
        return os.lstat(path).st_uid == os.geteuid() and bool(_private_folder_of(path))
    return False


def read_state_file(path: str) -> str | None:
    with suppress(OSError, ValueError):
        if is_own(path):
            with open(path, encoding="ascii") as file:
                return file.read()
    return None


def write_state_file(path: str, text: str) -> None:
    """Raises `OSError`."""
    draft = os.path.join(_private_folder_of(path), f".{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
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
    return private_folder(*os.path.relpath(os.path.dirname(path), state_dir()).split(os.sep))
