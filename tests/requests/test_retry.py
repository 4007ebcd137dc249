"""`retry` and `mark-done` make a slot good, and `--force` repairs no more than it should."""

import shlex

import pytest

from tests.servers import wait_until
from tests.site import HOLD, LOG, job
from tests.tracking.support import ALL, DAY, HOURLY, Cron, at, leave_claim_of_noon, told

DAILY = {"every": "day", "at": "12:00", "on_one_server": True}
ONCE_MENDED = f"test -e mended && {LOG}"


def after(name, *needs, command=LOG, **keys):
    return {"name": name, "command": command, "needs": list(needs), **keys}


def from_laptop(site, command, *more):
    words = shlex.split(command)[1:] if command.startswith("cronlock") else command.split()
    return site.start(words[0], *more, *words[1:], server="laptop")


@pytest.mark.parametrize("mode", ["cron", "work"])
def test_one_command_from_the_alert_repairs_a_chain_and_another_runs_a_week_again(
    fleet, chat, moved_clock, mode
):
    cron, week = Cron(fleet, moved_clock), [-day * DAY for day in range(6, -1, -1)]
    fleet.write(
        job("extract", **DAILY, hosts="a"),
        after("load", "extract", command=ONCE_MENDED, hosts="b", description="See the runbook."),
        after("report", "load", hosts="c"),
        defaults={"on_request": True},
    )
    for server in "abc":
        cron.tick(0, server)
    assert told(chat) == [("failed", "load")] and "See the runbook." in chat.messages[0]["text"]
    (fleet.folder / "mended").touch()
    cron.move_to(300)
    for server in "abc" if mode == "work" else ():
        fleet.start("work", server=server)

    def carry_out(command):
        waiting = from_laptop(fleet, command, "--wait")
        wait_until(lambda: "Request" in waiting.out, "the request")
        for server in "abc" if mode == "cron" else ():
            cron.tick(300, server)
        assert waiting.finish().status == 0, waiting.err

    carry_out(chat.messages[0]["text"].rpartition("Next: ")[2])
    assert [run[:3] for run in fleet.runs()[1:]] == [("load", at(0), "b"), ("report", at(0), "c")]
    chat.wait_for(2)
    carry_out(f"retry extract --from {at(week[0])} --again --yes")
    assert [cron.ran(name) for name in ("extract", "load", "report")] == [[0, *week]] * 3
    order = [run[:2] for run in fleet.runs()[3:]]
    assert all(order.index(("extract", at(day))) < order.index(("load", at(day))) for day in week)
    assert told(chat) == [("failed", "load"), ("recovered", "load")]


def test_what_was_blocked_follows_although_its_window_has_closed_and_needs_no_on_request(site, cron):
    site.write(
        job("load", ONCE_MENDED, every="2 hours", on_one_server=True, on_request=True),
        after("newest", "load", **HOURLY),
        after("each", "load", **HOURLY, catch_up={"within": "1h", "slots": "all"}),
    )
    for minute in (0, 60):
        cron.tick(minute)
    (site.folder / "mended").touch()
    for minute in (120, 180):
        cron.tick(minute)
    listed = cron.view("retry", "load", "--dry-run")
    expected = [("each", at(0)), ("each", at(60)), ("load", at(0)), ("newest", at(60))]
    assert sorted((run["job"], run["slot"]) for run in listed) == expected
    before = len(site.runs())
    assert cron.view("retry", "load")["id"] == cron.view("retry", "load")["id"]
    cron.tick(181)
    assert sorted(run[:2] for run in site.runs()[before:]) == expected
    assert "nothing to run" in site.cronlock("retry", "load").out


def test_a_retry_that_fails_starts_no_dependant_and_ends(site, cron):
    site.write(
        job("load", "false", **DAILY, on_request=True), after("report", "load"), after("mail", "report")
    )
    cron.tick(0)
    waiting = from_laptop(site, "retry load --wait")
    wait_until(lambda: "Request" in waiting.out, "the request")
    cron.tick(1)
    assert (waiting.finish().status, site.runs()) == (1, [])


def test_a_job_that_needs_another_that_is_not_repaired_is_left_out(site, cron):
    keys = {**DAILY, "on_request": True}
    site.write(job("t1", ONCE_MENDED, **keys), job("t2", ONCE_MENDED, **keys), after("summary", "t1", "t2"))
    cron.tick(0)
    (site.folder / "mended").touch()
    assert "it needs t2" in site.cronlock("run", "--force", "--with-dependants", "t1").err
    assert cron.ran("summary") == []
    cron.view("retry", "t2")
    cron.tick(1)
    assert [run.job for run in site.runs()] == ["t1", "t2", "summary"]


def test_a_job_on_every_server_is_run_again_where_it_failed(site, cron, chat):
    site.write(job(command=f'[ "$CRONLOCK_SERVER" = a -o -e mended ] && {LOG}', **HOURLY, on_request=True))
    for server in "ba":
        cron.tick(0, server)
    (site.folder / "mended").touch()
    assert site.cronlock("retry", "job").status == 2
    assert from_laptop(site, chat.messages[0]["text"].rpartition("Next: ")[2]).finish().status == 0
    for server in "ab":
        cron.tick(1, server)
    assert ([run.server for run in site.runs()], chat.events) == (["a", "b"], ["failed", "recovered"])


def test_the_command_in_an_alert_can_be_pasted_for_a_name_with_a_dash(site, cron, chat):
    site.write(job("-dash", ONCE_MENDED, **DAILY, on_request=True))
    cron.tick(0)
    (site.folder / "mended").touch()
    assert from_laptop(site, chat.messages[0]["text"].rpartition("Next: ")[2]).finish().status == 0
    cron.tick(1)
    assert cron.ran("-dash") == [0]


