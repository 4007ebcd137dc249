"""`died` holds only until the run's own result comes, and no other end of a slot is changed by a guess."""

import json
import signal
import sys

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, CRONLOCK, HOLD, LOG, job
from tests.tracking.support import ALL, HOURLY, at, leave_claim_of_noon, told

REPORT = {"name": "report", "command": LOG, "needs": "job"}


def wait_for_silence(site):
    """Until the heartbeat of the run that has begun has ended."""
    [run] = json.loads(site.stored("slots", "job"))["details"]["runs"]
    wait_until(lambda: not site.stored("alive", run["run_id"]), "the heartbeat to end")


def test_a_runner_that_loses_the_backend_as_its_job_ends_keeps_trying(cron, chat, redis, proxy_to):
    site, proxy = cron.site.using(redis), proxy_to(redis)
    site.write(job(command=HOLD, **HOURLY, rerun_if_died=True), REPORT, lease="20s", backend_timeout="1s")
    runner = site.start("run", "--json", "--backend", redis.url_through(proxy))
    site.wait_for_runs(1)
    proxy.stall()
    site.let_go()
    wait_until(lambda: "its result is kept" in runner.err, "the runner to give the backend up")
    proxy.resume()
    runner.finish()

    assert cron.history() == {0: "succeeded"}
    cron.tick(1, "b")
    assert (cron.ran(), cron.ran("report")) == ([0], [0])
    assert not [event for event, name in told(chat) if name]


def test_the_success_of_a_run_that_was_taken_for_dead_ends_the_incident_and_frees_its_dependant(
    cron, chat, redis
):
    site = cron.site.using(redis)
    site.write(job(command=HOLD, **HOURLY, **BOTH_LOCKS), REPORT, lease="3s")
    runner = cron.start_tick(0)
    site.wait_for_runs(1)
    runner.send_signal(signal.SIGSTOP)
    site.let_go()
    wait_for_silence(site)
    cron.tick(1, "b")
    assert (told(chat), cron.ran("report")) == ([("died", "job")], [])

    runner.send_signal(signal.SIGCONT)
    runner.finish()
    cron.tick(2, "b")
    assert told(chat) == [("died", "job"), ("recovered", "job")]
    assert (cron.ran(), cron.ran("report")) == ([0], [0])
    cron.assert_failing(False)


def test_a_start_that_was_taken_for_dead_ends_with_its_own_result(cron, chat, redis):
    site = cron.site.using(redis)
    site.write({"name": "job", "command": HOLD, "on_request": True}, lease="3s")
    cron.view("start", "job", "--key", "k")
    runner = cron.start_tick(0)
    site.wait_for_runs(1)
    wait_until(lambda: '"runs"' in (site.stored("slots", "job") or ""), "the run to be recorded")
    runner.send_signal(signal.SIGSTOP)
    site.let_go()
    wait_for_silence(site)
    cron.tick(1, "b")
    assert site.cronlock("start", "job", "--key", "k", "--json").json["state"] == "died"

    runner.send_signal(signal.SIGCONT)
    runner.finish()
    assert site.cronlock("start", "job", "--key", "k", "--json").json["state"] == "succeeded"


def test_a_start_that_fails_just_before_its_runner_is_killed_is_told(cron, chat, redis):
    """The hook comes right after the request has ended."""
    site = cron.site.using(redis)
    site.write({"name": "job", "command": "exit 1", "on_request": True, "after": "kill -9 $PPID"})
    cron.view("start", "job")
    assert cron.start_tick(0).finish().status == -signal.SIGKILL
    cron.tick(1, "b")
    assert list(cron.history().values()) == ["failed"]
    assert told(chat) == [("failed", "job")]


def test_a_slot_that_was_told_as_missed_stays_so_when_a_slow_server_finds_a_pause(cron, chat):
    site = cron.site
    site.write(job("slow", HOLD, **HOURLY), job(**HOURLY, catch_up="1m", on_request=True, on_one_server=True))
    cron.tick(-1)
    slow = cron.start_tick(0)
    site.wait_for_runs(1)
    cron.move_to(5)
    site.write(job(**HOURLY, catch_up="1m", on_request=True, on_one_server=True))
    cron.tick(5, "b")
    assert cron.verdict(0) == "missed"

    site.cronlock("pause", "job", server="laptop")
    site.let_go()
    assert slow.finish().outcomes[-1] == "skipped_paused"
    assert cron.verdict(0) == "missed"
    site.cronlock("resume", "job", server="laptop")
    cron.view("retry", "job", "--at", at(0))
    cron.tick(6, "b")
    assert cron.ran() == [0]


def test_a_hook_that_pauses_its_job_stops_a_backlog_on_every_server(cron):
    site = cron.site
    hook = f"touch in-hook; until [ -e go ]; do sleep 0.05; done; {sys.executable} {CRONLOCK} pause job"
    site.write(job(command=f"{LOG}; exit 1", **HOURLY, **ALL, on_failure=hook))
    cron.tick(-1)
    runner = cron.start_tick(190)
    wait_until((site.folder / "in-hook").exists, "the hook")
    cron.tick(190, "b")
    site.let_go()
    runner.finish()
    cron.tick(191, "b")
    assert cron.ran() == [0]
    assert cron.owed() == [60, 120, 180]


