"""`check --against`. The edit is made on a Monday at noon, unless a test says otherwise."""

import re
import shutil

import pytest

from tests.site import BOTH_LOCKS, job, minute
from tests.tracking.support import DAY, Cron, at

ALL = {"within": "2d", "slots": "all"}


def daily(name="job", time="3:00", **keys):
    return job(name, **{"every": "day", "at": time, **keys})


def keep_as_old(site):
    """In a folder of its own, as a pull request's base is."""
    shutil.copytree(site.folder, site.root / "old", dirs_exist_ok=True)


def against(site, *arguments, **options):
    return site.cronlock(
        "check", "--against", "../old/schedule.yaml", "--at", minute(0), *arguments, **options
    )


def edit(site, before, after, *arguments):
    site.write(*before)
    keep_as_old(site)
    site.write(*after)
    return against(site, *arguments)


def test_the_same_schedule_in_another_folder_and_spelling_has_no_changes(site):
    (site.folder / "jobs").mkdir()
    (site.folder / "jobs/more.yaml").write_text("jobs: [{name: more, command: date, every: day}]")
    (site.folder / "tenants.txt").write_text("a\nb\n")
    keys = {
        "cwd": "jobs",
        "output": f"{site.folder}/log",
        "for_each": {"file": "tenants.txt"},
        "email": "root",
    }
    settings = {"include": "jobs/*.yaml", "alerts": [{"webhook": "http://127.0.0.1:1/"}]}
    site.write(daily(timeout="60s", **keys), **settings)
    keep_as_old(site)
    site.write(daily(timeout="1m", enabled=True, **keys), lease="45s", **settings)
    assert against(site, "--strict").out.splitlines()[1:] == ["Against the old schedule: no changes"]


def test_the_text_has_the_shortest_first_and_jobs_that_change_alike_together(site):
    before = [
        daily("bill", for_each=["a", "b"]),
        job("x"),
        job("y"),
        job("same"),
        job("gone", "ls", every="month"),
    ]
    after = [
        daily("bill", "4:00", for_each=["a", "c"]),
        job("x", retries=2),
        job("y", retries=2),
        job("same"),
    ]
    assert edit(site, before, after).out.splitlines()[1:] == [
        "Against the old schedule: 1 job removed, 3 jobs changed",
        "",
        "changed: x, y",
        "  retries: (not set) -> 2",
        "",
        "removed: gone",
        "  loses Wed 2026-04-01 00:00 UTC, Fri 2026-05-01 00:00 UTC and Mon 2026-06-01 00:00 UTC",
        "",
        "changed: bill",
        "  for_each: adds c; removes b",
        "  at: 3:00 -> 4:00",
        "  loses Tue 2026-03-03 03:00 UTC, Wed 2026-03-04 03:00 UTC, Thu 2026-03-05 03:00 UTC"
        " and 4 more in the next 7 days",
        "  gains Tue 2026-03-03 04:00 UTC, Wed 2026-03-04 04:00 UTC, Thu 2026-03-05 04:00 UTC"
        " and 4 more in the next 7 days",
        "  a deploy between Tue 2026-03-03 03:00 UTC and Tue 2026-03-03 04:00 UTC gives that day two runs",
    ]


def test_json_has_the_keys_and_slots_also_of_a_job_that_takes_its_timing_from_another(site):
    dependant = job("report", every=None, needs="load")
    before = [daily("load", "13:00", on_one_server=True), dependant]
    after = [daily("load", "13:00", on_one_server=True, skip_dates="2026-03-03"), dependant, job("new")]
    load, report, new = edit(site, before, after, "--json").json["changes"]
    lost = {"slots_added": [], "slots_lost": [at(DAY + 60)], "total_added": 0, "total_lost": 1}
    assert load == {"job": "load", "change": "changed", "keys": ["skip_dates"], **lost}
    assert report == {"job": "report", "change": "changed", "keys": [], **lost}
    assert (new["change"], len(new["slots_added"]), new["total_added"]) == ("added", 100, 7 * DAY)


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (job("a"), job("b"), "name: it seems to be a rename of 'a'"),
        (job("a", id="first"), job("a", "date"), "write id: 'first'"),
        (job("a"), job("b", id="a"), None),
        (job("a"), job("b", "date"), None),
        (job(**BOTH_LOCKS), job(without_overlapping=True), "on_one_server: this lock goes"),
        (job(rerun_if_died=True, every="day"), job(every="day"), "on_one_server: this lock goes"),
        (job(**BOTH_LOCKS), job(on_one_server=True), "without_overlapping: this lock goes"),
        (job(**BOTH_LOCKS), job(**BOTH_LOCKS, overlap_scope="server"), "the fleet's lock goes"),
        (job(), job(**BOTH_LOCKS, catch_up="1h"), None),
        (job(catch_up="1h"), job(), "catch_up: it goes"),
        (job(catch_up=ALL), job(catch_up="2d", **BOTH_LOCKS), "'slots: all' goes"),
        (job(every="monday"), job(every="friday"), "one week gets two runs"),
        (job(every="month", days=15), job(every="month"), "one month gets no run"),
    ],
)
def test_an_edit_that_can_cost_a_run_fails_strict(site, before, after, said):
    result = edit(site, [before], [after], "--strict", "--json")
    assert [said in warning for warning in result.json["warnings"]] == ([True] if said else [])
    assert result.status == (2 if said else 0)


