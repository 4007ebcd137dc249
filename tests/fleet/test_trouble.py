"""`status` and `why` lead from what went wrong to the command that repairs it."""

import re
import shlex

import pytest

from tests.servers import wait_until
from tests.site import HOLD, LOG, job
from tests.tracking.support import at

DAILY = {"cron": "0 12 * * *", "on_one_server": True, "on_request": True}
MENDED = f"test -e mended && {LOG}"


def pasted(site, text):
    """Runs the one command that repairs, and returns it."""
    [command] = re.findall(r"cronlock (?:retry|backfill) .*", text)
    assert site.cronlock(*shlex.split(command)[1:]).status == 0
    return command


def test_a_job_with_for_each_is_summed_up_and_one_command_repairs_its_items(site, cron):
    command = f"case $CRONLOCK_ITEM in t1?) test -e mended;; esac && {LOG}"
    items = [f"t{number}" for number in range(13)]
    site.write(
        job("bill", command, for_each=items, description="See the runbook.", **DAILY),
        {"name": "summary", "command": LOG, "needs": "bill"},
    )
    cron.tick(0)
    status, why, summary = (
        site.cronlock(*each.split()).out for each in ["status", "why bill", "why summary"]
    )
    for text in (status, why):
        assert "10 succeeded, 3 failed: t10, t11 and t12" in text
        assert re.findall(r"^bill/(\w+)", text, re.M) == items[10:]
        assert f"cronlock retry bill --at {at(0)}\n" in text
    assert status.startswith("NEEDS ATTENTION") and "description: See the runbook." in why
    assert "held up by bill, with 3 failed: t10, t11 and t12." in summary
    assert (len(cron.view("status")["jobs"]), len(cron.view("why", "bill"))) == (14, 13)
    assert site.cronlock("status", "--all").out.count("\nbill/") == 13
    logs, timeline = site.cronlock("logs", "bill").err, site.cronlock("timeline").out
    assert "10 items succeeded" in logs and "bill/t0" not in logs and "bill/t12" in logs
    assert "bill/t12" in timeline and "bill/t9" not in timeline
    (site.folder / "mended").touch()
    pasted(site, summary)
    for name in ("bill", "bill/t10", "summary"):
        text = site.cronlock("why", name).out
        assert "a retry is waiting" in text and "cronlock retry" not in text
    assert "(retry by" in site.cronlock("run", "-v").out
    assert cron.ran("summary") == [0] and "13 succeeded" in site.cronlock("status").out
    assert "ran in a retry (asked for by" in site.cronlock("why", "bill/t10").out


def test_an_item_that_was_paused_does_not_count_as_succeeded(site, cron):
    site.write(
        job("bill", for_each=["acme", "globex"], on_one_server=True),
        {"name": "summary", "command": LOG, "needs": "bill"},
        {"name": "tidy", "command": LOG, "needs": [{"job": "bill", "outcome": "any"}]},
    )
    cron.tick(0)
    assert "Held back too, because of `needs`: summary.\n" in site.cronlock("pause", "bill/acme").out
    cron.tick(1)
    site.cronlock("resume", "bill/acme")
    assert "1 succeeded, 1 skipped: acme" in site.cronlock("status").out
    assert "Did you mean 'bill/acme'?" in site.cronlock("why", "acme").err


def test_a_long_schedule_counts_what_is_fine_unless_asked(site, cron):
    site.write(*(job(f"fine-{n}", "true", **DAILY) for n in range(21)), job("bad", "false", **DAILY))
    cron.tick(0)
    text = site.cronlock("status").out
    assert text.splitlines()[1].startswith("bad ") and "21 other jobs: 21 succeeded." in text
    assert [site.cronlock("status", *each).out.count("fine-") for each in ([], ["--all"], ["*"])] == [
        0,
        21,
        21,
    ]


@pytest.mark.parametrize("on_request", [True, False])
def test_the_commands_can_be_pasted_for_a_name_with_a_dash(site, cron, on_request):
    site.write(job("-dash", MENDED, **DAILY | {"on_request": on_request}))
    assert "`cronlock why -- -dash`" in site.cronlock("history", "--", "-dash").out
    assert "`cronlock why -- -dash`" in site.cronlock("logs", "--", "-dash").err
    assert "`cronlock resume -- -dash`" in site.cronlock("pause", "--", "-dash").out
    site.cronlock("resume", "--", "-dash")
    cron.tick(0)
    (site.folder / "mended").touch()
    why = site.cronlock("why", "--", "-dash").out
    assert pasted(site, site.cronlock("status").out) in why
    cron.tick(1)
    assert cron.ran("-dash") == [0]


def test_a_job_on_every_server_names_the_one_where_it_fails(site, cron):
    site.write(job(command="test $CRONLOCK_SERVER = b", **DAILY | {"on_one_server": False}))
    for server in "ab":
        cron.tick(0, server)
    text = site.cronlock("status").out
    assert re.search("^job .* it failed.* on a, .*; the last run succeeded", text, re.M)
    assert (
        cron.view("why", "job")["repair"]
        == pasted(site, text)
        == f"cronlock retry job --at {at(0)} --server a"
    )