def test_a_slot_that_is_marked_done_ends_the_incident_and_frees_what_still_waits(site, cron, chat):
    site.write(job("load", "false", **HOURLY, **ALL), after("report", "load"))
    cron.tick(0)
    assert cron.view("mark-done", "load", "--at", at(0), "--reason", "by hand") == [
        {"job": "load", "slot": at(0)}
    ]
    cron.tick(1)
    assert (cron.ran("report"), cron.history("load")) == ([0], {0: "marked_done"})
    assert told(chat) == [("failed", "load"), ("recovered", "load")]
    assert site.cronlock("mark-done", "load", "--at", at(30)).status == 2


def test_a_slot_that_is_running_is_not_marked_done(site, redis_cron):
    site.write(job(command=HOLD, **HOURLY, **ALL))
    redis_cron.start_tick(0)
    site.wait_for_runs(1)
    assert "is running" in site.cronlock("mark-done", "job", "--at", at(0)).err


def test_a_death_that_no_tick_has_noticed_is_marked_done_and_not_run_again(site, cron):
    site.write(job(command=HOLD, **HOURLY, **ALL, rerun_if_died=True))
    tick = cron.start_tick(0)
    site.wait_for_runs(1)
    tick.kill()
    site.let_go()
    cron.move_to(2)
    assert cron.view("mark-done", "job", "--at", at(0)) == [{"job": "job", "slot": at(0)}]
    cron.tick(3)
    assert (cron.ran(), cron.verdict(0)) == ([0], "marked_done")


def test_jobs_that_follow_a_forced_one_obey_their_guards_and_get_their_own_slots(site, cron):
    site.variables["CRONLOCK_ENV"] = "production"
    site.write(
        job("root", **DAILY, hosts="elsewhere"),
        after("staging", "root", environments=["staging"]),
        after("held", "root"),
        after("report", "root", every="day", at="14:00"),
    )
    cron.move_to(2 * DAY)
    site.cronlock("pause", "held", "--reason", "DO NOT RUN")
    result = site.cronlock("run", "--force", "--with-dependants", "root", "--at", at(0))
    assert [run[:2] for run in site.runs()] == [("root", at(0)), ("report", at(120))]
    assert all(words in result.err for words in ("passes over 'hosts'", "staging: skipped", "DO NOT RUN"))


@pytest.mark.parametrize("keys", [{"hosts": "a"}, {"is_needed": True}], ids=["on a laptop", "still blocks"])
def test_a_forced_success_that_repairs_nothing_sends_no_recovered(site, cron, chat, keys):
    dependants = [after("report", "load")] * keys.pop("is_needed", False)
    site.write(job("load", ONCE_MENDED, **DAILY, **keys), *dependants)
    cron.tick(0)
    (site.folder / "mended").touch()
    cron.move_to(5)
    assert site.cronlock("run", "--force", "load", server="laptop").status == 0
    cron.tick(6)
    assert told(chat) == [("failed", "load")]
    cron.assert_failing(True, "load")


def test_exec_refuses_an_empty_pool_and_says_that_a_time_to_come_runs_now(site):
    site.write()
    assert site.cronlock("exec", "--name", "x", "--pool", "", "--", "true").status == 2
    assert "runs now" in site.cronlock("exec", "--name", "x", "--at", "2099-01-01T00:00", "--", "true").err


def test_a_retry_that_is_missed_has_its_line_at_the_slot_that_it_wanted(site, cron):
    site.write(job(command=ONCE_MENDED, **DAILY, on_request=True))
    cron.tick(0)
    cron.move_to(5)
    request = cron.view("retry", "job", "--within", "1m")
    cron.tick(10)
    lines = [(run["slot"], run["outcome"], run["request"]) for run in cron.view("history", "job")]
    assert lines == [(at(0), "missed", request["id"]), (at(0), "failed", None)]


def test_a_retry_leaves_a_claim_that_only_seems_old_by_a_slow_clock(site, redis, cron):
    """Server b is a minute behind. It has just claimed the slot, and has written nothing more yet."""
    site.using(redis).write(job(**DAILY, on_request=True))
    cron.tick(-1)
    cron.move_to(1)
    cron.view("retry", "job", "--at", at(0))
    leave_claim_of_noon(site)
    cron.tick(1)
    assert cron.ran() == []


def test_a_retry_that_does_not_begin_leaves_the_slot_claimed(site, redis, cron, proxy_to):
    site.using(redis).write(job(command=f"{LOG}; false", **DAILY, on_request=True))
    cron.tick(0)
    cron.view("retry", "job")
    proxy = proxy_to(redis)
    with proxy.holding_replies(b'"begun":true'):
        runner = cron.start_tick(1, "b", "--backend", proxy.url)
        wait_until(lambda: proxy.held_replies, "the retry to win the slot")
        runner.ask_to_end()
    runner.finish()

    assert site.stored("claim", "job", "20260302T120000Z")
    cron.tick(2)
    assert [run["trigger"] for run in cron.view("history", "job")] == ["retry", "schedule"]


def test_a_dependant_that_was_blocked_and_then_paused_follows_the_retry(site, cron):
    site.write(job("load", ONCE_MENDED, **DAILY, on_request=True), after("report", "load", catch_up="5m"))
    cron.tick(0)
    site.cronlock("pause")
    cron.tick(1)
    (site.folder / "mended").touch()
    cron.view("retry", "load")
    cron.tick(10)
    site.cronlock("resume")
    cron.tick(11)
    assert (cron.ran("load"), cron.ran("report")) == ([0], [0])
