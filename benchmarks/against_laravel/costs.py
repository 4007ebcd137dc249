"""cronlock against itself: how time and memory grow, and how soon `work` starts a job."""

import fcntl
import re
import statistics
from contextlib import closing
from datetime import datetime
from pathlib import Path

from benchmarks.against_laravel.jobs import due_jobs, idle_jobs, job
from benchmarks.against_laravel.measure import (
    compare,
    compare_warm,
    fewer,
    lines_of,
    peak_mib_so_far,
    require,
)
from benchmarks.against_laravel.rows import figure_row, row, time_row
from cronlock.backend.client import Backend
from cronlock.records.outputs import read_outputs
from tests.servers import wait_until

_GIGABYTE = 10**9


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
    yield figure_row(f"{title}, median", median, "ms", aim=20)
    yield figure_row(f"{title}, 95th percentile", p95, "ms")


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
        (supervisor,) = set(lines_of(command.folder / "parents"))
        peak = peak_mib_so_far(supervisor)
    wait_until(lambda: not Path("/proc", supervisor, "exe").exists(), "the supervisor to end")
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


CASES = {
    "work": work_delay,
    "idle-memory": idle_memory,
    "supervisor": supervisor_memory,
    "output": output,
    "growth": growth,
}
