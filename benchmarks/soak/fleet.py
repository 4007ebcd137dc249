"""The servers of a soak: their ways to the store and their processes."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.bare import CRONLOCK, environment
from tests.releases import LAST_RELEASE, unpack
from tests.servers import Proxy, wait_until

_BAD_INPUT = 2


def seat_of(server):
    """The container web1-7 has taken the place of web1, and has its way to the store."""
    return server.partition("-")[0]


class Fleet(ExitStack):
    def __init__(self, folder, store, size, proxied, variables):
        super().__init__()
        self.servers = [f"web{number + 1}" for number in range(size)]
        self.proxies = {name: self.enter_context(Proxy(store.port)) for name in self.servers if proxied}
        self._folder, self._store, self._variables = folder, store, variables
        self._runners = []
        # The seats that still have the last release.
        self._old = []
        self.callback(self._end_everything)

    def install_last_release(self):
        self._old = list(self.servers)
        (self._folder / "release").mkdir()
        unpack(LAST_RELEASE, self._folder / "release")

    def next_to_upgrade(self, progress):
        """The seat whose turn has come when that share of the soak is over, if any."""
        upgraded = len(self.servers) - len(self._old)
        is_due = progress >= (upgraded + 1) / (len(self.servers) + 1)
        return self._old[0] if self._old and is_due else None

    def upgrade(self, seat):
        self._old.remove(seat)

    def tick(self, server, schedule, slot, *arguments):
        arguments = ["run", "-c", f"{schedule}.yaml", "--at", slot, *arguments]
        return self.start(server, arguments, (schedule, slot), SOAK_TICK=slot)

    def history(self, option, *jobs):
        """Without a schedule it shows what the servers have written, and works nothing out itself."""
        done = self.ask("desk", "history", "--json", option, *jobs)
        if done.returncode == _BAD_INPUT:  # It does not know a job of which nothing is written yet.
            halves = [jobs[::2], jobs[1::2]] if jobs[1:] else []
            return [run for half in halves for run in self.history(option, *half)]
        if done.returncode:
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)

    def ask(self, server, *arguments):
        """Runs a command as a person would, and waits for it."""
        env = self._environment(server)
        return subprocess.run(
            [CRONLOCK, *arguments], cwd=self._folder, env=env, capture_output=True, text=True
        )

    def _environment(self, server):
        proxy = self.proxies.get(seat_of(server))
        url = self._store.url_through(proxy) if proxy else self._store.url
        variables = environment(self._folder, server) | self._store.env | {"CRONLOCK_BACKEND": url}
        if seat_of(server) in self._old:
            variables["PYTHONPATH"] = str(self._folder / "release")
        return variables

    def start(self, server, arguments, labels, **variables):
        """`processes` finds it, and all that it starts, by its labels."""
        env = self._environment(server) | self._variables | variables | {"SOAK": self._mark(labels)}
        command = [CRONLOCK, *arguments]
        with (self._folder / "output").open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            # As under cron. In the soak's own group, a frozen runner gets SIGHUP if the soak's shell ends.
            runner = subprocess.Popen(command, cwd=self._folder, env=env, start_new_session=True, **streams)
        self._runners = [*(other for other in self._runners if other.poll() is None), runner]
        return runner

    def processes(self, *labels):
        """Runners, detached supervisors and jobs: all inherit the variable SOAK."""
        pids = map(int, filter(str.isdecimal, os.listdir("/proc")))
        return [pid for pid in pids if self.owns(pid, *labels)]

    def runners(self, *labels):
        """Those of them that are no job."""

        def is_cronlock(pid):
            with suppress(OSError):
                return CRONLOCK.encode() in Path(f"/proc/{pid}/cmdline").read_bytes()

        return list(filter(is_cronlock, self.processes(*labels)))

    def _mark(self, labels):
        return "".join(f"{label} " for label in [self._folder, *labels])

    def owns(self, pid, *labels):
        mark = f"SOAK={self._mark(labels)}"
        with suppress(OSError):
            return mark.encode() in Path(f"/proc/{pid}/environ").read_bytes()
        return False

    def signal(self, pid, number):
        with suppress(ProcessLookupError):
            if self.owns(pid):
                os.kill(pid, number)

    def kill(self, *labels):
        def none_left():
            pids = self.processes(*labels)
            for pid in pids:
                self.signal(pid, signal.SIGKILL)
            return not pids

        wait_until(none_left, "the soak's processes to end")

    def _end_everything(self):
        for runner in self._runners:
            runner.kill()
            runner.wait()
        self.kill()
