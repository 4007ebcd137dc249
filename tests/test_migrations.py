"""What earlier releases stored opens whole. In each test the real release runs, stops, and this code goes on.

The server "old" is the one with the earlier release's state folder. A time is minutes after a Monday's noon.
"""

import json
import subprocess
import sys

import pytest

from cronlock.records.history import RUNS, read_heads
from tests.fleet.support import START, connect, slot, tick
from tests.releases import COMMITS
from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, job, minute
from tests.tracking.support import ALL, DAY, HOURLY, Cron, at, minutes_of, told

# Earlier releases cannot be forked, and these tests start them two hundred times.
pytestmark = pytest.mark.slow

ONCE_MENDED = f"{LOG}; test -e mended"
# Records what would take too many real ticks. It prints the value to store.
FILL = """
import sys
try:
    from cronlock.records.journal import Journal, Run
except ImportError:
    from cronlock.fleet.journal import Journal, Run
runs = [Run("job", at, "succeeded", started_at=at) for at in map(int, sys.argv[1:])]
print(Journal(None).with_runs(runs), end="")
"""


def stored_by(*versions):
    return pytest.mark.parametrize("release", versions, indirect=True)


# Version 0.2 brought slot records, stored output, alerts and undelivered results.
since_0_2 = stored_by("0.2.0", "0.3.0")


@pytest.fixture(params=COMMITS)
def release(request, releases):
    return releases[request.param]


@pytest.fixture
def cron(site, moved_clock):
    return Cron(site, moved_clock)


class OldCron:
    """Runs the earlier release on the same moved clock as `cron`."""

    def __init__(self, cron, release, clock):
        self._cron, self._release, self._clock = cron, release, clock

    def cronlock(self, *arguments, server="old"):
        return self._cron.site.cronlock(*arguments, **self._release.server(server, self._clock))

    def view(self, *arguments):
        result = self.cronlock(*arguments, "--json")
        assert result.status == 0, result.err
        return result.json

    def tick(self, *minutes, server="old"):
        for number in minutes:
            self._cron.move_to(number)
            result = self.cronlock("run", server=server)
            assert result.status in (0, 1), result.err

    def start_tick(self, number):
        self._cron.move_to(number)
        return self._cron.site.start("run", **self._release.server(clock=self._clock))

    def kill_during_run(self, number, name="job"):
        """That minute's tick is killed once the job's command has begun, and history says so."""

        def is_running():
            runs = self.view("history", name)
            return any(run["slot"] == at(number) and run["pid"] for run in runs)

        runner = self.start_tick(number)
        wait_until(lambda: number in self._cron.ran(name) and is_running(), "the run to be in history")
        runner.kill()
        runner.wait()


@pytest.fixture
def old(cron, release, moved_clock):
    return OldCron(cron, release, moved_clock)


def hourly(*arguments, **keys):
    return job(*arguments, **HOURLY, **keys)


def by_run_id(runs):
    return {run["run_id"]: run for run in runs}


def history_of_the_first_slot(site, *arguments):
    """After ticks with --at, a view may count slots of the real clock as missed. Those are left out."""
    runs = site.cronlock("history", "--json", *arguments).json
    return [run for run in runs if run["slot"] == minute(0)]


def owed_in(status):
    return sorted((each["job"], minutes_of(each["slot"])) for each in status["owed"])


def test_the_old_server_is_its_release(site, release, old, moved_clock):
    assert release.version in old.cronlock("--version").out
    where = [sys.executable, "-c", "import cronlock; print(cronlock.__file__)"]
    assert str(release.folder) in site.cronlock(prefix=where, **release.server(clock=moved_clock)).out
    assert str(release.folder) not in site.cronlock(prefix=where).out


# History and totals


