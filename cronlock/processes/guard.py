"""Ends jobs whose runner is killed outright, so that they cannot outlive their leases.

The guard is a shell that reads process groups from a pipe. However the runner dies, the kernel closes
the pipe, and the shell kills the groups that it still knows.
"""

import os
import subprocess
import threading

_SCRIPT = """# cronlock guard
trap '' HUP INT TERM
while read -r change; do
  case $change in
    +*) groups="$groups $change " ;;
    -*) entry=" +${change#-} "
        case $groups in *"$entry"*) groups="${groups%%"$entry"*}${groups#*"$entry"}" ;; esac ;;
  esac
done
for entry in $groups; do kill -s KILL -- "-${entry#+}"; done
"""


class Guard:
    def __init__(self) -> None:
        self._pipe: tuple[int, int] | None = None
        self._shell: subprocess.Popen[bytes] | None = None
        self._groups: set[int] = set()
        self._turn = threading.Lock()

    def descriptor(self) -> int:
        """Where a new process must write "+PID" before it does anything else.

        If the runner wrote that after starting it, a kill in between would leave the job unguarded.
        """
        with self._turn:
            # The reading end stays open here too, so that writing can never raise SIGPIPE in a job.
            reading, writing = self._pipe = self._pipe or os.pipe()
            if not self._shell or self._shell.poll() is not None:
                quiet = subprocess.DEVNULL
                self._shell = subprocess.Popen(
                    ["/bin/sh", "-c", _SCRIPT],
                    stdin=reading,
                    stdout=quiet,
                    stderr=quiet,
                    cwd="/",
                    start_new_session=True,
                )
                self._tell_again(writing)
            return writing

    def remember(self, group: int) -> None:
        with self._turn:
            self._groups.add(group)

    def forget(self, group: int) -> None:
        with self._turn:
            self._groups.discard(group)
            if self._pipe:
                os.write(self._pipe[1], b"-%d\n" % group)

    def _tell_again(self, writing: int) -> None:
        for group in self._groups:
            os.write(writing, b"-%d\n+%d\n" % (group, group))
