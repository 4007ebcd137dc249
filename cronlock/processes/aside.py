"""Asks the backend a question from a child process.

The supervisor must be forked from a process that has never connected.
"""

import os
from collections.abc import Callable

_NO = 0
_YES = 1
_NO_ANSWER = 2


def ask_in_a_child(question: Callable[[], bool]) -> bool | None:
    """None if the question raised an error."""
    child = os.fork()
    if child == 0:
        try:
            os._exit(_YES if question() else _NO)
        finally:
            os._exit(_NO_ANSWER)
    _, status = os.waitpid(child, 0)
    return {_YES: True, _NO: False}.get(os.waitstatus_to_exitcode(status))