def test_on_every_backend_history_totals_and_pauses_open_and_no_slot_runs_twice(fleet, release):
    if fleet.server.kind == "sqlite" and sys.version_info >= (3, 15) and release.version == "0.1.0":
        pytest.skip("version 0.1 cannot open SQLite on Python 3.15")
    old = release.server()
    jobs = [job("plain"), job("failing", f"{LOG}; echo no luck; exit 3"), job("kept", catch_up="1h")]
    fleet.write(*jobs, job("paused"), defaults=BOTH_LOCKS)
    fleet.cronlock("pause", "paused", **old)
    printed = by_run_id(fleet.tick(0, **old).records)

    opened = by_run_id(history_of_the_first_slot(fleet, "--skips"))
    assert opened.keys() == printed.keys()
    assert all(run.items() <= opened[run_id].items() for run_id, run in printed.items())
    assert [(run["exit_code"], run["output"]) for run in opened.values() if run["job"] == "failing"] == [
        (3, "no luck\n")
    ]

    for number in (0, 1):
        fleet.tick(number, server="new")
    expected = [(each["name"], minute(n), name) for n, name in enumerate(["old", "new"]) for each in jobs]
    assert [run[:3] for run in fleet.runs()] == expected
    totals = {
        each["job"]: (each["successes_total"], each["failures_total"])
        for each in fleet.cronlock("metrics", "--json").json
    }
    assert totals == {"plain": (2, 0), "failing": (0, 2), "kept": (2, 0), "paused": (0, 0)}


@stored_by("0.1.0", "0.2.0")
def test_a_history_without_pages_opens_whole_and_moves_to_pages(site, release):
    def slots():
        return sorted(run["slot"] for run in site.cronlock("history", "--json").json)

    site.write(job())
    command = [sys.executable, "-c", FILL, *(str(START + 60 * number) for number in range(110))]
    filled = subprocess.run(command, cwd=release.folder, capture_output=True, text=True, check=True)
    with connect(site) as backend:
        backend.put(backend.key(RUNS, "job"), filled.stdout, 3600)
    # Those releases kept the latest 100.
    assert slots() == list(map(slot, range(10, 110)))
    assert site.cronlock("why", "job", "--json", "--at", slot(5)).json["verdict"] == "unknown"

    tick(site, 110)
    assert slots() == list(map(slot, range(10, 111)))
    assert len(site.stored(RUNS, "job")) < 2500
    assert site.cronlock("metrics", "--json").json[0]["successes_total"] == 111
    with connect(site) as backend:
        assert next(read_heads(backend, RUNS, ["job"])).forgotten_through == START + 60 * 9


def test_a_history_longer_than_a_page_keeps_every_run_and_its_totals(site, cron, old):
    site.write(job(command=f'{LOG}; [ "$CRONLOCK_SLOT" != {at(3)} ]', **BOTH_LOCKS))
    old.tick(*range(11))
    stored = by_run_id(old.view("history"))
    for number in range(11, 19):
        cron.tick(number, "old")
    opened = by_run_id(cron.view("history"))
    assert (len(stored), len(opened)) == (11, 19)
    assert all(run.items() <= opened[run_id].items() for run_id, run in stored.items())
    assert (cron.metrics()["successes_total"], cron.metrics()["failures_total"]) == (18, 1)
    assert [cron.verdict(number) for number in (2, 3)] == ["ran", "ran"]
    assert cron.history()[3] == "failed"
    assert cron.ran() == list(range(19))


def test_the_history_of_exec_opens(site, cron, old):
    site.write(hourly())
    assert old.cronlock("exec", "--name", "wrapped", "--on-one-server", "--", "true").status == 0
    assert cron.history("wrapped") == {0: "succeeded"}


@since_0_2
def test_stored_output_opens(site, cron, old):
    site.write(hourly(command='echo "for $CRONLOCK_SLOT"', store_output="always"))
    old.tick(0)
    cron.tick(60)
    for number in (0, 60):
        assert site.cronlock("logs", "job", "--at", at(number)).out == f"for {at(number)}\n"


def test_the_old_servers_are_listed_until_the_others_tick_without_them(site, cron, old):
    def listed():
        return [server["name"] for server in cron.view("status")["servers"]]

    site.write(job(on_one_server=True))
    old.tick(0)
    cron.tick(1, "new")
    assert listed() == ["new", "old"]
    cron.tick(10, "new")
    assert (listed(), cron.view("status")["warnings"]) == (["new"], [])


