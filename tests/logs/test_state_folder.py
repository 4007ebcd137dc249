"""With no key set, every run's output is kept in its server's state folder."""

import os
import random
import shutil
import subprocess
import uuid
from contextlib import closing

import pytest

from cronlock.logs import cleanup, writer
from cronlock.logs.folder import own_folder
from cronlock.logs.names import log_name
from cronlock.logs.packed import Log
from cronlock.logs.writer import LogWriter
from cronlock.records.run import new_run_id
from tests.fleet.support import fill, slot, start_tick, tick
from tests.logs.support import files_in, own_logs, unpacked
from tests.servers import wait_until
from tests.site import HOLD, LOG, WAIT, job

DAY = 86400


@pytest.mark.parametrize("background", [False, True])
def test_both_streams_and_the_hooks_are_kept_in_order_masked_and_compressed(site, background):
    command = 'echo one; sleep 0.3; echo "two $API_TOKEN" >&2; sleep 0.3; echo three'
    keys = {"env": {"API_TOKEN": "s3cret-t0ken"}, "before": "echo before", "after": "echo after"}
    site.write(job(command=command, run_in_background=background, **keys))
    assert site.tick(0, "--wait").status == 0
    site.wait_until_quiet()
    [log] = own_logs(site)
    assert unpacked(log) == b"before\none\ntwo ***\nthree\nafter\n"
    assert site.cronlock("logs", "job").out == unpacked(log).decode()
    assert log.stat().st_mode & 0o077 == 0


def test_a_silent_run_a_job_with_output_and_one_that_stores_nothing_make_no_file(site):
    site.write(
        job("silent", "true"),
        job("own", "echo words", output="own-${CRONLOCK_DATE}.log"),
        job("private", "echo words; false", store_output=False),
    )
    assert [run["output"] for run in site.tick().records] == [None] * 3
    assert not (site.state() / "runs").exists()
    shown = site.cronlock("logs", "*")
    assert shown.out == ""
    assert "silent: it printed nothing" in shown.err
    assert f"its output goes to {site.folder}/own-2026-03-02.log on a" in shown.err
    assert "private: it has no log, because the job has `store_output: false`" in shown.err
    assert site.read("own-2026-03-02.log") == "words\n"


def test_a_run_is_found_by_its_id_or_its_slot_and_another_server_is_told_where_it_is(site):
    site.write(job(command="echo $CRONLOCK_SLOT"))
    first, _ = (tick(site, minutes).records[0]["run_id"] for minutes in (0, 1))
    assert site.cronlock("logs", "job").out == f"{slot(1)}\n"
    for way in [("--at", slot(0)), ("--run", first), ("--run", uuid.UUID(first))]:
        assert site.cronlock("logs", "job", *way).out == f"{slot(0)}\n"
    elsewhere = site.cronlock("logs", "job", "--run", first, server="b")
    assert elsewhere.out == ""
    assert f"its log is on a. Run `cronlock logs job --run {first}` there" in elsewhere.err
    assert "no run of job with the id" in site.cronlock("logs", "job", "--run", "0" * 32).err
    assert site.cronlock("logs", "job", "--run", "../x").status == 2
    assert site.cronlock("logs", "job", "--run", first, "--at", slot(0)).status == 2


def test_a_run_whose_id_does_not_tell_its_slot_is_found_too(site):
    site.write(job())
    fill(site, "failed", [0], run_id="f" * 32, pid=1, output="the old end\n")
    fill(site, "succeeded", range(1, 40), pid=1)
    assert site.cronlock("logs", "job", "--run", "f" * 32).out == "the old end\n"


def test_a_running_job_is_followed_on_its_own_server_with_no_key(site):
    site.write(job(command=f"echo first; {HOLD}; seq 100000", after="sleep 0.5; echo hook"))
    start_tick(site, 0)
    follower = site.start("logs", "job", "--follow")
    wait_until(lambda: follower.out == "first\n", "the first line")
    site.let_go()
    shown = follower.finish()
    assert shown.out.split() == ["first", *map(str, range(1, 100001)), "hook"]
    assert "job: succeeded in" in shown.err.splitlines()[-1]


def test_past_100_mib_a_run_keeps_its_beginning_and_its_end_and_says_so(site):
    site.write(
        job(command="echo first; yes 123456789 | head -c 110000000; echo last", run_in_background=True)
    )
    site.tick(0, "--wait")
    site.wait_until_quiet()
    [log] = own_logs(site)
    beginning, note, end = unpacked(log).partition(b"\n[cronlock: the middle is left out here, because ")
    assert note and end.startswith(b"the run printed 110,000,011 bytes, which is over 100 MiB]\n")
    assert beginning.startswith(b"first\n") and end.endswith(b"9\nlast\n")
    assert [round(len(part) / 2**20) for part in (beginning, end)] == [4, 2]
    assert log.stat().st_size < 200_000


@pytest.fixture
def new_log(tmp_path, monkeypatch):
    monkeypatch.setenv("CRONLOCK_STATE_DIR", str(tmp_path))
    return lambda: LogWriter(log_name("shop", "job", 0, new_run_id(0)), lambda name: None)


