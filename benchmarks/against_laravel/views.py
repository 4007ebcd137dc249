"""`status`, `metrics` and the web view's page: with many jobs, and after a long outage."""

import re
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from benchmarks.against_laravel.fleet import Fleet, marking
from benchmarks.against_laravel.jobs import due_jobs
from benchmarks.against_laravel.measure import (
    Finished,
    compare,
    compare_warm,
    fewer,
    peak_mib_so_far,
    require,
)
from benchmarks.against_laravel.rows import row, time_row
from benchmarks.bare import CRONLOCK
from cronlock.backend.client import Backend
from cronlock.records.history import write_history
from cronlock.records.run import Outcome, Run
from cronlock.slots.timetable import tick_of
from cronlock.web.cache import GOOD_FOR
from tests.servers import wait_until
from tests.servers.base import HOST, accepts_connections

_RUNS_OF_HISTORY = 10
_MONTH = 30 * 24 * 60


def _with_history(sides, count, *arguments):
    """A command for this many jobs, which have all run a few times, in a namespace of their own."""
    command = sides.cronlock(due_jobs(count), *arguments, namespace=f"jobs-{count}")
    runs = (
        Run(f"job-{number}", slot, Outcome.SUCCEEDED, started_at=slot, seconds=0.01, exit_code=0)
        for slot in range(tick_of(time.time()) - 60 * (_RUNS_OF_HISTORY - 1), tick_of(time.time()), 60)
        for number in range(count)
    )
    with closing(Backend(sides.redis.url, f"jobs-{count}")) as backend:
        write_history(backend, runs)
    command._replace(words=[CRONLOCK, "run"]).run()
    return command


def status(sides, rounds):
    def showing_results(count):
        command = _with_history(sides, count, "status", "--all")
        return command._replace(verify=lambda done: require(done.output.count("succeeded"), count, "results"))

    found = compare(showing_results(1000), showing_results(10), rounds)
    yield time_row(f"Time of `status`, 1,000 jobs against 10, each with {_RUNS_OF_HISTORY} runs", found, 3)


class _Page:
    """`serve` shows what it has read for a few seconds. Each request waits until that is stale."""

    def __init__(self, sides, pid, port, path, words):
        self.pid, self._sides, self._port, self._words = pid, sides, port, words
        self._path = path
        self._stale_at = 0

    @property
    def peak_mib(self):
        return peak_mib_so_far(self.pid)

    def run(self):
        time.sleep(max(0, self._stale_at - time.monotonic()))
        self.requests, _ = self._sides.traffic(self._fetch)
        self._stale_at = time.monotonic() + GOOD_FOR
        require(self.requests > 0, True, "a request to the store")
        require(
            [each for each in self._words if each not in self._finished.output], [], "what the page lacks"
        )
        return self._finished

    def _fetch(self):
        began = time.perf_counter()
        with closing(HTTPConnection(HOST, self._port)) as connection:
            connection.request("GET", self._path)
            response = connection.getresponse()
            page = response.read().decode()
        self._finished = Finished(time.perf_counter() - began, page, len(page))
        require(response.status, 200, "the page's status")


@contextmanager
def serving(sides, command, *words, path="/"):
    """The page must have these words."""
    port = sides.redis.reserve_port()
    command.prepare()
    words_to_run = [*command.words, "--no-password", "--listen", f"{HOST}:{port}"]
    with command._replace(words=words_to_run).running() as server:
        wait_until(lambda: accepts_connections(port) or server.poll() is not None, "`serve` to listen")
        require(server.poll(), None, "the status of `serve`")
        (page := _Page(sides, server.pid, port, path, words)).run()
        yield page


def _compare_pages(first, second, rounds):
    found = compare_warm(first, second, fewer(rounds))
    return found._replace(peak_mib=[first.peak_mib, second.peak_mib])


def web_page(sides, rounds):
    def with_jobs(count):
        return serving(sides, _with_history(sides, count, "serve"), f"{count:,} jobs", "succeeded")

    with with_jobs(100) as small, with_jobs(1000) as large:
        found = _compare_pages(large, small, rounds)
    yield time_row("Time of the web view's page, 1,000 jobs against 100", found, 5)
    yield row("Its requests to Redis", [large.requests, small.requests], "")


def outage(sides, rounds):
    """Both fleets ticked last in their minute 1. One is looked at in that minute, the other a month later."""
    jobs = [marking(number, catch_up={"within": "31d", "slots": "all"}) for number in range(50)]
    now = tick_of(time.time())
    fleets = {owed: Fleet(sides, jobs, start=now - 60 * (owed + 1)) for owed in (_MONTH, 0)}
    for fleet in fleets.values():
        for minute in (0, 1):
            fleet.tick_that_runs(len(jobs), minute)

    def view(owed, *arguments):
        return fleets[owed].command(1 + owed, *arguments)

    def showing(owed, words, pattern):
        def verify(finished):
            require(len(re.findall(pattern, finished.output)), len(jobs), f"jobs with {pattern!r}")

        return view(owed, *words.split())._replace(verify=verify)

    title = "after a month's outage of 50 every-minute jobs with `slots: all`, against none"
    late, prompt = (
        showing(_MONTH, "status --all", r"and 43,19\d more"),
        showing(0, "status --all", "succeeded"),
    )
    yield time_row(f"Time of `status` {title}", compare(late, prompt, rounds), 2, 1.2)
    late, prompt = (showing(owed, "metrics", rf"waiting_slots{{.*}} {owed}\n") for owed in fleets)
    yield time_row("The same for `metrics`", compare(late, prompt, rounds), 2, 1.2)
    with (
        serving(sides, view(_MONTH, "serve"), "50 jobs", f"{_MONTH * len(jobs):,} slots owed") as late,
        serving(sides, view(0, "serve"), "50 jobs", "succeeded") as prompt,
    ):
        yield time_row("The same for the web view's page", _compare_pages(late, prompt, rounds), 2, 1.2)


CASES = {"status": status, "web": web_page, "outage": outage}
