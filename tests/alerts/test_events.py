"""Which alerts the fleet sends, with real runners."""

import signal

from tests.servers import wait_until
from tests.site import HOLD, job, minute

FAILS_UNTIL_FIXED = "test -e fixed || { echo no space left; exit 3; }"


def test_a_killed_server_is_reported_once_by_the_others(fleet, chat):
    fleet.write(job(command=HOLD, cron="0 12 * * *", on_one_server=True), lease="3s")
    runner = fleet.start_tick(0)
    wait_until(lambda: fleet.stored("runs", "job"), "the run to be in history")
    runner.send_signal(signal.SIGKILL)
    [run] = fleet.cronlock("history", "--json").json
    wait_until(lambda: not fleet.stored("alive", run["run_id"]), "its heartbeat to end")
    for other in [fleet.start_tick(1, server=server) for server in "bc"]:
        assert other.finish() == (0, "", "")
    assert [(each["event"], each["server"], each["slot"]) for each in chat.messages] == [
        ("died", "a", minute(0))
    ]


def test_many_failures_on_many_servers_are_one_incident(site, chat):
    site.write(job(command=FAILS_UNTIL_FIXED))
    for number in range(3):
        if number == 2:
            (site.folder / "fixed").touch()
        for runner in [site.start_tick(number, server=server) for server in "abc"]:
            assert runner.finish().status == (number < 2)
    assert chat.events == ["failed", "recovered"]
    failed = chat.messages[0]
    assert list(failed) == "event namespace job slot server reason exit_code output text description".split()  # noqa: SIM905
    assert (failed["exit_code"], failed["output"]) == (3, "no space left\n")
    assert failed["text"].endswith(f"no space left. Next: cronlock why job --at {minute(0)}")


def test_a_job_that_fails_on_one_server_recovers_only_once_that_server_is_gone(site, chat):
    site.write(job(command='test "$CRONLOCK_SERVER" = b'))
    for number, server in [(0, "a"), (1, "b"), (1, "a"), (2, "b"), (3, "b")]:
        site.tick(number, server=server)
    assert chat.events == ["failed"]
    site.tick(4, server="b")
    assert chat.events == ["failed", "recovered"]


def test_a_reminder_follows_and_each_receiver_gets_only_its_own(site, chat):
    alerts = [{"webhook": chat.url, "repeat": "10m"}, {"command": "cat >> paged", "tags": ["billing"]}]
    daily = {"command": "echo secret; false", "cron": "0 12 * * *", "store_output": False}
    site.write(job("bill", tags=["billing"], **daily), job("other", **daily), alerts=alerts)
    for number in (0, 9, 10):
        site.tick(number)
    assert ["Reminder" in message["text"] for message in chat.messages] == [False, False, True, True]
    assert "secret" not in str(chat.messages)
    assert site.read("paged").count("\n") == site.read("paged").count('"job": "bill"') == 1


def test_only_slots_that_nothing_held_back_are_missed(site, chat):
    site.variables["CRONLOCK_ENV"] = "production"
    at_five = {"cron": "5 * * * *"}
    site.write(
        job("never run", hosts=["gone"], **at_five),
        job("paused", **at_five),
        job("refused", when="false", **at_five),
        job("staging", environments=["staging"], cron="3 * * * *"),
        job("at night", between="1:00-2:00", **at_five),
        job("holiday", skip_dates=["2026-03-02"], **at_five),
        job("off", enabled=False, **at_five),
    )
    site.cronlock("pause", "paused")
    for number in (2, 5, 6):
        site.tick(number)
    assert chat.events == []
    site.tick(7)
    [missed] = chat.messages
    assert (missed["event"], missed["job"], missed["slot"]) == ("missed", "never run", minute(5))
    assert "'hosts'" in missed["text"]


def test_a_pause_excuses_dependants_and_slots_that_no_tick_saw_but_a_paused_server_does_not(
    site, chat, moved_clock
):
    def at(number, *arguments):
        moved_clock.set(minute(number))
        site.cronlock(*arguments, env=moved_clock.env)

    at_five = {"cron": "5 * * * *", "catch_up": "1m", "on_one_server": True}
    site.write(
        job("first", **at_five), job("second", needs="first", **at_five), job("late", cron="20 * * * *")
    )
    at(3, "run")
    at(4, "pause", "first")
    at(9, "resume", "first")
    at(19, "pause", "--server", "a")
    at(20, "run")
    at(23, "run")
    assert [(each["job"], each["reason"]) for each in chat.messages] == [
        ("late", "a is paused, and no other server began it")
    ]


def test_a_slot_that_is_owed_is_missed_only_after_its_window(site, chat):
    site.write(job(cron="5 * * * *", catch_up="10m", on_one_server=True, hosts="gone"))
    site.tick(4)
    site.tick(15)
    assert chat.events == []
    site.tick(16)
    assert chat.events == ["missed"]


def test_a_gap_is_one_incident_and_a_job_that_was_not_in_the_schedule_has_none(site, chat):
    site.write(job(), job("removed"))
    site.tick(0)
    site.write(job())
    site.tick(1)
    site.tick(10)
    site.write(job(), job("removed"))
    for number in (11, 12):
        site.tick(number)
    assert [(each["event"], each["job"]) for each in chat.messages] == [
        ("missed", "job"),
        ("recovered", "job"),
    ]


