"""A job that is renamed, with the old file and the new one side by side."""

import pytest

from tests.fleet.support import history, slot, tick
from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, job


@pytest.fixture
def rename(site):
    """Returns the options that pick the old file. The new one is the site's own."""

    def write(command=LOG, keeps_id=True, **keys):
        site.write(job("old", command, **keys), pools={"db": 1}, lease="3s")
        site.path.rename(site.folder / "old.yaml")
        site.write(
            job("new", command, **keys, **{"id": "old"} if keeps_id else {}), pools={"db": 1}, lease="3s"
        )
        return "-c", "old.yaml"

    return write


def test_a_pause_holds_under_both_names_and_shows_the_present_one(site, rename):
    old = rename(on_one_server=True)
    site.cronlock("pause", "old", *old)
    assert tick(site, 0).outcomes == ["skipped_paused"]
    status = site.cronlock("status", "--json").json
    assert ([each["job"] for each in status["paused"]], status["jobs"][0]["state"]) == (["new"], "paused")
    assert site.cronlock("resume", "new", "--json").json == {"job": "new", "resumed": True, "paused": []}
    assert site.cronlock("pause", "new", "--json").json["job"] == "new"
    assert tick(site, 1, *old).outcomes == ["skipped_paused"]
    assert [each["job"] for each in history(site, "--actions", "new")] == ["new"] * 3
    assert site.cronlock("resume", "old", "--json").json["resumed"]


def test_runs_and_output_from_before_the_rename_show_under_the_new_name(site, rename):
    old = rename("echo $CRONLOCK_JOB; exit 1", on_one_server=True, store_output="always")
    tick(site, 0, *old)
    tick(site, 1)
    assert (
        [run["job"] for run in history(site)]
        == ["new", "new"]
        == [run["job"] for run in history(site, "old")]
    )
    assert site.cronlock("logs", "new", "--at", slot(0)).out == "old\n"
    assert site.cronlock("logs", "old", *old).out == "new\n"
    assert site.cronlock("why", "new", "--at", slot(0), "--json").json["evidence"][0]["job"] == "new"
    [row] = site.cronlock("timeline", "--json").json["rows"]
    assert (row["job"], len(row["runs"])) == ("new", 2)
    assert site.cronlock("metrics", "--json").json[0]["failures_total"] == 2


def test_a_copy_that_the_old_file_started_is_seen_unlocked_and_stopped_by_the_new_name(site, rename):
    old = rename(HOLD, pool="db", **BOTH_LOCKS)
    runner = site.start("run", "--json", *old)
    wait_until(lambda: history(site), "the run to be recorded")
    status = site.cronlock("status", "--json").json
    assert [run["job"] for run in [*status["running"], *status["pools"][0]["holders"]]] == ["new", "new"]
    assert site.cronlock("list", "--json").json[0]["running"] == "a"
    assert "Unlocked new" in site.cronlock("unlock", "new", "--yes").out
    assert "It has ended on a" in site.cronlock("stop", "new", "--wait").out
    assert runner.finish().outcomes[0] == "failed"
    assert [each["action"] for each in history(site, "--actions")] == ["stop", "unlock"]


def test_without_id_the_pause_that_was_left_behind_is_named(site, rename):
    old = rename(keeps_id=False)
    tick(site, 0, *old)
    assert "keeps its history if its old name is its 'id'" in site.cronlock("history").out
    site.cronlock("pause", "old", "--reason", "legal hold", *old)
    for command in ("status", "check"):
        [warning] = site.cronlock(command, "--json").json["warnings"]
        assert "legal hold" in warning and warning.endswith("cronlock resume old")
        assert site.cronlock(command, "--json", *old).json["warnings"] == []
    assert site.cronlock("check", "--strict").status == 0
    assert site.cronlock("check", "--file-only", "--json").json["warnings"] == []
    site.cronlock("resume", "old")
    assert site.cronlock("check", "--json").json["warnings"] == []


def test_a_renamed_job_with_an_error_keeps_its_record_and_its_pause(site):
    site.write(job("new", id="old"))
    tick(site, 0)
    site.write(job("new", id="old", timeout="soon"))
    site.cronlock("pause", "new")
    assert [run["job"] for run in history(site)] == ["new"]
    assert site.cronlock("metrics", "--json").json[0]["paused"] == 1
    site.write(job("new", id="old"))
    assert tick(site, 1).outcomes == ["skipped_paused"]
