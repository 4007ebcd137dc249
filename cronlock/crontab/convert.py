"""A whole crontab, as jobs and as notes on what is not carried over."""

import pwd
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from cronlock.crontab.jobs import CRON_VARIABLES, Keys, job_keys, remark_on
from cronlock.crontab.lines import Entry, Unreadable, Variable, read_lines
from cronlock.crontab.names import name_entries
from cronlock.crontab.other_formats import refuse_other_formats
from cronlock.crontab.run_line import find_run_line
from cronlock.errors import Invalid

MAX_BYTES = 1 << 20
MAX_LINES = 10_000
# Each job repeats the variables above it, so a small crontab could make a huge schedule.
_MAX_REPEATED = 4 << 20
_VARIABLE_SIZE = 20


class Note(NamedTuple):
    line: int
    text: str
    is_error: bool = False


class Conversion(NamedTuple):
    jobs: list[Keys]
    notes: list[Note]


def convert(data: bytes, *, system: bool, owner: str) -> Conversion:
    entries: list[Entry] = []
    keys: dict[int, Keys] = {}
    notes: list[Note] = []
    text = _decoded(data)
    refuse_other_formats(text)
    for item in _bounded(read_lines(text, system=system)):
        if isinstance(item, Unreadable):
            notes.append(Note(item.line, f"left out: {item.reason}", is_error=True))
        elif isinstance(item, Variable):
            if remark := remark_on(item):
                notes.append(Note(item.line, remark))
        elif found := _job(item, owner, notes):
            entries.append(item)
            keys[item.line] = found
    names = name_entries(entries)
    return Conversion([{"name": names[line], **keys[line]} for line in keys], notes)


def _job(entry: Entry, owner: str, notes: list[Note]) -> Keys | None:
    """The entry's keys, or None if it is left out. What there is to say about it is added to `notes`."""

    def remark(text: str) -> None:
        notes.append(Note(entry.line, text))

    if entry.timing.lower() == "@reboot":
        remark("left out: @reboot is an event, not a time. Keep this line in the crontab")
        return None
    if find_run_line(entry):
        remark("left out: it starts `cronlock run` itself. Keep this line in the crontab")
        return None
    if entry.starts_laravel:
        remark("it starts Laravel's scheduler. For a job for each of its events, use `import --laravel DIR`")
    if not entry.user and _starts_with_a_user(entry):
        remark("its command starts with a user's name. For /etc/crontab's format, pass --system")
    try:
        return job_keys(entry, owner, remark)
    except Invalid as error:
        notes.append(Note(entry.line, f"left out: {error}", is_error=True))
        return None


def _starts_with_a_user(entry: Entry) -> bool:
    words = entry.text.split()
    if len(words) < 2:
        return False
    user, _, _group = words[0].partition(":")
    try:
        pwd.getpwnam(user)
    except KeyError:
        return False
    # Some programs have a user of the same name: mail, mysql, sync.
    path = entry.variables.get("PATH", CRON_VARIABLES["PATH"])
    return shutil.which(words[0], path=path) is None


def _decoded(data: bytes) -> str:
    if len(data) > MAX_BYTES or data.count(b"\n") > MAX_LINES:
        raise Invalid(f"the crontab has more than {MAX_BYTES >> 20} MiB or {MAX_LINES:,} lines. Split it")
    if b"\0" in data:
        raise Invalid("the crontab is not UTF-8 text. Save it as that")
    if b"\r" in data.rstrip() and b"\n" not in data:
        raise Invalid("the crontab's lines end in a bare carriage return. Save it with Unix line endings")
    # A stray byte in a comment is no reason to refuse the file.
    return data.decode("utf-8-sig", "surrogateescape")


def _bounded(items: Iterator[Entry | Variable | Unreadable]) -> Iterator[Entry | Variable | Unreadable]:
    """The same items. Raises `Invalid` once their variables would make the schedule too large."""
    repeated = 0
    for item in items:
        if isinstance(item, Entry):
            repeated += sum(_VARIABLE_SIZE + len(name) + len(value) for name, value in item.variables.items())
        if repeated > _MAX_REPEATED:
            raise Invalid("the crontab has too many variables for this many jobs. Move them to an env_file")
        yield item
