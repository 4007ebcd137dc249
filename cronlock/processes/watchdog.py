"""Kills a job whose runner cannot: one that was killed outright, or that is frozen at the job's deadline.

A watchdog is a shell that reads "+SESSION" and "-SESSION" from a pipe. It kills the sessions that it still
knows when its time is up, or when the pipe closes, which the kernel sees to however the runner dies.
The jobs that have the same deadline, or none, share one.
"""

import math
import os
import subprocess
import threading
import time

# Its argument is the seconds until the deadline, if there is one. `kill 0` ends it together with its timer.
# The program's name must not appear here, or `pkill -9 -f` with it would take the watchdog as well.
# Only the last line of a `stat` file counts: any user can put a line break and false numbers in a name there.
_SCRIPT = """trap '' HUP INT TERM
known=' '
finish() {
  [ "$known" = ' ' ] && kill -s KILL 0
  for session in $known; do kill -s KILL -- "-$session"; done
  for file in /proc/[0-9]*/stat; do
    facts=
    while read -r line; do facts=$line; done <"$file"
    set -- ${facts##*) }
    case $known in *" $4 "*) kill -s KILL -- "-$3" ;; esac
  done
  kill -s KILL 0
}
trap finish USR1
if [ "$1" ]; then
  PATH=/bin:/usr/bin:$PATH sleep "$1" && kill -s USR1 $$ &
fi
while read -r change; do
  session=${change#?}
  case $change in
    +*) known="$known$session " ;;
    -*) known="${known%% $session *} ${known#* $session }" ;;
  esac
done
finish
"""
# Short jobs that follow each other mostly have the same few deadlines, and then start no further shell.
_MOST_IDLE = 4


class _Watchdog:
    def __init__(self, kill_at: float) -> None:
        self.sessions: set[int] = set()
        self._kill_at = kill_at
        # The reading end stays open here too, for a new shell if somebody kills this one.
        self._reading, self._writing = os.pipe()
        self._shell: subprocess.Popen[bytes] | None = None

    def ensure_running(self) -> None:
        if self._shell and self._shell.poll() is None:
            return
        if self._shell:
            self._renew_pipe()
        seconds = f"{max(0, self._kill_at - time.monotonic()):.3f}" if self._kill_at < math.inf else ""
        for session in self.sessions:
            os.write(self._writing, b"+%d\n" % session)
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "watchdog", seconds],
            stdin=self._reading,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def add(self, session: int) -> None:
        self.sessions.add(session)
        os.write(self._writing, b"+%d\n" % session)

    def remove(self, session: int) -> None:
        self.sessions.remove(session)
        os.write(self._writing, b"-%d\n" % session)

    def close(self) -> None:
        os.close(self._reading)
        os.close(self._writing)

    def _renew_pipe(self) -> None:
        """The old one may hold lines that the last shell never read."""
        new_ends = os.pipe()
        self.close()
        self._reading, self._writing = new_ends


class Watchdogs:
    """All of a runner's. A deadline is a time of `time.monotonic`, or infinite."""

    def __init__(self) -> None:
        # The one that was needed longest ago comes first.
        self._by_deadline: dict[float, _Watchdog] = {}
        self._by_session: dict[int, _Watchdog] = {}
        self._lock = threading.Lock()

    def prepare(self, kill_at: float) -> None:
        """Call it before a command starts, so that `watch` then takes no time."""
        with self._lock:
            self._running_for(kill_at)

    def watch(self, session: int, kill_at: float) -> None:
        """Has the session killed at that time or with the runner. It replaces an earlier deadline."""
        with self._lock:
            old = self._by_session.get(session)
            new = self._running_for(kill_at)
            if new is old:
                return
            # In this order, so that there is no moment in which none knows of it.
            new.add(session)
            self._by_session[session] = new
            if old:
                old.remove(session)

    def forget(self, session: int) -> None:
        with self._lock:
            if watchdog := self._by_session.pop(session, None):
                watchdog.remove(session)

    def _running_for(self, kill_at: float) -> _Watchdog:
        watchdog = self._by_deadline.pop(kill_at, None)
        if watchdog is None:
            self._close_idle_ones()
            watchdog = _Watchdog(kill_at)
        self._by_deadline[kill_at] = watchdog
        watchdog.ensure_running()
        return watchdog

    def _close_idle_ones(self) -> None:
        idle = [kill_at for kill_at, watchdog in self._by_deadline.items() if not watchdog.sessions]
        for kill_at in idle[:-_MOST_IDLE]:
            self._by_deadline.pop(kill_at).close()
