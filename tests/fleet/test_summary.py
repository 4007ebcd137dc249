"""`history --summary`."""

from contextlib import closing

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, read_runs
from tests.site import job
from tests.web.support import past_run, record

DAY = 24 * 60


def test_each_job_gets_a_row_with_its_change_against_the_period_before(site):
    site.write(job("bill"), job("new"), job("unused"))
    too_old = [past_run("bill", 15 * DAY, seconds=1000)]
    before = [past_run("bill", 8 * DAY + number, seconds=7) for number in range(30)]
    recent = [past_run("bill", number, seconds=number, max_rss=number << 20) for number in range(1, 20)]
    failed = past_run("bill", DAY, "timed_out", seconds=600, server="b")
    others = [
        past_run("bill", 30, "skipped_running"),
        past_run("bill", 31, "marked_done"),
        past_run("new", 1),
    ]
    record(site, [*too_old, *before, failed, *recent, *others])

    fields = ["job", "runs", "failures", "median_seconds", "p95_seconds", "max_rss", "change"]
    rows = [
        ["bill", 20, 1, 10.5, 19, 19 << 20, 0.5],
        ["new", 1, 0, 2, 2, None, None],
        ["unused", 0, 0, None, None, None, None],
    ]
    assert site.cronlock("history", "--summary", "--json").json == [
        dict(zip(fields, row, strict=True)) for row in rows
    ]
    assert site.cronlock("history", "--summary").out.splitlines()[1].split()[-3:] == ["19", "MiB", "+50%"]
    for option, runs in {"--since=2h": 19, "--since=30d": 51, "--server=b": 1}.items():
        [row] = site.cronlock("history", "bill", "--summary", "--json", option).json
        assert row["runs"] == runs
    assert site.cronlock("history", "--summary", "--failed").status == 2


def test_a_short_period_reads_little_of_a_long_history(site):
    record(site, runs := [past_run("job", minutes) for minutes in range(900, 0, -1)])
    with closing(Backend(site.settings["backend"], site.settings["namespace"])) as backend:
        found = list(read_runs(backend, ["job"], [RUNS], since=runs[-30].started_at))
    assert {run.run_id for run in runs[-30:]} <= {run.run_id for run in found}
    assert len(found) < 100
