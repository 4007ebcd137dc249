"""cronlock against itself: how time and memory grow, and how soon `work` starts a job."""

import fcntl
import re
import statistics
import time
from contextlib import closing, contextmanager
from datetime import datetime
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.against_laravel.jobs import due_jobs, idle_jobs, job
from benchmarks.against_laravel.measure import Finished, compare, compare_warm, fewer, lines_of, require
from benchmarks.against_laravel.rows import row, time_row
from benchmarks.bare import CRONLOCK
from cronlock.backend.client import Backend
from cronlock.records.history import write_history
from cronlock.records.outputs import read_outputs
from cronlock.records.run import Outcome, Run
from cronlock.tick.plan import tick_of
from cronlock.web.readings import GOOD_FOR
from tests.servers import wait_until
from tests.servers.base import HOST, accepts_connections

_GIGABYTE = 10**9
_RUNS_OF_HISTORY = 10


def work_delay(sides, rounds):
    """The job reads the clock itself, so the delay includes the start of a shell and of `date`."""
    every_second = job(0) | {"every": "1 second", "command": 'date "+$CRONLOCK_SLOT %s.%N" >> starts'}
    del every_second["cron"]
    command, slots = sides.cronlock([every_second], "work"), 2 * rounds
    starts = command.folder / "starts"
    with command.running():
        wait_until(lambda: len(lines_of(starts)) >= slots, f"{slots} slots", slots + 30)
    pairs = map(str.split, lines_of(starts))
    delays = [(float(started) - datetime.fromisoformat(slot).timestamp()) * 1000 for slot, started in pairs]
    median, p95 = statistics.median(delays), statistics.quantiles(delays, n=20, method="inclusive")[-1]
    title = f"`work`: from a slot to its job's start, {len(delays)} slots"
    yield [f"{title}, median", f"{median:.1f} ms", "", "", "20 ms (aim)", "met" if median < 20 else "over"]
    yield [f"{title}, 95th percentile", f"{p95:.1f} ms", "", "", "", ""]


def idle_memory(sides, rounds):
    bare = sides.python("pass").peak_mib()
    tick = sides.tick(idle_jobs(10), 0)
    tick.run()
    title = "Memory of an idle tick of 10 jobs, against a bare interpreter"
    yield row(title, [tick.peak_mib(), bare], "MiB", 2)
    yield row(
        "The same with no idle-minutes file",
        [sides.tick(idle_jobs(10), 0, cold=True).peak_mib(), bare],
        "MiB",
    )


def supervisor_memory(sides, rounds):
    peaks = [_supervisor_peak_mib(sides, count) for count in (100, 1)]
    yield row("Memory of the supervisor with 100 running jobs, against 1", peaks, "MiB", 1.5)


