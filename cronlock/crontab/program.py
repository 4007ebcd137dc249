"""The `crontab` program. Its bytes pass through unchanged, whatever their encoding."""

import os
import pwd
import re
import subprocess

from cronlock.errors import Invalid

_PATIENCE = 30
# The second is BusyBox's wording.
_NONE_YET = re.compile(rb"no crontab for |can't open '[^'/]*': No such file")


def owner() -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(os.getuid())
    except KeyError:
        raise Invalid(
            f"user {os.getuid()} has no account, so no crontab. Run this as the crontab's owner"
        ) from None


def read_crontab() -> str:
    done = _crontab("-l", b"")
    has_none_yet = not done.stdout and _NONE_YET.search(done.stderr) is not None
    if done.returncode and not has_none_yet:
        raise Invalid(f"cannot read the crontab, so nothing was changed. {_failure_in_words(done)}")
    return os.fsdecode(done.stdout)


def write_crontab(text: str) -> None:
    done = _crontab("-", os.fsencode(text))
    if done.returncode:
        raise Invalid(f"the new crontab was refused. {_failure_in_words(done)}")


def _crontab(argument: str, data: bytes) -> subprocess.CompletedProcess[bytes]:
    # With CRONTAB_NOHEADER=N, Debian lists its own header, which would pile up with each write.
    environment = {**os.environ, "LC_ALL": "C", "CRONTAB_NOHEADER": "Y"}
    try:
        return subprocess.run(
            ["crontab", argument], input=data, capture_output=True, env=environment, timeout=_PATIENCE
        )
    except OSError as error:
        raise Invalid(
            f"cannot start `crontab` ({error.strerror}). Install cron, or use `cronlock work` instead"
        ) from None
    except subprocess.TimeoutExpired:
        raise Invalid(f"`crontab {argument}` gave no answer in {_PATIENCE}s. Try it by hand") from None


def _failure_in_words(done: subprocess.CompletedProcess[bytes]) -> str:
    # It may quote a line, URL and all.
    said = re.sub(r"://.*", "://***", done.stderr.decode(errors="replace"))
    return f"`{' '.join(done.args)}` ended with status {done.returncode}: {' '.join(said.split())[:500]}"
