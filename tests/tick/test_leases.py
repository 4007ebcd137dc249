import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, is_alive, job


def parent_of(pid):
    with open(f"/proc/{pid}/stat") as file:
        return int(file.read().rpartition(")")[2].split()[1])


def test_run_returns_at_once_and_the_lease_lasts_as_long_as_the_background_job(redis_fleet):
    redis_fleet.write(job(command=HOLD, without_overlapping=True, run_in_background=True))
    reading, writing = os.pipe()
    assert redis_fleet.tick(pass_fds=[writing]).outcomes == ["started"]
    os.close(writing)
    with open(reading) as another_pipe_of_the_caller:
        assert another_pipe_of_the_caller.read() == ""
    assert redis_fleet.lease_holder() == "a"
    redis_fleet.let_go()
    redis_fleet.wait_until_quiet()
    assert redis_fleet.lease_holder() is None


@pytest.mark.parametrize("command", [HOLD, ["sh", "-c", HOLD]], ids=["text", "list"])
def test_killing_the_supervisor_ends_its_jobs(site, command):
    leased = [job(f"leased {n}", command, without_overlapping=True) for n in range(3)]
    site.write(*leased, job("free", command), defaults={"run_in_background": True})
    site.tick()
    pids = {run.job: run.pid for run in site.wait_for_runs(4)}
    os.kill(parent_of(pids["free"]), signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, pids.values())), "the jobs to end")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.real_start
def test_a_job_that_made_a_process_group_of_its_own_still_ends_with_its_runner(site, number):
    (site.folder / "job.sh").write_text(HOLD)
    site.write(job(command="timeout 1h sh job.sh; true", without_overlapping=True))
    runner = site.start_tick()
    [run] = site.wait_for_runs(1)
    assert os.getpgid(run.pid) != os.getsid(run.pid)
    runner.send_signal(number)
    wait_until(lambda: not is_alive(run.pid), "the job to end", 20)


@pytest.mark.real_start
def test_killing_every_process_called_cronlock_spares_the_watchdog(site):
    site.write(job(command=HOLD, without_overlapping=True, run_in_background=True))
    site.tick()
    [run] = site.wait_for_runs(1)
    for pid in reversed(site.descendants()):
        with suppress(OSError):
            if b"cronlock" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(run.pid), "the job to end", 20)


def test_the_watchdog_spares_what_jobs_that_have_ended_left_behind(site):
    daemon = job("daemon", "sleep 1000 > /dev/null 2>&1 & echo $! > daemon")
    site.write(job("missing", ["no-such-program"]), daemon, job(command=HOLD), defaults=BOTH_LOCKS)
    runner = site.start_tick()
    site.wait_for_runs(1)
    runner.kill()
    wait_until(lambda: len(site.descendants()) <= 1, "the watchdog to have done its work")
    assert site.descendants() == [int(site.read("daemon"))]


@pytest.mark.real_start
def test_ctrl_z_does_not_stop_the_renewals(site):
    site.write(job(command=HOLD, without_overlapping=True))
    runner = site.start_tick()
    site.wait_for_runs(1)
    runner.send_signal(signal.SIGTSTP)
    site.let_go()
    assert runner.wait(20) == 0