def test_a_long_job_holds_back_no_alert_and_the_job_behind_it_is_not_missed(site, chat):
    at_five = {"cron": "5 * * * *"}
    site.write(
        job("broken", "false", run_in_background=True, **at_five),
        job("long", HOLD, warn_after="1s", **at_five),
        job("behind", **at_five),
    )
    site.tick(4)
    runner = site.start_tick(5)
    chat.wait_for(2)
    site.tick(8, server="b")
    assert sorted(chat.events) == ["failed", "slow"]
    site.let_go()
    runner.finish()
    assert (chat.events[2:], chat.messages[-1]["job"]) == (["recovered"], "long")


def test_work_tells_of_a_failure_and_of_the_recovery(site, chat):
    site.write(job(command=FAILS_UNTIL_FIXED, every="second"))
    worker = site.start("work")
    chat.wait_for(1)
    (site.folder / "fixed").touch()
    chat.wait_for(2)
    worker.terminate()
    assert (worker.finish().status, chat.events) == (0, ["failed", "recovered"])


def test_a_schedule_error_is_a_failure(site, chat):
    site.write(job(cron="61 * * * *"))
    assert [site.tick(number).status for number in (0, 1)] == [2, 2]
    site.write(job())
    site.tick(5)
    assert chat.events == ["failed", "recovered"]
    assert "job cannot start on a" in chat.messages[0]["text"]


def test_the_team_of_a_new_job_hears_of_its_error_and_of_the_repair_before_it_is_due(site, chat):
    alerts = [{"webhook": chat.url, "tags": ["billing"], "repeat": "1m"}]
    site.write(job(every="mnth", tags=["billing"]), job("other", every="dya"), alerts=alerts)
    site.tick(0)
    site.write(job(every="month", tags=["billing"]), alerts=alerts)
    site.tick(5)
    assert [(each["event"], each["job"]) for each in chat.messages] == [
        ("failed", "job"),
        ("recovered", "job"),
    ]


def test_another_server_sends_the_alert_of_a_forced_run_that_could_not(site, chat):
    site.write(job(command="false", every="month"), job("often"))
    site.tick(0, server="b")
    chat.status = 500
    site.tick(1, "--force", "job")
    chat.status = 200
    for number in (1, 2):
        site.tick(number, server="b")
    assert [(each["event"], each["server"]) for each in chat.messages] == [("failed", "a")]


def test_recovered_goes_to_the_receiver_that_was_told_although_one_above_it_was_removed(site, chat):
    gone, told, pager = (
        {"command": "true", "on": "died"},
        {"command": "cat >> told"},
        {"command": "cat >> paged", "on": "slow"},
    )
    site.write(job(command="false"), alerts=[gone, told, pager])
    site.tick(0)
    site.write(job(), alerts=[told, pager])
    site.tick(1)
    assert (site.read("told").count("\n"), site.read("paged")) == (2, "")
    assert '"recovered"' in site.read("told")


def test_an_outage_makes_few_messages(site, chat, redis, proxy_to):
    proxy = proxy_to(redis)
    jobs = [job(f"job {number}", cron="5 * * * *", on_one_server=True) for number in range(500)]
    site.write(*jobs, backend=proxy.url, backend_timeout="1s")
    site.tick(4)
    proxy.stall()
    assert [site.tick(number).status for number in (5, 6)] == [3, 0]
    assert [(each["event"], each["server"]) for each in chat.messages] == [("backend_error", "a")]
    proxy.resume()
    site.tick(7)
    assert sorted(chat.events[1:]) == ["missed", "recovered"]
    [missed] = [each for each in chat.messages if each["event"] == "missed"]
    assert len(missed["jobs"]) == 500 and "500 jobs did not run" in missed["text"]


def test_a_run_is_not_dead_just_because_the_backend_was_away(site, chat, redis, proxy_to):
    proxy = proxy_to(redis)
    site.using(redis).write(
        job(command=HOLD, cron="0 * * * *"), backend=proxy.url, backend_timeout="1s", lease="6s"
    )
    runner = site.start_tick(0)
    wait_until(
        lambda: '"alert_at"' in (site.stored("slots", "job") or "") and site.stored("runs", "job"),
        "the first check",
    )
    [run] = site.cronlock("history", "--json").json
    proxy.stall()
    site.tick(1, server="b")
    wait_until(lambda: not site.stored("alive", run["run_id"]), "its heartbeat to end")
    runner.send_signal(signal.SIGSTOP)
    proxy.resume()
    site.tick(2, server="b")
    assert chat.events == ["backend_error", "recovered"]


def test_an_idle_tick_asks_the_store_only_when_there_is_something_to_find_out(
    site, chat, redis, proxy_to, moved_clock
):
    def asks_the_store(number):
        moved_clock.set(minute(number))
        before = proxy.connections
        said = site.cronlock("run", env=moved_clock.env | {"PYTHONPROFILEIMPORTTIME": 1}).err
        return proxy.connections > before, "click" in said

    proxy = proxy_to(redis)
    site.write(job(cron="5 12 * * *"), backend=proxy.url)
    # No server ticks in minute 5.
    assert [asks_the_store(number) for number in (0, 4, 6, 7, 8)] == [
        (True, True),
        (False, False),
        (True, True),
        (True, True),
        (False, False),
    ]
    assert chat.events == ["missed"]


def test_a_schedule_without_alerts_loads_and_stores_nothing_for_them(site):
    site.write(job(command="false"))
    said = site.tick(env={"PYTHONPROFILEIMPORTTIME": 1}).err
    assert "cronlock.alerts.sender" not in said and "cronlock.tick.runner" in said
    assert not site.stored("alerts", "job") and not (site.state() / "alerts").exists()
