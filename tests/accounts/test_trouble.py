"""A slot that died, failed or was missed is told, and shows as that for as long as it counts."""

import pytest

from tests.accounts.support import ALL, HOURLY, at, told
from tests.servers import wait_until
from tests.site import LOG, job

FAILS_WHILE_BROKEN = f"{LOG}; test ! -e broken"


@pytest.mark.xfail(strict=True, reason="no alert, metric or line of history")
def test_a_job_that_kills_its_runner_at_once_has_died(site, cron, chat):
    site.write(job(command="kill -9 $PPID", **HOURLY, **ALL), lease="3s")
    cron.tick(59)
    assert cron.tick(60).status == -9
    cron.tick_for_alerts(61, "b")
    assert told(chat) == [("died", "job")]
    assert (cron.history(), cron.metrics()["failures_total"], cron.verdict(60)) == ({60: "died"}, 1, "ran")
    cron.assert_failing(True)


@pytest.mark.xfail(strict=True, reason="the skips push the evidence out of history")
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


@pytest.mark.xfail(strict=True, reason="the later success sends recovered")
def test_a_job_whose_every_slot_counts_is_failing_until_the_failed_slot_is_made_good(site, cron, chat):
    fail_at_one_and_succeed_at_two(site, cron, **ALL)
    assert (cron.history(), chat.events) == ({60: "failed", 120: "succeeded"}, ["failed"])
    cron.assert_failing(True)
    assert site.cronlock("backfill", "job", "--from", at(60)).status == 0
    cron.tick_for_alerts(124)
    assert (cron.ran(), chat.events) == ([60, 120, 60], ["failed", "recovered"])
    cron.assert_failing(False)


@pytest.mark.xfail(strict=True, reason="it still counts as a success")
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
