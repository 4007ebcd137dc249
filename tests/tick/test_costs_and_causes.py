"""What a run cost, what its failure says, and the shell that it gets."""

import sys

import pytest

from cronlock.processes.excerpt import Tail
from tests.site import BOTH_LOCKS, job


@pytest.mark.parametrize("keys", [{}, BOTH_LOCKS], ids=["plain", "locked"])
def test_a_run_has_the_cpu_time_and_the_peak_memory_of_its_own_processes(site, keys):
    hungry = "import time; data = b'x' * (150 << 20)\nwhile time.process_time() < 0.3: pass"
    site.write(
        job("hungry", f'{sys.executable} -c "{hungry}"; true'), job("idle", "sleep 0.3"), defaults=keys
    )
    hungry, idle = site.tick().records
    assert hungry["cpu_seconds"] >= 0.29 and 150 << 20 < hungry["max_rss"] < 200 << 20
    assert idle["cpu_seconds"] < 0.2 and idle["max_rss"] < 140 << 20
    [stored] = site.cronlock("history", "hungry", "--json", server="b").json
    assert (stored["cpu_seconds"], stored["max_rss"]) == (hungry["cpu_seconds"], hungry["max_rss"])


@pytest.mark.parametrize("background", [False, True])
def test_a_failure_keeps_its_cause_however_much_stdout_followed(site, chat, background):
    command = "echo 'no such database' >&2; yes row | head -c 5000000; false"
    site.write(job(command=command, run_in_background=background))
    site.cronlock("run", "--wait", prefix=["sh", "-c", '"$@" > /dev/null 2>&1', "sh"])
    [run] = site.cronlock("history", "--json").json
    assert run["output"].endswith(
        "row\n[cronlock: the last lines of stderr, from further up]\nno such database\n"
    )
    assert len(run["output"]) <= 2048
    chat.wait_for(1)
    assert ": no such database" in chat.messages[0]["text"]


@pytest.mark.parametrize(
    ("chunks", "is_repeated"),
    [
        ([("stdout", b"row\n" * 900), ("stderr", b"cause\n")], False),
        ([("stderr", b"cause\n"), ("stdout", b"done\n")], False),
        ([("stderr", b"\n"), ("stdout", b"row\n" * 900)], False),
        ([("stderr", b"cause\n"), ("stdout", b"row\n" * 5)], True),
        ([("stderr", b"cause"), ("stdout", b"x" * 5000)], True),
    ],
)
def test_stderr_is_repeated_only_if_stdout_has_buried_it(chunks, is_repeated):
    tail = Tail(2048)
    for stream, data in chunks:
        tail.add(stream, data)
    assert (tail.excerpt != tail.text) == is_repeated
    assert not is_repeated or tail.excerpt.split()[-1] == "cause"


def test_a_run_that_a_signal_ended_names_it(site):
    site.write(
        job("killed", "echo working; kill -KILL $$"),
        job("child", "sh -c 'kill -SEGV $$'; exit $?"),
        job("plain", "exit 3"),
    )
    assert [(run["exit_code"], run["reason"]) for run in site.tick().records] == [
        (137, "killed by SIGKILL"),
        (139, "that status stands for SIGSEGV"),
        (3, None),
    ]


@pytest.mark.parametrize("keys", [{}, BOTH_LOCKS], ids=["plain", "locked"])
def test_with_pipefail_the_left_side_of_a_pipe_fails_the_job(site, keys):
    site.write(
        job("strict", "false | cat"),
        job("lax", "false | cat", shell=None),
        defaults={"shell": ["bash", "-euo", "pipefail", "-c"], **keys},
    )
    assert site.tick().outcomes == ["failed", "succeeded"]


def test_the_shell_stands_before_each_text_of_a_job_but_not_before_a_list(site):
    steps = ["when", "unless", "before", "command", "on_success", "after"]
    texts = {key: f"echo {key} $VIA >> steps; test {key} != unless" for key in steps}
    listed = ["/bin/sh", "-c", "echo list $VIA >> steps"]
    site.write(job(**texts), job("list", listed), defaults={"shell": ["env", "VIA=shell", "sh", "-c"]})
    assert site.tick().status == 0
    assert site.read("steps").splitlines() == [*(f"{key} shell" for key in steps), "list"]


def test_a_shell_that_is_missing_is_named_by_check_and_by_the_run(site):
    site.write(job(shell=["no-such-shell", "-c"]))
    checked = site.cronlock("check")
    assert "no-such-shell" in checked.out + checked.err
    [run] = site.tick().records
    assert run["outcome"] == "failed" and "no-such-shell" in run["reason"]
