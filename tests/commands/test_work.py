import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, WAIT, is_alive, job, minute


def each_second(name="job", command=LOG, **keys):
    return job(name, command, every="1 second", **keys)


def start(site, **options):
    worker = site.start("work", "--json", **options)
    wait_until(lambda: "ticking for" in worker.err, "work to start")
    return worker


def slots_of(site, name):
    return [run.slot for run in site.runs() if run.job == name]


def wait_for_more(site, name, how_many):
    wanted = len(slots_of(site, name)) + how_many
    wait_until(lambda: len(slots_of(site, name)) >= wanted, f"{how_many} more runs of {name}")


def test_two_workers_share_the_slots_and_a_slow_job_delays_none(redis_fleet):
    site = redis_fleet
    site.write(each_second("slow", HOLD, **BOTH_LOCKS), each_second("quick", on_one_server=True))
    workers = [start(site, server=server) for server in "ab"]
    wait_for_more(site, "quick", 4)
    assert len(slots_of(site, "slow")) == 1
    assert set(Counter(slots_of(site, "quick")).values()) == {1}
    for worker in workers:
        worker.terminate()
    assert [worker.finish().status for worker in workers] == [0, 0]


def test_it_ticks_at_the_top_of_the_minute(site, moved_clock):
    site.write(job(cron="1 12 * * *"), job("other", cron="2 12 * * *"))
    moved_clock.set(minute(0))
    start(site, env=moved_clock.env)
    moved_clock.set("2026-03-02T12:00:58Z")
    assert [(run.job, run.slot) for run in site.wait_for_runs(1)] == [("job", minute(1))]


def test_a_restart_within_the_minute_neither_loses_nor_repeats_a_claimed_slot(site, moved_clock):
    site.write(job("claimed", on_one_server=True), job("free"), defaults={"timezone": "UTC"})
    outcomes = []
    for _ in range(2):
        moved_clock.set("2026-03-02T12:00:05Z")
        worker = start(site, env=moved_clock.env)
        wait_until(lambda worker=worker: worker.out, "the first tick")
        worker.terminate()
        outcomes += worker.finish().outcomes
        assert f"started after {minute(0)}, so that slot of free is not run" in worker.err
    assert outcomes == ["succeeded", "skipped_other_server"]


def test_it_reads_a_changed_file_and_keeps_the_last_good_one(site):
    site.write(each_second("old"))
    worker = start(site)
    for number, broken in enumerate(["jobs: [", "timezon: UTC\njobs: []"], 1):
        site.write_text(broken)
        wait_until(lambda number=number: worker.err.count("last good schedule") == number, "the complaint")
        wait_for_more(site, "old", 1)
    site.write(each_second("new"))
    wait_for_more(site, "new", 2)
    assert max(slots_of(site, "old")) < min(slots_of(site, "new"))


def test_a_slot_that_waits_for_its_jitter_goes_by_the_file_that_is_read_meanwhile(site, moved_clock):
    keys = {"every": "hour", "on_one_server": True}
    site.write(
        job("first", **keys), job(needs="first", jitter="8s", **keys)
    )  # This slot gets nearly all of it.
    moved_clock.set("2026-03-02T12:00:01Z")
    worker = start(site, env=moved_clock.env)
    site.wait_for_runs(1)
    site.write(job("first", **keys), job(jitter="8s", **keys))
    wait_until(lambda: len(site.runs()) == 2 or "cut short" in worker.err, "the end of the jitter")
    assert [run.job for run in site.runs()] == ["first", "job"]
    assert "cut short" not in worker.err


def test_a_job_keeps_its_lease_through_a_reload(site):
    site.write(each_second(command=HOLD, without_overlapping=True), lease="3s")
    start(site)
    site.wait_for_runs(1)
    site.write(each_second(command=HOLD, without_overlapping=True), each_second("clock"), lease="3s")
    wait_for_more(site, "clock", 5)
    assert len(slots_of(site, "job")) == 1