def test_a_job_whose_servers_are_paused_names_the_pause_in_local_time(site, cron):
    site.write(job(hosts="a", on_one_server=True), job("other"), timezone="Asia/Tokyo")
    cron.tick(0)
    site.cronlock("pause", "--server", "a", "--until", "2026-03-05T09:00")
    site.cronlock("pause", "other", "--until", "2026-03-05T09:00")
    cron.tick(1)
    cron.move_to(5)
    words = "the server a is paused by .* until Thu 2026-03-05 09:00 JST"
    assert re.search(f"^job .*{words}", site.cronlock("status").out, re.M)
    assert re.search(words, why := site.cronlock("why", "job").out) and "check that cron" not in why
    for arguments in (["status"], ["why", "*", "--at", at(1)], ["history", "--skips"]):
        assert not re.search(r"until \S+Z", text := site.cronlock(*arguments).out) and "09:00 JST" in text


@pytest.mark.parametrize("keys", [{}, {"catch_up": "1h", "on_one_server": True}])
def test_a_once_job_that_came_too_late_is_explained_and_can_be_run(site, cron, keys):
    site.write({"name": "job", "command": LOG, "once": "2026-03-02 12:00", **keys})
    cron.tick(1)
    text = site.cronlock("why", "job").out
    assert "deployed after its time" in text and "check that cron" not in text and not cron.ran()
    pasted(site, text)
    assert cron.ran() == [0]


def test_every_failed_slot_of_a_period_is_named_and_repaired_at_once(site, cron):
    site.write(
        job("load", MENDED, **DAILY | {"cron": "0 * * * *"}),
        job("report", cron="0 */2 * * *", needs=[{"job": "load", "slots": "all"}]),
    )
    cron.tick(60)
    cron.tick(120)
    answer = cron.view("why", "report")
    assert [each["slot"] for each in answer["held_up_by"]] == [at(60), at(120)]
    assert answer["repair"] == f"cronlock retry load --from {at(60)} --to {at(120)}"


def test_a_slot_that_was_marked_done_and_an_extra_run_say_who_asked(site, cron):
    site.variables["CRONLOCK_USER"] = "ops"
    site.write(job(command="false", **DAILY), {"name": "refund", "command": "true", "params": {"ORDER": {}}})
    assert "runs only on request" in site.cronlock("why", "refund").out
    site.cronlock("start", "refund", "-p", "ORDER=1 2")
    assert "(start by ops@a with ORDER='1 2')" in site.cronlock("run", "-v").out
    site.cronlock("mark-done", "job", "--at", at(0), "--reason", "by hand")
    answer = cron.view("why", "job")
    assert (answer["verdict"], answer["repair"]) == ("marked_done", None)
    assert answer["explanation"].endswith("; was marked as done by ops@a (by hand).")
    text = site.cronlock("why", "refund").out
    assert "as an extra run (asked for by ops@a) on a" in text and "with ORDER='1 2': succeeded" in text
    text = site.cronlock("history").out
    assert re.search("marked done +by ops@a; by hand", text) and "start by ops@a with ORDER='1 2'" in text


def test_status_lists_a_request_and_stop_withdraws_only_that_one(site):
    site.write(
        {"name": "refund", "command": HOLD, "on_request": True}, job("other", enabled=False), lease="3s"
    )
    later, *running = (
        site.cronlock("start", "refund", "--json", *more).json["id"] for more in (["--in", "1h"], [], [])
    )
    runner = site.start("run")
    runs = site.wait_for_runs(2)
    wait_until(lambda: len(site.cronlock("status", "--json").json["running"]) == 2, "both to be recorded")
    assert re.search(f"^{later} +refund .* waiting +start$", site.cronlock("status").out, re.M)
    assert site.cronlock("status", "other", "--json").json["requests"] == []
    for name, request in [("other", later), ("refund", "nonesuch"), ("refund", "")]:
        assert site.cronlock("stop", name, "--request", request).status == 2
    assert "is withdrawn" in site.cronlock("stop", "refund", "--request", later).out
    [stopped] = site.cronlock("stop", "refund", "--request", running[0], "--wait", "--json").json["stopping"]
    status = site.cronlock("status", "--json").json
    assert [each["id"] for each in status["requests"]] == running[1:]
    assert {stopped["pid"], status["running"][0]["pid"]} == {run.pid for run in runs}
    site.let_go()
    runner.finish()
    assert "has ended already" in site.cronlock("stop", "refund", "--request", running[1]).out
    actions = site.cronlock("history", "--actions", "--json").json
    assert [each["action"] for each in actions] == ["stop"] * 2 + ["start"] * 3


def test_a_view_that_explains_few_slots_of_an_outage_counts_what_a_tick_records(site, cron):
    site.write(job(command="true", on_one_server=True, catch_up={"within": "10m", "slots": "all"}))
    cron.tick(0)
    cron.move_to(60)
    before = cron.metrics()["missed_slots"], cron.view("status")["jobs"][0]["state"]
    cron.tick(60)
    assert before == (list(cron.history().values()).count("missed"), "missed") == (49, "missed")
