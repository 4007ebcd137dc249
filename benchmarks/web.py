"""How the pages of `serve` grow with the schedule, and what they cost a tick: python -m benchmarks.web"""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.report import machine, table
from cronlock.web.cache import GOOD_FOR
from tests.servers.proxy import Proxy
from tests.servers.redis import Redis
from tests.site import Site, job
from tests.web.support import View, past_run, record

RUNS_OF_A_JOB = 100
ROUNDS = 3
OPEN_PAGES = 20
REFRESH_EVERY = 5


def seconds_for(work, *arguments):
    began = time.perf_counter()
    assert work(*arguments).status in (0, 200)
    return time.perf_counter() - began


def fleet_of(stack, redis, jobs):
    """Hourly jobs with full histories, every fifth with `catch_up`."""
    site = stack.enter_context(Site(Path(stack.enter_context(tempfile.TemporaryDirectory())))).using(redis)
    names = [f"job-{number}" for number in range(jobs)]
    late = {name: {"catch_up": "6h"} for name in names[::5]}
    site.write(*(job(name, "true", every="hour", on_one_server=True, **late.get(name, {})) for name in names))
    this_hour = time.gmtime().tm_min
    for name in names:
        record(site, [past_run(name, this_hour + 60 * ago) for ago in reversed(range(RUNS_OF_A_JOB))])
    site.cronlock("run")  # It writes the slot records that a fleet in use has.
    return site


def page_rows(views, path):
    rounds = []
    for _ in range(ROUNDS):
        time.sleep(GOOD_FOR)
        rounds.append([seconds_for(view.get, path) for view in views for _ in ("afresh", "shared")])
    few, few_shared, many, many_shared = map(median, zip(*rounds, strict=True))
    for kind, small, large in [("read afresh", few, many), ("shared", few_shared, many_shared)]:
        yield f"`{path}`, {kind}", f"{small * 1000:.0f} ms", f"{large * 1000:.0f} ms", f"{large / small:.1f}"


def round_trips(redis, site, path):
    with Proxy(redis.port) as proxy:
        seconds_for(View(site, "--backend", redis.url_through(proxy)).get, path)
        return proxy.round_trips


def tick_seconds(site, view, pages):
    done = threading.Event()

    def stay_open(number):
        done.wait(REFRESH_EVERY * number / pages)
        while not done.is_set():
            view.get()
            done.wait(REFRESH_EVERY)

    with ThreadPoolExecutor(OPEN_PAGES) as browsers:
        browsers.map(stay_open, range(pages))
        try:
            times, until = [], time.monotonic() + REFRESH_EVERY
            while time.monotonic() < until:
                times.append(seconds_for(site.cronlock, "run", "--force", "job-1"))
            return times
        finally:
            done.set()


def main():
    with Redis() as redis, ExitStack() as stack:
        sites = [fleet_of(stack, redis, jobs) for jobs in (100, 1000)]
        # In a session of its own, as a service is. Linux shares out the processors among sessions.
        views, rows = [View(site, prefix=["setsid"]) for site in sites], []
        for path in ["/", "/jobs/job-0"]:
            rows += page_rows(views, path)
            rows.append((f"`{path}`, round trips", *(round_trips(redis, site, path) for site in sites), ""))
        print(table(["Page", "100 jobs", "1,000 jobs", "Ratio"], rows))
        ticks = {0: [], OPEN_PAGES: []}
        for pages in [0, OPEN_PAGES] * ROUNDS:
            ticks[pages] += tick_seconds(sites[1], views[1], pages)
    alone, watched = map(median, ticks.values())
    print(f"\nA run takes {alone:.2f} s, and {watched:.2f} s with {OPEN_PAGES} pages open.\n{machine()}")


if __name__ == "__main__":
    main()
