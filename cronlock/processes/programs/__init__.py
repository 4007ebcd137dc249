"""Small programs that each run in a process of their own.

The runner has threads, so it can neither change its user for a moment nor run Python code between fork and
exec. These do that for it. They import little, because each use pays for the start of an interpreter.
"""

import os
import sys


def command_line(name: str, *arguments: str) -> list[str]:
    # -I -S: neither the working folder nor a PYTHON variable can add code to a program that root runs.
    return [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), f"{name}.py"), *arguments]
