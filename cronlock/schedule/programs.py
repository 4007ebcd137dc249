"""Whether the program that a command starts with is there."""

import os
import re
import shutil
from functools import cache

from cronlock.schedule.kinds import SHELL, Command
from cronlock.text import quoted

CRON_PATH = "/usr/bin:/bin"

_SHELL_WORDS = """
    . alias bg break case cd command continue declare echo eval exec exit export false fg for function getopts
    hash if jobs kill let local printf pwd read readonly return set shift source test time times trap true
    type ulimit umask unalias unset until wait while
"""
_PLAIN = r"[\w./+@:,%-]"
# Only the first program is certain: a later one may be guarded, or built, by what comes before it.
_START = re.compile(
    rf"""\s*(?:cd\ +(?P<folder>(?!-){_PLAIN}++)\ *(?:&&|;)\s*)?
    # Atomic groups, because before Python 3.11.5 a possessive repeat of a group can end at the wrong place.
    (?>(?:(?!PATH=)\w+=(?>(?:{_PLAIN}|"[^"`$\\]*"|'[^']*')*)\s+)*)
    (?:exec\ +)?
    (?P<program>[\w./][\w./+@-]*+)(?=$|[\s;&|])(?!\s*\()""",
    re.VERBOSE,
)


def missing_program(command: Command, cwd: str, path: str) -> str | None:
    """Why the command will not start. Silent wherever only running it could tell."""
    is_for_shell = command[:2] == (SHELL, "-c") and len(command) > 2
    if not is_for_shell:
        return _why_not_found(command[0], cwd, path)
    start = _START.match(command[2])
    if not start or start["program"] in _SHELL_WORDS.split():
        return None
    return _why_not_found(start["program"], os.path.join(cwd, start["folder"] or ""), path)


@cache
def _why_not_found(program: str, cwd: str, path: str) -> str | None:
    if "/" in program:
        return _why_not_executable(program, cwd)
    return _why_not_on_path(program, cwd, path)


def _why_not_executable(program: str, cwd: str) -> str | None:
    file = os.path.join(cwd, program.removeprefix("./"))
    if not os.path.exists(file):
        return f"{quoted(program)} does not exist. It was looked for at {file}"
    if os.path.isdir(file) or not os.access(file, os.X_OK):
        return f"{quoted(program)} is not executable. Run chmod +x on it, or name its interpreter first"
    return None


def _why_not_on_path(program: str, cwd: str, path: str) -> str | None:
    folders = [os.path.join(cwd, folder) for folder in path.split(":")]
    if shutil.which(program, path=":".join(folders)):
        return None
    if here := shutil.which(program, path=f"{cwd}:{os.environ.get('PATH', '')}"):
        cure = f"Write {os.path.abspath(here)}"
    else:
        cure = "Give its full path"
    whose = f"cron's PATH ({CRON_PATH})" if path == CRON_PATH else "the PATH that the schedule sets"
    return f"{quoted(program)} is not on {whose}. {cure}, or add its folder to PATH under 'env'"
