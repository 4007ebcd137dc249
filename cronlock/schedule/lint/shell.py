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
    """The commands that the shell cannot parse, each with a message.

    All are tried at once. A batch that fails is halved, and only a command that fails alone is blamed.
    """
    texts = _shell_texts(commands)
    errors: dict[Command, str] = {}
    batches = [list(texts)] if texts else []
    for _ in range(_MOST_PROCESSES):
        if not batches:
            break
        batch = batches.pop()
        if len(batch) == 1:
            [command] = batch
            if error := _complaint(texts[command]):
                errors[command] = error
        elif _complaint(_as_one_script(texts[command] for command in batch)):
            middle = len(batch) // 2
            batches += [batch[middle:], batch[:middle]]
    if batches and errors:
        last_blamed = list(errors)[-1]
        errors[last_blamed] += ". The commands after this one were not checked"
    return errors


def _shell_texts(commands: Iterable[Command]) -> dict[Command, str]:
    texts = {}
    for command in commands:
        if text := shell_text(command):
            texts[command] = text
    return texts


def _as_one_script(texts: Iterable[str]) -> str:
    return "".join(f"( {{ :\n{text}{_AFTER_COMMAND}" for text in texts)


def _complaint(script: str) -> str | None:
    """Why the shell cannot parse the script, or None if it can."""
    done = subprocess.run([SHELL, "-n"], input=script.encode(errors="replace"), capture_output=True, env={})
    if done.returncode == 0:
        return None
    said = re.sub(r"^.*?\d: (syntax error: )?", "", done.stderr.decode(errors="replace"), count=1, flags=re.I)
    # Some shells quote the command, or a word of it, and that may be a password.
    said = re.sub(r" `[^']*\w[^']*'", "", said.partition("\n")[0])
    cure = "Check its quotes and brackets. If it needs bash, write 'shell: [bash, -c]'"
    return f"{SHELL} cannot parse it ({said[:100]}). {cure}"
