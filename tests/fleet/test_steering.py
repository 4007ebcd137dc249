import subprocess

import pytest

from tests.fleet.support import history, start_tick, tick
from tests.servers import wait_until
from tests.servers.fixtures import kinds
from tests.site import CRONLOCK, HOLD, is_alive, job

PAUSED, RAN = "skipped_paused", "succeeded"


def test_even_when_paused_runs_through_a_pause_of_all_jobs_but_not_through_its_own(site):
    site.write(job(), job("vital", even_when_paused=True))
    assert "because of even_when_paused: vital" in site.cronlock("pause", server="b").out
    assert tick(site, 0).outcomes == [PAUSED, RAN]
    assert "until `cronlock resume vital`" in site.cronlock("pause", "vital", server="b").out
    assert tick(site, 1).outcomes == [PAUSED, PAUSED]
    assert "The pause of all jobs still holds" in site.cronlock("resume", "job").out
    assert "Still paused by name: vital" in site.cronlock("resume").out
    assert tick(site, 2).outcomes == [RAN, PAUSED]
    assert site.cronlock("resume", "vital", "--json").json == {"job": "vital", "resumed": True, "paused": []}


def test_a_pause_gives_its_reason_to_each_skip_and_ends_by_itself(site, moved_clock):
    site.write(job())
    pause = site.cronlock("pause", "--for", "2h", "--reason", "deploy", "--json", env={"USER": "ops"}).json
    assert (pause["job"], pause["by"], pause["reason"]) == (None, "ops@a", "deploy")
    moved_clock.move(7000)
    skip = site.cronlock("run", "-v", env=moved_clock.env).out
    assert f"paused by ops@a until {pause['until']} (deploy)" in skip
    moved_clock.move(201)
    assert tick(site, 1, env=moved_clock.env).outcomes == [RAN]


def test_a_pause_names_what_still_runs_and_the_pause_that_it_replaces(site):
    site.write(job(command=HOLD))
    start_tick(site, 0)
    assert "Still running: job on a." in site.cronlock("pause", "--reason", "incident").out
    assert "replaces an earlier pause" in site.cronlock("pause", "--for", "1m").err


@pytest.mark.parametrize("backend", kinds("memcached"), indirect=True)
def test_a_pause_that_may_be_forgotten_says_so(fleet):
    fleet.write(job())
    result = fleet.cronlock("pause")
    assert result.status == 0 and "may forget this pause" in result.err


def test_stop_ends_a_job_without_locks_for_good_and_history_says_who_did(site):
    site.write(job(command=HOLD, retries=2), lease="3s")
    runner = start_tick(site, 0)
    [run] = site.wait_for_runs(1)
    [stopping] = site.cronlock("stop", "job", "--wait", "--json", server="b", env={"USER": "ops"}).json[
        "stopping"
    ]
    assert (stopping["server"], stopping["pid"], is_alive(run.pid)) == ("a", run.pid, False)
    assert (runner.finish().outcomes, len(site.runs())) == (["failed"], 1)
    assert history(site)[0]["reason"] == "stopped by ops@b"


def test_unlock_needs_a_yes(site):
    site.write(job(command=HOLD, without_overlapping=True))
    start_tick(site, 0)
    unanswered = site.cronlock("unlock", "job", "--json")
    assert (unanswered.status, unanswered.json["unlocked"], site.lease_holder()) == (1, [], "a")
    assert "add --yes" in unanswered.err
    [unlocked] = site.cronlock("unlock", "job", "--yes", "--json").json["unlocked"]
    assert (unlocked["server"], site.lease_holder()) == ("a", None)


def test_unlock_leaves_alone_a_lease_that_changed_hands_while_it_asked(site):
    site.write(job(command=HOLD, without_overlapping=True))
    first = start_tick(site, 0)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [CRONLOCK, "unlock", "job"], cwd=site.folder, env=site.environment(), **pipes
    ) as unlock:
        assert b"held by a" in unlock.stderr.read1()
        site.let_go(site.wait_for_runs(1)[0])
        first.finish()
        site.start_tick(1, server="b")
        wait_until(site.lease_holder, "the next copy")
        _, complaint = unlock.communicate(b"y\n")
    assert (unlock.returncode, site.lease_holder()) == (1, "b") and b"nothing was unlocked" in complaint


