"""Earlier releases beside this code, as in an upgrade. A server is named "new", or by its release."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.accounts.support import ALL, HOURLY, Cron, at, told
from tests.servers import wait_until
from tests.servers.fixtures import missing
from tests.site import BOTH_LOCKS, HOLD, LOG, job, minute

FIRST, SECOND = "0.1.0", "0.2.0"
COMMITS = {FIRST: "8c9ad3f", SECOND: "bbe9808"}
NEW = {"server": "new"}


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """For each release, the options under which a site's command is that release."""
    found = {}
    for version, commit in COMMITS.items():
        folder = tmp_path_factory.mktemp("release")
        try:
            archive = ["git", "-C", Path(__file__).parents[1], "archive", commit, "cronlock"]
            files = subprocess.run(archive, capture_output=True, check=True).stdout
        except (FileNotFoundError, subprocess.CalledProcessError):
            missing(f"git cannot find release {version}, commit {commit}. Try git fetch --unshallow")
        subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
        found[version] = {"server": version, "env": {"PYTHONPATH": folder}}
    return found


@pytest.fixture(params=COMMITS)
def old(request, releases):
    return releases[request.param]


@pytest.fixture
def second(releases):
    """The first release with slot records, chains, pools and alerts."""
    return releases[SECOND]


def hourly(*arguments, **keys):
    return job(*arguments, **HOURLY, **keys)


def on_clock(release, clock):
    folders = (str(env["PYTHONPATH"]) for env in (release["env"], clock.env))
    return release | {"env": {"PYTHONPATH": os.pathsep.join(folders)}}


def meeting(servers):
    """Whoever takes one of these jobs waits until each other server has taken one. Then the race is on."""
    command = f'{LOG}; until [ "$(grep -c ^meet runs)" = {len(servers)} ]; do sleep 0.01; done'
    return [
        job(f"meet-{n}", command, cron=at_minutes(5), timeout="60s", **BOTH_LOCKS)
        for n in range(len(servers))
    ]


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


def test_an_old_server_is_its_release(site, old):
    assert old["server"] in site.cronlock("--version", **old).out
    where = [sys.executable, "-c", "import cronlock; print(cronlock.__file__)"]
    folder = str(old["env"]["PYTHONPATH"])
    assert [folder in site.cronlock(prefix=where, **server).out for server in (old, NEW)] == [True, False]


@pytest.mark.parametrize(
    "versions",
    [[FIRST], pytest.param([SECOND], marks=pytest.mark.usually_on("file", "redis")), [FIRST, SECOND]],
    ids=" and ".join,
)
def test_a_race_doubles_no_slot_and_loses_none_and_all_tell_the_same_history(fleet, releases, versions):
    if fleet.server.kind == "sqlite" and sys.version_info >= (3, 15) and FIRST in versions:
        pytest.skip("version 0.1 cannot open SQLite on Python 3.15")
    olds = [releases[version] for version in versions]
    servers = [*olds, NEW]
    keys = [{"run_in_background": n % 3 == 0, **({"catch_up": "1h"} if n % 2 else {})} for n in range(12)]
    due = [job(f"due-{n}", **own) for n, own in enumerate(keys)]
    missed = [
        job(f"missed-{n}", cron=at_minutes(1), catch_up="1h", run_in_background=n < 2) for n in range(6)
    ]
    fleet.write(*meeting(servers), *due, *missed, defaults=BOTH_LOCKS)
    fleet.tick(0, "--wait", **olds[0])

    runners = [fleet.start_tick(5, "--wait", **server) for server in servers]
    assert [runner.finish()[::2] for runner in runners] == [(0, "")] * len(servers)

    slots = {0: due, 1: missed, 5: meeting(servers) + due}
    expected = Counter((each["name"], minute(n)) for n, jobs in slots.items() for each in jobs)
    assert Counter(run[:2] for run in ran(fleet)) == expected
    assert {server for name, _, server in ran(fleet) if name.startswith("meet")} == {*versions, "new"}

    def runs_in_history(server):
        # Since 0.2.0, history also has the minutes in which nobody ticked.
        return {id: run for id, run in history(fleet, **server).items() if run["outcome"] != "missed"}

    as_new = runs_in_history(NEW)
    assert sorted((run["job"], run["slot"], run["server"]) for run in as_new.values()) == sorted(ran(fleet))
    for as_old in map(runs_in_history, olds):
        assert as_old.keys() == as_new.keys()
        assert all(run.items() <= as_new[run_id].items() for run_id, run in as_old.items())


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
    pauses = redis_fleet.cronlock("status", "--json", **old).json["paused"]
    assert [pause["server"] for pause in pauses] == ([] if old["server"] == FIRST else ["new"])


