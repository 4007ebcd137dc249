"""What a job's user puts into its own files and processes must not mislead root, or hold it up."""

import os
import shutil
import time
from pathlib import Path

import pytest

from cronlock.idle import nothing_is_due
from tests.servers import wait_until
from tests.site import HOLD, WAIT, is_alive, job
from tests.tick.test_user import site as site
from tests.tick.test_user import ways_to_the_secret

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def test_check_reads_an_env_file_with_the_rights_that_a_run_would_use(site):
    (site.folder / "own/.env").write_text("CRONLOCK_ENV=test")
    paths = ways_to_the_secret(site)
    site.write(*(job(path, "true", env_file=path) for path in [*paths, "closed/secret", "own/.env"]))
    *refused, read = site.cronlock("check", "--json").json["warnings"]
    assert ["cannot read" in warning for warning in refused] == [True] * len(paths)
    assert "its own CRONLOCK_ENV" in read


def test_idle_minutes_that_another_user_wrote_are_not_believed(site, monkeypatch):
    site.write(job(enabled=False))
    site.cronlock("run")
    monkeypatch.chdir(site.folder)
    monkeypatch.setattr(os, "environ", site.environment())
    assert nothing_is_due(["run"], time.time())
    os.chown(next(site.state().glob("idle/*")), 4321, -1)
    assert not nothing_is_due(["run"], time.time())


def test_root_uses_no_file_in_proc_that_the_user_chose(site):
    site.write(job(command=HOLD, cwd="own"))
    site.start_tick()
    wait_until(lambda: site.read("own/runs"), "the job to start")
    setting = Path(f"/proc/{site.read('own/runs').split()[-1]}/oom_score_adj")
    before = setting.read_text()
    (site.folder / "own/link").symlink_to(setting)
    site.write(job("writes", "printf 999", output="own/link"), job("reads", "true", env_file="own/link"))
    result = site.tick(1)
    assert setting.read_text() == before
    assert "cannot write to" in result.err and "cannot read" in result.records[1]["reason"]


def test_the_watchdog_is_not_misled_by_a_line_break_in_a_programs_name(site):
    shutil.copy("/bin/sleep", site.folder / "own/two\nlines")
    # With job control, bash gives it a process group of its own.
    script = "set -m; ./two?lines 1000 & echo $! > child; wait"
    site.write(job(command=["bash", "-c", script], cwd="own", without_overlapping=True))
    runner = site.start_tick()
    wait_until(lambda: site.read("own/child"), "the job to start")
    child = int(site.read("own/child"))
    wait_until(lambda: Path(f"/proc/{child}/comm").read_text() == "two\nlines\n", "the program to start")
    runner.kill()
    wait_until(lambda: not is_alive(child), "the program to end", 10)


def test_an_env_file_full_of_blanks_does_not_hold_up_the_other_jobs(site):
    (site.folder / "own/.env").write_text(f"A=1\nB=x{' ' * 40_000}y\n")
    site.write(job("first", "true", env_file="own/.env"), job("second", "true"))
    result = site.tick()
    assert result.outcomes == ["failed", "succeeded"]
    assert "line 2 of" in result.records[0]["reason"] and "blanks in a row" in result.records[0]["reason"]


def test_store_output_false_covers_what_a_broken_condition_prints(site):
    site.write(job(when="echo private words; exit 127", store_output=False))
    assert site.tick().outcomes == ["failed"]
    stored = "".join(path.read_text() for path in (site.root / "locks").iterdir())
    assert "exit status 127" in stored and "private words" not in stored


def test_a_leftover_process_logs_to_a_state_folder_that_was_given_as_a_relative_path(site):
    # From the top, the same name leads to a folder of this test's too.
    relative = str(site.root / "state").lstrip("/")
    site.write(job(command=f"({WAIT}; echo late) &"))
    site.tick(env={"CRONLOCK_STATE_DIR": relative})
    site.let_go()
    site.wait_until_quiet()
    assert site.read(f"{relative}/logs/job.log") == "late\n"
