"""The last release beside this code, as while a fleet is upgraded. The servers are named "old" and "new"."""

import sys
from collections import Counter

import pytest

from tests.releases import LAST_RELEASE
from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, job, minute
from tests.tracking.support import ALL, HOURLY, Cron, at, told

NEW = {"server": "new"}
WRITE_HISTORY = """
import pathlib, sys, time
from cronlock.backend.client import Backend
from cronlock.records.history import write_history
from cronlock.records.run import Run

url, namespace, _, own = sys.argv[1:]
backend = Backend(url, namespace, 60)
backend.read("connect")
pathlib.Path(f"ready-{own}").touch()
while len(list(pathlib.Path().glob("ready-*"))) < 2:
    time.sleep(0.01)
start = int(pathlib.Path("ready-0").stat().st_mtime) // 60 * 60 - 86400
for number in range(int(own), 120, 2):
    for each, outcome in [(number, "running"), (number, "succeeded"), (number ^ 1, "succeeded")]:
        at = start + 60 * each
        write_history(backend, [Run("job", at, outcome, run_id=f"{each:032}", started_at=at, pid=1)])
"""


@pytest.fixture
def release(releases):
    return releases[LAST_RELEASE]


@pytest.fixture
def old(release):
    return release.server()


@pytest.fixture
def old_on_clock(release, moved_clock):
    return release.server(clock=moved_clock)


@pytest.fixture(params=["old", "new"])
def first(request):
    """The name of the server that begins."""
    return request.param


def in_turn(first, old):
    return (old, NEW) if first == "old" else (NEW, old)


def hourly(*arguments, **keys):
    return job(*arguments, **HOURLY, **keys)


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


def history_through(site, number, *arguments, **server):
    """Later slots are left out: a view counts them as missed by the real clock, which runs on."""
    runs = history(site, *arguments, **server)
    return {run_id: run for run_id, run in runs.items() if run["slot"] <= minute(number)}


def test_an_old_server_is_its_release(site, old):
    assert LAST_RELEASE in site.cronlock("--version", **old).out
    where = [sys.executable, "-c", "import cronlock; print(cronlock.__file__)"]
    folder = str(old["env"]["PYTHONPATH"])
    assert [folder in site.cronlock(prefix=where, **server).out for server in (old, NEW)] == [True, False]


def test_a_race_doubles_no_slot_and_loses_none_and_both_tell_the_same_history(fleet, old):
    servers = [old, NEW]
    keys = [{"run_in_background": n % 3 == 0, **({"catch_up": "1h"} if n % 2 else {})} for n in range(12)]
    due = [job(f"due-{n}", **own) for n, own in enumerate(keys)]
    missed = [
        job(f"missed-{n}", cron=at_minutes(1), catch_up="1h", run_in_background=n < 2) for n in range(6)
    ]
    fleet.write(*meeting(servers), *due, *missed, defaults=BOTH_LOCKS)
    fleet.tick(0, "--wait", **old)

    runners = [fleet.start_tick(5, "--wait", **server) for server in servers]
    assert [runner.finish()[::2] for runner in runners] == [(0, "")] * len(servers)

    slots = {0: due, 1: missed, 5: meeting(servers) + due}
    expected = Counter((each["name"], minute(n)) for n, jobs in slots.items() for each in jobs)
    assert Counter(run[:2] for run in ran(fleet)) == expected
    assert {server for name, _, server in ran(fleet) if name.startswith("meet")} == {"old", "new"}

    as_old, as_new = history_through(fleet, 5, **old), history_through(fleet, 5, **NEW)
    # History also has the minutes in which nobody ticked.
    runs = [run for run in as_new.values() if run["outcome"] != "missed"]
    assert sorted((run["job"], run["slot"], run["server"]) for run in runs) == sorted(ran(fleet))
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
    assert [pause["server"] for pause in pauses] == ["new"]