@pytest.mark.parametrize("kib", [1, 8, 9, 50, 72, 73, 80, 81, 200])
def test_a_log_is_whole_up_to_its_limit_and_can_be_read_while_it_grows(new_log, tmp_path, monkeypatch, kib):
    for name, size in {"BEGINNING_BYTES": 8, "MIDDLE_BYTES": 64, "END_BYTES": 8}.items():
        monkeypatch.setattr(writer, name, size * 1024)
    chunks = [b"%03d\n" % number * 256 for number in range(kib)]
    log = new_log()
    with closing(Log(own_folder().open(log.name.path))) as follower:
        followed = b""
        for chunk in chunks:
            log.add(chunk)
            followed += b"".join(follower.read())
        assert (followed, follower.is_whole) == (b"".join(chunks[:72]), False)
        log.close()
        followed += b"".join(follower.read())
        assert follower.is_whole and followed.endswith(chunks[-1])

    [path] = (tmp_path / "runs").rglob("*.gz*")
    kept = unpacked(path)
    if kib <= 80:
        assert kept == followed == b"".join(chunks)
    else:
        beginning, _note, end = kept.partition(b"\n[cronlock: ")
        assert (beginning, end.partition(b"]\n")[2]) == (b"".join(chunks[:8]), b"".join(chunks[-8:]))
    assert path.stat().st_size < 4096


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: path.rename(path.with_name("old"))])
def test_a_long_lived_runner_notices_that_its_folder_has_gone(new_log, tmp_path, remove):
    for _ in range(2):
        log = new_log()
        log.add(b"words")
        log.close()
        assert files_in(tmp_path / "runs") == [log.name.path]
        shutil.rmtree(tmp_path / "old", ignore_errors=True)
        remove(tmp_path / "runs")


def test_the_oldest_logs_make_room_but_not_one_that_is_being_written(new_log, tmp_path, monkeypatch):
    monkeypatch.setattr(cleanup, "_MOST_BYTES", 1 << 20)
    noise = random.Random(0).randbytes(100_000)
    running = new_log()
    running.add(b"the oldest of all")
    (tmp_path / "runs/shop/notes.txt").write_text("mine")
    ended = []
    for number in range(30):
        log = new_log()
        log.add(noise)
        log.close()
        os.utime(tmp_path / "runs" / log.name.path, (2e9 + number, 2e9 + number))
        ended.append(log.name.path)
        if cleanup.add_to_total(own_folder(), log.room_taken):
            cleanup.trim(own_folder())
        assert sum(path.stat().st_size for path in tmp_path.rglob("*.gz")) <= 1 << 20
    running.close()
    kept = set(files_in(tmp_path / "runs"))
    assert kept >= {running.name.path, "shop/notes.txt", *ended[-7:]} and ended[0] not in kept


def test_a_log_goes_after_thirty_days(site, moved_clock):
    site.variables.update(moved_clock.env)
    site.write(job("once", "echo old", on_request=False), job("daily", "echo new"))
    first = site.cronlock("run", "--json", "once").records[0]
    for days, is_kept in [(29, True), (2, False)]:
        moved_clock.move(days * DAY)
        site.cronlock("run", "daily")
        shown = site.cronlock("logs", "once", "--run", first["run_id"])
        assert (shown.out == "old\n") == is_kept
    assert "its log is gone, because logs are kept for 30d" in shown.err


def _can_mount():
    return (
        shutil.which("unshare")
        and not subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode
    )


@pytest.mark.skipif(not _can_mount(), reason="needs a mount namespace, for a small disk")
@pytest.mark.parametrize("filled_kib", [0, 4096], ids=["fills-up", "full"])
def test_a_full_disk_harms_no_job_and_a_log_never_fills_it(site, filled_kib):
    state = site.state()
    state.mkdir()
    room = 'df --output=avail "$CRONLOCK_STATE_DIR" | tail -1 > free-kib'
    site.write(job(command=f"head -c 6000000 /dev/urandom; {room}"), job("next", f"echo words; {LOG}"))
    fill_it = f"head -c {filled_kib}K /dev/zero > {state}/other"
    script = f'mount -t tmpfs -o size=4m,mode=700 none {state} && {fill_it} && "$@" > printed'
    result = site.cronlock("run", prefix=["unshare", "-rm", "sh", "-c", script, "sh"])
    assert (result.status, len(site.runs())) == (0, 1)
    assert (site.folder / "printed").stat().st_size == 6000006
    assert "job: its log could not be kept: " in result.err
    assert filled_kib or int(site.read("free-kib")) >= 350


def test_a_state_folder_that_cannot_hold_logs_harms_no_job(site):
    site.state().mkdir(0o700)
    for name in ("runs", f"runs-{os.geteuid()}"):
        (site.state() / name).symlink_to(site.folder)
    site.write(job(command="echo words"))
    result = site.cronlock("run")
    assert (result.status, result.out) == (0, "words\n")
    assert "job: its log could not be kept: " in result.err
    assert files_in(site.folder) == ["schedule.yaml"]


def test_a_killed_runner_leaves_what_it_had_read(site):
    site.write(job(command=f"echo first; {WAIT}"), lease="3s")
    runner = start_tick(site, 0)
    wait_until(lambda: site.cronlock("logs", "job").out == "first\n", "the first line")
    runner.kill()
    shown = wait_until(lambda: "died" in (said := site.cronlock("logs", "job")).err and said, "its death")
    assert shown.out == "first\n" and "its log ends early" in shown.err