# Pauses


@pytest.mark.parametrize("target", [["job"], []], ids=["job", "fleet"])
def test_a_pause_holds_until_it_is_resumed(site, cron, old, target):
    site.write(hourly(on_one_server=True))
    old.cronlock("pause", *target, "--reason", "audit")
    [stored] = old.view("status")["paused"]
    [opened] = cron.view("status")["paused"]
    assert stored.items() <= opened.items() and opened["reason"] == "audit"
    assert cron.tick(60).outcomes == ["skipped_paused"]
    site.cronlock("resume", *target)
    cron.tick(120)
    assert cron.ran() == [120]


@since_0_2
def test_a_pause_of_one_server_holds_only_that_server(site, cron, old):
    site.write(hourly(on_one_server=True))
    old.cronlock("pause", "--server", "b")
    assert [cron.tick(0, server).outcomes for server in "ba"] == [["skipped_paused"], ["succeeded"]]


# Starting points


@pytest.mark.parametrize("server", ["old", "new"])
def test_catching_up_starts_where_the_old_release_first_saw_the_job(site, cron, old, server):
    site.write(job("before", cron="0 * * * *"), job(cron="5 * * * *"), defaults={"catch_up": "1h"})
    old.tick(1)
    for number in (10, 11):
        cron.tick(number, server)
    assert (cron.ran("before"), cron.ran()) == ([], [5])


def test_what_the_old_release_ran_or_caught_up_is_not_caught_up_again(site, cron, old):
    site.write(
        job("late", cron="5 * * * *"),
        job("on-time", cron="10 * * * *"),
        job("failed", f"{LOG}; false", cron="10 * * * *"),
        defaults={"catch_up": "1h", "on_one_server": True},
    )
    old.tick(1, 10)
    for number, server in [(10, "new"), (11, "new"), (12, "old")]:
        cron.tick(number, server)
    assert [cron.ran(name) for name in ("late", "on-time", "failed")] == [[5], [10], [10]]


def test_a_starting_point_says_nothing_of_another_timing(site, cron, old):
    site.write(job(cron="30 * * * *", catch_up="1h"))
    old.tick(1)
    site.write(job(cron="5 * * * *", catch_up="1h"))
    for number in (10, 65):
        cron.tick(number)
    assert cron.ran() == [65]


@stored_by("0.1.0")
def test_a_starting_point_is_used_once_and_not_again_when_the_rest_is_forgotten(redis_fleet, cron, old):
    site = redis_fleet
    site.write(job(cron="5 * * * *", catch_up="1h"))
    old.tick(1)
    cron.tick(10)
    keys = site.server.call("KEYS", f"cronlock:1:{site.settings['namespace']}:*")
    site.server.call("DEL", *(key for key in keys if ":seen:" not in str(key)))
    assert site.stored("seen", "job")
    cron.tick(11, "container")
    assert cron.ran() == [5]


# Slot records


