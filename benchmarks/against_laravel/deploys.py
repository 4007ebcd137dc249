"""What is run before a deploy: `check --against` and `list --from --to`."""

from benchmarks.against_laravel.jobs import due_jobs, idle_jobs
from benchmarks.against_laravel.measure import compare, fewer, require
from benchmarks.against_laravel.rows import row, time_row

_JOBS = 10_000
_LISTED_JOBS = 10


def _saying(command, words):
    return command._replace(verify=lambda done: require(words in done.output, True, f"the words {words!r}"))


def against(sides, rounds):
    jobs = idle_jobs(_JOBS)
    old = sides.cronlock(jobs).folder / "schedule.yaml"
    some_edited = [job if number % 100 else job | {"cron": "7 7 * * 7"} for number, job in enumerate(jobs)]

    def timed(new_jobs, summary, **settings):
        plain = sides.cronlock(new_jobs, "check", **settings)
        comparing = plain._replace(words=[*plain.words, "--against", str(old)])
        return compare(_saying(comparing, summary), _saying(plain, "10,000 valid jobs"), fewer(rounds))

    title = "Time of `check --against` for 10,000 jobs, of which 100 get a new timing, against `check`"
    yield time_row(title, timed(some_edited, "100 jobs changed"), 3)
    found = timed(jobs, "10,000 jobs changed", defaults={"timeout": "1h"})
    yield time_row("The same, if all get a new key under `defaults`", found, 3)
    found = timed(jobs, "10,000 jobs changed", timezone="Asia/Kolkata")
    yield time_row("The same, if all get a new time zone, which moves thousands of timings", found, aim=3)


def slot_list(sides, _):
    def peak_mib(last_day, days, *options):
        command = sides.cronlock(
            due_jobs(_LISTED_JOBS), "list", "--from", "2027-01-01", "--to", last_day, *options
        )
        finished = command.measured()
        # Every slot's line is as long as the others, and an array adds only its brackets.
        line = finished.output.splitlines(keepends=True)[1]
        require(finished.output_bytes // len(line), days * 24 * 60 * _LISTED_JOBS, "the slots")
        return finished.peak_mib

    for title, options in [("`list --from --to`", []), ("the same with `--json`", ["--json"])]:
        peaks = [peak_mib("2027-04-10", 100, *options), peak_mib("2027-01-01", 1, *options)]
        yield row(f"Memory of {title}, 1,440,000 slots against 14,400", peaks, "MiB", 1.1)


CASES = {"against": against, "slot-list": slot_list}
