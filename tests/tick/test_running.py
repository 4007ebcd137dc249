"""How a job is run: its streams, folder, variables, user, time limit and retries."""

import json
import os
import stat
import subprocess

import pytest

from cronlock.processes.launch import Launch
from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, WAIT, is_alive, job, minute


def test_under_cron_a_tick_prints_only_what_its_jobs_print(site):
    site.write(job("talker", "echo out; echo err >&2"), job("quiet", "true"), job("other", hosts="b"))
    assert site.cronlock("run") == (0, "out\n", "err\n")


def test_on_a_terminal_each_due_job_gets_a_line(site):
    site.write(job("noon", "true", cron="0 12 * * *"))
    assert "noon: succeeded in" in site.on_terminal("run", "--at", minute(0))
    assert f"No job is due at {minute(1)}." in site.on_terminal("run", "--at", minute(1))


def test_a_failing_job_is_named_with_its_status_and_the_others_still_run(site):
    site.write(job("billing", "exit 3"), job("missing", ["no-such-program"]), job("last"))
    result = site.cronlock("run")
    assert result.status == 1
    assert "billing: failed with exit status 3" in result.err
    assert "missing: failed with exit status 127" in result.err
    assert [run.job for run in site.runs()] == ["last"]


def test_json_has_the_promised_fields_and_moves_the_jobs_stdout_aside(site):
    site.write(job(command="echo hello"))
    result = site.tick()
    [record] = result.records
    promised = {"job": "job", "slot": minute(0), "outcome": "succeeded", "exit_code": 0, "holder": None}
    assert promised.items() <= record.items()
    assert (record["seconds"] >= 0, result.err) == (True, "hello\n")


def test_a_dry_run_takes_no_lock_and_runs_nothing(site):
    site.write(job(**BOTH_LOCKS), job("off", enabled=False))
    assert site.tick(0, "--dry-run").outcomes == ["due"]
    assert not site.runs() and not (site.root / "locks").exists()


def test_names_select_among_the_due_jobs_and_a_misspelt_one_gets_a_suggestion(site):
    site.write(job("report"), job("backup"), job("yearly", every="year"))
    assert [record["job"] for record in site.tick(0, "backup", "yearly").records] == ["backup"]
    result = site.tick(0, "bakup")
    assert (result.status, "Did you mean 'backup'?" in result.err) == (2, True)


def test_foreground_jobs_run_in_order_after_the_background_jobs_have_started(site):
    both_started = 'until [ "$(wc -l < runs)" = 2 ]; do sleep 0.05; done'
    background = job("background", f"{LOG}; {WAIT}", run_in_background=True)
    site.write(job("first", f"{LOG}; {both_started}"), job("second"), background)
    assert site.tick().outcomes == ["started", "succeeded", "succeeded"]
    assert site.runs()[-1].job == "second"


def test_wait_outlasts_background_jobs_and_gives_their_status(site):
    site.write(job(command=f"{HOLD}; exit 4", run_in_background=True))
    runner = site.start_tick(0, "--wait")
    site.wait_for_runs(1)
    assert runner.poll() is None
    site.let_go()
    assert (runner.finish().status, runner.finish().records[0]["exit_code"]) == (1, 4)
    site.wait_until_quiet()


def test_a_background_jobs_output_and_failure_go_to_its_log(site):
    site.write(job("a/b", "echo out; echo err >&2; exit 2", run_in_background=True))
    assert site.cronlock("run") == (0, "", "")
    site.wait_until_quiet()
    log = (site.state() / "logs/a%2Fb.log").read_text()
    assert log.startswith("out\nerr\n") and "failed with exit status 2" in log


def test_a_log_is_bounded(site):
    site.write(job(command="head -c 30000000 /dev/zero; echo end", run_in_background=True))
    site.tick(0, "--wait")
    logs = sorted((site.state() / "logs").iterdir())
    assert [log.name for log in logs] == ["job.log", "job.log.1"]
    assert all(log.stat().st_size <= 5 << 20 for log in logs)
    assert logs[0].read_bytes().endswith(b"end\n")


def test_output_is_appended_or_overwritten_and_one_that_cannot_be_opened_does_not_cost_the_run(site):
    say = 'echo "$CRONLOCK_SLOT"; echo err >&2'
    site.write(
        job("append", say, output="new/append.log"),
        job("overwrite", say, output={"path": "over.log", "append": False}),
        job("blocked", say, output="schedule.yaml/log"),
    )
    result = [site.tick(number) for number in (0, 1)][-1]
    assert site.read("new/append.log") == f"{minute(0)}\nerr\n{minute(1)}\nerr\n"
    assert site.read("over.log") == f"{minute(1)}\nerr\n"
    assert result.outcomes == ["succeeded"] * 3
    assert "blocked: cannot write to" in result.err and minute(1) in result.err


