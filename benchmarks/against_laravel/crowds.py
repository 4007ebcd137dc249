"""Hundreds or thousands of jobs that are due together: in a pool, needed by one job, or as items."""

import time

from benchmarks.against_laravel.fleet import Fleet, marking, median_of, once_a_day
from benchmarks.against_laravel.measure import compare, fewer, require
from benchmarks.against_laravel.rows import figure_row, row, time_row
from cronlock.slots.timetable import tick_of

_THREE_SERVERS = ["web1", "web2", "web3"]


def _nightly(sides, jobs, servers=("web1",), due_in=1, **settings):
    """A fleet that has had an idle tick in minute 0. Jobs without `needs` are due once a day, in `due_in`."""
    start = tick_of(time.time())
    cron = {"cron": once_a_day(start + 60 * due_in)}
    untimed = ({key: value for key, value in job.items() if key != "cron"} for job in jobs)
    fleet = Fleet(sides, [job if "needs" in job else job | cron for job in untimed], start, **settings)
    fleet.tick_that_runs(0, 0, servers)
    return fleet


def _peaks(costs):
    return [cost.peak_mib for cost in costs]


def big_pool(sides, rounds):
    """One run of the large side, which takes long."""
    left = []

    def drain(count):
        fleet = _nightly(sides, [marking(number, pool="few") for number in range(count)], pools={"few": 2})
        cost = fleet.tick(1)
        require(bool(fleet.ran(1)), True, "jobs that ran")
        left.append(count - len(fleet.ran(1)))
        return cost

    costs = [drain(2000), median_of(drain(200) for _ in range(3))]
    title = "one pool with 2,000 waiting jobs, against 200"
    yield row(f"Bytes of {title}", [each.kib for each in costs], "KiB", 13, 10, _peaks(costs))
    yield row("Its CPU time", [each.cpu_seconds for each in costs], "s", 13, 10)
    yield figure_row("Its jobs that were left for the next tick", sum(left), "", 0)


def needs_all(sides, rounds):
    jobs = list(map(marking, range(500)))
    last = marking(len(jobs), needs=[job["name"] for job in jobs])

    def cost_of(jobs):
        fleet = _nightly(sides, jobs)
        cost = fleet.tick_that_runs(len(jobs), 1)
        require(fleet.ran(1)[-1], jobs[-1]["name"], "the last job to run")
        return cost

    pairs = [(cost_of([*jobs, last]), cost_of(jobs)) for _ in range(fewer(rounds))]
    costs = list(map(median_of, zip(*pairs, strict=True)))
    title = "CPU time of 500 jobs and one that needs them all, against the 500 alone"
    yield row(title, [each.cpu_seconds for each in costs], "s", 1.5, 1.1, _peaks(costs))


def _billing(sides, items, servers, due_in=1):
    """Without `items`, the job has no `for_each`."""
    keys = {}
    if items:
        tenants = sides.new_folder() / "tenants.txt"
        tenants.write_text("".join(f"tenant-{number}\n" for number in range(items)))
        keys = {"for_each": {"file": str(tenants)}}
    jobs = [marking(0, name="bill", pool="database", **keys), marking(1, name="summary", needs="bill")]
    return _nightly(sides, jobs, servers, due_in, pools={"database": 20})


def items(sides, rounds):
    """One run of the large side, which takes long."""

    def cost_of(count):
        fleet = _billing(sides, count, _THREE_SERVERS)
        cost = fleet.tick_that_runs(count + 1, 1, _THREE_SERVERS)
        require(fleet.ran(1)[-1], "summary", "the last job to run")
        return cost

    costs = [cost_of(5000), median_of(cost_of(500) for _ in range(2))]
    title = "5,000 items in a pool of 20 with a summary on three servers, against 500"
    yield row(f"Time of {title}", [each.seconds for each in costs], "s", 12)
    yield row("Its bytes", [each.kib for each in costs], "KiB", 12)
    yield row("Its memory", _peaks(costs), "MiB", 12)


def idle_items(sides, rounds):
    fleets = [_billing(sides, count, ["web1"], due_in=30) for count in (5000, 0)]
    found = compare(*(fleet.command(1, "run") for fleet in fleets), 3 * rounds)
    for fleet, jobs in zip(fleets, (5001, 2), strict=True):
        require((fleet.folder / "marks").exists(), False, "a job that ran")
        listed = fleet.command(30, "run", "--dry-run", "--json").run().output.splitlines()
        require(len(listed), jobs, "jobs that are due later")
    yield time_row("Time of an idle tick with a `for_each` of 5,000 items, against without", found, 1.2)


CASES = {"big-pool": big_pool, "needs-all": needs_all, "items": items, "idle-items": idle_items}
