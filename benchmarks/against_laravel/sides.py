"""The commands of both sides, each with the check that it did its work."""

import json
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml

from benchmarks.against_laravel.measure import Command, require
from benchmarks.bare import CRONLOCK, environment
from tests.servers import SERVERS, Proxy

_ARTISAN = str(Path(__file__).with_name("artisan"))
_CLAIMS, _LEASES, _LARAVELS = "cronlock:*:claim:*", "cronlock:*:lease:*", "peer:*"


def outcomes(finished):
    """How often each outcome stands in the output of `run --json`. Any other line is counted as it is."""
    lines = finished.output.splitlines()
    return dict(Counter(json.loads(line)["outcome"] if line.startswith("{") else line for line in lines))


class Sides:
    """`stack` ends the servers and proxies."""

    def __init__(self, stack):
        self._stack = stack
        self._root = stack.enter_context(tempfile.TemporaryDirectory())
        # Redis's own default: the tests' servers keep a log on disk.
        self.redis = stack.enter_context(SERVERS["redis"](["appendonly no"]))
        self._servers = {"redis": self.redis}

    def server(self, kind):
        if kind not in self._servers:
            self._servers[kind] = self._stack.enter_context(SERVERS[kind]())
        return self._servers[kind]

    def proxy(self, delay, kind="redis"):
        """It adds `delay` seconds to each round trip. Its `url` leads to the store through it."""
        proxy = self._stack.enter_context(Proxy(self.server(kind).port, delay))
        proxy.url = self.server(kind).url_through(proxy)
        return proxy

    def traffic(self, action):
        """How many requests Redis gets during `action`, and how many KiB go either way."""

        def totals():
            info = self.redis.primary.info()
            size = int(info["total_net_input_bytes"]) + int(info["total_net_output_bytes"])
            return int(info["total_reads_processed"]), size / 1024

        first, second = totals(), totals()
        action()
        # Asking for the totals adds to them.
        return [after - 2 * two + one for one, two, after in zip(first, second, totals(), strict=True)]

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._root))

    def count(self, pattern):
        return len(self.redis.call("KEYS", pattern))

    def leases(self):
        return self.count(_LEASES)

    def cronlock(self, jobs, *arguments, **settings):
        folder = self.new_folder()
        (folder / "schedule.yaml").write_text(
            yaml.dump(
                {"backend": self.redis.url, **settings, "jobs": jobs},
                Dumper=yaml.CSafeDumper,
                sort_keys=False,
            )
        )
        return Command([CRONLOCK, *arguments], folder, environment(folder, "web1"))

    def tick(self, jobs, due, *arguments, cold=False, **settings):
        """`cold`: without the idle-minutes file that an earlier tick leaves."""
        command = self.cronlock(jobs, "run", *arguments, **settings)

        def prepare():
            self._forget(_CLAIMS)
            if cold:
                shutil.rmtree(command.env["CRONLOCK_STATE_DIR"], ignore_errors=True)

        def verify(finished):
            require(finished.output, "", "cronlock's output")
            require(self.count(_CLAIMS), due, "cronlock's claims")
            require(self.leases(), 0, "cronlock's unreleased leases")

        return command._replace(prepare=prepare, verify=verify)

    def laravel(self, jobs, due, port=None):
        folder = self.new_folder()
        (folder / "jobs.json").write_text(json.dumps(jobs))
        env = environment(folder, "web1") | {"PEER_HOME": str(folder), "PEER_JOBS": str(folder / "jobs.json")}
        env["PEER_REDIS_PORT"] = str(port or self.redis.port)

        def verify(finished):
            require(finished.output.count("Running scheduled command"), due, "jobs that Laravel started")
            require(self.count(_LARAVELS), due, "Laravel's claims and unreleased overlap locks")

        words = [shutil.which("php"), _ARTISAN, "schedule:run"]
        return Command(words, folder, env, lambda: self._forget(_LARAVELS), verify)

    def python(self, code):
        folder = self.new_folder()
        return Command([sys.executable, "-c", code], folder, environment(folder, "web1"))

    def prove_jobs_run(self, side, jobs, due):
        """`side` makes a command from jobs. Here each job leaves a trace, which `true` cannot."""
        proof = self.new_folder()
        side([job | {"command": f"mkdir {proof / job['name']}"} for job in jobs]).run()
        require(len(list(proof.iterdir())), due, "jobs that left their proof")

    def _forget(self, pattern):
        if keys := self.redis.call("KEYS", pattern):
            self.redis.call("DEL", *keys)
