"""What requests cost a tick: those that are for later, those that are due, and none at all."""

from benchmarks.against_laravel.fleet import Fleet, marking, mean_of, median_of
from benchmarks.against_laravel.jobs import due_jobs, idle_jobs
from benchmarks.against_laravel.measure import compare, require
from benchmarks.against_laravel.rows import row, time_row
from benchmarks.bare import CRONLOCK
from cronlock.records.requests import read_open_entries, read_requests
from cronlock.schedule.load import load
from cronlock.steering.request_queue import start

_LATER = 12 * 60
_REFUND = {
    "name": "refund",
    "command": 'echo "$ORDER $CRONLOCK_SLOT" >> marks',
    "params": {"ORDER": {"pattern": "[0-9]+"}},
}


def _with_requests(sides, others, count, minute):
    """A fleet that has ticked in minute 0, and the ids of its requests. `start` itself would take minutes."""
    fleet = Fleet(sides, [_REFUND, *others])
    fleet.tick_that_runs(len(others), 0)
    job = load(str(fleet.folder / "schedule.yaml")).find("refund")
    with fleet.connect() as backend:
        orders = ({"ORDER": str(number)} for number in range(count))
        return fleet, [start(backend, job, "shop", order, fleet.slot(minute)).id for order in orders]


def for_later(sides, rounds):
    (many, ids), (none, _) = (_with_requests(sides, [marking(0)], count, _LATER) for count in (1000, 0))
    minutes = range(1, 2 * rounds + 1)
    pairs = [[fleet.tick_that_runs(1, minute) for fleet in (many, none)] for minute in minutes]
    with many.connect() as backend:
        require({entry.id for entry in read_open_entries(backend)} == set(ids), True, "that they all wait")
    require(many.ran(_LATER), [], "requests that ran early")
    usual, average = ([*map(summary, zip(*pairs, strict=True))] for summary in (median_of, mean_of))
    title = "a tick with one job due and 1,000 requests for later, against none"
    peaks = [each.peak_mib for each in usual]
    yield row(f"Time of {title}", [each.seconds * 1000 for each in usual], "ms", 1.2, peaks=peaks)
    yield row("Its bytes", [each.kib for each in average], "KiB", 1.2)


def due(sides, rounds):
    """One run of the large side."""

    def drain(count):
        fleet, ids = _with_requests(sides, [], count, 1)
        cost = fleet.tick_that_runs(count, 1)
        with fleet.connect() as backend:
            require({each.state for each in read_requests(backend, ids)}, {"succeeded"}, "their states")
        return cost

    costs = [drain(1000), median_of(drain(100) for _ in range(3))]
    peaks = [each.peak_mib for each in costs]
    yield row("Time of 1,000 due requests, against 100", [each.seconds for each in costs], "s", 12, 10, peaks)
    yield row("Its bytes", [each.kib for each in costs], "KiB", 12, 10)


def idle(sides, rounds):
    for count in (10, 1000):
        jobs, namespace = idle_jobs(count, first=1), f"on-request-{count}"
        sides.redis.flush()
        asking = sides.tick(jobs, 0, namespace=namespace, defaults={"on_request": True})
        found = compare(asking, sides.tick(due_jobs(1) + jobs[1:], 1), 2 * rounds)
        asking._replace(words=[CRONLOCK, "start", jobs[0]["name"]], verify=lambda _: None).run()
        heard = asking._replace(words=[CRONLOCK, "run", "--verbose"], verify=lambda _: None).run()
        require(f"{jobs[0]['name']}: succeeded" in heard.output, True, "that such a tick hears a request")
        title = f"Time of an idle tick of {count:,} jobs with `on_request`, against a tick with one job due"
        yield time_row(title, found, 1.0)


CASES = {"later-requests": for_later, "due-requests": due, "idle-requests": idle}