@pytest.mark.parametrize(
    ("command", "words", "facts"),
    [
        ("resume", "There is no pause of job in", {"resumed": False, "paused": []}),
        ("stop", "No running copy of job", {"stopping": []}),
        ("unlock", "Nobody holds the lease of job. It takes none", {"unlocked": []}),
    ],
)
def test_with_nothing_to_do_it_says_so_with_status_0(site, command, words, facts):
    site.write(job())
    result = site.cronlock(command, "job")
    assert result.status == 0 and words in result.out
    assert site.cronlock(command, "job", "--json").json == {"job": "job", **facts}


@pytest.mark.parametrize("command", ["history", "why", "pause", "resume", "stop", "unlock"])
def test_a_misspelt_name_gets_a_suggestion_and_status_2(site, command):
    site.write(job("backup"))
    result = site.cronlock(command, "bakup")
    assert (result.status, result.out) == (2, "") and "Did you mean 'backup'?" in result.err


def test_an_empty_name_does_not_pause_every_job(site):
    site.write(job())
    assert site.cronlock("pause", "").status == 2


def test_until_with_a_date_includes_that_day_in_the_schedules_zone(site):
    site.write(job(), timezone="Asia/Tokyo")
    assert site.cronlock("pause", "--until", "15 Jan 2099", "--json").json["until"] == "2099-01-15T14:59:59Z"
    assert "until Thu 2099-01-15 23:59:59 JST" in site.cronlock("pause", "--for", "1h").err
    for arguments in (["--until", "2020-01-01"], ["--until", "2099-01-01", "--for", "1h"]):
        assert site.cronlock("pause", "job", *arguments).status == 2
    assert len(site.cronlock("status", "--json").json["paused"]) == 1


def test_history_says_who_paused_and_resumed_what(site):
    site.write(job(), job("other"))
    assert "No action is on record" in site.cronlock("history", "--actions").out
    site.cronlock("pause", "job", "--reason", "deploy", env={"CRONLOCK_USER": "ops"})
    site.cronlock("pause", "--server", "b", "--reason", "disk", env={"SUDO_USER": "admin"})
    for _ in range(2):
        site.cronlock("resume", "job", env={"USER": "ops"})
    assert [[*each.values()][1:] for each in history(site, "--actions")] == [
        ["resume", "job", "ops@a", None],
        ["pause", None, "admin@a", "the server b: disk"],
        ["pause", "job", "ops@a", "deploy"],
    ]
    assert (history(site, "--actions", "other"), history(site)) == ([], [])
    assert len(site.cronlock("history", "--actions", "job").out.splitlines()) == 3


def test_an_action_that_cannot_be_recorded_is_still_taken(site):
    site.write(job())
    site.cronlock("pause", "job")
    [record] = [path for path in (site.root / "locks").glob("*.cronlock") if "outcome" in path.read_text()]
    record.unlink()
    record.mkdir()
    result = site.cronlock("resume", "job")
    assert (result.status, result.out) == (0, "Ended the pause of job.\n") and "may not show it" in result.err
    assert tick(site, 0).outcomes == [RAN]


def test_the_pause_of_a_job_with_for_each_is_one_entry_that_covers_later_items(site):
    site.write(job("bill", for_each=["a", "b"]))
    site.cronlock("pause", "bill/a")
    assert site.cronlock("pause", "bill", "--json").json["job"] == "bill"
    site.write(job("invoice", id="bill", for_each=["a", "b", "c"]))
    assert tick(site, 0).outcomes == [PAUSED] * 3
    assert "`cronlock resume invoice`" in site.cronlock("resume", "invoice/b").out
    assert "Still paused by name: invoice/a" in site.cronlock("resume", "invoice").out
    assert tick(site, 1).outcomes == [PAUSED, RAN, RAN]


def test_no_command_prints_every_item(site):
    site.write(job("bill", for_each=[f"tenant-{number}" for number in range(200)]))
    for command in ("pause", "pause", "resume", "stop", "unlock", "logs", "history"):
        result = site.cronlock(command, "bill/*")
        assert result.status == 0 and len(result.out + result.err) < 700
    assert [each["job"] for each in history(site, "--actions")] == ["bill"] * 3