@since_0_2
@pytest.mark.parametrize("server", ["old", "new"])
def test_owed_waiting_paused_failed_and_dead_slots_go_on_where_they_were(site, chat, cron, old, server):
    dies_once = f'{LOG}; [ "$CRONLOCK_TRIGGER" = rerun ] || [ "$CRONLOCK_SLOT" != {at(60)} ] || sleep 200'
    site.write(
        hourly("owed", when="test -e allowed", **ALL),
        hourly("waiting", needs="owed", **ALL),
        hourly("elsewhere", hosts=["spare"], **ALL),
        hourly("failing", ONCE_MENDED),
        hourly("paused", **ALL),
        hourly("died", dies_once, rerun_if_died=True, hosts=["old", "new"]),
        defaults={"on_one_server": True},
        lease="30s",
    )
    old.tick(0)
    old.cronlock("pause", "paused", "--reason", "audit")
    old.kill_during_run(60, "died")
    # A server that may not run the job again finds the death, and leaves it in the record.
    old.tick(62, server="onlooker")
    assert sorted(told(chat)) == [("died", "died"), ("failed", "failing")]

    owed = [(name, number) for name in ("owed", "waiting", "elsewhere") for number in (0, 60)]
    for status in (old.view("status"), cron.view("status")):
        assert owed_in(status) == sorted([*owed, ("paused", 60), ("died", 60)])
        assert [(pause["job"], pause["reason"]) for pause in status["paused"]] == [("paused", "audit")]
    stored, opened = by_run_id(old.view("history")), by_run_id(cron.view("history"))
    assert {run["outcome"] for run in stored.values()} >= {"succeeded", "failed", "died"}
    for run_id, run in stored.items():
        if run["pid"]:
            assert (run | {"reason": None}).items() <= (opened[run_id] | {"reason": None}).items()

    cron.tick_for_alerts(63, server)
    assert (cron.ran("paused"), told(chat)[2:]) == ([0], [("recovered", "died")])
    site.cronlock("resume", "paused")
    (site.folder / "mended").touch()
    (site.folder / "allowed").touch()
    cron.tick(120, server)
    cron.tick(120, "spare")
    for name in ("owed", "waiting", "elsewhere", "failing", "paused"):
        assert cron.ran(name) == [0, 60, 120]
    assert (cron.ran("died"), told(chat)[3:]) == ([0, 60, 60, 120], [("recovered", "failing")])


@since_0_2
def test_a_dependant_goes_on_from_the_old_successes_and_not_from_the_old_failure(site, cron, old):
    site.write(
        hourly("extract", f'{LOG}; [ "$CRONLOCK_SLOT" != {at(120)} ]', **ALL),
        hourly("load", needs="extract", hosts=["new"], **ALL),
    )
    old.tick(0, 60, 120)
    for number in (121, 122):
        cron.tick(number, "new")
    assert (cron.ran("extract"), cron.ran("load")) == ([0, 60, 120], [0, 60])


@since_0_2
def test_a_backlog_goes_on_after_its_last_slot(site, cron, old):
    site.write(hourly(**ALL))
    old.tick(0, 125)
    cron.tick(245)
    cron.assert_accounts(succeeded=[0, 60, 120, 180, 240])


@since_0_2
def test_a_slot_whose_window_had_closed_stays_missed_under_a_longer_window(site, cron, old):
    site.write(hourly(catch_up={"within": "10m", "slots": "all"}))
    old.tick(0, 75, 76, 120)
    cron.tick(121)
    site.write(hourly(**ALL))
    cron.tick(122)
    assert (cron.ran(), cron.verdict(60)) == ([0, 120], "missed")


@since_0_2
@pytest.mark.parametrize("reruns", [0, 1])
def test_a_run_that_the_upgrade_killed_is_running_and_then_died_once(site, chat, cron, old, reruns):
    site.write(hourly(command=HOLD, rerun_if_died=reruns, catch_up="1h", **BOTH_LOCKS), lease="3m")
    old.kill_during_run(0)
    site.let_go()
    cron.tick(1)
    assert [run["slot"] for run in cron.view("status")["running"]] == [at(0)]
    assert (cron.ran(), told(chat)) == ([0], [])

    cron.tick_for_alerts(5)
    assert cron.ran() == [0] * (1 + reruns)
    assert cron.history() == {0: "succeeded" if reruns else "died"}
    cron.tick(60)
    assert (cron.ran()[1 + reruns :], chat.events) == ([60], ["died", "recovered"])


@stored_by("0.1.0")
def test_a_run_that_the_upgrade_killed_before_there_were_slot_records_is_not_caught_up(site, cron, old):
    site.write(hourly(command=HOLD, catch_up="1h", **BOTH_LOCKS), lease="30s")
    old.kill_during_run(0)
    site.let_go()
    for number in (2, 3, 60):
        cron.tick(number)
    assert (cron.ran(), cron.history()) == ([0, 60], {0: "died", 60: "succeeded"})


