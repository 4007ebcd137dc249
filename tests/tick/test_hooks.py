import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, job

HOOKS = {name: f"echo {name} >> order" for name in ["before", "on_success", "on_failure", "after"]}


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(("status", "hook"), [(0, "on_success"), (3, "on_failure")])
def test_hooks_run_in_order_around_the_job(site, background, status, hook):
    site.write(job(command=f"echo job >> order; exit {status}", run_in_background=background, **HOOKS))
    site.tick()
    site.wait_until_quiet()
    assert site.read("order").split() == ["before", "job", hook, "after"]


def test_a_later_hook_gets_the_jobs_variables_result_and_output(site):
    facts = " ".join(
        f"$CRONLOCK_{name}" for name in ["JOB", "OUTCOME", "EXIT_CODE", "DURATION", "OUTPUT_FILE"]
    )
    hook = f'echo "$COLOUR {facts}" > facts; cp "$CRONLOCK_OUTPUT_FILE" copy'
    site.write(job(command="seq 100000; exit 3", after=hook, env={"COLOUR": "red"}, output="/dev/null"))
    [record] = site.tick().records
    *words, seconds, path = site.read("facts").split()
    assert (words, float(seconds)) == (["red", "job", "failed", "3"], record["seconds"])
    assert site.read("copy").endswith("99999\n100000\n") and len(site.read("copy")) == 64 * 1024
    assert not (site.folder / path).exists()


@pytest.mark.parametrize(("before", "cause"), [("exit 9", "exit status 9"), ("sleep 1000", "longer than")])
def test_a_before_that_fails_or_hangs_keeps_the_job_from_running(site, before, cause):
    site.write(job(**HOOKS | {"before": before}, hook_timeout="2s", **BOTH_LOCKS))
    result = site.tick()
    assert (result.status, result.outcomes, site.runs()) == (1, ["failed"], [])
    assert cause in result.err
    assert (site.read("order").split(), site.lease_holder()) == (["on_failure", "after"], None)


@pytest.mark.parametrize("after", ["exit 9", ["no-such-program"], "trap '' TERM; sleep 1000"])
def test_an_after_that_fails_or_hangs_is_reported_and_changes_nothing(site, after):
    site.write(job(after=after, hook_timeout="0.5s", **BOTH_LOCKS), job("next"))
    result = site.tick()
    assert (result.status, result.outcomes) == (0, ["succeeded", "succeeded"])
    assert "job: 'after'" in result.err
    assert site.lease_holder() is None
    site.wait_until_quiet()


def test_a_slow_hook_keeps_no_lock(site):
    site.write(job(command="true", on_success=HOLD, without_overlapping=True))
    site.start_tick()
    site.wait_for_runs(1)
    assert site.lease_holder() is None


def test_a_skipped_slot_runs_no_hook(site):
    site.write(job(on_one_server=True, **HOOKS))
    for server in "ab":
        site.tick(server=server)
    assert site.read("order").split() == ["before", "on_success", "after"]


@pytest.mark.real_start
def test_on_failure_runs_when_the_runner_was_told_to_stop(site):
    site.write(job(command=HOLD, on_failure=LOG))
    runner = site.start_tick()
    site.wait_for_runs(1)
    runner.terminate()
    wait_until(lambda: runner.poll() is not None, "the runner to end")
    assert len(site.runs()) == 2


@pytest.mark.parametrize("room", [0, 8192])
def test_hooks_run_on_a_full_disk_with_the_end_of_the_output_that_fits(redis_fleet, room):
    hooks = {"on_failure": 'wc -c < "$CRONLOCK_OUTPUT_FILE"', "after": 'tail -n 1 "$CRONLOCK_OUTPUT_FILE"'}
    redis_fleet.write(job(command="seq 20000; echo end; exit 1", **hooks))
    # Under this limit Python would cut its cached bytecode short, for every later test.
    no_cache = {"PYTHONDONTWRITEBYTECODE": 1}
    result = redis_fleet.cronlock("run", prefix=["prlimit", f"--fsize={room}"], env=no_cache)
    assert result.out.split()[20001:] == (["8192", "end"] if room else ["0"])
    assert "only as much of its output as fits" in result.err


def test_a_temporary_folder_that_cannot_be_used_does_not_stop_the_hooks(site):
    site.write(job(command="echo words", after='cat "$CRONLOCK_OUTPUT_FILE"'))
    assert site.cronlock("run", env={"TMPDIR": site.root / "absent"}) == (0, "words\nwords\n", "")
