"""`on_request` and `params`."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from cronlock.errors import Invalid
from cronlock.processes.environment import prepare_launch
from cronlock.schedule.params import checked_params

PARAMS = {"ORDER": {"pattern": "[0-9]+|none"}, "REASON": {"default": ""}}
REFUND = {"name": "refund", "params": PARAMS}


def test_a_job_on_request_needs_no_timing_and_cannot_be_needed_without_one(jobs):
    schedule = jobs(
        REFUND, {"name": "b", "on_request": True}, {"name": "c", "needs": "b"}, skip_dates="may 1"
    )
    for job in schedule.jobs:
        assert (job.on_request, job.has_timing) == (True, False)
        assert (job.timing.next_after(0), job.timing.latest(1e9), job.timing.count(0, 10**9)) == (None, [], 0)
    assert (len(schedule.jobs), "runs only on request" in schedule.problem_of["c"]) == (2, True)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"every": "day"}, "ORDER has no default"),
        ({"on_request": False}, "this key says otherwise"),
        ({"params": {"A": {"default": "x", "pattern": "[0-9]"}}}, "'x' does not match"),
        ({"params": {"A": {"pattern": "("}}}, "not a regular expression"),
        ({"params": {"A": {"pattern": "((a{200}){200}){200}"}}}, "too large"),
        ({"params": {"A": {"pattern": ["0-9"]}}}, "in single quotes"),
        ({"params": {"order-id": {}}}, "letters, digits and _"),
        *(
            ({"params": {name: {}}}, "steers the shell")
            for name in ["PATH", "LD_PRELOAD", "PYTHONPATH", "BASH_ENV", "ENV", "IFS", "CRONLOCK_JOB", "HOME"]
        ),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(jobs, keys, said):
    assert said in jobs(REFUND | keys).problem_of["refund"]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "-p ORDER=VALUE"),
        ({"ORDER": "1", "REASN": "x"}, "Did you mean 'REASON'?"),
        ({"ORDER": "1; rm"}, "does not match"),
        ({"ORDER": "1\n"}, "does not match"),
        ({"ORDER": "1", "REASON": "a\0"}, "NUL"),
        ({"ORDER": "1", "REASON": "\ud800"}, "not UTF-8"),
        ({"ORDER": "1", "REASON": "é" * 2048}, "4 KiB"),
    ],
)
def test_only_declared_and_matching_values_pass(jobs, given, said):
    [job] = jobs(REFUND).jobs
    assert checked_params(job, {"ORDER": "12"}) == {"ORDER": "12", "REASON": ""}
    with pytest.raises(Invalid, match=re.escape(said)):
        checked_params(job, given)


def test_a_pattern_cannot_take_for_ever(jobs):
    [job] = jobs({"name": "a", "params": {"A": {"pattern": "(a|aa)+"}}}).jobs
    with pytest.raises(Invalid, match="takes too long"):
        checked_params(job, {"A": "a" * 4000 + "b"})


def test_a_value_reaches_only_its_own_variable(jobs):
    Path("job.env").write_text("PATH=/bin:${REASON}\nREASON=from the file")
    schedule = jobs(REFUND | {"env_file": "job.env", "env": {"COPY": "${REASON}"}})
    given = {"ORDER": "7", "REASON": "${HOME} $(x)"}
    run = SimpleNamespace(slot=60, run_id="1", trigger="start", params=given)
    env = prepare_launch(schedule, schedule.jobs[0], run, False).env
    assert [env[name] for name in ("ORDER", "REASON", "PATH", "COPY")] == [
        *given.values(),
        "/bin:",
        "${REASON}",
    ]
    run.params = given | {"LD_PRELOAD": "x"}
    with pytest.raises(Invalid, match="has no parameter"):
        prepare_launch(schedule, schedule.jobs[0], run, False)
