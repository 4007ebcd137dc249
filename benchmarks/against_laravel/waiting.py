"""Slots that have to wait: a week that is owed, a long chain, and a crowded pool."""

import shutil
import statistics
import time
from itertools import accumulate, pairwise

from benchmarks.against_laravel.jobs import due_jobs, job
from benchmarks.against_laravel.measure import compare_warm, fewer, lines_of, require
from benchmarks.against_laravel.rows import row, time_row
from cronlock.slots.timetable import tick_of
from cronlock.text import iso

_WEEK = 7 * 24 * 60
_POOL_SIZE = 2
# For ten times the work. The rest is room for noise; growth with the square would give about 100.
_IN_PROPORTION = 12


def week(sides, rounds):
    """One run of each, because the week takes long."""
    drains = [_drain(sides, slots) for slots in (_WEEK, _WEEK // 10)]
    title = f"a week's {_WEEK:,} owed slots with `slots: all`, against a tenth of them"
    yield row(f"Time of {title}", [each.seconds for each in drains], "s", _IN_PROPORTION)
    yield row(f"Memory of {title}", [each.peak_mib for each in drains], "MiB", 1.2)


def _drain(sides, count):
    keys = {"command": "echo $CRONLOCK_SLOT >> slots", "catch_up": {"within": "8d", "slots": "all"}}
    last = tick_of(time.time())
    slots = [iso(slot) for slot in range(last - 60 * count, last + 1, 60)]
    command = sides.cronlock([job(0) | keys], "run", "--at", slots[0], namespace=f"owed-{count}")
    command.run()
    command.words[-1] = slots[-1]
    measured = command.measured()
    # The clock runs on meanwhile, so later slots may follow.
    require(lines_of(command.folder / "slots")[: len(slots)] == slots, True, "each slot once, oldest first")
    return measured


def _from_scratch(sides, jobs, check, **settings):
    """A tick on an empty store. `check` gets the lines that its jobs wrote to `marks`."""
    command = sides.cronlock(jobs, "run", "--wait", "--at", iso(tick_of(time.time())), **settings)

    def prepare():
        sides.redis.flush()
        shutil.rmtree(command.env["CRONLOCK_STATE_DIR"], ignore_errors=True)
        (command.folder / "marks").unlink(missing_ok=True)

    return command._replace(prepare=prepare, verify=lambda _: check(lines_of(command.folder / "marks")))


def _growth_rows(sides, title, large, small, rounds):
    requests, sizes = zip(*(sides.traffic(command.run) for command in (large, small)), strict=True)
    yield time_row(f"Time of {title}", compare_warm(large, small, rounds), _IN_PROPORTION)
    yield row("Its requests to Redis", requests, "", _IN_PROPORTION)
    yield row("Its traffic with Redis", sizes, "KiB")


def chain(sides, rounds):
    """A step's delay is the time from one job's start to the next one's, and each only reads the clock."""

    def in_a_row(count, delays, chained=True):
        jobs = [job | {"command": 'date "+$CRONLOCK_JOB %s.%N" >> marks'} for job in due_jobs(count)]
        for earlier, later in pairwise(jobs if chained else []):
            later["needs"] = earlier["name"]
            del later["cron"]

        def check(marks):
            require([mark.split()[0] for mark in marks], [job["name"] for job in jobs], "the jobs, in order")
            starts = (float(mark.split()[1]) * 1000 for mark in marks)
            delays.extend(later - earlier for earlier, later in pairwise(starts))

        return _from_scratch(sides, jobs, check)

    steps, plain = [], []
    long, unchained = in_a_row(100, steps), in_a_row(100, plain, chained=False)
    yield from _growth_rows(sides, "a chain of 100 steps, against 10", long, in_a_row(10, []), fewer(rounds))
    steps.clear()
    compare_warm(long, unchained, fewer(rounds))
    title = "From one step to the next, against from one foreground job to the next"
    yield row(title, [statistics.median(steps), statistics.median(plain)], "ms", 3)


def pool(sides, rounds):
    def crowd(count):
        keys = {"command": 'echo "1 $CRONLOCK_JOB" >> marks; echo "-1 $CRONLOCK_JOB" >> marks', "pool": "few"}

        def check(marks):
            require(
                (len(marks), len(set(marks))), (2 * count, 2 * count), "starts and ends, and distinct ones"
            )
            most = max(accumulate(int(mark.split()[0]) for mark in marks))
            require(most <= _POOL_SIZE, True, "no more jobs at once than the pool has places")

        return _from_scratch(sides, [job | keys for job in due_jobs(count)], check, pools={"few": _POOL_SIZE})

    title = f"200 jobs that wait for a pool of {_POOL_SIZE}, against 20"
    yield from _growth_rows(sides, title, crowd(200), crowd(20), fewer(rounds))


CASES = {"week": week, "chain": chain, "pool": pool}
