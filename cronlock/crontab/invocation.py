"""The command that makes cron run a schedule just as this shell would."""

import os
import sys
from contextlib import suppress
from typing import NamedTuple

import cronlock
from cronlock.crontab.run_line import CARRIED_VARIABLES
from cronlock.crontab.shell import quote
from cronlock.machine import state_dir


class Invocation(NamedTuple):
    variables: dict[str, str]
    words: list[str]

    def text(self) -> str:
        assignments = [f"{name}={quote(value)}" for name, value in self.variables.items()]
        return " ".join([*assignments, *map(quote, self.words)])


def invocation(path: str, backend: str | None, namespace: str | None, cron_home: str) -> Invocation:
    variables = _carried_variables(backend, cron_home)
    if os.path.basename(sys.argv[0]) == "__main__.py":
        # Without -P, a folder named cronlock in the user's home would be imported instead.
        words = [sys.executable, "-P", "-m", "cronlock"]
        variables |= _import_path()
    else:
        words = [absolute(sys.argv[0])]
    words += ["run", "-c", path]
    if namespace:
        words += ["--namespace", namespace]
    return Invocation(variables, words)


def _carried_variables(backend: str | None, cron_home: str) -> dict[str, str]:
    """The settings of this shell that cron needs too."""
    given = {**os.environ, "CRONLOCK_BACKEND": backend or ""}
    if named := given.get("CRONLOCK_STATE_DIR"):
        given["CRONLOCK_STATE_DIR"] = absolute(os.path.expanduser(named))
    elif not same_file(os.path.expanduser("~"), cron_home):
        # The default state folder lies under HOME, and cron's HOME is not this shell's.
        given["CRONLOCK_STATE_DIR"] = state_dir()
    return {name: given[name] for name in CARRIED_VARIABLES if given.get(name)}


def absolute(path: str) -> str:
    """The absolute path, with its symbolic links kept: a deploy moves `current`, and cron must follow.

    Only PWD remembers the links that lead to the working folder.
    """
    with suppress(OSError, KeyError):
        logical = os.path.normpath(os.path.join(os.environ["PWD"], path))
        if os.path.isabs(logical) and same_file(logical, path):
            return logical
    plain = os.path.abspath(path)
    return plain if same_file(plain, path) else os.path.realpath(path)


def same_file(one: str, other: str) -> bool:
    """Whether the paths lead to the same place, even if the file there is gone."""
    return os.path.realpath(one) == os.path.realpath(other)


def _import_path() -> dict[str, str]:
    """The PYTHONPATH for cron, if Python found cronlock only through this shell's folder or PYTHONPATH."""
    for folder in [".", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]:
        if same_file(os.path.join(folder, "cronlock"), cronlock.__path__[0]):
            return {"PYTHONPATH": absolute(folder)}
    return {}