@stored_by("0.3.0")
def test_open_requests_run_once_and_ended_ones_stay_ended(site, cron, old):
    site.write(hourly(command=ONCE_MENDED, on_request=True, on_one_server=True))
    ended = old.view("start", "job", "--key", "first")
    old.tick(0)
    (site.folder / "mended").touch()
    cron.move_to(1)
    old.view("retry", "job", "--at", at(0))
    old.view("start", "job", "--at", at(5))
    assert [action["action"] for action in cron.view("history", "--actions")] == ["start", "retry", "start"]
    for number in (2, 3, 5, 6):
        cron.tick(number)
    assert (cron.ran(), cron.view("status")["requests"]) == ([0, 0, 0, 5], [])
    repeated = cron.view("start", "job", "--key", "first")
    assert (repeated["id"], repeated["state"]) == (ended["id"], "failed")


# Undelivered results


def end_during_an_outage(site, release, is_under_way):
    """The old release's tick ends while Redis is away, and leaves its results in the state folder."""
    runner = site.start_tick(0, **release.server())
    wait_until(is_under_way, "the tick to be under way")
    site.server.stop()
    site.let_go()
    runner.finish()
    assert list(site.state("old").glob("undelivered/*/*"))
    site.server.start()
    for heartbeat in site.server.call("KEYS", "*:alive:*"):
        site.server.call("DEL", heartbeat)


@since_0_2
@pytest.mark.parametrize(("status", "outcome"), [(0, "succeeded"), (3, "failed")])
def test_an_undelivered_result_arrives_and_is_no_death(site, own_server, release, status, outcome):
    site.using(own_server("redis")).write(
        hourly(command=f"{HOLD}; exit {status}", rerun_if_died=True, **BOTH_LOCKS),
        hourly("next", needs="job"),
        backend_timeout="1s",
    )
    end_during_an_outage(site, release, site.runs)
    for number in (2, 3):
        site.tick(number, server="old")
    assert [run["outcome"] for run in history_of_the_first_slot(site, "job")] == [outcome]
    assert [run.job for run in site.runs()] == (["job"] if status else ["job", "next"])
    assert (site.lease_holder(), list(site.state("old").glob("undelivered/*"))) == (None, [])


@stored_by("0.2.0")
@pytest.mark.parametrize(
    ("kind", "verdict"), [("refused", "skipped_filter"), ("skipped", "skipped_running"), ("taken", "taken")]
)
def test_an_undelivered_note_arrives_and_its_slot_is_not_missed(
    site, own_server, chat, release, kind, verdict
):
    """An outage cannot be timed to the other two notes, so they get the file that a refusal has left."""
    refuses = "touch asked; until [ -e go ]; do sleep 0.1; done; false"
    site.using(own_server("redis")).write(hourly(when=refuses, catch_up="10m"), backend_timeout="1s")
    end_during_an_outage(site, release, (site.folder / "asked").exists)
    [path] = site.state("old").glob("undelivered/*/*")
    delivery = json.loads(path.read_text())
    [note] = delivery["results"]
    assert note["kind"] == "refused"
    # Without the line for history, only the note says what became of the slot.
    path.write_text(json.dumps(delivery | {"runs": [], "results": [note | {"kind": kind}]}))

    for number in (20, 21):
        site.tick(number, server="old")
    assert site.cronlock("why", "job", "--json", "--at", minute(0)).json["verdict"] == verdict
    assert (site.runs(), "missed" in chat.events) == ([], False)
    assert list(site.state("old").glob("undelivered/*")) == []


# Incidents


@since_0_2
@pytest.mark.parametrize("server", ["old", "new"])
def test_an_open_incident_is_not_told_twice_and_recovers_once(site, chat, cron, old, server):
    site.write(
        hourly("plain", ONCE_MENDED, on_one_server=True),
        hourly("kept", ONCE_MENDED, catch_up="10m"),
        hourly("everywhere", ONCE_MENDED, hosts=[server]),
    )
    names = ["everywhere", "kept", "plain"]
    old.tick(0, 1, server=server)
    assert sorted(told(chat)) == [("failed", name) for name in names]
    cron.tick_for_alerts(2, server)
    cron.tick(60, server)
    assert told(chat)[3:] == []
    (site.folder / "mended").touch()
    cron.tick_for_alerts(120, server)
    assert sorted(told(chat)[3:]) == [("recovered", name) for name in names]


