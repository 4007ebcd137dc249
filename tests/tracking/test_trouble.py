"""A slot that died, failed or was missed is told, and shows as that for as long as it counts."""

import pytest

from tests.servers import wait_until
from tests.site import HOLD, LOG, job
from tests.tracking.support import ALL, HOURLY, at, told

FAILS_WHILE_BROKEN = f"{LOG}; test ! -e broken"


def test_a_job_that_kills_its_runner_at_once_has_died(site, cron, chat):
    site.write(job(command="kill -9 $PPID", **HOURLY, **ALL), lease="3s")
    cron.tick(59)
    assert cron.tick(60).status == -9
    cron.tick_for_alerts(61, "b")
    assert told(chat) == [("died", "job")]
    assert (cron.history(), cron.metrics()["failures_total"], cron.verdict(60)) == ({60: "died"}, 1, "ran")
    cron.assert_failing(True)


def test_a_frequent_job_whose_only_host_is_down_is_missed_however_many_others_skip_it(site, redis_cron, chat):
    cron = redis_cron
    site.write(job(every="5 seconds", hosts=["down"], on_one_server=True))
    for minute in range(6):
        runners = [cron.start_tick(minute, server) for server in "abcdefg"]
        # Each stays for its minute's last slot.
        wait_until(lambda runners=runners: all(runner.out for runner in runners), "the ticks to begin")
        cron.move_to(minute + 55 / 60)
        assert {runner.finish().status for runner in runners} == {0}
        if chat.messages:
            break
    assert told(chat) == [("missed", "job")]
    assert cron.metrics()["missed_slots"] > 0


def fail_at_one_and_succeed_at_two(site, cron, **keys):
    site.write(job(command=FAILS_WHILE_BROKEN, **HOURLY, **keys))
    (site.folder / "broken").touch()
    cron.tick(60)
    (site.folder / "broken").unlink()
    cron.tick_for_alerts(120)


def test_a_job_whose_every_slot_counts_is_failing_until_the_failed_slot_is_made_good(site, cron, chat):
    fail_at_one_and_succeed_at_two(site, cron, **ALL)
    assert (cron.history(), chat.events) == ({60: "failed", 120: "succeeded"}, ["failed"])
    cron.assert_failing(True)
    assert site.cronlock("backfill", "job", "--from", at(60)).status == 0
    cron.tick_for_alerts(124)
    assert (cron.ran(), chat.events) == ([60, 120, 60], ["failed", "recovered"])
    cron.assert_failing(False)


def test_a_success_that_is_run_again_and_fails_has_failed(site, cron, chat):
    site.write(
        job(command=FAILS_WHILE_BROKEN, **HOURLY, on_one_server=True),
        job("report", **HOURLY, at=":30", needs="job"),
    )
    cron.tick(60)
    (site.folder / "broken").touch()
    cron.move_to(70)
    assert site.cronlock("backfill", "job", "--from", at(60), "--again").status == 1
    cron.tick_for_alerts(90)
    assert (cron.ran("report"), cron.verdict(90, "report")) == ([], "skipped_needs")
    assert (cron.history(), told(chat)) == ({60: "failed"}, [("failed", "job")])
    cron.assert_failing(True)
    (site.folder / "broken").unlink()
    assert site.cronlock("backfill", "job", "--from", at(60)).status == 0
    cron.tick(94)
    assert (cron.ran(), cron.ran("report")) == ([60, 60, 60], [90])


def test_the_incident_of_a_failed_slot_ends_with_a_message_once_the_slot_is_given_up(site, cron, chat):
    fail_at_one_and_succeed_at_two(site, cron, catch_up={"within": "90m", "slots": "all"})
    cron.tick(149)
    assert chat.events == ["failed"]
    cron.tick_for_alerts(153)
    assert [(message["job"], message["slot"]) for message in chat.messages] == [("job", at(60))] * 2
    assert (cron.ran(), cron.history()[60]) == ([60, 120], "failed")
    cron.assert_failing(False)


def test_a_job_on_every_server_is_failing_while_it_fails_on_one_that_still_ticks(site, cron, chat):
    site.write(job(command='test "$CRONLOCK_SERVER" = b'))
    for minute in (0, 1):
        for server in "ab":
            cron.tick(minute, server)
    assert chat.events == ["failed"]
    cron.assert_failing(True)
    for minute in range(2, 8):
        cron.tick(minute, "b")
    assert chat.events == ["failed", "recovered"]
    cron.assert_failing(False)


def test_a_slot_whose_only_server_is_paused_is_missed_and_its_reason_names_the_pause(site, cron, chat):
    site.write(job(**HOURLY, catch_up="5m", on_one_server=True))
    cron.tick(59)
    site.cronlock("pause", "--server", "a")
    cron.tick(60)
    cron.tick_for_alerts(67)
    assert told(chat) == [("missed", "job")]
    cron.assert_accounts(missed=[60])
    [missed] = cron.view("history", "--failed")
    assert "pause" in missed["reason"] and "pause" in chat.messages[0]["reason"]


def kill_once_it_is_in_history(cron, runner):
    wait_until(cron.history, "the run to be in history")
    runner.kill()
    runner.wait()


@pytest.mark.parametrize("keys", [{"on_one_server": True}, ALL], ids=["plain", "every slot counts"])
def test_the_death_of_a_run_is_told_although_its_job_has_left_the_file(site, cron, chat, keys):
    site.write(job(command=HOLD, **HOURLY, **keys), job("stays", **HOURLY), lease="30s")
    runner = cron.start_tick(0)
    # Before the edit, because `history` refuses a name that is neither in the file nor in the backend.
    wait_until(cron.history, "the run to be in history")
    site.wait_for_runs(1)
    site.write(job("stays", **HOURLY), lease="30s")
    cron.tick(0, "b")
    runner.kill()
    runner.wait()
    cron.tick_for_alerts(1, "b")
    assert told(chat)[:1] == [("died", "job")]
    assert chat.events.count("died") == 1


def test_the_incident_of_a_job_that_leaves_the_file_ends_with_a_message(site, cron, chat):
    site.write(job(command="false", **HOURLY, on_one_server=True), job("stays", every="month"))
    cron.tick(0, "first")
    site.write(job("stays", every="month"))
    # Long enough to tell a removal from a deploy in which servers hold two files.
    cron.tick(1, "second")
    cron.tick_for_alerts(12, "second")
    assert [message["job"] for message in chat.messages] == ["job", "job"]
    assert chat.events[0] == "failed" != chat.events[1]
    cron.tick_for_alerts(7 * 60, "second")
    assert len(chat.messages) == 2


def test_a_forced_runs_death_is_told_at_the_first_tick_after_the_lease(site, cron, chat):
    site.write(job(command=HOLD, every="month"), job("due", cron="5 * * * *"), lease="30s")
    cron.tick(0, "b")
    kill_once_it_is_in_history(cron, cron.start_tick(4, "laptop", "--force", "job"))
    cron.tick(5, "b")
    assert told(chat) == [("died", "job")]
