"""Ends jobs whose runner is killed outright, so that they cannot outlive their leases.

The watchdog is a shell that reads "+SESSION" and "-SESSION" from a pipe. However the runner dies, the kernel
closes the pipe, and the shell kills the sessions that it still knows.
"""

import os
import subprocess
import threading

# The program's name must not appear here, or `pkill -9 -f` with it would take the watchdog as well.
# Only the last line of a `stat` file counts: any user can put a line break and false numbers in a name there.
_SCRIPT = """trap '' HUP INT TERM
known=' '
while read -r change; do
  session=${change#?}
  case $known in *" $session "*) known="${known%% $session *} ${known#* $session }" ;; esac
  case $change in +*) known="$known$session " ;; esac
done
[ "$known" = ' ' ] && exit
for session in $known; do kill -s KILL -- "-$session"; done
for file in /proc/[0-9]*/stat; do
  facts=
  while read -r line; do facts=$line; done <"$file"
  set -- ${facts##*) }
  case $known in *" $4 "*) kill -s KILL -- "-$3" ;; esac
done
"""


class Watchdog:
    def __init__(self) -> None:
        self._pipe: tuple[int, int] | None = None
        self._shell: subprocess.Popen[bytes] | None = None
        self._sessions: set[int] = set()
        self._lock = threading.Lock()

    def watch(self, session: int) -> None:
        """Have this session killed if the runner dies. Starts the shell if none is running."""
        with self._lock:
            # The reading end stays open here too, for a new shell if somebody kills this one.
            if self._pipe is None:
                self._pipe = os.pipe()
            reading, writing = self._pipe
            if not self._shell or self._shell.poll() is not None:
                self._shell = _start_shell(reading)
                for known in self._sessions:
                    os.write(writing, b"+%d\n" % known)
            self._sessions.add(session)
            os.write(writing, b"+%d\n" % session)

    def forget(self, session: int) -> None:
        with self._lock:
            if self._pipe and session in self._sessions:
                self._sessions.remove(session)
                _, writing = self._pipe
                os.write(writing, b"-%d\n" % session)


def _start_shell(pipe: int) -> subprocess.Popen[bytes]:
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT], stdin=pipe, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True
    )
