"""The commands of both sides, each with the check that it did its work."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.against_laravel.measure import Command, require
from benchmarks.bare import CRONLOCK, environment

_ARTISAN = str(Path(__file__).with_name("artisan"))
_CLAIMS, _LEASES, _LARAVELS = "cronlock:*:claim:*", "cronlock:*:lease:*", "peer:*"


class Sides:
    def __init__(self, root, redis):
        self._root, self.redis = root, redis

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._root))

    def count(self, pattern):
        return len(self.redis.call("KEYS", pattern))

    def leases(self):
        return self.count(_LEASES)

    def cronlock(self, jobs, *arguments):
        folder = self.new_folder()
        (folder / "schedule.yaml").write_text(
            yaml.safe_dump({"backend": self.redis.url, "jobs": jobs}, sort_keys=False)
        )
        return Command([CRONLOCK, *arguments], folder, environment(folder, "web1"))

    def tick(self, jobs, due, *arguments, cold=False):
        """`cold`: without the note that an earlier idle tick leaves."""
        command = self.cronlock(jobs, "run", *arguments)

        def prepare():
            self._forget(_CLAIMS)
            if cold:
                shutil.rmtree(command.env["CRONLOCK_STATE_DIR"], ignore_errors=True)

        def verify(finished):
            require(finished.output, "", "cronlock's output")
            require(self.count(_CLAIMS), due, "cronlock's claims")
            require(self.leases(), 0, "cronlock's unreleased leases")

        return command._replace(prepare=prepare, verify=verify)

    def laravel(self, jobs, due):
        folder = self.new_folder()
        (folder / "jobs.json").write_text(json.dumps(jobs))
        env = environment(folder, "web1") | {"PEER_HOME": str(folder), "PEER_JOBS": str(folder / "jobs.json")}
        env["PEER_REDIS_PORT"] = str(self.redis.port)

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