@pytest.mark.real_start
@pytest.mark.parametrize("edit", [{}, {"description": "Deployed meanwhile"}])
def test_a_slot_that_is_given_back_after_its_runner_was_taken_for_dead_runs_at_the_next_tick(
    cron, redis, proxy_to, edit
):
    site, proxy = cron.site.using(redis), proxy_to(redis)
    site.write(job(**HOURLY, **ALL), lease="3s", backend=proxy.url)
    cron.tick(-1)
    with proxy.holding_replies(b'"begun"'):
        runner = cron.start_tick(0)
        wait_until(lambda: '"begun"' in (site.stored("claim", "job", "20260302T120000Z") or ""), "the claim")
        runner.ask_to_end()
        runner.send_signal(signal.SIGSTOP)
    wait_for_silence(site)
    site.write(job(**HOURLY, **ALL, **edit), lease="3s", backend=proxy.url)
    cron.tick(1)
    assert cron.verdict(0) == "ran"
    cron.tick(2)  # It is idle, and so are the next ones for all that it knows.

    runner.send_signal(signal.SIGCONT)
    runner.finish()
    assert cron.ran() == []
    cron.tick(3)
    assert cron.ran() == [0]


def test_a_claim_that_is_too_new_for_a_heartbeat_is_not_taken_for_dead(cron, chat, redis):
    """The end of a gap closes its slots at once, and this server's clock is a minute ahead."""
    site = cron.site.using(redis)
    for minute, names in [(-3, ["job"]), (-2, [])]:
        site.write(
            *(job(name, **HOURLY, on_one_server=True) for name in names), job("other", cron="0 0 1 1 *")
        )
        cron.tick(minute)
    site.write(job(**HOURLY, on_one_server=True), job("other", cron="0 0 1 1 *"))
    leave_claim_of_noon(site)
    cron.tick(1)
    assert told(chat) == []
    cron.tick(3)
    assert told(chat) == [("died", "job")]


def test_a_run_that_dies_under_a_file_in_which_its_job_is_plain_is_told(cron, chat, redis):
    """Server b has claimed the slot, and was killed before it wrote anything else."""
    site = cron.site.using(redis)
    site.write(job(**HOURLY, on_one_server=True, catch_up="1h"))
    cron.tick(-1)
    leave_claim_of_noon(site)
    cron.tick_for_alerts(0)
    assert (cron.ran(), told(chat)) == ([], [("died", "job")])


def test_a_rerun_that_did_not_begin_is_made_by_the_next_tick(cron, redis, proxy_to):
    site, proxy = cron.site.using(redis), proxy_to(redis)
    site.write(job(command=HOLD, **HOURLY, **ALL, rerun_if_died=True), lease="3s")
    first = cron.start_tick(0)
    site.wait_for_runs(1)
    first.kill()
    wait_for_silence(site)
    site.let_go()
    with proxy.holding_replies(b'"begun":true'):
        second = cron.start_tick(1, "b", "--backend", proxy.url)
        wait_until(lambda: proxy.held_replies, "the rerun to win the slot")
        second.ask_to_end()
    second.finish()
    assert cron.ran() == [0]
    cron.tick(2, "c")
    assert cron.ran() == [0, 0]


def test_a_run_that_dies_at_once_is_told_although_when_refused_on_another_server(cron, chat, redis):
    site, only_on_b = cron.site.using(redis), 'test "$CRONLOCK_SERVER" = b'
    site.write(job(command="kill -9 $PPID", **HOURLY, on_one_server=True, when=only_on_b), lease="3s")
    cron.tick(-1)
    cron.tick(0)
    cron.start_tick(0, "b").finish()
    wait_for_silence(site)
    cron.tick(60)
    assert told(chat) == [("died", "job")]


def test_a_slot_that_another_file_has_just_claimed_blocks_no_dependant(cron, redis):
    site = cron.site.using(redis)
    site.write(job(**HOURLY, on_one_server=True), REPORT)
    cron.tick(-1)
    leave_claim_of_noon(site)
    cron.tick(0)
    cron.tick(1)
    assert cron.verdict(0, "report") == "waiting"


def test_a_run_that_dies_at_once_is_told_although_a_slower_server_finds_a_pause(cron, chat, redis):
    site = cron.site.using(redis)
    site.write(job(**HOURLY, on_one_server=True))
    cron.tick(-1)
    leave_claim_of_noon(site)
    site.cronlock("pause")
    cron.tick_for_alerts(0)
    assert told(chat) == [("died", "job")]


def test_a_run_that_dies_at_once_is_not_called_missed_after_another_timing_has_come_and_gone(
    cron, chat, redis
):
    site = cron.site.using(redis)
    site.write(job(**HOURLY, on_one_server=True))
    cron.tick(-1)
    leave_claim_of_noon(site)
    site.write(job(cron="30 * * * *", on_one_server=True))
    cron.tick(1)
    site.write(job(**HOURLY, on_one_server=True))
    cron.tick(5)
    assert told(chat) == [("died", "job")]