def test_the_old_one_sees_what_runs_waits_and_was_missed_as_the_new_one_does(redis_fleet, old):
    site = redis_fleet
    site.write(job(command=HOLD, run_in_background=True, on_overlap="wait", **BOTH_LOCKS))
    site.tick(0, **NEW)
    site.wait_for_runs(1)
    site.tick(1, **NEW)
    site.tick(3, **NEW)

    def seen_by(server):
        lines = {
            (run["slot"], run["outcome"]) for run in history_through(site, 3, "--skips", **server).values()
        }
        running = [run["slot"] for run in site.cronlock("status", "--json", **server).json["running"]]
        whys = [site.cronlock("why", "job", "--json", "--at", minute(n), **server) for n in (1, 2)]
        return lines, running, [why.json["verdict"] for why in whys]

    lines, running, verdicts = seen_by(NEW)
    assert {"running", "waiting", "missed"} <= {outcome for _, outcome in lines}
    assert running == [minute(0)]
    assert seen_by(old) == (lines, running, verdicts)


def test_the_old_ones_starting_point_holds_and_each_leaves_what_the_other_caught_up(redis_fleet, old):
    site = redis_fleet
    site.write(job("before", cron=at_minutes(0)), job(cron=at_minutes(5, 15)), defaults={"catch_up": "1h"})
    site.tick(1, **old)
    for number, server in [(10, NEW), (11, old), (20, old), (21, NEW)]:
        assert site.tick(number, **server).status == 0
    assert ran(site) == [("job", minute(5), "new"), ("job", minute(15), old["server"])]


@pytest.mark.usually_on("file", "redis", "postgresql")
def test_a_race_for_backlogs_chains_and_a_pool_runs_each_slot_once_and_in_order(fleet, old):
    servers = [old, NEW]
    alone = f"mkdir in-pool && {LOG} && rmdir in-pool"
    pooled = [job(f"pooled-{n}", alone, cron=at_minutes(5), pool="one") for n in range(4)]
    backlogs = [job(f"extract-{n}", **ALL) for n in range(2)]
    backlogs += [job(f"load-{n}", needs=f"extract-{n}", **ALL) for n in range(2)]
    fleet.write(*meeting(servers), *backlogs, *pooled, pools={"one": 1})
    fleet.tick(0, **old)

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


def test_each_waits_for_the_others_run_and_place_and_goes_on_from_its_success(redis_fleet, old, first):
    site = redis_fleet
    one, other = in_turn(first, old)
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


def test_each_reruns_what_died_under_the_other_and_a_race_reruns_it_once(
    site, moved_clock, old_on_clock, first
):
    cron = Cron(site, moved_clock)
    one, other = in_turn(first, old_on_clock)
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


def test_an_incident_that_one_opened_is_not_told_again_by_the_other_and_recovers_once(
    site, chat, moved_clock, old_on_clock, first
):
    cron = Cron(site, moved_clock)
    one, other = in_turn(first, old_on_clock)
    site.write(hourly(command="test -e mended", on_one_server=True))

    def tick(number, *servers):
        cron.move_to(number)
        for server in servers:
            site.cronlock("run", **server)

    tick(0, one, other)
    tick(60, other, one)
    assert told(chat) == [("failed", "job")]
    (site.folder / "mended").touch()
    tick(120, other, one)
    tick(121, one, other)
    assert told(chat) == [("failed", "job"), ("recovered", "job")]


def test_neither_an_upgrade_nor_a_mixed_fleet_sends_an_alert_about_what_is_over(
    site, chat, moved_clock, old_on_clock
):
    cron, old = Cron(site, moved_clock), old_on_clock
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
    assert {"failed", "blocked", "missed", "recovered"} == set(chat.events)
    chat.messages.clear()

    # The same server, with the state folder that the old release has left.
    cron.tick_for_alerts(124, "old")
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


def ask(site, *arguments, **server):
    result = site.cronlock(*arguments, "--json", **server)
    assert result.status == 0, result.err
    return result.json


@pytest.mark.usually_on("file", "redis", "memcached", "postgresql")
def test_a_race_for_the_requests_of_both_runs_each_once(fleet, old):
    servers = [old, NEW]
    refund = {"name": "refund", "command": 'echo "$ORDER" >> orders', "params": {"ORDER": {}}}
    fleet.write(refund)
    requests = [ask(fleet, "start", "refund", "-p", f"ORDER={n}", **servers[n % 2]) for n in range(6)]

    runners = [
        fleet.start("run", **server | {"server": name})
        for name, server in zip("abcd", servers * 2, strict=True)
    ]
    assert [runner.finish() for runner in runners] == [(0, "", "")] * 4

    assert sorted(fleet.read("orders").split()) == list("012345")
    for server in servers:
        runs = history(fleet, **server).values()
        assert sorted(run["request"] for run in runs) == sorted(request["id"] for request in requests)
        assert ask(fleet, "status", **server)["requests"] == []


