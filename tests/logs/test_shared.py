"""`logs.to`: a folder that the servers share, and a real S3 server."""

import gzip
import shutil
import time

import pytest

from tests.fleet.support import slot, start_tick, tick
from tests.logs.support import files_in, own_logs
from tests.servers import wait_until
from tests.servers.s3 import KEYS
from tests.site import HOLD, LOG, job
from tests.tick.test_idle import imports_of_a_tick

DAY = 86400
on_s3 = pytest.mark.xdist_group("s3")


def test_a_laptop_reads_the_logs_of_a_container_that_is_gone_even_without_history(site, shared):
    site.write(job(command="echo $CRONLOCK_SLOT"))
    first, _ = (tick(site, minutes, server="pod").records[0]["run_id"] for minutes in (0, 1))
    assert (len(shared.paths()), own_logs(site, "pod")) == (2, [])
    shutil.rmtree(site.state("pod"))

    for has_history in (True, False):
        for way, minutes in {(): 1, ("--at", slot(0)): 0, ("--run", first): 0}.items():
            shown = site.cronlock("logs", "job", *way, server="laptop")
            assert (shown.status, shown.out) == (0, f"{slot(minutes)}\n")
            assert ("on pod: succeeded" in shown.err) == has_history
        site.write(job(), backend="local")


def test_a_date_finds_the_run_of_a_job_whose_timing_has_changed_since(site):
    site.write(job(command="echo words"), logs={"to": "shared"})
    tick(site, 0)
    for backend in (site.settings["backend"], "local"):
        site.write(job(every="year"), logs={"to": "shared"}, backend=backend)
        assert site.cronlock("logs", "job", "--at", slot(0)[:10], server="laptop").out == "words\n"


def test_the_status_is_1_if_the_shared_place_cannot_be_read(site):
    site.write(job(command="echo words"), logs={"to": "shared"})
    tick(site, 0)
    (site.folder / "a-file").touch()
    site.write(job(), logs={"to": "a-file"})
    shown = site.cronlock("logs", "job", server="laptop")
    assert (shown.status, shown.out) == (1, "")
    assert "cannot be read" in shown.err


def test_following_from_elsewhere_ends_with_the_whole_log(site):
    site.write(job(command=f"echo first; {HOLD}; echo last"), logs={"to": "shared"})
    start_tick(site, 0)
    follower = site.start("logs", "job", "--follow", server="laptop")
    wait_until(lambda: "Waiting for it to end" in follower.err, "the follower")
    site.let_go()
    assert follower.finish().out == "first\nlast\n"


def test_names_that_look_like_paths_stay_in_their_place(site, shared):
    names = ["..", ".", "../../up", "/etc/cron.d/x", "a/b", "a%2Fb", "a\\b+c ü", "x" * 200, "x" * 199 + "y"]
    site.write(*(job(name, f"echo {number}") for number, name in enumerate(names)), namespace="../n")
    assert site.tick().status == 0
    paths = [path.split("/") for path in shared.paths()]
    assert [len(parts) for parts in paths] == [4] * len(names)
    assert {parts[0] for parts in paths} == {"%2E.%2Fn"}
    assert len(list(site.root.rglob("*.gz"))) in (0, len(names))
    shown = site.cronlock("logs", "*", server="laptop").out
    assert shown.splitlines() == [f"{name} | {number}" for number, name in enumerate(names)]


def test_a_later_tick_sends_what_a_killed_runner_left_but_not_while_it_runs(site, shared):
    site.write(job(command=f"echo first; {HOLD}", cron="0 * * * *"))
    runner = start_tick(site, 0)
    wait_until(lambda: runner.err == "first\n" and own_logs(site), "the first line")
    assert (tick(site, 1), shared.paths()) == ((0, "", ""), [])
    runner.kill()
    site.wait_until_quiet()
    assert tick(site, 2) == (0, "", "")
    assert (len(shared.paths()), own_logs(site)) == (1, [])
    assert files_in(site.state() / "unsent-logs") == []


def test_two_servers_clean_up_at_once_and_remove_only_their_own_old_logs(site, shared, moved_clock):
    site.settings["namespace"] = "shop"
    today = time.strftime("%F", time.gmtime())
    name = f"120000-{'a' * 32}.log.gz"
    old = [f"shop/2020-01-0{day}/job-{number}/{name}" for day in (1, 2) for number in range(30)]
    others = [
        "README",
        f"other/2020-01-01/job/{name}",
        f"shop/{name}",
        f"shop/archive/job/{name}",
        "shop/2020-01-01/job-1/backup.log.gz",
        f"shop/2020-01-01/job-2/{name}.bak",
        f"shop/2020-01-01/job-3/deeper/{name}",
    ]
    for path in [*old, f"{old[0]}.0123abcd", f"shop/{today}/job/{name}", *others]:
        shared.put(path)
    site.write(job(command=f"{HOLD}; echo words"), logs={"to": shared.to, "keep": "2d"})
    moved_clock.move(3 * DAY)
    ticks = [site.start("run", server=server, env=moved_clock.env) for server in "ab"]
    site.wait_for_runs(2)
    site.let_go()
    assert [each.finish() for each in ticks] == [(0, "words\n", "")] * 2
    left = shared.paths()
    new = [path for path in left if path not in others]
    assert len(left) == len(others) + 2 and not any(name in path for path in new)


def test_a_new_log_of_an_old_slot_is_kept(site, shared):
    site.write(job(command="echo words"))
    for server in "ab":
        site.cronlock("run", "--at", "2020-01-01T00:00Z", server=server)
    assert len(shared.paths()) == 2