def test_clock_steps_repeat_no_slot_and_fire_no_burst(site, moved_clock):
    site.write(each_second(), job("minutely"))
    moved_clock.set(minute(0))
    worker = start(site, env=moved_clock.env)
    wait_for_more(site, "job", 3)
    moved_clock.move(-3)
    wait_for_more(site, "job", 2)
    moved_clock.set("2026-03-02T15:00:10Z")
    wait_until(lambda: slots_of(site, "minutely"), "the latest minute's slot")
    wait_for_more(site, "job", 1)
    slots = slots_of(site, "job")
    assert len(slots) == len(set(slots))
    assert not [slot for slot in slots if minute(1) <= slot < "2026-03-02T15:00:10Z"]
    assert slots_of(site, "minutely") == ["2026-03-02T15:00:00Z"]
    assert "the clock went back" in worker.err and "no tick for" in worker.err


@pytest.mark.real_start
def test_on_sigterm_it_starts_nothing_new_passes_the_signal_on_and_releases(site):
    winding_down = f"trap 'touch stopping; {WAIT}; exit' TERM; {HOLD}"
    site.write(each_second(command=winding_down, without_overlapping=True, run_in_background=True))
    worker = start(site)
    site.wait_for_runs(1)
    worker.terminate()
    wait_until((site.folder / "stopping").exists, "the signal to be passed on")
    assert (worker.poll(), site.lease_holder()) == (None, "a")
    site.let_go()
    assert (worker.finish().status, site.lease_holder(), len(site.runs())) == (0, None, 1)


def test_it_goes_on_after_an_outage_of_the_backend(site, own_server):
    site.using(own_server("redis")).write(each_second(on_one_server=True))
    worker = start(site)
    site.server.stop()
    wait_until(lambda: "not run: it needs the backend" in worker.err, "the complaint")
    site.server.start()
    wait_for_more(site, "job", 2)


def test_a_slot_waits_for_the_backend_though_an_earlier_tick_gave_up_on_it(
    site, redis, proxy_to, moved_clock
):
    proxy = proxy_to(redis)
    proxy.stall()
    site.write(job("free", cron="1 * * * *"), job("claimed", on_one_server=True), backend=proxy.url)
    moved_clock.set(minute(0))
    worker = start(site, env=moved_clock.env)
    wait_until(lambda: "backend_error" in worker.out, "the first tick to give up")
    moved_clock.set(minute(1))
    site.wait_for_runs(1)
    proxy.resume()
    wait_until(lambda: worker.out.count("\n") >= 3, "the second tick to end")
    assert slots_of(site, "claimed") == [minute(1)]


def test_as_process_1_it_reaps_orphans_and_passes_signals_on(site):
    as_init = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*as_init, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no PID namespace")
    site.write(each_second(command=f"(true &); {LOG}; exit 3"))
    outer = start(site, prefix=as_init)
    wait_for_more(site, "job", 3)
    init = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())

    def children():
        return Path(f"/proc/{init}/task/{init}/children").read_text().split()

    wait_until(lambda: all(map(is_alive, children())), "the orphans to be reaped", 20)
    os.kill(init, signal.SIGTERM)
    assert outer.finish().status == 0
    assert outer.finish().records[0]["exit_code"] == 3


COUNT_OBJECTS_ON_SIGUSR1 = """
import gc, os, signal

def count_objects(*_):
    gc.collect()
    os.write(2, b"objects: %d\\n" % len(gc.get_objects()))

signal.signal(signal.SIGUSR1, count_objects)
"""


