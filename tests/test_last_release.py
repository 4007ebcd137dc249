"""The last release and this code side by side, as during an upgrade. The servers are named old and new."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.servers.fixtures import missing
from tests.site import BOTH_LOCKS, HOLD, LOG, job, minute

COMMIT, VERSION = "8c9ad3f", "0.1.0"
NEW = {"server": "new"}
# Whoever takes one of two such jobs waits until the other server has taken the other. Then the race is on.
MEET = f'{LOG}; until [ "$(grep -c ^meet runs)" = 2 ]; do sleep 0.01; done'


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """The options under which a site's command is the last release."""
    folder = tmp_path_factory.mktemp("last-release")
    try:
        archive = ["git", "-C", Path(__file__).parents[1], "archive", COMMIT, "cronlock"]
        files = subprocess.run(archive, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        missing(f"git cannot find the last release, commit {COMMIT}. Try git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
    return {"server": "old", "env": {"PYTHONPATH": folder}}


def at_minutes(*numbers):
    return f"{','.join(map(str, numbers))} * * * *"


def outcomes(result):
    assert result.status == 0, result.err
    return {record["job"]: record["outcome"] for record in result.records}


def ran(site):
    return [(run.job, run.slot, run.server) for run in site.runs()]


def history(site, *arguments, **server):
    result = site.cronlock("history", "--json", *arguments, **server)
    assert (result.status, result.err) == (0, "")
    return {run["run_id"]: run for run in result.json}


def test_the_old_server_is_the_last_release(site, old):
    assert VERSION in site.cronlock("--version", **old).out
    assert VERSION not in site.cronlock("--version", **NEW).out


def test_a_race_doubles_no_slot_and_loses_none_and_both_tell_the_same_history(fleet, old):
    if fleet.server.kind == "sqlite" and sys.version_info >= (3, 15):
        pytest.skip("version 0.1 cannot open SQLite on Python 3.15")
    keys = [{"run_in_background": n % 3 == 0, **({"catch_up": "1h"} if n % 2 else {})} for n in range(12)]
    due = [job(f"due-{n}", **own) for n, own in enumerate(keys)]
    missed = [
        job(f"missed-{n}", cron=at_minutes(1), catch_up="1h", run_in_background=n < 2) for n in range(6)
    ]
    meeting = [job(f"meet-{n}", MEET, cron=at_minutes(5), timeout="60s") for n in range(2)]
    fleet.write(*meeting, *due, *missed, defaults=BOTH_LOCKS)
    fleet.tick(0, "--wait", **old)

    runners = [fleet.start_tick(5, "--wait", **server) for server in (old, NEW)]
    assert [runner.finish()[::2] for runner in runners] == [(0, ""), (0, "")]

    slots = {0: due, 1: missed, 5: meeting + due}
    expected = Counter((each["name"], minute(n)) for n, jobs in slots.items() for each in jobs)
    assert Counter(run[:2] for run in ran(fleet)) == expected
    assert {server for name, _, server in ran(fleet) if name.startswith("meet")} == {"old", "new"}

    as_old, as_new = (history(fleet, **server) for server in (old, NEW))
    assert sorted((run["job"], run["slot"], run["server"]) for run in as_old.values()) == sorted(ran(fleet))
    for run_id, run in as_old.items():
        assert run.items() <= as_new.pop(run_id).items()
    # The new server also knows of the minutes in which nobody ticked.
    assert {run["outcome"] for run in as_new.values()} <= {"missed"}


@pytest.mark.usually_on("file", "redis", "memcached", "postgresql")
def test_each_obeys_the_others_leases_and_pauses(fleet, old):
    fleet.write(
        job("held-by-old", HOLD, cron=at_minutes(0, 1), run_in_background=True),
        job("held-by-new", HOLD, cron=at_minutes(1, 2), run_in_background=True, catch_up="1h"),
        job("paused-by-old", cron=at_minutes(1, 2)),
        job("paused-by-new", cron=at_minutes(2)),
        defaults=BOTH_LOCKS,
    )
    fleet.tick(0, **old)
    fleet.cronlock("pause", "paused-by-old", **old)
    fleet.cronlock("pause", "paused-by-new", **NEW)
    assert outcomes(fleet.tick(1, **NEW)) == {
        "held-by-old": "skipped_running",
        "held-by-new": "started",
        "paused-by-old": "skipped_paused",
    }
    assert outcomes(fleet.tick(2, **old)) == {
        "held-by-new": "skipped_running",
        "paused-by-old": "skipped_paused",
        "paused-by-new": "skipped_paused",
    }


def test_a_pause_of_one_server_does_not_pause_the_old_ones(redis_fleet, old):
    redis_fleet.write(job(**BOTH_LOCKS))
    redis_fleet.cronlock("pause", "--server", "new", **NEW)
    assert redis_fleet.tick(**NEW).outcomes == ["skipped_paused"]
    assert redis_fleet.tick(**old).outcomes == ["succeeded"]
    assert redis_fleet.cronlock("status", "--json", **old).json["paused"] == []


def test_the_old_one_takes_neither_waiting_nor_missed_for_a_run(redis_fleet, old):
    site = redis_fleet
    site.write(job(command=HOLD, run_in_background=True, on_overlap="wait", **BOTH_LOCKS))
    site.tick(0, **NEW)
    site.wait_for_runs(1)
    site.tick(1, **NEW)
    site.tick(2, **NEW)
    seen = {run["outcome"] for flags in ([], ["--skips"]) for run in history(site, *flags, **NEW).values()}
    assert {"waiting", "missed"} <= seen

    site.write(job(command=HOLD, **BOTH_LOCKS))
    assert [(run["slot"], run["outcome"]) for run in history(site, **old).values()] == [
        (minute(0), "running")
    ]
    assert [run["slot"] for run in site.cronlock("status", "--json", **old).json["running"]] == [minute(0)]
    for number in (1, 2):
        verdict = site.cronlock("why", "job", "--json", "--at", minute(number), **old).json["verdict"]
        assert verdict not in ("succeeded", "failed", "running", "died")


def test_the_old_ones_starting_point_holds_and_each_leaves_what_the_other_caught_up(redis_fleet, old):
    site = redis_fleet
    site.write(job("before", cron=at_minutes(0)), job(cron=at_minutes(5, 15)), defaults={"catch_up": "1h"})
    site.tick(1, **old)
    for number, server in [(10, NEW), (11, old), (20, old), (21, NEW)]:
        assert site.tick(number, **server).status == 0
    assert ran(site) == [("job", minute(5), "new"), ("job", minute(15), "old")]


def test_a_failure_that_the_old_one_stored_opens_whole(redis_fleet, old):
    redis_fleet.write(job(command="echo no luck; exit 3", **BOTH_LOCKS))
    [stored] = redis_fleet.tick(**old).records
    [opened] = history(redis_fleet, **NEW).values()
    assert (opened["exit_code"], opened["output"]) == (3, "no luck\n")
    assert stored.items() <= opened.items()