def test_the_first_release_takes_neither_waiting_nor_missed_for_a_run(redis_fleet, releases):
    site, old = redis_fleet, releases[FIRST]
    site.write(job(command=HOLD, run_in_background=True, on_overlap="wait", **BOTH_LOCKS))
    site.tick(0, **NEW)
    site.wait_for_runs(1)
    site.tick(1, **NEW)
    site.tick(3, **NEW)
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
    assert ran(site) == [("job", minute(5), "new"), ("job", minute(15), old["server"])]


def test_a_failure_that_the_old_one_stored_opens_whole(redis_fleet, old):
    redis_fleet.write(job(command="echo no luck; exit 3", **BOTH_LOCKS))
    [stored] = redis_fleet.tick(**old).records
    [opened] = history(redis_fleet, **NEW).values()
    assert (opened["exit_code"], opened["output"]) == (3, "no luck\n")
    assert stored.items() <= opened.items()


@pytest.mark.usually_on("file", "redis", "postgresql")
def test_a_race_for_backlogs_chains_and_a_pool_runs_each_slot_once_and_in_order(fleet, second):
    servers = [second, NEW]
    alone = f"mkdir in-pool && {LOG} && rmdir in-pool"
    pooled = [job(f"pooled-{n}", alone, cron=at_minutes(5), pool="one") for n in range(4)]
    backlogs = [job(f"extract-{n}", **ALL) for n in range(2)]
    backlogs += [job(f"load-{n}", needs=f"extract-{n}", **ALL) for n in range(2)]
    fleet.write(*meeting(servers), *backlogs, *pooled, pools={"one": 1})
    fleet.tick(0, **second)

    runners = [fleet.start_tick(5, **server) for server in servers]
    assert [runner.finish()[::2] for runner in runners] == [(0, ""), (0, "")]
    # What each left to the other at the same moment is the next tick's.
    assert [fleet.tick(5, **server).status for server in servers] == [0, 0]

    order = [run[:2] for run in ran(fleet)]
    for jobs, numbers in [(backlogs, range(6)), (pooled, [5])]:
        for each in jobs:
            assert [slot for name, slot in order if name == each["name"]] == list(map(minute, numbers))
    for name, slot in order:
        assert order.index((name.replace("load", "extract"), slot)) <= order.index((name, slot))


@pytest.mark.parametrize("first", [SECOND, "new"])
def test_each_waits_for_the_others_run_and_place_and_goes_on_from_its_success(redis_fleet, second, first):
    site = redis_fleet
    one, other = (second, NEW) if first == SECOND else (NEW, second)
    elsewhere = {"cron": at_minutes(0), "hosts": [other["server"]]}
    site.write(
        job("extract", HOLD, cron=at_minutes(0), pool="one", hosts=[first]),
        job("load", needs="extract", **elsewhere),
        job("pooled", pool="one", **elsewhere),
        pools={"one": 1},
    )
    runner = site.start_tick(0, **one)
    site.wait_for_runs(1)
    site.tick(0, **other)
    assert [each["job"] for each in site.cronlock("history", "--json", **one).json if each["pid"]] == [
        "extract"
    ]
    site.let_go()
    runner.finish()
    for server in (other, one, other):
        assert site.tick(1, **server).status == 0
    assert sorted(run.job for run in site.runs()) == ["extract", "load", "pooled"]


@pytest.mark.parametrize("first", [SECOND, "new"])
def test_each_reruns_what_died_under_the_other_and_a_race_reruns_it_once(site, moved_clock, second, first):
    cron, old = Cron(site, moved_clock), on_clock(second, moved_clock)
    one, other = (old, NEW) if first == SECOND else (NEW, old)
    site.write(job(command=HOLD, **HOURLY, rerun_if_died=True), lease="30s")
    for number, server in enumerate([one, other]):
        cron.move_to(number)
        runner = site.start("run", **server)
        site.wait_for_runs(number + 1)
        runner.kill()
        runner.wait()
    site.let_go()
    cron.move_to(2)
    runners = [site.start("run", **server) for server in (one, other)]
    assert [runner.finish().status for runner in runners] == [0, 0]
    assert cron.ran() == [0, 0, 0]
    assert [run.server for run in site.runs()[:2]] == [one["server"], other["server"]]


