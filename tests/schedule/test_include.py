import glob
import os
from pathlib import Path

import pytest

from cronlock.schedule import document, include

MAIN = "include: [d/*.yaml, '*.yaml']\ndefaults: {command: x, every: day, cwd: here}\njobs: [{name: main}]\n"


def write(name, text):
    Path("d").mkdir(exist_ok=True)
    Path("d", name).write_text(text)
    return os.path.abspath(f"d/{name}")


def test_included_jobs_follow_in_order_with_their_own_defaults_and_folder(read):
    second = write("b.yaml", "jobs: [{name: b}]")
    first = write("a.yaml", "defaults: {cron: '@hourly'}\njobs: [{name: a, output: log}]")
    schedule = read(MAIN)
    assert [(job.name, job.position) for job in schedule.jobs] == [("main", 0), ("a", 1), ("b", 2)]
    _, a, b = schedule.jobs
    assert (a.timing.text, b.timing.text) == ("@hourly", "every day at 00:00")
    assert [a.folder, a.output.path, a.cwd] == list(map(os.path.abspath, ["d", "d/log", "here"]))
    assert list(schedule.sources) == ["schedule.yaml", first, second]
    assert schedule.globs == {pattern: sorted(glob.glob(pattern)) for pattern in schedule.globs} != {}
    write("b.yaml", "jobs: [{name: c}]")
    assert read(MAIN).digest != schedule.digest


def test_a_job_that_leaves_a_default_pool_keeps_a_default_on_one_server(read):
    write("a.yaml", "defaults: {pool: db}\njobs: [{name: a, pool: null, command: x, every: day}]")
    [job] = read("include: d/a.yaml\npools: {db: 1}\ndefaults: {on_one_server: true}", "local").jobs
    assert (job.pool, job.on_one_server) == (None, True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("jobs: [", "d/a.yaml:2: not valid YAML"),
        ("jobs: []\ninclude: more.yaml", "d/a.yaml:2: an included file has only 'jobs' and 'defaults'"),
        ("defaults: {timeout: soon}\njobs: [{name: a}]", "d/a.yaml:1: defaults: timeout"),
        (
            "jobs:\n- name: main",
            "d/a.yaml:2: job 'main': the job on line 3 of schedule.yaml has this name too",
        ),
    ],
)
def test_a_broken_file_stops_only_its_own_jobs(read, text, said):
    path = write("a.yaml", text)
    write("b.yaml", "jobs: [{name: b}]")
    schedule = read(MAIN)
    assert [problem[: len(said)] for problem in schedule.problems] == [said]
    assert ([job.name for job in schedule.jobs], path in schedule.sources) == (["main", "b"], True)


def test_a_glob_may_match_nothing_but_a_plain_path_must_exist(read):
    assert read(MAIN).problems == []
    schedule = read(MAIN.replace("*", "gone", 1))
    assert "schedule.yaml:1: include: cannot read" in schedule.problems[0]
    assert (len(schedule.jobs), schedule.globs[os.path.abspath("d/gone.yaml")]) == (1, [])


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(document, "MAX_BYTES", 130), (document, "MAX_NODES", 42), (include, "MAX_JOBS", 2)],
)
def test_limits_count_over_all_files(read, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    write("a.yaml", "jobs: [{name: a}]")
    write("b.yaml", "jobs: [{name: b}]")
    schedule = read(MAIN)
    assert ([job.name for job in schedule.jobs], len(schedule.problems)) == (["main", "a"], 1)


def test_a_pipe_among_the_files_is_refused_and_not_waited_for(read):
    write("b.yaml", "jobs: [{name: b}]")
    os.mkfifo("d/a.yaml")
    schedule = read(MAIN)
    assert "a.yaml: it is not an ordinary file" in schedule.problems[0]
    assert [job.name for job in schedule.jobs] == ["main", "b"]


@pytest.mark.parametrize(("levels", "said"), [(1500, "more than 32 levels"), (20, "links that form a loop")])
def test_a_search_without_end_is_refused_and_left_to_nobody_else(read, levels, said):
    write("a.yaml", "jobs: [{name: a}]")
    for number in range(30):
        os.symlink(".", f"d/loop{number}")
    schedule = read(MAIN.replace("'*.yaml'", f"d/{'*/' * levels}x.yaml"))
    assert said in schedule.problems[0]
    assert ([job.name for job in schedule.jobs], len(schedule.globs)) == (["main", "a"], 1)


def test_each_job_of_a_broken_file_has_its_message_and_its_id(read):
    write("a.yaml", "defaults: {timeout: soon}\njobs: [{name: a, id: old}]")
    schedule = read(MAIN)
    assert (schedule.problem_of, schedule.broken_ids) == ({"a": schedule.problems[0]}, {"a": "old"})
