"""The keys `shell` and `logs`, and the warning about pipes."""

import json

import pytest

from cronlock.schedule.lint.pipes import pipe_warnings
from cronlock.schedule.logs_key import S3Address
from tests.site import job


@pytest.mark.parametrize(
    ("command", "shell", "warns"),
    [
        ("pg_dump shop | gzip > dump.gz", None, True),
        ("cd x && ./a 2>&1|tee log", None, True),
        ("echo y | ./a | gzip", None, True),
        ("x=$(./a | wc -l)", None, True),
        ("./a | gzip", ["nice", "bash", "-c"], True),
        ("./a | gzip", ["bash", "-euo", "pipefail", "-c"], False),
        ("a | b", ["python3", "-c"], False),
        ("set -o pipefail; ./a | gzip", ["bash", "-c"], False),
        ("./a || ./b", None, False),
        ("echo y | ./a", None, False),
        ("grep 'a|b' \"c|d\" e\\|f # x | y", None, False),
        ("case $x in a|b) ./a;; esac; echo $((1|2)) >| file", None, False),
        (["./a", "|", "b"], None, False),
    ],
)
def test_a_pipe_whose_left_side_can_fail_unseen_is_warned_of(jobs, command, shell, warns):
    [loaded] = jobs(job(command=command, shell=shell)).jobs
    assert bool(list(pipe_warnings(loaded))) == warns


def test_check_says_what_to_write_for_a_pipe(site):
    site.write(job(command="ls | gzip"))
    [warning] = site.cronlock("check", "--json").json["warnings"]
    assert "shell: [bash, -o, pipefail, -c]" in json.dumps(warning)
    site.write(job(command="ls | gzip; cat <(ls)", shell=["bash", "-o", "pipefail", "-c"]))
    assert site.cronlock("check", "--strict").status == 0


@pytest.mark.parametrize("shell", ["bash -c", ["bash"], ["nice", "/bin/sh"], []])
def test_a_shell_that_could_not_take_the_text_is_refused(jobs, shell):
    schedule = jobs(job(shell=shell))
    assert not schedule.jobs and "shell: " in str(schedule.problems[0])


@pytest.mark.parametrize(
    ("to", "place"),
    [
        ("s3://ops", S3Address("ops", "", None, None)),
        ("s3://ops/a//b/?region=eu-west-1", S3Address("ops", "a/b/", "eu-west-1", None)),
        ("s3://ops/a?endpoint=http://s3.test:9000", S3Address("ops", "a/", None, "http://s3.test:9000")),
        ("/mnt/logs", "/mnt/logs"),
    ],
)
def test_logs_to_names_a_bucket_or_a_folder(read, to, place):
    logs = read(json.dumps({"logs": {"to": to}, "jobs": []})).logs
    assert (logs.to, logs.keep) == (place, 30 * 86400)


@pytest.mark.parametrize(
    ("logs", "cause"),
    [
        ("s3://ops", "write it like {to:"),
        ({"to": "s3://key:s3cret@ops"}, "it has a login"),
        ({"to": "s3:///ops"}, "it needs a bucket's name"),
        ({"to": "s3://ops?acl=public"}, "its only options are"),
        ({"to": "s3://ops?endpoint=s3.test"}, "http:// or https://"),
        ({"to": "gs://ops"}, "expected a folder's path"),
        ({"keep": "0"}, "too short"),
    ],
)
def test_a_mistake_under_logs_is_named(refusal, logs, cause):
    message = refusal(json.dumps({"logs": logs, "jobs": []}))
    assert cause in message and "s3cret" not in message