def test_a_gigabyte_of_output_costs_the_runner_no_memory(site):
    peak = "grep VmHWM /proc/$PPID/status >> peaks"
    site.write(job(command=f"{peak}; head -c 1000000000 /dev/zero; {peak}"))
    quiet = ["sh", "-c", '"$@" > /dev/null', "sh"]
    assert site.cronlock("run", prefix=quiet).status == 0
    before, after = (int(line.split()[1]) for line in site.read("peaks").splitlines())
    assert after - before < 5000


def test_a_reader_that_has_left_does_not_end_the_job(site):
    site.write(job(command=f"head -c 1000000 /dev/zero && {LOG}"), job("second"))
    result = site.cronlock("run", prefix=["sh", "-c", '"$@" | true', "sh"])
    assert "some of its output is lost" in result.err
    assert len(site.runs()) == 2


@pytest.mark.real_start
def test_a_job_gets_its_folder_its_variables_and_no_input(site):
    (site.folder / "sub").mkdir()
    (site.folder / "all.env").write_text("A=file\nB=file\nC=file\n")
    (site.folder / "own.env").write_text("B=own\nC=own\n")
    own = {"cwd": "sub", "env_file": "own.env", "env": {"C": "$literal"}}
    site.write(job(command="env; pwd >&2; cat >&2", **own, **BOTH_LOCKS), env_file="all.env")
    result = site.cronlock("run", "-c", site.path, "--at", minute(0), cwd="/", input="typed")
    env = dict(line.split("=", 1) for line in result.out.splitlines())
    assert [env[name] for name in "ABC"] == ["file", "own", "$literal"]
    assert (env["CRONLOCK_JOB"], env["CRONLOCK_SLOT"], len(env["CRONLOCK_RUN_ID"])) == ("job", minute(0), 32)
    assert "LC_CTYPE" not in env
    assert result.err == f"{site.folder / 'sub'}\n"


def test_a_list_command_reaches_no_shell(site):
    site.write(job(command=["printf", "%s|", "$HOME; touch x", "*"], **BOTH_LOCKS))
    assert site.cronlock("run").out == "$HOME; touch x|*|"


