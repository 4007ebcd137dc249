"""Ends jobs whose runner is killed outright, so that they cannot outlive their leases.

The guard is a shell that reads "+TICKET:PID" and "-TICKET" from a pipe. However the runner dies, the kernel
closes the pipe, and the shell kills the sessions that it still knows.
"""

import itertools
import os
import subprocess
import threading
from typing import NamedTuple

# The program's name must not appear here, or `pkill -9 -f` with it would take the guard as well.
_SCRIPT = """trap '' HUP INT TERM
known=' '
while read -r change; do
  case $change in
    +*) known="$known$change " ;;
    -*) entry=" +${change#-}:"
        case $known in *"$entry"*) rest=${known#*"$entry"}; known="${known%%"$entry"*} ${rest#* }" ;; esac ;;
  esac
done
[ "$known" = ' ' ] && exit
for entry in $known; do kill -s KILL -- "-${entry#*:}"; done
for file in /proc/[0-9]*/stat; do
  read -r facts <"$file" || continue
  set -- ${facts##*) }
  case $known in *":$4 "*) kill -s KILL -- "-$3" ;; esac
done
"""


class Ticket(NamedTuple):
    """A new process must write "+NUMBER:PID" to the descriptor before it does anything else.

    If the runner wrote that after starting it, a kill in between would leave the job unguarded.
    """

    number: int
    descriptor: int


class Guard:
    def __init__(self) -> None:
        self._pipe: tuple[int, int] | None = None
        self._shell: subprocess.Popen[bytes] | None = None
        self._numbers = itertools.count()
        self._sessions: dict[Ticket, int] = {}
        self._turn = threading.Lock()

    def admit(self) -> Ticket:
        with self._turn:
            # The reading end stays open here too, so that writing can never raise SIGPIPE in a job.
            reading, writing = self._pipe = self._pipe or os.pipe()
            if not self._shell or self._shell.poll() is not None:
                self._start_shell(reading, writing)
            return Ticket(next(self._numbers), writing)

    def remember(self, ticket: Ticket, session: int) -> None:
        """For the shell's successor, should somebody kill it."""
        with self._turn:
            self._sessions[ticket] = session

    def forget(self, ticket: Ticket) -> None:
        with self._turn:
            self._sessions.pop(ticket, None)
            os.write(ticket.descriptor, b"-%d\n" % ticket.number)

    def _start_shell(self, reading: int, writing: int) -> None:
        quiet = subprocess.DEVNULL
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT],
            stdin=reading,
            stdout=quiet,
            stderr=quiet,
            cwd="/",
            start_new_session=True,
        )
        for ticket, session in self._sessions.items():
            os.write(writing, b"-%d\n+%d:%d\n" % (ticket.number, ticket.number, session))