@pytest.mark.parametrize(
    ("old_time", "new_time", "catch_up", "said", "runs"),
    [
        ("11:00", "13:00", None, "gets two runs", [-60, 60]),
        ("11:00", "13:00", "5h", "13:00 UTC is held back", [-60]),
        ("13:00", "11:00", None, "gets no run", []),
        ("13:00", "11:00", "5h", "11:00 UTC is owed, and runs at once", [-60]),
        ("13:00", "11:00", "30m", "too long ago for 'catch_up'", []),
    ],
)
def test_ticks_do_what_it_says_of_a_moved_slot(site, moved_clock, old_time, new_time, catch_up, said, runs):
    cron = Cron(site, moved_clock)
    site.write(daily(time=old_time, catch_up=catch_up))
    keep_as_old(site)
    for number in (-120, -60, -1):
        cron.tick(number)
    site.write(daily(time=new_time, catch_up=catch_up))
    result = against(site)
    [change] = against(site, "--json").json["changes"]
    for number in (0, 1, 60, 61):
        cron.tick(number)
    assert (said in result.out + result.err, cron.ran()) == (True, runs)
    assert bool(result.err) == (len(runs) != 1)
    assert (at(60) in change["slots_added"]) == (60 in runs)


@pytest.mark.parametrize("option", [[], ["--file-only"]])
@pytest.mark.parametrize(
    ("setting", "is_a_move"),
    [
        ({"backend": "redis://:${B}@127.0.0.1:1/0?socket_timeout=3"}, False),
        ({"backend": "redis://:${A}@127.0.0.1:1/1"}, True),
        ({"namespace": "${B}"}, True),
    ],
)
def test_another_backend_or_namespace_is_a_warning_but_another_login_is_not(site, option, setting, is_a_move):
    site.settings = {"backend": "redis://:${A}@127.0.0.1:1/0", "namespace": "${A}"}
    site.write(job(on_one_server=True))
    keep_as_old(site)
    site.write(job(on_one_server=True), **setting)
    result = against(site, "--json", *option, env={"A": "one", "B": "two"}).json
    assert [(each["job"], each["keys"]) for each in result["changes"]] == [(None, list(setting))]
    assert len(result["warnings"]) == is_a_move


@pytest.mark.parametrize("option", [[], ["--file-only"], ["--json"]])
def test_no_secret_is_printed(site, option):
    def write(word, *more):
        keys = {
            "command": f"curl -u me:{word} https://127.0.0.1:1/?token={word}",
            "env": {"KEY": word},
            "params": {"PIN": {"default": word}},
            "ping": f"https://127.0.0.1:1/{word}/${{SECRET}}",
        }
        url = f"://me:{word}@127.0.0.1:1/{word[-1]}"
        jobs = [job(name, on_one_server=True, **keys) for name in ["job", *more]]
        site.write(*jobs, backend=f"redis{url}", smtp=f"smtp{url}", alerts=[{"webhook": f"http{url}"}])

    write("hunter1")
    keep_as_old(site)
    write("hunter2", "new")
    result = against(site, *option, env={"SECRET": "hunter3"})
    assert "hunter" not in result.out + result.err
    for key in ("backend", "smtp", "alerts", "command", "env", "params", "ping"):
        assert re.search(rf'"{key}"|{key}: (changed,|changes )', result.out)


def test_a_job_with_an_error_is_not_taken_for_removed_and_one_that_is_mended_says_so(site):
    result = edit(site, [job("a"), job("b", "date", every="dya")], [job("a", every="dya"), job("b", "date")])
    assert (result.status, "1 job added\n" in result.out) == (2, True)
    assert "it is in the old file too, but with an error" in result.out


def test_an_old_schedule_that_cannot_be_read_whole_is_not_passed_over(site):
    site.write(job())
    result = against(site)
    assert (result.status, "--against: cannot read ../old/schedule.yaml" in result.err) == (2, True)
    site.write(job(), include="more.yaml")
    keep_as_old(site)
    site.write(job())
    result = against(site, "--strict")
    assert (result.status, "more.yaml: No such file" in result.err) == (2, True)
