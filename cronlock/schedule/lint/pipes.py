"""A pipe has the exit status of its last command, so `pg_dump | gzip` succeeds without a database."""

import os
import re

from cronlock.schedule.job import Job
from cronlock.schedule.kinds import SHELL_NAMES, Script
from cronlock.schedule.lint.keys import Warnings

_QUOTED_OR_COMMENT = r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#[^\n]*"""
# In these, a bar separates patterns or is arithmetic.
_NO_COMMANDS = r"(?s)\bcase\s.*?\besac\b|\$\(\(.*?\)\)"
_PIPE = r"(?<![|>])\|(?!\|)"
_CANNOT_FAIL = {"echo", "printf", "yes", "true"}


def pipe_warnings(job: Job) -> Warnings:
    if job.shell and not _is_shell_without_pipefail(job.shell):
        return
    for key, command in [("command", job.command), ("before", job.before)]:
        if isinstance(command, Script) and _can_fail_unseen(command.text):
            cure = "Write 'shell: [bash, -o, pipefail, -c]'"
            yield key, f"if the left side of its pipe fails, the job still succeeds. {cure}"


def _is_shell_without_pipefail(shell: tuple[str, ...]) -> bool:
    return "pipefail" not in shell and any(os.path.basename(word) in SHELL_NAMES for word in shell)


def _can_fail_unseen(script: str) -> bool:
    if "|" not in script or "pipefail" in script or "PIPESTATUS" in script:
        return False
    bare = re.sub(_NO_COMMANDS, "_", re.sub(_QUOTED_OR_COMMENT, "_", script))
    *left_sides, _ = re.split(_PIPE, bare)
    return any(_last_program(side) not in _CANNOT_FAIL for side in left_sides)


def _last_program(script: str) -> str:
    last_command = re.split(r"&&|\|\||[;\n(]", script)[-1]
    return last_command.strip().partition(" ")[0]
