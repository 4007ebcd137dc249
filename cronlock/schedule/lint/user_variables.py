"""Variables that a job with `user` expects, and that its clean environment does not have."""

import re
from collections import UserDict
from collections.abc import Collection, Iterator, Mapping

from cronlock.schedule.clean_environment import is_passed_on
from cronlock.schedule.job import Job, commands_of
from cronlock.schedule.kinds import shell_text
from cronlock.schedule.lint.keys import Warnings
from cronlock.schedule.settings import Schedule

_OF_EVERY_JOB = r"HOME|USER|LOGNAME|PWD|CRONLOCK_(?!BACKEND|STATE_DIR)\w+"
_OF_THE_SHELL = r"OLDPWD|PPID|IFS|OPTARG|OPTIND|LINENO|RANDOM|SECONDS|E?UID|HOSTNAME|REPLY|PIPESTATUS|BASH\w*"
_READS_A_SCRIPT = r"(^|[;&|({\n])\s*(\.|source|eval)\s"
# Text in single quotes is for another program, as in awk '{print $NF}'.
_QUOTED_OR_ESCAPED = r"""("(?:\\.|[^"\\])*")|'[^']*'|\\."""


class OuterVariables(UserDict[str, str]):
    """What a ${VAR} in a job's env_file can stand for. It notes the names that it lacks when asked."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        super().__init__(variables)
        self.lacking: set[str] = set()

    def __contains__(self, name: object) -> bool:
        return True  # So that `get` reaches `__missing__`.

    def __missing__(self, name: str) -> str:
        self.lacking.add(name)
        return ""


def undeclared_in_env_file(job: Job, outer: OuterVariables, from_file: Mapping[str, str]) -> Warnings:
    """Warns of each that the job's env_file asked `outer` for, and does not give a value itself."""
    for name in sorted(outer.lacking):
        if job.user and _is_left_out(name) and not from_file.get(name):
            yield "env_file", f"{_not_inherited(name)}. Set it here or in the top-level env_file"


def undeclared_variables(schedule: Schedule, job: Job, from_file: Collection[str]) -> Warnings:
    """Warns of each that a command uses. `from_file` has the names that the job's env_file sets."""
    if not job.user:
        return
    # A variable of the secrets_file has a message of its own.
    declared = {*schedule.variables, *schedule.secret_names, *from_file, *(job.env or {}), *job.params}
    for key, command in commands_of(job):
        for name in _expected_by(shell_text(command) or ""):
            if name not in declared and _is_left_out(name):
                yield key, f"{_not_inherited(name)}. Set it under 'env' or in an env_file"


def _is_left_out(name: str) -> bool:
    return not is_passed_on(name) and not re.fullmatch(f"{_OF_EVERY_JOB}|{_OF_THE_SHELL}", name)


def _not_inherited(name: str) -> str:
    return f"a job with 'user' does not get ${name} from cronlock's environment"


def _expected_by(script: str) -> Iterator[str]:
    """The variables that the script reads, unless it may set them itself."""
    if re.search(_READS_A_SCRIPT, script):
        return
    expanded = re.sub(_QUOTED_OR_ESCAPED, r"\1", script)
    for name in re.findall(r"(?<!\\)\$\{?([A-Za-z_]\w*)", expanded):
        if not re.search(rf"\b{name}:?=|\b(for|read|getopts)\s[^;&|$\n]*\b{name}\b", expanded):
            yield name