def test_each_carries_out_the_others_retry_and_a_race_runs_its_chain_once(
    site, moved_clock, old_on_clock, first
):
    cron = Cron(site, moved_clock)
    one, other = in_turn(first, old_on_clock)
    site.write(
        hourly(
            "load", f"{LOG}; test -e mended", on_one_server=True, on_request=True, hosts=[other["server"]]
        ),
        hourly("report", needs="load"),
    )
    site.cronlock("run", **other)
    (site.folder / "mended").touch()
    cron.move_to(1)
    ask(site, "retry", "load", **one)
    for number in (2, 3):
        cron.move_to(number)
        runners = [site.start("run", **server) for server in (one, other)]
        assert [runner.finish().status for runner in runners] == [0, 0]
    assert (cron.ran("load"), cron.ran("report")) == ([0, 0], [0])
    assert ask(site, "status", **one)["requests"] == []


def test_each_obeys_the_others_withdrawal_and_mark_done(site, moved_clock, old_on_clock, first):
    cron = Cron(site, moved_clock)
    one, other = in_turn(first, old_on_clock)
    site.write(
        hourly("load", f"{LOG}; false", on_one_server=True, on_request=True), hourly("report", needs="load")
    )
    site.cronlock("run", **other)
    request = ask(site, "start", "load", **other)
    assert site.cronlock("stop", "load", "--request", request["id"], **one).status == 0
    assert site.cronlock("mark-done", "load", "--at", at(0), "--reason", "by hand", **one).status == 0
    cron.move_to(1)
    site.cronlock("run", **other)
    assert (cron.ran("load"), cron.ran("report")) == ([0], [0])


def test_each_finds_the_death_of_a_request_that_the_other_ran(site, moved_clock, old_on_clock, first):
    cron = Cron(site, moved_clock)
    one, other = in_turn(first, old_on_clock)
    site.write({"name": "job", "command": HOLD, "on_request": True, "rerun_if_died": 1}, lease="30s")
    ask(site, "start", "job", **one)
    runner = site.start("run", **one)
    wait_until(lambda: site.runs() and history(site, **one), "the run to be in history")
    runner.kill()
    runner.wait()
    site.let_go()
    for number, server in [(2, other), (3, one)]:
        cron.move_to(number)
        site.cronlock("run", **server)
    assert [run.server for run in site.runs()] == [one["server"], other["server"]]


@pytest.mark.usually_on("file", "redis", "memcached", "postgresql")
def test_a_race_to_write_the_pages_of_history_loses_no_run_and_counts_none_twice(fleet, old):
    """Each server runs its own release's code, and each run's end comes from both."""
    fleet.write(job())
    program = [sys.executable, "-c", WRITE_HISTORY, fleet.settings["backend"], fleet.settings["namespace"]]
    writers = [fleet.start(number, prefix=program, **server) for number, server in enumerate([old, NEW])]
    assert [writer.finish() for writer in writers] == [(0, "", "")] * 2

    assert fleet.stored("runs", "job", "10"), "there are no pages"
    for server in (old, NEW):
        runs = ask(fleet, "history", "--limit", "1000", **server)
        assert sorted(run["run_id"] for run in runs) == [f"{number:032}" for number in range(120)]
        assert ask(fleet, "metrics", **server)[0]["successes_total"] == 120


def test_the_old_one_reads_a_record_that_has_been_through_an_edit(site, moved_clock, old_on_clock):
    cron = Cron(site, moved_clock)
    every_slot = {"catch_up": {"within": "7d", "slots": "all"}}
    site.write(job(every="hour", **every_slot))
    cron.tick(0)
    cron.tick(60)
    site.write(job(every="30 minutes", **every_slot))
    cron.tick(70)
    for number, server in [
        (71, old_on_clock),
        (125, old_on_clock),
        (126, NEW),
        (150, NEW),
        (151, old_on_clock),
    ]:
        cron.move_to(number)
        assert site.cronlock("run", **server).status == 0
    assert cron.ran() == [0, 60, 90, 120, 150]
