"""What `status`, `metrics`, `history` and `why` say at one instant."""

import json
from collections import defaultdict

from cronlock.backend.client import Backend
from cronlock.reports.explain import Explainer
from cronlock.schedule.load import load
from cronlock.steering.request_queue import read_open_requests
from tests.model import programs
from tests.model.jobs import MINUTE, PATH, clock, instant_of


class Views:
    def __init__(self, fleet):
        self.file = fleet.laptop.file
        process = fleet.start(fleet.laptop, self._read, fleet)
        fleet.simulation.run_until(fleet.simulation.now)
        assert process.has_ended

    def _read(self, fleet):
        def json_of(*words):
            assert programs.cronlock(*words, "--json") == 0
            return json.loads(fleet.simulation.process.printed.pop())

        self.status = json_of("status")
        self.jobs = {job["name"]: job for job in self.status["jobs"]}
        self.owed = {(each["job"], instant_of(each["slot"])) for each in self.status["owed"]}
        self.metrics = {job["job"]: job for job in json_of("metrics")}
        self.history = defaultdict(list)
        for run in json_of("history", "--skips"):
            self.history[run["job"], instant_of(run["slot"])].append(run)

        schedule, self.why = load(PATH), {}
        backend = Backend(schedule.backend, schedule.namespace)
        self.open_requests = {request.id for request in read_open_requests(backend, schedule)}
        explainer = Explainer(backend, schedule, clock)
        for name, job in self.file.jobs.items():
            slots = job.slots(fleet.first_tick - MINUTE, fleet.simulation.now)
            for slot, found in zip(slots, explainer.explain(name, slots), strict=True):
                self.why[name, slot] = found
                fleet.tell(f"why {name} {clock(slot)}: {found.verdict}: {found.words}")
            fleet.tell(f"status: {self.jobs[name]['state']}, metrics: {self.metrics[name]}")
        backend.close()