@pytest.mark.parametrize("keys", [{"cwd": "absent"}, {"env_file": "absent"}, {"user": "no-such-user"}])
def test_a_server_that_cannot_run_a_job_fails_and_leaves_the_slot_to_others(site, keys):
    site.write(job(on_one_server=True, **keys))
    result = site.tick()
    assert (result.status, result.outcomes) == (1, ["failed"])
    site.write(job(on_one_server=True))
    assert site.tick(server="b").outcomes == ["succeeded"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.real_start
def test_a_job_and_its_hooks_run_as_its_user(site):
    hook = 'id -un; cat "$CRONLOCK_OUTPUT_FILE" > /dev/stdout'
    site.write(job(command='id -un; id -G; echo "$USER"', user="nobody", cwd="/", after=hook, **BOTH_LOCKS))
    groups = subprocess.check_output(["id", "-G", "nobody"], text=True)
    said = f"nobody\n{groups}nobody\n"
    assert site.cronlock("run") == (0, f"{said}nobody\n{said}", "")


@pytest.mark.parametrize("background", [False, True])
def test_a_timeout_ends_the_whole_group_even_if_it_ignores_sigterm(site, background):
    stubborn = "(trap '' TERM; exec sleep 1000) & echo $! > child; wait"
    keys = {"timeout": "2s", "kill_after": "0.5s", "run_in_background": background}
    site.write(job(command=stubborn, without_overlapping=True, **keys))
    result = site.tick(0, "--wait")
    assert (result.status, result.outcomes) == (1, ["timed_out"])
    assert not is_alive(int(site.read("child")))
    assert site.lease_holder() is None


def test_retries_go_on_until_one_succeeds_or_none_is_left(site):
    third_time = f'{LOG}; [ "$CRONLOCK_ATTEMPT" = 3 ]'
    site.write(job("lucky", third_time, retries=5), job("unlucky", third_time, retries=1))
    found = [(record["outcome"], record["attempts"]) for record in site.tick().records]
    assert (found, len(site.runs())) == ([("succeeded", 3), ("failed", 2)], 5)


@pytest.mark.real_start
def test_the_lease_is_held_between_attempts_and_a_signal_ends_the_wait(site):
    site.write(job(command=f"{LOG}; false", retries=1, retry_delay="1h", without_overlapping=True))
    runner = site.start_tick()
    [first] = site.wait_for_runs(1)
    wait_until(lambda: not is_alive(first.pid), "the first attempt to fail")
    assert site.tick(1, server="b").outcomes == ["skipped_running"]
    runner.terminate()
    assert json.loads(runner.finish().out)["attempts"] == 1
    assert site.lease_holder() is None


def test_a_job_that_ended_in_time_is_not_repeated_because_its_reader_is_slow(site):
    site.write(job(command=f"head -c 100000 /dev/zero; {LOG}", timeout="2s", retries=1))
    slow_reader = '"$@" | { until [ -e runs ]; do sleep 0.05; done; sleep 2.5; cat > /dev/null; }'
    assert site.cronlock("run", prefix=["sh", "-c", slow_reader, "sh"]).err == ""
    assert len(site.runs()) == 1


def test_a_failure_is_seen_even_if_the_caller_ignores_sigchld(site):
    site.write(job(command="exit 3"))
    assert site.tick(prefix=["env", "--ignore-signal=CHLD"]).records[0]["exit_code"] == 3


def test_a_process_that_a_job_left_running_keeps_to_the_logs_limit(site):
    site.write(job(command=f"({WAIT}; head -c 12000000 /dev/zero; echo end) &", run_in_background=True))
    site.tick(0, "--wait")
    site.let_go()
    site.wait_until_quiet()
    logs = sorted((site.state() / "logs").iterdir())
    assert [log.stat().st_size <= 5 << 20 for log in logs] == [True, True]
    assert logs[0].read_bytes().endswith(b"end\n")


@pytest.mark.parametrize("left_by_last_release", [False, True])
def test_logs_are_private_and_a_jobs_own_output_is_not(site, left_by_last_release):
    if left_by_last_release:
        (site.state() / "logs").mkdir(0o755, parents=True)
    site.write(job("a", "echo a", run_in_background=True), job("b", "echo b", output="new/b.log"))
    site.tick(0, "--wait", umask=0o022)
    paths = [site.state(), site.state() / "logs", site.state() / "logs/a.log", site.folder / "new/b.log"]
    modes = [stat.S_IMODE(path.stat().st_mode) for path in paths]
    assert modes == [0o755 if left_by_last_release else 0o700, 0o700, 0o600, 0o644]


def test_an_environment_that_is_too_large_is_named(site):
    many = {f"V{number}": "x" * 100_000 for number in range(3)} | {"BIG": "x" * 120_000}
    site.write(job("free", "true"), job("leased", ["true"], **BOTH_LOCKS), defaults={"env": many})
    result = site.tick(prefix=["prlimit", "--stack=1048576"])
    assert [record["exit_code"] for record in result.records] == [126, 126]
    assert result.err.count("too large for this system") == result.err.count("'BIG' has 120,000") == 2


@pytest.mark.real_start
def test_a_lease_changes_nothing_about_how_a_list_command_starts(site):
    (site.folder / "not-executable").touch()
    commands = [
        ["env"],
        ["grep", "^Sig[IB]", "/proc/self/status"],
        ["ls", "/proc/self/fd"],
        ["readlink", "/proc/self/fd/0", "/proc/self/cwd"],
        ["./not-executable"],
        ["no-such-program"],
    ]
    seen = []
    for leased in (False, True):
        jobs = [job(f"job{number}", command) for number, command in enumerate(commands)]
        site.write(*jobs, defaults={"without_overlapping": leased, "env": {"IFS": "x", "_": "y"}})
        result = site.tick(env={"odd.name": "z"})
        lines = [
            line for line in result.err.splitlines() if not line.startswith(("cronlock:", "CRONLOCK_RUN"))
        ]
        seen.append((lines, [(record["exit_code"], record["reason"]) for record in result.records]))
    assert seen[0] == seen[1]
    assert "odd.name=z" in seen[1][0] and [code for code, _ in seen[1][1]] == [0, 0, 0, 0, 126, 127]


@pytest.mark.parametrize("command", [["/bin/sh", "-c", "touch ran"], ["touch", "ran"]], ids=["text", "list"])
def test_a_command_never_begins_if_its_runner_goes_before_the_watchdog_knows_it(tmp_path, command):
    pids = []

    def give_up(pid):
        pids.append(pid)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        Launch(str(tmp_path), {}, is_under_lease=True).start(command, (None, None), give_up)
    wait_until(lambda: not is_alive(pids[0]), "the waiting process to end")
    assert not (tmp_path / "ran").exists()
