"""The servers of a soak: their ways to the store and their processes."""

import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.bare import CRONLOCK, environment
from tests.servers import Proxy, wait_until


class Fleet(ExitStack):
    def __init__(self, folder, store, size, proxied, variables):
        super().__init__()
        self.servers = [f"web{number + 1}" for number in range(size)]
        self.proxies = {name: self.enter_context(Proxy(store.port)) for name in self.servers if proxied}
        self._folder, self._store, self._variables = folder, store, variables
        self._runners = []
        self.callback(self._end_everything)

    def start(self, server, schedule, slot, *arguments):
        proxy = self.proxies.get(server)
        env = environment(self._folder, server) | self._store.env | self._variables
        env["CRONLOCK_BACKEND"] = self._store.url_through(proxy) if proxy else self._store.url
        env |= {"SOAK": f"{self._folder} {schedule} {slot}", "SOAK_TICK": slot}
        command = [CRONLOCK, "run", "-c", f"{schedule}.yaml", "--at", slot, *arguments]
        with (self._folder / "output").open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            # As under cron. In the soak's own group, a frozen runner gets SIGHUP if the soak's shell ends.
            runner = subprocess.Popen(command, cwd=self._folder, env=env, start_new_session=True, **streams)
        self._runners = [*(other for other in self._runners if other.poll() is None), runner]
        return runner

    def processes(self, *schedule_and_slot):
        """Runners, detached supervisors and jobs: all inherit the variable SOAK."""
        pids = map(int, filter(str.isdecimal, os.listdir("/proc")))
        return [pid for pid in pids if self.owns(pid, *schedule_and_slot)]

    def owns(self, pid, *schedule_and_slot):
        mark = f"SOAK={self._folder} {' '.join(schedule_and_slot)}"
        with suppress(OSError):
            return mark.encode() in Path(f"/proc/{pid}/environ").read_bytes()
        return False

    def signal(self, pid, number):
        with suppress(ProcessLookupError):
            if self.owns(pid):
                os.kill(pid, number)

    def _end_everything(self):
        def none_left():
            pids = self.processes()
            for pid in pids:
                self.signal(pid, signal.SIGKILL)
            return not pids

        for runner in self._runners:
            runner.kill()
            runner.wait()
        wait_until(none_left, "the soak's processes to end")
