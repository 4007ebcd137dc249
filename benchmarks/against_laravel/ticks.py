"""One tick of cronlock against one of Laravel's."""

from functools import partial
from typing import NamedTuple

from benchmarks.against_laravel.jobs import due_jobs, idle_jobs
from benchmarks.against_laravel.measure import compare, compare_warm, fewer, verdict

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
    # Seconds added to each round trip to Redis, on both sides.
    delay: float = 0

    def rows(self, sides, rounds):
        jobs = due_jobs(self.due, self.background) + idle_jobs(self.idle, first=self.due)
        arguments = ["--wait"] if self.background else []

        def ours(jobs, **settings):
            return sides.tick(jobs, self.due, *arguments, cold=self.cold, **settings)

        laravel = partial(sides.laravel, due=self.due)
        for side in [ours] if self.against else [ours, laravel]:
            sides.prove_jobs_run(side, jobs, self.due)
        if self.against:
            found = compare(ours(jobs), sides.python(self.against), rounds)
        elif self.delay:
            proxy = sides.proxy(self.delay)
            found = compare_warm(ours(jobs, backend=proxy.url), laravel(jobs, port=proxy.port), fewer(rounds))
        else:
            found = compare(ours(jobs), laravel(jobs), fewer(rounds) if self.background else rounds)
        yield [
            self.title,
            *(f"{seconds * 1000:,.1f} ms" for seconds in found.seconds),
            f"{found.ratio:.3f}",
            "{:.3f} to {:.3f}".format(*found.quartiles),
            str(self.must or ""),
            str(self.aim or ""),
            self._verdict(found.ratio),
            *(f"{peak:.1f}" for peak in found.peak_mib),
            *([] if found.peak_mib else ["", ""]),
        ]

    def _verdict(self, ratio):
        if not self.must:
            return "faster" if ratio < 1 else "slower"
        return verdict(ratio, self.must, self.aim)


CASES = {
    "idle-10": Case("Nothing due, 10 jobs", 1.0, 0.3, idle=10),
    "idle-1000": Case("Nothing due, 1,000 jobs", 0.4, 0.2, idle=1000),
    "idle-10000": Case("Nothing due, 10,000 jobs", 0.15, 0.05, idle=10_000),
    "foreground": Case("100 due, foreground", 0.9, 0.8, due=100),
    "delayed": Case("100 due, foreground, 20 ms from Redis", 0.6, 0.35, due=100, delay=0.02),
    "background": Case("100 due, background, to their end", 0.15, 0.07, due=100, background=True),
    "imports": Case("1 due, against `import click, redis`", 1.3, 1.05, due=1, against="import click, redis"),
    "one-due": Case("1 due", 1.6, 1.3, due=1),
    "among-10000": Case("1 due among 10,000", 1.0, idle=9999, due=1),
    "cold-10": Case("Nothing due, 10 jobs, no idle-minutes file", idle=10, cold=True),
    "cold-1000": Case("Nothing due, 1,000 jobs, no idle-minutes file", idle=1000, cold=True),
    "cold-10000": Case("Nothing due, 10,000 jobs, no idle-minutes file", idle=10_000, cold=True),
}
