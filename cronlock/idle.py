"""A file of idle minutes, which lets a tick with nothing due end without parsing the schedule.

The file can only ever say "nothing is due". It is sealed with a hash of itself and of everything that its
answer depends on, so one that is stale, damaged or somebody else's does not verify, and the tick takes
the full path. Every idle tick pays for this module's imports: keep them few.

After the seal come these fields, with a NUL between them: the number of the first minute, a byte for each
minute, the names of variables, the patterns of `include` in hexadecimal, and then one path after another.
"""

import hashlib
import os
import stat
import sys

from cronlock import __version__
from cronlock.machine import private_folder, state_dir

_SEAL_LENGTH = 32
_LARGEST_FILE = 17 << 20
_IDLE = b"-"
_BUSY = b"x"
_ALWAYS = b"always"
_MOST_LEVELS = 32
_MOST_FOLDERS = 20_000

# A file's bytes, or None for a file that must not exist.
Files = dict[str, bytes | None]
# The paths that each pattern of `include` matched.
Globs = dict[str, list[str]]


def nothing_is_due(arguments: list[str], now: float) -> bool:
    """Whether an earlier `run` with these arguments found this minute idle, and nothing has changed since."""
    if arguments[:1] != ["run"] or os.isatty(1):
        return False
    try:
        content = _read_own_file(arguments)
        return content is not None and _says_idle(content, arguments, now)
    except (OSError, ValueError):
        return False


def _read_own_file(arguments: list[str]) -> bytes | None:
    """The idle file, unless somebody else could have written it. Anybody can work out the seal."""
    # Whoever owns the state folder could write a file that says "idle" for every minute.
    if os.stat(state_dir()).st_uid not in (0, os.geteuid()):
        return None
    descriptor = os.open(_path_for(arguments), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(descriptor, "rb") as file:
        # So could another user of a shared one.
        if os.fstat(descriptor).st_uid != os.geteuid():
            return None
        return file.read(_LARGEST_FILE)


def _says_idle(content: bytes, arguments: list[str], now: float) -> bool:
    """Whether the file has this minute as idle, and its seal holds. A damaged one may raise `ValueError`."""
    seal = content[:_SEAL_LENGTH]
    body = content[_SEAL_LENGTH:]
    first_minute, minutes, variables, patterns, *paths = body.split(b"\0")
    place = 0 if first_minute == _ALWAYS else int(now // 60) - int(first_minute)
    if place < 0 or minutes[place : place + 1] != _IDLE:
        return False
    files = {path: read_if_present(path) for path in map(os.fsdecode, paths)}
    return seal == _seal(arguments, body, os.fsdecode(variables).split(), files, _matches(patterns))


def write_idle_minutes(
    arguments: list[str],
    first_minute: int | None,
    busy: list[bool],
    variables: list[str],
    files: Files,
    globs: Globs,
) -> None:
    """Writes the idle file for these arguments.

    `busy` has an entry for each minute. Without `first_minute`, the arguments themselves fix the time.
    """
    fields = [
        _ALWAYS if first_minute is None else b"%d" % first_minute,
        b"".join(_BUSY if minute else _IDLE for minute in busy),
        os.fsencode(" ".join(variables)),
        " ".join(os.fsencode(pattern).hex() for pattern in globs).encode(),
        *map(os.fsencode, files),
    ]
    body = b"\0".join(fields)
    private_folder("idle")
    # Written in place: whoever reads half of it, or a mix of two, finds the seal broken.
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(_path_for(arguments), flags, 0o600), "wb") as file:
        file.write(_seal(arguments, body, variables, files, list(globs.values())) + body)


def forget_idle_minutes(arguments: list[str]) -> None:
    from contextlib import suppress

    with suppress(OSError):
        os.unlink(_path_for(arguments))


def read_if_present(path: str) -> bytes | None:
    """The bytes of an ordinary file, or None if there is nothing at that path. Else it raises `OSError`."""
    try:
        facts = os.stat(path)
    except FileNotFoundError:
        if os.path.islink(path):
            raise
        return None
    # A pipe can be read only once, and that is for the full path to do.
    if not stat.S_ISREG(facts.st_mode) or facts.st_size > _LARGEST_FILE:
        raise OSError(f"{path} is not an ordinary file")
    with open(path, "rb", buffering=0) as file:
        return file.read()


def matching_paths(pattern: str) -> list[str]:
    """The paths that a glob matches, sorted. Raises `OSError` where `glob` would crash or never end."""
    from glob import has_magic, iglob
    from itertools import islice

    parts = pattern.split("/")
    wild_levels = [level for level, folder in enumerate(parts[:-1]) if has_magic(folder)]
    if wild_levels and len(parts) - wild_levels[0] > _MOST_LEVELS:
        raise OSError(f"searches more than {_MOST_LEVELS} levels of folders. Shorten it")
    for level in wild_levels:
        folders = iglob("/".join(parts[: level + 1]) + "/")
        beyond_the_limit = islice(folders, _MOST_FOLDERS, None)
        if any(beyond_the_limit):
            raise OSError(f"matches more than {_MOST_FOLDERS:,} folders. Look for links that form a loop")
    return sorted(iglob(pattern))


def _matches(patterns: bytes) -> list[list[str]]:
    """What each pattern in that field of the file matches now."""
    return [matching_paths(os.fsdecode(bytes.fromhex(pattern))) for pattern in patterns.decode().split()]


def _path_for(arguments: list[str]) -> str:
    # At most 256 names, so that the folder cannot grow for ever.
    caller = ascii((arguments, os.getcwd(), os.environ.get("CRONLOCK_SCHEDULE")))
    return os.path.join(state_dir(), "idle", hashlib.sha256(caller.encode()).hexdigest()[:2])


def _seal(
    arguments: list[str], body: bytes, variables: list[str], files: Files, matches: list[list[str]]
) -> bytes:
    """A hash of the file's body, and of all that it depends on."""
    values = [os.environ.get(name) for name in variables]
    sizes = [None if content is None else len(content) for content in files.values()]
    facts = (__version__, __file__, sys.version, os.geteuid(), os.getcwd(), arguments, body, values, sizes)
    digest = hashlib.sha256(ascii((facts, matches)).encode())
    for content in files.values():
        digest.update(content or b"")
    return digest.digest()
