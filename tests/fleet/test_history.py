import re

from tests.fleet.support import fill, history, slot, start_tick, tick
from tests.site import HOLD, job


def test_it_lists_every_servers_runs_newest_first_with_or_without_locks(site):
    site.write(job("free"), job("locked", "exit 3", on_one_server=True))
    tick(site, 0, server="a")
    tick(site, 0, server="b")
    runs = history(site)
    assert [(run["job"], run["server"], run["slot"], run["outcome"]) for run in runs] == [
        ("free", "b", slot(0), "succeeded"),
        ("locked", "a", slot(0), "failed"),
        ("free", "a", slot(0), "succeeded"),
    ]
    assert history(site, "--failed") == [runs[1]]
    assert [run["holder"] for run in history(site, "locked", "--skips")] == ["a", None]
    shown = site.cronlock("history", "-n", 2, "--timezone", "Asia/Kathmandu").out
    assert re.search(r"\nlocked .*:45 \+0545 +a .* failed +3\nThese are the newest 2\.", shown)


def test_it_keeps_the_latest_thousand_runs_with_their_output(site):
    site.write(job(command="yes 🔥 | head -n 5000; echo the end; exit 1"))
    fill(site, "failed", range(-1100, 0), output="🔥" * 2000)
    tick(site, 0)
    runs = history(site)
    assert [run["slot"] for run in runs[:1000]] == list(map(slot, range(0, -1000, -1)))
    assert len(runs) < 1030 and all(run["output"] for run in runs)
    assert runs[0]["output"].endswith("🔥\nthe end\n") and len(runs[0]["output"].encode()) <= 2048
    assert "🔥" in site.cronlock("logs", "job", "--at", slot(-999)).out


def test_a_run_leaves_after_400_days(redis_fleet, moved_clock):
    redis_fleet.write(job())
    for number, days in enumerate([-401, 2]):
        moved_clock.move(days * 86400)
        tick(redis_fleet, number, env=moved_clock.env)
    tick(redis_fleet, 2)
    assert [run["slot"] for run in history(redis_fleet) if run["attempts"]] == [slot(2), slot(1)]


def test_skips_do_not_push_runs_out(site):
    site.write(job(unless="test -e runs"))
    tick(site, 0)
    fill(site, "skipped_filter", range(-1100, 0), reason="x" * 500)
    assert tick(site, 200).outcomes == ["skipped_filter"]
    assert [run["slot"] for run in history(site) if run["attempts"]] == [slot(0)]


def test_racing_writers_lose_no_record(site):
    names, servers = [f"job {number}" for number in range(10)], "abcdef"
    site.write(*(job(name, HOLD, run_in_background=True) for name in names))
    runners = [site.start_tick(0, "--wait", server=server) for server in servers]
    site.wait_for_runs(60)
    site.let_go()
    assert [runner.finish().status for runner in runners] == [0] * 6
    assert sorted((run["job"], run["server"], run["outcome"]) for run in history(site)) == [
        (name, server, "succeeded") for name in names for server in servers
    ]


def test_a_killed_runner_shows_as_died_in_every_command(site):
    site.write(job(command=HOLD), lease="3s")
    start_tick(site, 0).kill()
    # Without a lease the job outlives its runner, so `stop` must not claim to have ended it.
    for _ in ("while it seems to run", "afterwards"):
        assert "may still be running" in site.cronlock("stop", "job", "--wait").err
    assert [run["outcome"] for run in history(site, "--failed")] == ["died"]
    status = site.cronlock("status", "--json").json
    assert (status["running"], status["jobs"][0]["last"]["outcome"]) == ([], "died")
    assert "ran on a and died: its runner was killed" in site.cronlock("why", "job", "--at", slot(0)).out
    assert site.cronlock("metrics", "--json").json[0]["last_run_failed"] == 1


def test_only_a_failed_runs_output_is_stored_and_store_output_turns_that_off(site):
    noisy = "echo out; echo err >&2"
    site.write(
        job("good", noisy), job("bad", f"{noisy}; false"), job("shy", f"{noisy}; false", store_output=False)
    )
    tick(site, 0)
    outputs = {run["job"]: run["output"] and sorted(run["output"].split()) for run in history(site)}
    assert outputs == {"good": None, "bad": ["err", "out"], "shy": None}


def test_control_characters_never_reach_the_terminal(site):
    site.write(job(command=r"printf 'red\033[31m \033]0;title\007 \302\233 \342\200\256\bend'; false"))
    server = "web\x1b[2J"
    tick(site, 0, server=server)
    site.cronlock("pause", "--reason", "two\nlines\x07", server=server)
    for arguments in (["history"], ["why", "job", "--at", slot(0)], ["status"], ["pause"]):
        result = site.cronlock(*arguments)
        text = result.out + result.err
        assert text.replace("\n", "").isprintable() and r"web\x1b[2J" in text
        assert arguments[0] in ("status", "pause") or r"| red  \x9b \u202e\x08end" in text


def test_a_job_that_left_the_schedule_can_still_be_asked_for_by_name(site):
    site.write(job("old"))
    tick(site, 0)
    site.write(job("new"))
    assert [run["job"] for run in history(site, "old")] == ["old"]


def test_an_empty_answer_tells_no_record_from_no_run_and_from_no_failure(site):
    site.write(job(hosts="b"))
    assert history(site) == []
    assert "Nothing is recorded yet in namespace" in site.cronlock("history", "--failed").out
    assert "See `cronlock why job`" in site.cronlock("history", "job").out
    tick(site, 0)
    assert "only skips" in site.cronlock("history").out
    tick(site, 0, server="b")
    assert site.cronlock("history", "--failed").out == "No failure is on record.\n"