@stored_by("0.3.0")
def test_an_open_incident_of_items_is_not_told_twice_and_recovers_once(site, chat, cron, old):
    site.write(hourly("bill", 'test -e "mended-$CRONLOCK_ITEM"', for_each=["a", "b"], on_one_server=True))
    old.tick(0)
    cron.tick(60)
    for number, item in [(120, "a"), (180, "b")]:
        assert told(chat) == [("failed", "bill")]
        (site.folder / f"mended-{item}").touch()
        cron.tick(number)
    assert told(chat) == [("failed", "bill"), ("recovered", "bill")]


@since_0_2
def test_a_slot_that_was_told_of_as_missed_is_not_told_of_again(site, chat, cron, old):
    site.write(hourly("plain", on_one_server=True), hourly("kept", catch_up="10m"))
    old.tick(0, 75, 76)
    assert sorted(told(chat)) == [("missed", "kept"), ("missed", "plain")]
    cron.tick_for_alerts(77, "old")
    assert told(chat)[2:] == []
    cron.tick_for_alerts(120, "old")
    assert sorted(told(chat)[2:]) == [("recovered", "kept"), ("recovered", "plain")]


@since_0_2
def test_an_alert_that_could_not_be_sent_is_sent_once(site, chat, cron, old):
    site.write(hourly(command="false", on_one_server=True))
    chat.status = 500
    old.tick(0)
    assert chat.requests
    chat.status = 200
    cron.tick_for_alerts(5, "old")
    assert told(chat) == [("failed", "job")]


@since_0_2
def test_an_upgrade_sends_no_alert_about_what_is_over(site, chat, cron, old):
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
    old.cronlock("pause", "paused")
    # A slot fails and blocks another, nobody ticks at one o'clock, and by two o'clock all is well again.
    old.tick(0, 1, 75, 76, 120, 121, 122, 123)
    assert {"failed", "missed", "recovered"} <= set(chat.events)
    chat.messages.clear()

    cron.tick_for_alerts(124, "old")
    for number, server in [(180, "new"), (183, "old"), (240, "old"), (244, "new")]:
        assert cron.tick(number, server).status == 0
    assert (told(chat), cron.ran("load")) == ([], [60, 120, 180, 240])


@stored_by("0.3.0")
def test_neither_an_upgrade_nor_its_rollback_needs_attention(site, chat, cron, old):
    nightly = {"cron": "0 12 * * *"}
    once = {"name": "once", "command": LOG, "once": "2026-03-02 12:00", "on_one_server": True}
    site.write(job("backup", on_success="true", **nightly), job("bill", on_one_server=True, **nightly), once)

    # "b" is upgraded, stays so for long enough to be missed, and is put back. "a" follows it, and stays.
    for day, upgraded in enumerate(["", "b", "ab", "ab", "a", "a"]):
        for server in "ab":
            if server in upgraded:
                assert cron.tick(day * DAY, server).err == ""
            else:
                old.tick(day * DAY, server=server)
        if "a" in upgraded:
            cron.tick(day * DAY + 30, "a")
        cron.move_to(day * DAY + 30)
        assert (told(chat), cron.view("status")["troubles"]) == ([], [])
    assert cron.ran("bill") == [day * DAY for day in range(6)]


@stored_by("0.1.0")
def test_alerts_that_come_with_the_upgrade_tell_nothing_of_the_time_before(site, chat, cron, old):
    jobs = [hourly("plain", **BOTH_LOCKS), hourly(**BOTH_LOCKS, catch_up="10m")]
    site.write(*jobs, alerts=None)
    old.tick(0, 120)
    site.write(*jobs)
    cron.tick_for_alerts(125, "old")
    cron.tick_for_alerts(180, "old")
    assert (told(chat), cron.ran()) == ([], [0, 120, 180])