def _supervisor_peak_mib(sides, count):
    """It is detached, so nobody can wait for it. Its jobs tell its pid, and /proc its high-water mark."""
    sides.redis.flush()
    held = {"command": "echo $PPID >> parents; flock --shared gate true"}
    command = sides.cronlock([job | held for job in due_jobs(count, background=True)], "run")
    with (command.folder / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        command.run()
        wait_until(lambda: len(lines_of(command.folder / "parents")) == count, "the jobs to start")
        wait_until(lambda: sides.count("cronlock:*:runs:*") == count, "their history")
        require(sides.leases(), count, "leases held")
        (supervisor,) = {Path("/proc", pid) for pid in lines_of(command.folder / "parents")}
        peak = int(re.search(r"VmHWM:\s*(\d+)", (supervisor / "status").read_text())[1]) / 1024
    wait_until(lambda: not (supervisor / "exe").exists(), "the supervisor to end")
    return peak


def output(sides, rounds):
    def printing(size, **keys):
        command = sides.cronlock([job(0) | {"command": f"yes {'x' * 79} | head -c {size}", **keys}], "run")

        def verify(finished):
            require(finished.output_bytes, size, "bytes")
            with closing(Backend(sides.redis.url, "default")) as backend:
                stored = [kept.size for kept in read_outputs(backend, "job-0").values()]
            require(stored, [size] if keys else [], "sizes of the stored outputs")

        return command._replace(prepare=sides.redis.flush, verify=verify)

    plain, stored = printing(_GIGABYTE), printing(_GIGABYTE, store_output="always")
    one_line = printing(80).peak_mib()
    yield row(
        "Memory of the runner for a job that prints 1 GB, against one line",
        [plain.peak_mib(), one_line],
        "MiB",
    )
    yield row("The same with `store_output: always`", [stored.peak_mib(), one_line], "MiB")
    found = compare_warm(
        printing(_GIGABYTE // 5, store_output="always"), printing(_GIGABYTE // 5), fewer(rounds)
    )
    yield time_row("Time of a job that prints 200 MB with `store_output: always`, against without", found)


def growth(sides, rounds):
    def naming_every_job(command, jobs):
        def verify(finished):
            require(len(set(re.findall(r"job-\d+", finished.output))), len(jobs), "jobs shown")

        return command._replace(verify=verify)

    commands = {
        "`run` with no idle-minutes file": lambda jobs: sides.tick(jobs, 0, cold=True),
        "`list`": lambda jobs: naming_every_job(sides.cronlock(jobs, "list"), jobs),
        "`check`": lambda jobs: sides.cronlock(jobs, "check"),
    }
    for name, command in commands.items():
        found = compare(command(idle_jobs(10_000)), command(idle_jobs(1000)), fewer(rounds))
        yield time_row(f"Time of {name}, 10,000 jobs against 1,000", found, 10)
        yield row(f"Memory of {name}, 10,000 jobs against 1,000", found.peak_mib, "MiB", 10)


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
        command = _with_history(sides, count, "status")
        return command._replace(verify=lambda done: require(done.output.count("succeeded"), count, "results"))

    found = compare(showing_results(1000), showing_results(10), rounds)
    yield time_row(f"Time of `status`, 1,000 jobs against 10, each with {_RUNS_OF_HISTORY} runs", found, 3)


class _FleetPage:
    """`serve` shows what it has read for a few seconds. Each request waits until that is stale."""

    def __init__(self, sides, port, jobs):
        self._sides, self._port, self._jobs = sides, port, jobs
        self._stale_at = 0

    def run(self):
        time.sleep(max(0, self._stale_at - time.monotonic()))
        self.requests, _ = self._sides.traffic(self._fetch)
        self._stale_at = time.monotonic() + GOOD_FOR
        require(self.requests > 0, True, "a request to the store")
        page = self._finished.output
        require(f"{self._jobs:,} jobs" in page and "succeeded" in page, True, "the jobs and their results")
        return self._finished

    def _fetch(self):
        began = time.perf_counter()
        with closing(HTTPConnection(HOST, self._port)) as connection:
            connection.request("GET", "/")
            response = connection.getresponse()
            page = response.read().decode()
        self._finished = Finished(time.perf_counter() - began, page, len(page))
        require(response.status, 200, "the page's status")


@contextmanager
def _serving(sides, count):
    port = sides.redis.reserve_port()
    with _with_history(sides, count, "serve", "--listen", f"{HOST}:{port}").running() as server:
        wait_until(lambda: accepts_connections(port) or server.poll() is not None, "`serve` to listen")
        require(server.poll(), None, "the status of `serve`")
        (page := _FleetPage(sides, port, count)).run()
        yield page


def web_page(sides, rounds):
    with _serving(sides, 100) as small, _serving(sides, 1000) as large:
        found = compare_warm(large, small, fewer(rounds))
    yield time_row("Time of the web view's page, 1,000 jobs against 100", found, 5)
    yield row("Its requests to Redis", [large.requests, small.requests], "")


CASES = {
    "work": work_delay,
    "idle-memory": idle_memory,
    "supervisor": supervisor_memory,
    "output": output,
    "growth": growth,
    "status": status,
    "web": web_page,
}
