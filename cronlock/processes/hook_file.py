"""The file that CRONLOCK_OUTPUT_FILE names. A full disk must not keep the hooks from running."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cronlock.processes.execution import Execution
from cronlock.processes.files import open_as_user
from cronlock.processes.output import discarded_output
from cronlock.processes.paths import followed_by_root
from cronlock.processes.user import User

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# A hook's stdin is empty. Not /dev/null itself, which a hook of root's could move or remove.
_EMPTY_FILE = "/dev/fd/0"


@contextmanager
def file_for_hooks(text: str, execution: Execution, warn: Callable[[str], None]) -> Iterator[str]:
    """Yields the path of a temporary file that holds `text`.

    A hook may move, remove or compress the file, so it gets a folder around it.
    """
    cause = ""
    for temporary in filter(None, [os.environ.get("TMPDIR"), "/tmp", "/var/tmp"]):
        folder = os.path.join(os.path.abspath(temporary), f"cronlock-{os.urandom(12).hex()}")
        try:
            descriptor = _create(folder, execution.launch.user)
        except OSError as error:
            cause = cause or f"{temporary}: {error.strerror}"
            _remove(folder, execution)
            continue
        try:
            if trouble := _write_what_fits(descriptor, text.encode()):
                warn(f"its hooks get only as much of its output as fits ({temporary}: {trouble})")
            yield os.path.join(folder, "output")
        finally:
            _remove(folder, execution)
        return
    warn(f"its hooks run without its output ({cause})")
    yield _EMPTY_FILE


def _create(folder: str, user: User | None) -> int:
    if not user:
        os.mkdir(folder, 0o700)
        return os.open(os.path.join(folder, "output"), _NEW_FILE, 0o600)
    # From the top, because the hook has to be able to find it by its path.
    with followed_by_root("/", user) as (top, _):
        descriptor, _ = open_as_user(user, top, os.path.join(folder, "output"), _NEW_FILE, 0o600)
    return descriptor


def _write_what_fits(descriptor: int, data: bytes) -> str | None:
    """Write and close the file. Returns what went wrong, if anything did.

    The end of the output says the most, so that is the part to keep if the disk fills up.
    """
    written = 0
    try:
        while written < len(data):
            written += os.write(descriptor, data[written:])
    except OSError as error:
        with suppress(OSError):
            os.pwrite(descriptor, data[len(data) - written :], 0)
        return error.strerror
    finally:
        with suppress(OSError):
            os.close(descriptor)
    return None


def _remove(folder: str, execution: Execution) -> None:
    if not execution.launch.user:
        shutil.rmtree(folder, ignore_errors=True)
    elif os.path.lexists(folder):
        # As the user, who could have moved things into it that only root can remove.
        remover = Execution(execution.job, execution.launch._replace(cwd="/", env={}))
        remover.hook(["/bin/rm", "-rf", "--", folder], discarded_output(execution.launch.secret_patterns), {})
