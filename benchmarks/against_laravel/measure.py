"""The time and the peak memory of whole processes."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

GNU_TIME = "/usr/bin/time"
_KEPT_OUTPUT = 8 << 20


class NotComparable(Exception):
    """A side did not do the work that its figure stands for."""


def require(found, expected, what):
    if found != expected:
        raise NotComparable(f"{what}: expected {expected}, found {found}")


def verdict(figure, must, aim=None):
    if must is None:
        return "" if aim is None else "aim met" if figure <= aim else "over"
    if figure > must:
        return "MISSED"
    return "met" if aim is None else "aim met" if figure <= aim else "must met"


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


class Finished(NamedTuple):
    seconds: float
    output: str
    output_bytes: int
    # Only from `Command.measured`. The time includes that of the jobs.
    cpu_seconds: float | None = None
    peak_mib: float | None = None


class Command(NamedTuple):
    words: list
    folder: object
    env: dict
    # Neither is timed.
    prepare: Callable = lambda: None
    verify: Callable = lambda finished: None

    def run(self, prefix=()):
        """Until the process has ended, and every descendant too that keeps what it inherits."""
        self.prepare()
        all_ended, inherited = os.pipe()
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        options = {"cwd": self.folder, "env": self.env, "pass_fds": [inherited]}
        began = time.perf_counter()
        with (
            open(all_ended, "rb") as end,
            subprocess.Popen([*prefix, *self.words], **options, **streams) as it,
        ):
            os.close(inherited)
            output = it.stdout.read(_KEPT_OUTPUT)
            size = len(output) + sum(map(len, iter(it.stdout.read1, b"")))
            it.wait()
            end.read()
            finished = Finished(time.perf_counter() - began, output.decode(errors="replace"), size)
        require(it.returncode, 0, f"the status of {self.words}, which said {finished.output[-500:]!r}")
        self.verify(finished)
        return finished

    @contextmanager
    def running(self):
        """For a command that goes on until it is told to end. Its output is in the file `printed`."""
        with (
            (self.folder / "printed").open("w") as printed,
            subprocess.Popen(
                self.words,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
            ) as process,
        ):
            try:
                yield process
            finally:
                process.terminate()

    def peak_mib(self):
        return self.measured().peak_mib

    def measured(self):
        # A child's ru_maxrss starts at the size of whoever forked it, so that must be a tiny program.
        with tempfile.NamedTemporaryFile("r") as report:
            finished = self.run([GNU_TIME, "--format=%U %S %M", f"--output={report.name}"])
            user, system, peak = map(float, report.read().split())
        return finished._replace(cpu_seconds=user + system, peak_mib=peak / 1024)


def peak_mib_so_far(pid):
    """For a process that is still running."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class Comparison(NamedTuple):
    seconds: tuple
    peak_mib: tuple
    ratio: float
    quartiles: tuple


def compare(first, second, rounds):
    # Not counted: these fill the caches, and may compile bytecode.
    first.run()
    second.run()
    return compare_warm(first, second, rounds)._replace(peak_mib=(first.peak_mib(), second.peak_mib()))


def fewer(rounds):
    """For cases in which a round takes seconds."""
    return max(2, rounds // 3)


def take_turns(first, second, rounds):
    """The seconds of each side's runs."""
    times = [], []
    for number in range(rounds):
        for side in (0, 1) if number % 2 else (1, 0):
            times[side].append((first, second)[side].run().seconds)
    return times


def compare_warm(first, second, rounds):
    """Without a run before the first round, and without memory."""
    times = take_turns(first, second, rounds)
    ratios = [one / other for one, other in zip(*times, strict=True)]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return Comparison(tuple(map(statistics.median, times)), (), median, (low, high))