def test_a_stalled_reader_of_stderr_does_not_stop_the_renewals(site):
    os.mkfifo(site.folder / "stderr")
    with open(os.open(site.folder / "stderr", os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as unread:
        held = {"command": HOLD, "without_overlapping": True, "every": "1 second"}
        site.write(job("unlocked", **held), job("other", **held), lease="3s")
        site.start("work", prefix=["sh", "-c", 'exec "$@" >/dev/null 2>stderr', "sh"])
        site.wait_for_runs(2)
        while unread.write(b"x"):
            pass
        assert site.cronlock("unlock", "unlocked", "--yes").status == 0
        holder, two_leases_on = site.stored("lease", "other"), time.monotonic() + 6
        while time.monotonic() < two_leases_on:
            assert site.stored("lease", "other") == holder is not None
            time.sleep(0.2)


def test_a_watchdog_that_was_killed_is_replaced(site):
    site.write(job("first", HOLD), job("second", HOLD), defaults={"without_overlapping": True})
    runner = site.start_tick()
    [first] = site.wait_for_runs(1)
    in_root = [pid for pid in site.descendants() if os.path.realpath(f"/proc/{pid}/cwd") == "/"]
    [watchdog] = [pid for pid in in_root if os.getsid(pid) == pid]
    os.kill(watchdog, signal.SIGKILL)
    wait_until(lambda: not is_alive(watchdog), "the watchdog to end")
    site.let_go(first)
    second = site.wait_for_runs(2)[1]
    runner.kill()
    wait_until(lambda: not is_alive(second.pid), "the second job to end")


def test_a_job_has_ended_when_its_main_process_has_and_what_it_left_lives_on(site):
    daemon = "(until [ -e go ]; do sleep 0.05; done; echo still here; touch survived) &"
    site.write(job(command=daemon, without_overlapping=True))
    assert site.tick().outcomes == ["succeeded"]
    assert site.lease_holder() is None
    site.let_go()
    site.wait_until_quiet()
    assert (site.folder / "survived").exists()
    assert (site.state() / "logs/job.log").read_text() == "still here\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
@pytest.mark.real_start
def test_a_signal_is_passed_on_and_later_jobs_are_left_to_other_servers(site, number):
    catcher = f"trap 'echo {number.name} > got; exit 0' {number.name[3:]}; {HOLD}"
    site.write(job("first", catcher), job("second"), defaults=BOTH_LOCKS)
    runner = site.start_tick(prefix=["env", "--default-signal"])
    site.wait_for_runs(1)
    runner.send_signal(number)
    assert runner.finish().outcomes == ["succeeded", "skipped_late"]
    assert site.read("got") == f"{number.name}\n"
    assert f"second: skipped: the runner got {number.name}" in runner.err
    assert site.tick(server="b").outcomes == ["skipped_other_server", "succeeded"]


@pytest.mark.parametrize("policy", ["continue", "stop"])
def test_a_frozen_holder_that_lost_its_lease_says_so_and_follows_its_policy(redis_fleet, policy):
    site = redis_fleet
    site.write(job(command=HOLD, without_overlapping=True, on_lock_lost=policy), lease="3s")
    frozen = site.start_tick(0)
    [old] = site.wait_for_runs(1)
    frozen.send_signal(signal.SIGSTOP)
    wait_until(lambda: not site.lease_holder(), "the lease to run out")
    site.start_tick(1, server="b")
    site.wait_for_runs(2)
    frozen.send_signal(signal.SIGCONT)
    wait_until(lambda: "lost its lease" in frozen.err, "the report")
    if policy == "continue":
        assert is_alive(old.pid)
        site.let_go(old)
    assert frozen.finish().outcomes == ["succeeded" if policy == "continue" else "failed"]
    assert site.lease_holder() == "b"
    assert "lost its lease" in frozen.finish().records[0]["reason"]


@pytest.mark.parametrize(("ends_by_itself", "outcome"), [(True, "failed"), (False, "died")])
def test_a_job_that_fails_while_its_runner_is_frozen_is_not_run_again(redis_fleet, ends_by_itself, outcome):
    site = redis_fleet
    site.write(job(command=f"{HOLD}; exit 3", rerun_if_died=1, **BOTH_LOCKS), lease="3s")
    frozen = site.start_tick(0)
    [run] = site.wait_for_runs(1)
    frozen.send_signal(signal.SIGSTOP)
    if ends_by_itself:
        site.let_go(run)
    wait_until(lambda: not site.lease_holder() and not is_alive(run.pid), "the lease and the job to end")
    site.let_go()
    frozen.send_signal(signal.SIGCONT)
    assert frozen.finish().outcomes[0] == outcome


def test_when_is_not_asked_once_the_runner_has_got_sigterm(site):
    site.write(job(when="touch asked; false", env_file="slow.env"))
    os.mkfifo(site.folder / "slow.env")
    runner = site.start_tick()
    with open(site.folder / "slow.env", "w"):  # The runner has decided, and now reads it.
        runner.send_signal(signal.SIGTERM)
        time.sleep(0.3)
    assert runner.finish().outcomes == ["skipped_late"]
    assert not (site.folder / "asked").exists()


def test_a_holder_that_is_cut_off_for_a_whole_lease_says_so_and_takes_it_again_afterwards(
    redis_fleet, proxy_to
):
    proxy = proxy_to(redis_fleet.server)
    redis_fleet.write(job(command=HOLD, without_overlapping=True, on_lock_lost="continue"), lease="3s")
    runner = redis_fleet.start_tick(0, "--backend", proxy.url)
    redis_fleet.wait_for_runs(1)
    proxy.stall()
    wait_until(lambda: "could not be renewed" in runner.err and not redis_fleet.lease_holder(), "the loss")
    proxy.resume()
    wait_until(redis_fleet.lease_holder, "the lease to be back")


def test_a_job_that_should_continue_still_starts_after_an_outage_during_its_before(redis_fleet, proxy_to):
    site, proxy = redis_fleet, proxy_to(redis_fleet.server)
    site.write(job(before=HOLD, without_overlapping=True, on_lock_lost="continue"), lease="3s")
    runner = site.start_tick(0, "--backend", proxy.url)
    site.wait_for_runs(1)
    proxy.stall()
    wait_until(lambda: "could not be renewed" in runner.err, "the loss")
    proxy.resume()
    site.let_go()
    assert runner.finish().outcomes == ["succeeded"]


def test_a_lease_survives_a_restart_of_the_store(site, own_server):
    site.using(own_server("memcached")).write(job(command=HOLD, without_overlapping=True), lease="8s")
    runner = site.start_tick()
    site.wait_for_runs(1)
    site.server.stop()
    site.server.start()
    wait_until(site.lease_holder, "the lease to be back")
    site.let_go()
    assert (runner.finish().status, runner.err) == (0, "")


def test_with_server_scope_each_server_runs_one_copy(redis_fleet):
    keys = {"without_overlapping": True, "overlap_scope": "server", "run_in_background": True}
    redis_fleet.write(job(command=HOLD, **keys))
    outcomes = [redis_fleet.tick(number, server=server).outcomes[0] for number in (0, 1) for server in "ab"]
    assert outcomes == ["started", "started", "skipped_running", "skipped_running"]
    assert redis_fleet.cronlock("list", "--json", server="c").json[0]["running"] == "a, b"


def test_an_unlocked_holder_never_takes_its_lease_back(redis_fleet):
    site = redis_fleet
    site.write(job(command=HOLD, without_overlapping=True), job("other", LOG), lease="3s")
    runner = site.start_tick()
    site.wait_for_runs(1)
    refused = site.cronlock("unlock", "job", server="b", input="n\n")
    assert (refused.status, site.lease_holder()) == (1, "a")
    assert "held by a" in refused.err
    assert site.cronlock("unlock", "job", server="b", input="y\n").status == 0
    wait_until(lambda: "unlocked by" in runner.err, "the holder to notice")
    site.cronlock("stop", "job")
    # Only a later round of renewals can have brought that order.
    wait_until(lambda: site.lease_holder() or len(site.runs()) == 2, "the job to be stopped")
    assert site.lease_holder() is None
