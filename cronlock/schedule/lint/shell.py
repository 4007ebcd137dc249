"""Which commands the shell cannot parse. `sh -n` reads them, many at a time, and runs none."""

import re
import subprocess
from collections.abc import Iterable

from cronlock.schedule.kinds import SHELL, Command, shell_text

# A generated schedule repeats one mistake in thousands of jobs, and each that is found costs a few processes.
_MOST_PROCESSES = 300
# These lines are comments, unless the command above left a quote open. Then they close it and are an error,
# so that the open quotes of two commands cannot pass for a pair.
_AFTER_COMMAND = "\n\n" + "".join(f"#{closer} ) ;; )\n" for closer in "'\"`}") + "} )\n"


def syntax_errors(commands: Iterable[Command]) -> dict[Command, str]:
    texts = {command: text for command in commands if (text := shell_text(command))}
    errors: dict[Command, str] = {}
    groups = [list(texts)] if texts else []
    for _ in range(_MOST_PROCESSES):
        if not groups:
            break
        group = groups.pop()
        if len(group) == 1:
            # Only a command that fails alone is blamed.
            errors.update({group[0]: error} if (error := _complaint(texts[group[0]])) else {})
        elif _complaint("".join(f"( {{ :\n{texts[command]}{_AFTER_COMMAND}" for command in group)):
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
    if groups and errors:
        errors[next(reversed(errors))] += ". The commands after this one were not checked"
    return errors


def _complaint(script: str) -> str | None:
    done = subprocess.run([SHELL, "-n"], input=script.encode(errors="replace"), capture_output=True, env={})
    if not done.returncode:
        return None
    # Some shells quote the command, or a word of it, and that may be a password.
    said = re.sub(r"^.*?\d: (syntax error: )?", "", done.stderr.decode(errors="replace"), count=1, flags=re.I)
    said = re.sub(r" `[^']*\w[^']*'", "", said.partition("\n")[0])
    cure = "Check its quotes and brackets. If it needs bash, write [bash, -c, ...]"
    return f"{SHELL} cannot parse it ({said[:100]}). {cure}"