def test_no_link_in_a_shared_folder_is_followed(site, moved_clock):
    name = f"120000-{'a' * 32}.log.gz"
    outside = site.root / "outside"
    (outside / "job").mkdir(parents=True)
    (outside / "job" / name).write_bytes(gzip.compress(b"private\n"))
    top = site.folder / "shared/shop"
    (top / "2020-01-02").mkdir(parents=True)
    (top / "2020-01-01").symlink_to(outside)
    (top / "2020-01-02/job").symlink_to(outside / "job")
    site.write(job(command="echo words"), namespace="shop", logs={"to": "shared"})
    assert site.cronlock("logs", "job", "--at", "2020-01-01T12:00Z").out == ""
    moved_clock.move(40 * DAY)
    result = site.cronlock("run", "--at", "2020-01-02T12:00Z", env=moved_clock.env)
    assert result.status == 0 and "its log has not reached" in result.err
    assert files_in(outside) == [f"job/{name}"]


def test_a_log_survives_if_the_shared_folder_is_the_state_folders_own(site):
    site.write(job(command="echo words"), logs={"to": str(site.state() / "runs")})
    site.tick()
    assert site.cronlock("logs", "job").out == "words\n"


@on_s3
@pytest.mark.parametrize("fault", ["away", "wrong key", "no bucket"])
def test_a_bucket_that_is_away_or_refuses_harms_no_job_and_gets_the_log_later(site, bucket, fault):
    to, env, cause = {
        "away": (bucket.through("http://127.0.0.1:1"), {}, "S3 cannot be reached"),
        "wrong key": (bucket.to, {"AWS_SECRET_ACCESS_KEY": "wrong-s3cret"}, "SignatureDoesNotMatch"),
        "no bucket": (bucket.to.replace(bucket.name, "unknown"), {}, "NoSuchBucket"),
    }[fault]
    jobs = [job(name, f"echo words; {LOG}", cron="0 * * * *") for name in ("job", "next")]
    site.write(*jobs, logs={"to": to})
    result = tick(site, 0, env=env)
    assert (result.status, result.outcomes) == (0, ["succeeded"] * 2)
    assert "job: its log has not reached s3://" in result.err and cause in result.err
    assert "s3cret" not in result.err
    assert site.cronlock("logs", "job", env=env).out == "words\n"
    assert cause in site.cronlock("logs", "job", server="laptop", env=env).err

    site.write(*jobs)
    assert tick(site, 1) == (0, "", "")
    assert (len(bucket.paths()), own_logs(site)) == (2, [])
    assert site.cronlock("logs", "job", server="laptop").out == "words\n"


@on_s3
def test_no_job_waits_for_a_bucket_that_hangs(site, bucket, proxy_to):
    proxy = proxy_to(bucket.server)
    proxy.stall()
    jobs = [job("first", "echo words"), job("waits", "until [ -e asked ]; do sleep 0.05; done"), job("last")]
    site.write(*jobs, logs={"to": bucket.through(proxy.url)})
    runner = site.start_tick()
    wait_until(lambda: proxy.connections, "the upload to begin")
    (site.folder / "asked").touch()
    site.wait_for_runs(1)
    assert bucket.paths() == [] and "its log" not in runner.err
    proxy.resume()
    assert (runner.finish().outcomes, len(bucket.paths())) == (["succeeded"] * 3, 1)


def test_a_log_that_cannot_be_kept_is_told_once_and_so_is_the_end_of_that(site, chat, moved_clock):
    site.variables.update(moved_clock.env)
    moved_clock.set("2027-03-24T12:00Z")
    site.write(job(command="echo words", on_one_server=True), logs={"to": "shared/logs"})
    (site.folder / "shared").touch()
    for _ in range(2):
        assert site.cronlock("run").status == 0
        moved_clock.move(60)
    [alert] = chat.messages
    assert alert["event"] == "hook_failed" and "its log has not reached" in alert["reason"]
    troubles = site.cronlock("status", "--json", server="laptop").json["troubles"]
    assert [trouble["event"] for trouble in troubles] == ["hook_failed"]

    (site.folder / "shared").unlink()
    site.cronlock("run")
    assert chat.events == ["hook_failed", "recovered"]


def test_an_idle_tick_wakes_up_for_a_log_that_waits(site, moved_clock):
    site.variables.update(moved_clock.env)
    moved_clock.set("2027-03-24T12:00Z")
    site.write(job(command="echo words", cron="0 12 * * *"), logs={"to": "shared/logs"})
    (site.folder / "shared").touch()
    assert "its log has not reached" in site.cronlock("run").err
    moved_clock.move(60)
    assert site.cronlock("run") == (0, "", "")
    (site.folder / "shared").unlink()
    moved_clock.move(60)
    assert site.cronlock("run") == (0, "", "")
    assert len(files_in(site.folder / "shared")) == 1


@on_s3
def test_the_keys_can_stand_in_the_secrets_file_and_then_reach_no_job(site, bucket):
    (site.folder / "secrets.env").write_text("".join(f"{name}={value}\n" for name, value in KEYS.items()))
    site.variables.update(dict.fromkeys(KEYS))
    site.write(job(command="env"), secrets_file="secrets.env")
    assert "AWS_SECRET" not in site.tick().err
    assert "CRONLOCK_JOB=job" in site.cronlock("logs", "job", server="laptop").out


@on_s3
def test_botocore_is_imported_only_when_there_is_something_to_send(site, bucket):
    for command, is_imported in [("true", False), ("echo words", True)]:
        site.write(job(command=command, cron="* * * * *"))
        assert ("botocore" in imports_of_a_tick(site)) == is_imported
