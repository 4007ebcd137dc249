"""One tick of cronlock against one of Laravel's."""

from functools import partial
from typing import NamedTuple

from benchmarks.against_laravel.jobs import due_jobs, idle_jobs
from benchmarks.against_laravel.measure import compare

HEADERS = ["Case", "cronlock", "Other", "Ratio", "Quartiles", "Must", "Aim", "Verdict", "Peak MiB", "Other's"]


class Case(NamedTuple):
    title: str
    must: float | None = None
    aim: float | None = None
    idle: int = 0
    due: int = 0
    background: bool = False
    cold: bool = False
    # Python code to time in Laravel's place.
    against: str | None = None

    def rows(self, sides, rounds):
        jobs = due_jobs(self.due, self.background) + idle_jobs(self.idle)
        arguments = ["--wait"] if self.background else []

        def ours(jobs):
            return sides.tick(jobs, self.due, *arguments, cold=self.cold)

        laravel = partial(sides.laravel, due=self.due)
        for side in [ours] if self.against else [ours, laravel]:
            sides.prove_jobs_run(side, jobs, self.due)
        found = compare(ours(jobs), sides.python(self.against) if self.against else laravel(jobs), rounds)
        yield [
            self.title,
            *(f"{seconds * 1000:,.1f} ms" for seconds in found.seconds),
            f"{found.ratio:.3f}",
            "{:.3f} to {:.3f}".format(*found.quartiles),
            str(self.must or ""),
            str(self.aim or ""),
            self._verdict(found.ratio),
            *(f"{peak:.1f}" for peak in found.peak_mib),
        ]

    def _verdict(self, ratio):
        if not self.must:
            return "faster" if ratio < 1 else "slower"
        return "aim met" if ratio <= self.aim else "must met" if ratio <= self.must else "MISSED"


CASES = {
    "idle-10": Case("Nothing due, 10 jobs", 1.0, 0.5, idle=10),
    "idle-1000": Case("Nothing due, 1,000 jobs", 0.4, 0.15, idle=1000),
    "idle-10000": Case("Nothing due, 10,000 jobs", 0.15, 0.03, idle=10_000),
    "foreground": Case("100 due, foreground", 1.2, 0.7, due=100),
    "background": Case("100 due, background, to their end", 0.15, 0.05, due=100, background=True),
    "imports": Case("1 due, against `import click, redis`", 1.3, 1.05, due=1, against="import click, redis"),
    "one-due": Case("1 due", due=1),
    "cold-10": Case("Nothing due, 10 jobs, no note", idle=10, cold=True),
    "cold-1000": Case("Nothing due, 1,000 jobs, no note", idle=1000, cold=True),
    "cold-10000": Case("Nothing due, 10,000 jobs, no note", idle=10_000, cold=True),
}
