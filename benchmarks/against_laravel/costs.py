"""cronlock against itself: how time and memory grow, and how soon `work` starts a job."""

import fcntl
import re
import statistics
import subprocess
from datetime import datetime
from pathlib import Path

from benchmarks.against_laravel.jobs import due_jobs, idle_jobs, job
from benchmarks.against_laravel.measure import compare, require
from tests.servers import wait_until

HEADERS = ["Measure", "Figure", "Against", "Ratio", "Limit", "Verdict"]
_GIGABYTE = 10**9
_TICKS_OF_HISTORY = 10


def _row(title, figures, unit, limit=None, ratio=None):
    ratio = ratio or figures[0] / figures[1]
    verdict = "" if not limit else "met" if ratio <= limit else "MISSED"
    return [
        title,
        *(f"{figure:,.1f} {unit}" for figure in figures),
        f"{ratio:.2f}",
        str(limit or ""),
        verdict,
    ]


def _time_row(title, found, limit):
    return _row(title, [seconds * 1000 for seconds in found.seconds], "ms", limit, found.ratio)


def _lines(path):
    return path.read_text().splitlines() if path.exists() else []


def work_delay(sides, rounds):
    """The job reads the clock itself, so the delay includes the start of a shell and of `date`."""
    every_second = job(0) | {"every": "1 second", "command": 'date "+$CRONLOCK_SLOT %s.%N" >> starts'}
    del every_second["cron"]
    command, slots = sides.cronlock([every_second], "work"), 3 * rounds
    starts = command.folder / "starts"
    with subprocess.Popen(command.words, cwd=command.folder, env=command.env, stdout=subprocess.PIPE) as work:
        try:
            wait_until(lambda: len(_lines(starts)) >= slots, f"{slots} slots", slots + 30)
        finally:
            work.terminate()
            work.communicate()
    pairs = map(str.split, _lines(starts))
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
    yield _row(title, [tick.peak_mib(), bare], "MiB", 2)
    yield _row("The same with no note", [sides.tick(idle_jobs(10), 0, cold=True).peak_mib(), bare], "MiB")


def supervisor_memory(sides, rounds):
    peaks = [_supervisor_peak_mib(sides, count) for count in (100, 1)]
    yield _row("Memory of the supervisor with 100 running jobs, against 1", peaks, "MiB", 1.5)


def _supervisor_peak_mib(sides, count):
    """It is detached, so nobody can wait for it. Its jobs tell its pid, and /proc its high-water mark."""
    sides.redis.flush()
    held = {"command": "echo $PPID >> parents; flock --shared gate true"}
    command = sides.cronlock([job | held for job in due_jobs(count, background=True)], "run")
    with (command.folder / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        command.run()
        wait_until(lambda: len(_lines(command.folder / "parents")) == count, "the jobs to start")
        wait_until(lambda: sides.count("cronlock:*:runs:*") == count, "their history")
        require(sides.leases(), count, "leases held")
        (supervisor,) = {Path("/proc", pid) for pid in _lines(command.folder / "parents")}
        peak = int(re.search(r"VmHWM:\s*(\d+)", (supervisor / "status").read_text())[1]) / 1024
    wait_until(lambda: not (supervisor / "exe").exists(), "the supervisor to end")
    return peak


def output_memory(sides, rounds):
    def peak_mib(size):
        command = sides.cronlock([job(0) | {"command": f"yes {'x' * 79} | head -c {size}"}], "run")
        sides.redis.flush()
        return command._replace(verify=lambda done: require(done.output_bytes, size, "bytes")).peak_mib()

    peaks = [peak_mib(_GIGABYTE), peak_mib(80)]
    yield _row("Memory of the runner for a job that prints 1 GB, against one line", peaks, "MiB")


def growth(sides, rounds):
    def naming_every_job(command, jobs):
        def verify(finished):
            require(len(set(re.findall(r"job-\d+", finished.output))), len(jobs), "jobs shown")

        return command._replace(verify=verify)

    commands = {
        "`run` with no note": lambda jobs: sides.tick(jobs, 0, cold=True),
        "`list`": lambda jobs: naming_every_job(sides.cronlock(jobs, "list"), jobs),
        "`check`": lambda jobs: sides.cronlock(jobs, "check"),
    }
    for name, command in commands.items():
        found = compare(command(idle_jobs(10_000)), command(idle_jobs(1000)), max(2, rounds // 3))
        yield _time_row(f"Time of {name}, 10,000 jobs against 1,000", found, 10)
        yield _row(f"Memory of {name}, 10,000 jobs against 1,000", found.peak_mib, "MiB", 10)


def status(sides, rounds):
    def with_history(count, database):
        command = sides.cronlock(due_jobs(count), "status")
        command.env["CRONLOCK_BACKEND"] = f"redis://{sides.redis.primary.address}/{database}"
        for minute in range(_TICKS_OF_HISTORY):
            command._replace(words=[command.words[0], "run", "--at", f"2026-03-02T12:{minute:02}Z"]).run()
        return command._replace(verify=lambda done: require(done.output.count("succeeded"), count, "results"))

    found = compare(with_history(1000, database=1), with_history(10, database=2), rounds)
    yield _time_row(f"Time of `status`, 1,000 jobs against 10, each with {_TICKS_OF_HISTORY} runs", found, 3)


CASES = {
    "work": work_delay,
    "idle-memory": idle_memory,
    "supervisor": supervisor_memory,
    "output": output_memory,
    "growth": growth,
    "status": status,
}