def test_the_slots_pauses_history_and_incidents_that_the_second_release_stored_open_whole(
    site, chat, moved_clock, second
):
    cron, old = Cron(site, moved_clock), on_clock(second, moved_clock)
    site.write(
        hourly("owed", hosts=["new"], **ALL),
        hourly("waiting", needs="owed", **ALL),
        hourly("failing", f"{LOG}; test -e mended"),
        hourly("paused", **ALL),
        hourly(
            "died",
            f'{LOG}; [ "$CRONLOCK_TRIGGER" = rerun ] || [ "$CRONLOCK_SLOT" != {at(60)} ] || sleep 200',
            rerun_if_died=True,
            hosts=[SECOND, "new"],
        ),
        defaults={"on_one_server": True},
        lease="30s",
    )
    site.cronlock("run", **old)
    site.cronlock("pause", "paused", "--reason", "audit", **old)
    cron.move_to(60)
    runner = site.start("run", **old)
    wait_until(lambda: len(history(site, "died", **old)) == 2, "the run to be in history")
    runner.kill()
    runner.wait()
    # A server that may not run the job again finds the death, and leaves it in the record.
    cron.move_to(62)
    site.cronlock("run", **old | {"server": "onlooker"})
    assert sorted(told(chat)) == [("died", "died"), ("failed", "failing")]

    as_old, as_new = (site.cronlock("status", "--json", **server).json for server in (old, NEW))
    owed = [("owed", 0), ("owed", 60), ("waiting", 0), ("waiting", 60), ("paused", 60), ("died", 60)]
    for status in (as_old, as_new):
        assert sorted((each["job"], each["slot"]) for each in status["owed"]) == sorted(
            (name, at(n)) for name, n in owed
        )
        assert [(pause["job"], pause["reason"]) for pause in status["paused"]] == [("paused", "audit")]
    stored, opened = (history(site, **server) for server in (old, NEW))
    assert {run["outcome"] for run in stored.values()} >= {"succeeded", "failed", "died"}
    for run_id, run in stored.items():
        if run["pid"]:
            assert (run | {"reason": None}).items() <= (opened[run_id] | {"reason": None}).items()

    cron.tick_for_alerts(63, "new")
    assert (cron.ran("paused"), told(chat)[2:]) == ([0], [("recovered", "died")])
    site.cronlock("resume", "paused", **NEW)
    (site.folder / "mended").touch()
    cron.tick(120, "new")
    for name in ("owed", "waiting", "failing", "paused"):
        assert cron.ran(name) == [0, 60, 120]
    assert (cron.ran("died"), told(chat)[3:]) == ([0, 60, 60, 120], [("recovered", "failing")])


def test_neither_an_upgrade_nor_a_mixed_fleet_sends_an_alert_about_what_is_over(
    site, chat, moved_clock, second
):
    cron, old = Cron(site, moved_clock), on_clock(second, moved_clock)
    site.write(
        hourly("plain"),
        hourly("everywhere", on_one_server=False),
        hourly("extract", f'[ "$CRONLOCK_SLOT" != {at(0)} ]', **ALL),
        hourly("load", needs="extract", tags=["billing"]),
        hourly("latest", catch_up="10m"),
        hourly("pooled", pool="one", rerun_if_died=True),
        hourly("refused", when="false"),
        hourly("paused"),
        defaults={"on_one_server": True},
        pools={"one": 1},
        alerts=[{"webhook": chat.url}, {"webhook": chat.url, "tags": ["billing"]}],
    )
    site.cronlock("pause", "paused", **old)
    # A slot fails and blocks another, nobody ticks at one o'clock, and by two o'clock all is well again.
    for number in (0, 1, 75, 76, 120, 121, 122, 123):
        cron.move_to(number)
        site.cronlock("run", **old)
    assert {"failed", "missed", "recovered"} == set(chat.events)
    chat.messages.clear()

    # The same server, with the state folder that the old release has left.
    cron.tick_for_alerts(124, SECOND)
    for number, server in [
        (180, old | {"server": "b"}),
        (183, NEW),
        (240, NEW),
        (243, old | {"server": "b"}),
        (244, NEW),
    ]:
        cron.move_to(number)
        assert site.cronlock("run", **server).status == 0
    assert (told(chat), cron.ran("load")) == ([], [60, 120, 180, 240])


def test_alerts_that_come_with_an_upgrade_from_the_first_release_tell_nothing_of_its_time(
    site, chat, moved_clock, releases
):
    cron, old = Cron(site, moved_clock), on_clock(releases[FIRST], moved_clock)
    jobs = [job("plain", **HOURLY, **BOTH_LOCKS), job(**HOURLY, **BOTH_LOCKS, catch_up="10m")]
    site.write(*jobs, alerts=None)
    for number in (0, 120):
        cron.move_to(number)
        assert site.cronlock("run", **old).status == 0
    site.write(*jobs)
    cron.tick_for_alerts(125, FIRST)
    cron.tick_for_alerts(180, FIRST)
    assert (told(chat), cron.ran()) == ([], [0, 120, 180])
