"""The private file that keeps a backend's password out of the crontab line, which cron logs and `ps` shows.

The line says CRONLOCK_BACKEND=@FILE. A cronlock that cannot read the file, or is too old to know the @,
stops with an error. It never falls back on another backend, where it would run every job a second time.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cronlock.crontab.edit import Crontab
from cronlock.crontab.passwords import may_hold_password
from cronlock.crontab.run_line import RunLine
from cronlock.crontab.shell import quote
from cronlock.errors import Invalid
from cronlock.machine import private_folder, state_dir

_FOLDER = "backend-urls"
_OURS = re.compile(rf"@/.*/{_FOLDER}/[0-9a-f]{{16}}")


class BackendFile(NamedTuple):
    path: str
    url: str

    @property
    def is_saved(self) -> bool:
        return _read(self.path) == self.url

    @contextmanager
    def saved(self) -> Iterator[None]:
        """Write the file, and put back what was there if the block cannot write the crontab.

        The file must be there before the line that reads it.
        """
        before = _read(self.path)
        _write(self.path, self.url)
        try:
            yield
        except Invalid:
            if before is None:
                os.remove(self.path)
            else:
                _write(self.path, before)
            raise


def backend_file(schedule_path: str, url: str | None) -> BackendFile | None:
    """The file that this schedule's URL needs. None for a URL that may stand in the line."""
    if not url or not may_hold_password(url):
        return None
    name = hashlib.sha256(os.fsencode(schedule_path)).hexdigest()[:16]
    return BackendFile(os.path.join(state_dir(), _FOLDER, name), url)


def login_url_of(line: RunLine) -> str | None:
    """The URL with a login that an installed line uses, whether it stands in the line or in our file."""
    value = line.settings.get("--backend") or line.settings.get("CRONLOCK_BACKEND", "")
    if value.startswith("@"):
        return _read(value.removeprefix("@"))
    # In any other spelling the shell may fill in a part of it.
    if may_hold_password(value) and quote(value) in line.entry.text:
        return value
    return None


def remove_unused(old: Crontab, new_text: str) -> None:
    """Remove the files that the old crontab's lines read, and the new one's do not."""
    for line in old.run_lines:
        value = line.settings.get("CRONLOCK_BACKEND", "")
        if _OURS.fullmatch(value) and quote(value) not in new_text:
            with suppress(OSError):
                os.remove(value.removeprefix("@"))


def _read(path: str) -> str | None:
    try:
        return os.fsdecode(Path(path).read_bytes()).strip()
    except OSError:
        return None


def _write(path: str, url: str) -> None:
    try:
        # Only its owner can read it. It is renamed into place, so that a tick never reads half a URL.
        descriptor, draft = tempfile.mkstemp(dir=private_folder(_FOLDER))
        try:
            with open(descriptor, "wb") as file:
                file.write(os.fsencode(url) + b"\n")
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise Invalid(
            f"cannot save the backend's URL in {path}: {error.strerror or error}. Nothing was installed. "
            "Give 'backend' in the schedule instead, with the password as a ${VAR} from a 'secrets_file'"
        ) from None
