"""How the pages of `serve` grow with the schedule: python -m benchmarks.web"""

import tempfile
import time
from pathlib import Path
from statistics import median

from cronlock.web.readings import GOOD_FOR
from tests.servers.proxy import Proxy
from tests.servers.redis import Redis
from tests.site import Site, job
from tests.web.support import View, past_run, record

PATHS = ["/", "/jobs/job-0"]
RUNS_OF_A_JOB = 100
ROUNDS = 5


def seconds_for(view, path):
    began = time.perf_counter()
    assert view.get(path).status == 200
    return time.perf_counter() - began


def measure(redis, jobs):
    """For each path: the seconds when the backend is read, those when the answer is shared, the requests."""
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site, Proxy(redis.port) as proxy:
        names = [f"job-{number}" for number in range(jobs)]
        site.using(redis).write(*(job(name, every="hour", on_one_server=True) for name in names))
        for name in names:
            record(site, [past_run(name, 60 * ago) for ago in reversed(range(RUNS_OF_A_JOB))])
        direct, counted = View(site), View(site, "--backend", redis.url_through(proxy))
        figures = {}
        for path in PATHS:
            before = proxy.round_trips
            counted.get(path)
            seconds_for(direct, path)
            pairs = []
            for _ in range(ROUNDS):
                time.sleep(GOOD_FOR + 0.1)
                pairs.append((seconds_for(direct, path), seconds_for(direct, path)))
            figures[path] = (*map(median, zip(*pairs, strict=True)), proxy.round_trips - before)
        return figures


def main():
    with Redis() as redis:
        small, large = measure(redis, 100), measure(redis, 1000)
    for path in PATHS:
        for column, kind in enumerate(["read afresh", "shared"]):
            few, many = small[path][column], large[path][column]
            print(f"{path}, {kind}: {few:.3f}s with 100 jobs, {many:.3f}s with 1,000: {many / few:.1f} times")
        print(f"{path}: {small[path][2]} round trips with 100 jobs, {large[path][2]} with 1,000")


if __name__ == "__main__":
    main()