@pytest.mark.real_start
@pytest.mark.slow
def test_it_keeps_nothing_of_the_runs_that_have_ended(redis_fleet, moved_clock):
    site, per_tick = redis_fleet, 100
    site.write(*(job(f"job {number}", "true", **BOTH_LOCKS) for number in range(per_tick)))
    moved_clock.set(minute(0))
    with moved_clock.start_up_file.open("a") as file:
        file.write(COUNT_OBJECTS_ON_SIGUSR1)
    worker = start(site, env=moved_clock.env)

    def usage_after(tick):
        moved_clock.set(minute(tick))
        wait_until(lambda: worker.out.count("\n") >= (tick + 1) * per_tick, "the tick to end")
        os.kill(worker.pid, signal.SIGUSR1)
        objects = wait_until(lambda: re.findall(r"objects: (\d+)", worker.err)[tick:], "the count")[0]
        kib = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]
        return int(objects), int(kib), len(os.listdir(f"/proc/{worker.pid}/fd"))

    objects, kib, files = zip(*map(usage_after, range(15)), strict=True)
    assert worker.out.count('"succeeded"') == 1500
    # A thousand runs lie between these. The least of several, because history may still be being written.
    early, late = slice(1, 5), slice(11, 15)
    assert min(objects[late]) < min(objects[early]) + 500
    assert min(files[late]) <= max(files[early]) + 2
    # Only a rough limit: `work` rewrites each job's history, which grows until it holds 100 runs.
    assert min(kib[late]) < max(kib[early]) * 1.15


def test_it_follows_a_file_of_dates_from_the_moment_it_appears(site):
    closed = site.folder / "closed.txt"
    site.write(each_second(skip_dates={"file": "closed.txt"}), each_second("other"))
    worker = start(site)
    wait_for_more(site, "other", 1)
    closed.write_text("2020-01-01..2999-01-01")
    wait_until(lambda: "reloaded schedule.yaml: 2 jobs" in worker.err, "the reload")
    wait_for_more(site, "other", 2)
    assert {run.job for run in site.runs()} == {"other"}
    closed.write_text("# none")
    wait_for_more(site, "job", 1)


@pytest.mark.parametrize("setting", ["backend", "namespace"])
def test_with_another_backend_or_namespace_it_starts_nothing_more_and_ends(site, setting):
    jobs = [each_second(), each_second("long", HOLD, without_overlapping=True), job("minutely")]
    site.write(*jobs, defaults={"on_one_server": True})
    old = start(site)
    wait_until(lambda: {run.job for run in site.runs()} == {"job", "long", "minutely"}, "all to start")
    other = {"backend": f"file://{site.root}/elsewhere", "namespace": "other"}[setting]
    site.write(jobs[0], jobs[2], defaults={"on_one_server": True}, **{setting: other})
    start(site)
    wait_until(lambda: f"names another {setting}" in old.err, "the message")
    wait_for_more(site, "job", 1)
    assert old.poll() is None
    site.let_go()
    assert old.finish().status == 2
    assert "failed" not in old.finish().outcomes
    assert set(Counter((run.job, run.slot) for run in site.runs()).values()) == {1}


def test_it_keeps_its_backend_timeout_and_says_that_it_needs_a_restart(site):
    site.write(each_second(on_one_server=True))
    worker = start(site)
    site.write(each_second("new", on_one_server=True), backend_timeout="3s")
    wait_for_more(site, "new", 1)
    assert "the backend_timeout has changed, and `work` needs a restart" in worker.err
    status = ["status", "--backend", site.settings["backend"]]
    wait_until(lambda: "on a needs a restart" in site.cronlock(*status).out, "the warning in status")


def test_it_takes_no_file_that_is_still_being_written_and_sees_a_new_included_one(site):
    site.write(each_second("clock"), include="jobs/*.yaml")
    start(site)
    (site.folder / "jobs").mkdir()
    with (site.folder / "jobs/new.yaml").open("w") as file:
        print("jobs:\n- name: new\n  every: 1 second\n  command: touch ../cut", end="", file=file, flush=True)
        wait_for_more(site, "clock", 5)
        print("-no-more", file=file)
    wait_until((site.folder / "cut-no-more").exists, "the new job")
    assert not (site.folder / "cut").exists()
