"""A person who keeps asking the fleet for runs, by the servers' own ways to the store.

No two requests of a job are for the same second, so the checkers can take each for a slot. The scheduled runs
of the jobs that are retried fail before they make a mark, so their marks are those of retries.
"""

import json
import time

from benchmarks.soak.jobs import RERUN, slot_at

_ASKED = {"on_request": True}
FAILS_EVERY = 10
# As in real_clock.py. Those without a period have no timing.
JOBS = {
    "asked": (None, 3, _ASKED),
    "asked-alone": (None, 3, _ASKED | {"without_overlapping": True}),
    "asked-rerun": (None, 5, _ASKED | RERUN),
    "fails": (FAILS_EVERY, 3, _ASKED),
    "fails-after": (FAILS_EVERY, 1, {"needs": ["fails"]}),
}
STARTED, RETRIED = ["asked", "asked-alone", "asked-rerun"], ["fails", "fails-after"]
ONLY_IF_RETRIED = '[ "$CRONLOCK_TRIGGER" = retry ] || exit 1'
_TIME_TO_WITHDRAW = 30
_BACKEND_ERROR = 3


class Requester:
    def __init__(self, file, fleet, record, random):
        self._file, self._fleet, self._record, self._random = file, fleet, record, random
        self._since, self._used = time.time(), set()

    def ask_for_one(self):
        ways = {self._start: 6, self._retry: 3, self._start_and_withdraw: 1, self._start_nowhere: 1}
        self._random.choices(list(ways), list(ways.values()))[0]()

    def _start(self, *options, delay=0, state="acknowledged"):
        job, second = self._random.choice(STARTED), int(time.time()) + delay
        while (job, second) in self._used:
            second += 1
        self._used.add((job, second))
        slot = slot_at(second)
        self._note([job], slot, "unsure")
        # With its key it is safe to repeat, whether or not the first answer came.
        for _ in range(self._random.choice([1, 1, 2])):
            if request := self._ask("start", job, "--at", slot, "--key", slot, *options):
                self._note([job], slot, state)
        return job, slot, request

    def _start_nowhere(self):
        self._start("--server", "nowhere", "--within", "10s", state="for no server")

    def _start_and_withdraw(self):
        is_late_at = time.monotonic() + _TIME_TO_WITHDRAW / 2
        job, slot, request = self._start(delay=_TIME_TO_WITHDRAW)
        if request and time.monotonic() < is_late_at:
            self._note([job], slot, "unsure")
            if self._ask("stop", job, "--request", request["id"]):
                self._note([job], slot, "withdrawn")

    def _retry(self):
        second = int(time.time()) // FAILS_EVERY * FAILS_EVERY - 2 * FAILS_EVERY
        if second > self._since and (RETRIED[0], second) not in self._used:
            self._used.add((RETRIED[0], second))
            arguments = "retry", RETRIED[0], "--at", (slot := slot_at(second))
            if listed := self._ask(*arguments, "--dry-run"):
                self._note(RETRIED, slot, "unsure")
                if self._ask(*arguments):
                    self._note([run["job"] for run in listed], slot, "acknowledged")

    def _note(self, jobs, slot, state):
        for job in jobs:
            self._record.note("request", job=job, slot=slot, state=state)

    def _ask(self, *arguments):
        """None if the store was out of reach."""
        desk = f"{self._random.choice(self._fleet.servers)}-desk"
        done = self._fleet.ask(desk, *arguments, "--json", "-c", self._file)
        if done.returncode not in (0, _BACKEND_ERROR):
            raise RuntimeError(f"{' '.join(arguments)} ended with status {done.returncode}: {done.stderr}")
        return None if done.returncode else json.loads(done.stdout)
