"""`needs`, pools, the locks that keys imply, and picking jobs."""

import pytest

from cronlock.errors import Invalid
from cronlock.schedule.chain import chain

ALL = {"catch_up": {"within": "1d", "slots": "all"}}
ROOT = {"name": "root", "every": "day", "on_one_server": True}


@pytest.mark.parametrize(
    "keys", [ALL, {"rerun_if_died": True}, {"on_overlap": "wait"}, {"needs": "root"}, {"pool": "db"}]
)
def test_a_key_that_implies_one_server_wins_over_a_default_but_not_over_the_jobs_own_word(jobs, keys):
    job = {"name": "a", "every": "day", **keys}
    loaded = jobs(ROOT, job, on_one_server=False).find("a")
    assert loaded.on_one_server and loaded.can_be_owed
    [problem] = jobs(ROOT, job | {"on_one_server": False}).problems
    assert "job 'a': on_one_server: a job with" in problem


@pytest.mark.parametrize(
    "keys",
    [
        {"overlap_scope": "server"},
        {"without_overlapping": 10},
        {"without_overlapping": False},
        {"on_overlap": "replace"},
    ],
)
def test_nothing_lets_two_of_all_slots_run_at_once(jobs, keys):
    [job] = jobs(ROOT | ALL, **keys).jobs
    assert (job.without_overlapping, job.overlap_scope, job.on_overlap) == (float("inf"), "fleet", "skip")
    assert (job.catch_up, job.catch_up_all) == (86400, True)
    assert "'slots: all'" in jobs(ROOT | ALL | keys).problems[0]


def test_a_jobs_own_catch_up_replaces_the_whole_default(jobs):
    [job] = jobs({"name": "a", "every": "day", "catch_up": "1h"}, **ALL).jobs
    assert (job.catch_up, job.catch_up_all, job.without_overlapping, job.on_one_server) == (
        3600,
        False,
        0,
        False,
    )


def test_a_window_of_over_100000_slots_is_refused(jobs):
    def problems(within, **keys):
        return jobs({"name": "a", "catch_up": {"within": within, "slots": "all"}, **keys}).problems

    assert problems("100000m", every="minute") == problems("300d", cron="* * * * mon") == []
    assert "more than 100,000" in problems("100001m", every="minute")[0]
    assert "more than 100,000" in problems("3000d", every="7 seconds")[0]


def test_a_job_without_timing_has_that_of_its_first_need(jobs):
    schedule = jobs(
        {"name": "late", "needs": ["middle", "root"]},
        {"name": "middle", "needs": "root"},
        {"name": "off", "needs": "root", "enabled": False},
        {"name": "fewer", "needs": "middle", "skip_dates": "july 4"},
        ROOT,
        skip_dates="may 1",
    )
    late, middle, _, fewer, root = schedule.jobs
    assert late.timing is middle.timing is root.timing
    assert (late.has_own_timing, root.has_own_timing, root.needed_by) == (False, True, ("late", "middle"))
    assert fewer.timing.text == "every day at 00:00, except May 1 and July 4"


def test_a_bad_need_stops_only_the_jobs_concerned(jobs):
    needs = {"a": "b", "b": "a", "self": "self", "below": "a", "typo": "rot", "wide": "plain", "fine": "root"}
    schedule = jobs(
        ROOT, {"name": "plain", "every": "day"}, *({"name": name, "needs": needs[name]} for name in needs)
    )
    said = ["'a' -> 'b' -> 'a'"] * 2 + [
        "need itself",
        "'a' has an error",
        "Did you mean 'root'",
        "every server",
    ]
    assert [words in problem for words, problem in zip(said, schedule.problems, strict=True)] == [True] * 6
    assert [(job.name, job.needed_by) for job in schedule.jobs] == [
        ("root", ("fine",)),
        ("plain", ()),
        ("fine", ()),
    ]
    assert "Did you mean 'db'" in jobs(ROOT | {"pool": "dbs"}).problems[0]


def test_a_chain_and_a_cycle_of_10000_need_no_recursion(jobs):
    steps = [{"name": f"{n}", "needs": f"{n + 1}"} for n in range(10_000)]
    schedule = jobs(*steps, ROOT | {"name": "10000"})
    assert (len(schedule.jobs), schedule.problems) == (10_001, [])
    assert chain(schedule, schedule.jobs[0], "needs")[-1].left_out == "too deep"
    schedule = jobs(*steps, {"name": "10000", "needs": "0"})
    assert (schedule.jobs, "9,995 more -> '0'" in schedule.problems[0]) == ([], True)


def test_names_globs_and_tags_add_up_and_an_exact_name_wins(jobs):
    schedule = jobs({"name": "a1"}, {"name": "a*"}, {"name": "b", "tags": ["etl"]}, every="day")

    def picked(*names, tags=()):
        return [job.name for job in schedule.select(names, tags)]

    assert (picked("a*"), picked("a?"), picked("a1", tags=["etl"])) == (["a*"], ["a1", "a*"], ["a1", "b"])
    with pytest.raises(Invalid, match=r"no job's name matches 'z\*'"):
        picked("a1", "z*")
    with pytest.raises(Invalid, match="Did you mean 'etl'"):
        picked(tags=["ETL"])
