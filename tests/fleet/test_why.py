import re
import time

import pytest

from tests.fleet.support import START, fill, slot, start_tick, tick
from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, job


def ask(site, minutes=None, name="job"):
    return site.cronlock("why", name, "--json", *([] if minutes is None else ["--at", slot(minutes)])).json


def why(site, minutes=None, name="job"):
    """The verdict, and the sentence without its subject."""
    answer = ask(site, minutes, name)
    return f"{answer['verdict']}: {answer['explanation'].split(' UTC, ', 1)[-1]}"


def test_it_says_who_ran_the_slot_and_shows_the_evidence(site):
    site.write(job(command="echo no luck; exit 3", on_one_server=True), timezone="Asia/Kathmandu")
    tick(site, 0, server="a")
    tick(site, 0, server="b")
    local = time.strftime("%Y-%m-%d %H:%M", time.gmtime(START + 345 * 60))
    assert re.fullmatch(
        rf"job, for \w+ {local} \+0545, ran on a and failed with exit status 3 after .*\.\n"
        r"  a, at .*: failed .*\n    \| no luck\n"
        r"  b, at .*: skipped: a took this slot\n"
        r"  to run this slot, .*\n"
        r"  a has the slot's claim\n",
        site.cronlock("why", "job", "--at", local).out,
    )
    answer = ask(site, 0)
    assert (answer["job"], answer["slot"], answer["verdict"]) == ("job", slot(0), "ran")
    assert [run["server"] for run in answer["evidence"]] == ["a", "b"]


def test_a_long_run_explains_its_own_slot_the_next_and_the_job_below_it(site):
    site.write(job(command=HOLD, **BOTH_LOCKS), job("below"))
    start_tick(site, 0)
    tick(site, 1, "job", server="b")
    assert why(site, 0).startswith("ran: is running on a, started")
    assert why(site, 1) == "skipped_running: did not run: an earlier copy was still running on a."
    waits = "waiting: has not started yet: it waits its turn behind job on a."
    wait_until(lambda: why(site, 0, "below") == waits, "the job below to be known to wait")


def test_a_pause_explains_a_slot_after_it_has_ended(site):
    site.write(job())
    site.cronlock("pause", "--reason", "deploy", env={"USER": "ops"})
    tick(site, 0)
    assert ask(site, 0)["notes"] == ["now: the fleet is paused by ops@a (deploy)"]
    site.cronlock("resume")
    assert why(site, 0) == "skipped_paused: did not run: the fleet is paused by ops@a (deploy)."


def test_each_server_is_given_its_own_filter(site):
    site.write(job(hosts="b", when="false"))
    for server in "ab":
        tick(site, 0, server=server)
    assert why(site, 0) == (
        "skipped_filter: was filtered out on a (it is for b, and this is a) "
        "and on b ('when' ended with exit status 1), and no other server took it."
    )


@pytest.mark.parametrize("outcome", ["skipped_late", "backend_error"])
def test_a_server_that_was_late_or_lacked_the_backend_is_named(site, outcome):
    site.write(job())
    fill(site, outcome, [0], reason="its reason")
    assert re.fullmatch(rf"{outcome}: did not run: a .*: its reason\.", why(site, 0))


def test_a_command_that_never_started_is_not_said_to_have_run(site):
    site.write(job(before="exit 4"))
    tick(site, 0)
    assert why(site, 0) == "not_started: could not start on a: 'before' ended with exit status 4."


def test_a_result_that_history_has_dropped_outweighs_another_servers_skip(site):
    site.write(job(on_one_server=True, hosts="a"))
    tick(site, 0, server="b")
    tick(site, 0, server="a")
    fill(site, "succeeded", range(1, 1100), started_at=time.time())
    assert why(site, 0) == "ran: ran and succeeded; history no longer says where."


def test_a_slot_that_is_not_due_or_still_to_come_is_said_to_be_so(site):
    site.write(job(cron="0 * * * *"), job("off", enabled=False))
    assert re.fullmatch(
        r"not_due: .* 0 \* \* \* \*, the nearest slots are .*:00 UTC and .*:00 UTC\.", why(site, 7)
    )
    assert why(site, 0, "off") == "not_due: is not due: it has 'enabled: false'."
    assert why(site, 100 * 60) == "not_yet: is still to come, in 4 days."


def test_a_gap_in_the_record_is_a_slot_that_no_server_took_and_only_a_lock_makes_that_certain(site):
    site.write(job(on_one_server=True), job("free"))
    tick(site, 0)
    assert why(site, 1) == "not_taken: did not run: no server took it."
    assert "or one ran it while cut off from the backend" in why(site, 1, "free")
    assert why(site) == "not_taken: has not been taken by any server so far."


def test_a_verdict_from_a_schedule_that_the_servers_did_not_use_says_so(site):
    site.write(job(cron="0 * * * *"))
    tick(site, 0, server="b")
    site.write(job())
    notes = "\n".join(ask(site, 1)["notes"])
    assert "a different one was last used on b" in notes and "this backend is local" in notes


def test_it_does_not_guess_about_a_slot_that_is_too_old_to_know(site):
    site.write(job(on_one_server=True))
    assert why(site, 0) == "unknown: is too old to know: the backend has no record of this job at all."
    fill(site, "succeeded", [1])
    assert why(site, 0).startswith("unknown: is from before cronlock first saw this job")
    fill(site, "succeeded", range(2, 1100))
    fill(site, "skipped_paused", [1], reason="paused a moment after another server had started it")
    assert why(site, 1).startswith("unknown: is too old to know")


def test_it_does_not_guess_when_a_job_of_exec_was_due(site):
    site.write()
    site.cronlock("exec", "--name", "backup", "--on-one-server", "--at", slot(0), "--", "true")
    assert why(site, name="backup").startswith("ran: ran on a and succeeded")
    assert why(site, 1, "backup").startswith("unknown: has no record")


def test_with_no_record_at_all_it_allows_that_the_backend_forgot(site):
    site.write(job(cron=f"0 {time.gmtime(START).tm_hour} * * *", on_one_server=True))
    shown = site.cronlock("why", "job").out
    assert (
        "no server took it, or the backend has forgotten it" in shown and "no server has been seen" in shown
    )
