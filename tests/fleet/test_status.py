import re

from cronlock import __version__
from tests.fleet.support import start_tick, tick
from tests.site import HOLD, job


def warnings(site):
    return site.cronlock("status", "--json").json["warnings"]


def test_it_shows_what_runs_what_is_paused_last_results_and_servers(site):
    site.write(job("bad", "exit 3"), job(command=HOLD), job("rare", enabled=False))
    start_tick(site, 0)
    [run] = site.wait_for_runs(1)
    site.cronlock("pause", "bad", "--for", "2h", "--reason", "disk full", server="b", env={"USER": "ops"})
    shown = site.cronlock("status", server="c").out
    for row in [
        rf"job +a +{run.pid} +\w+ [\d-]+ [\d:]+ UTC +[\d.]+s",
        r"bad +ops@b +.* in 2 hours +disk full",
        r"bad +.* a +failed with exit status 3 after .*",
        r"rare +none on record",
        rf"a +.* {__version__} +\w{{12}}",
    ]:
        assert re.search(f"^{row}$", shown, re.MULTILINE), shown
    facts = site.cronlock("status", "--json", server="c").json
    assert [(each["job"], each["server"], each["pid"]) for each in facts["running"]] == [
        ("job", "a", run.pid)
    ]
    assert [(each["job"], each["by"]) for each in facts["paused"]] == [("bad", "ops@b")]
    assert [each["last"] and each["last"]["exit_code"] for each in facts["jobs"]] == [3, None, None]
    assert ([each["name"] for each in facts["servers"]], facts["warnings"]) == (["a"], [])


def test_it_warns_while_schedules_differ(site):
    site.write(job())
    tick(site, 0, server="a")
    site.write(job(timeout="1m"))
    tick(site, 0, server="b")
    assert re.search(
        r"Warning: the servers' schedules differ: \w+ on a; \w+ on b", site.cronlock("status").out
    )
    tick(site, 1, server="a")
    assert warnings(site) == []


def test_it_warns_when_versions_differ(site):
    (site.root / "sitecustomize.py").write_text("import cronlock\ncronlock.__version__ = '9.9'")
    site.write(job())
    tick(site, 0, server="a")
    tick(site, 0, server="b", env={"PYTHONPATH": site.root})
    assert warnings(site) == [f"the servers' versions of cronlock differ: {__version__} on a; 9.9 on b"]


def test_it_warns_of_a_wrong_clock_but_not_of_a_server_that_is_long_gone(redis_fleet, moved_clock):
    for server, step in [("gone", -2 * 86400), ("slow", 2 * 86400 - 600), ("right", 600)]:
        redis_fleet.write(job(description=str(server == "gone")))
        moved_clock.move(step)
        tick(redis_fleet, 0, server=server, env=moved_clock.env)
    assert warnings(redis_fleet) == ["the clock of slow is 10m behind the backend's"]


def test_it_warns_of_a_job_that_the_schedule_gets_wrong(site):
    site.write(job(cron="61 * * * *"))
    assert re.search("Warning: .*job.*61", site.cronlock("status").out)


def test_with_nothing_to_show_it_says_where_it_looked(site):
    result = site.cronlock("status")
    assert result.status == 0 and f"{site.state()}/locks (no schedule file was found)" in result.out
    assert not any(site.cronlock("status", "--json").json.values())
