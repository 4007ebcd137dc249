"""With no option set, a copy never runs beside another, and none is ended without need."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, WAIT, is_alive, job

# It notes a copy that finds another alive, and only SIGKILL ends it.
ALONE = f"trap '' TERM; exec 9>alone; flock -n 9 || echo overlap >> overlaps; {HOLD}"


def nightly(command=HOLD, **keys):
    """Its slots are half a day from now, whatever the time."""
    return job(command=command, cron=f"0 {(datetime.now(UTC).hour + 12) % 24} * * *", **BOTH_LOCKS, **keys)


def night(nightly_job, day=2):
    return ["run", "--json", "--at", f"2026-03-{day:02}T{nightly_job['cron'].split()[1]:0>2}:00Z"]


def forget_lease(site):
    site.server.call("DEL", f"cronlock:1:{site.settings['namespace']}:lease:job")


@pytest.mark.parametrize("fault", ["cut off", "frozen"])
def test_a_copy_goes_on_without_its_lease_and_has_ended_before_the_next_slot(
    redis_fleet, proxy_to, moved_clock, fault
):
    site, proxy = redis_fleet, proxy_to(redis_fleet.server)
    site.write(job(command=ALONE, **BOTH_LOCKS), lease="3s")
    moved_clock.set("2026-03-02T12:00:50Z")
    next_slot = time.monotonic() + 10
    runner = site.start("run", "--json", "--backend", proxy.url, env=moved_clock.env)
    [first] = site.wait_for_runs(1)
    proxy.stall() if fault == "cut off" else runner.send_signal(signal.SIGSTOP)
    wait_until(lambda: not site.lease_holder(), "the lease to run out")
    assert is_alive(first.pid)
    wait_until(lambda: not is_alive(first.pid), "the copy to end")
    assert next_slot - 2 < time.monotonic() < next_slot

    site.start_tick(1, server="b")
    site.wait_for_runs(2)
    proxy.resume()
    runner.send_signal(signal.SIGCONT)
    [result] = runner.finish().records
    assert (result["outcome"], site.read("overlaps")) == ("failed", "")
    assert "lost its lease" in result["reason"]


@pytest.mark.parametrize("fault", ["outage", "frozen"])
@pytest.mark.parametrize("keys", [{}, {"catch_up": "12h"}], ids=["plain", "catch_up"])
def test_a_nightly_job_survives(redis_fleet, proxy_to, fault, keys):
    site, proxy = redis_fleet, proxy_to(redis_fleet.server)
    site.write(backup := nightly(**keys), lease="3s", timezone="UTC")
    runner = site.start(*night(backup), "--backend", proxy.url)
    [run] = site.wait_for_runs(1)
    proxy.stall() if fault == "outage" else runner.send_signal(signal.SIGSTOP)
    wait_until(lambda: not site.lease_holder(), "the lease to run out")
    runner.send_signal(signal.SIGCONT)
    wait_until(lambda: "It goes on" in runner.err, "the runner to notice")
    proxy.resume()
    wait_until(site.lease_holder, "the lease to be back")
    assert is_alive(run.pid)
    site.let_go()
    assert runner.finish().outcomes == ["succeeded"]


@pytest.mark.parametrize("keys", [{"rerun_if_died": True}, {"pool": "one"}], ids=["rerun", "pool of one"])
def test_renewals_move_the_deadline_and_the_watchdog_keeps_it(redis_fleet, keys):
    site = redis_fleet
    site.write(backup := nightly(ALONE, **keys), lease="3s", timezone="UTC", pools={"one": 1})
    runner = site.start(*night(backup))
    [run] = site.wait_for_runs(1)
    past_the_first_deadline = time.monotonic() + 3.5
    wait_until(lambda: time.monotonic() > past_the_first_deadline, "a lease to pass")
    assert is_alive(run.pid)
    runner.send_signal(signal.SIGSTOP)
    wait_until(lambda: not is_alive(run.pid), "the copy to end")
    assert site.lease_holder() == "a"
    runner.send_signal(signal.SIGCONT)
    site.let_go()
    assert runner.finish().outcomes[0] == ("died" if "rerun_if_died" in keys else "failed")


def test_a_copy_that_learns_of_another_holder_stops(redis_fleet):
    site = redis_fleet
    site.write(backup := nightly(), lease="3s", timezone="UTC")
    runner = site.start(*night(backup))
    site.wait_for_runs(1)
    runner.send_signal(signal.SIGSTOP)
    forget_lease(site)
    site.start(*night(backup, 3), server="b")
    site.wait_for_runs(2)
    runner.send_signal(signal.SIGCONT)
    assert runner.finish().outcomes == ["failed"]


@pytest.mark.parametrize("command", [HOLD, ["sh", "-c", HOLD]], ids=["text", "list"])
def test_a_job_without_a_lease_ends_with_its_runner(site, command):
    site.write(job(command=command, on_one_server=True))
    runner = site.start_tick()
    site.wait_for_runs(1)
    runner.kill()
    site.wait_until_quiet()


def test_a_machine_starts_no_copy_beside_its_own_and_gives_it_its_lease_back(redis_fleet):
    site = redis_fleet
    site.write(job(command=HOLD, **BOTH_LOCKS), lease="10m")
    runner = site.start_tick(0)
    [first] = site.wait_for_runs(1)
    forget_lease(site)
    assert site.tick(1).outcomes == ["skipped_running"]
    assert site.tick(2, server="b").outcomes == ["skipped_running"]
    site.let_go(first)
    assert runner.finish().outcomes == ["succeeded"]
    assert (site.lease_holder(), list((site.state() / "running").iterdir())) == (None, [])


def test_a_copy_that_outlived_its_runner_and_watchdog_counts_until_it_ends(redis_fleet):
    site = redis_fleet
    site.write(job(command=HOLD, **BOTH_LOCKS), lease="10m")
    runner = site.start_tick(0)
    [orphan] = site.wait_for_runs(1)
    for pid in site.descendants():
        with suppress(FileNotFoundError, ProcessLookupError):  # The job's `sleep` comes and goes.
            is_watchdog = os.readlink(f"/proc/{pid}/cwd") == "/" and os.getsid(pid) == pid
            if is_watchdog:
                os.killpg(pid, signal.SIGKILL)
    runner.kill()
    forget_lease(site)
    assert site.tick(1).outcomes == ["skipped_running"]
    site.let_go()
    wait_until(lambda: not is_alive(orphan.pid), "the copy to end")
    forget_lease(site)
    assert site.tick(2).outcomes == ["succeeded"]


def test_unlock_lets_a_copy_start_on_the_same_machine(site):
    site.write(job(command=HOLD, **BOTH_LOCKS), lease="10m")
    site.start_tick(0)
    site.wait_for_runs(1)
    assert site.cronlock("unlock", "job", "--yes").status == 0
    site.start_tick(1)
    assert all(is_alive(run.pid) for run in site.wait_for_runs(2))


def test_a_further_attempt_does_not_start_beside_a_copy_that_began_meanwhile(redis_fleet):
    site = redis_fleet
    command = f"{LOG}; [ -e failed ] || {{ touch failed; exit 1; }}; {WAIT}"
    site.write(job(command=command, retries=1, retry_delay="2s", **BOTH_LOCKS), lease="10m")
    runner = site.start_tick(0)
    [first] = site.wait_for_runs(1)
    wait_until(lambda: not is_alive(first.pid), "the first attempt to end")
    runner.send_signal(signal.SIGSTOP)
    forget_lease(site)
    site.start_tick(1)
    site.wait_for_runs(2)
    runner.send_signal(signal.SIGCONT)
    assert "another copy has started on this machine" in runner.finish().records[0]["reason"]


def test_as_process_1_run_waits_for_its_background_jobs(site):
    as_init = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*as_init, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no PID namespace")
    site.write(job(command=f"sleep 0.5; {LOG}", run_in_background=True))
    assert site.tick(prefix=as_init).outcomes == ["succeeded"]
    assert len(site.runs()) == 1


def test_a_time_ahead_is_refused_once_a_server_ticks_by_the_real_clock(site):
    site.write(job(on_one_server=True))
    assert site.cronlock("run", "--at", "2099-01-01T00:00Z").status == 0
    assert site.cronlock("run", "--at", "2099-01-01T00:01Z").status == 0
    site.cronlock("run")
    site.tick()
    before = site.runs()
    ahead = ["run", "--at", "2099-01-01T00:02Z"]
    refused = site.cronlock(*ahead, server="laptop")
    assert (refused.status, site.runs()) == (2, before)
    assert "--dry-run" in refused.err and "--force" in refused.err
    assert site.cronlock(*ahead, "--dry-run").status == 0
    assert site.cronlock(*ahead, "--force", "job").status == 0
    assert len(site.runs()) == len(before) + 1
