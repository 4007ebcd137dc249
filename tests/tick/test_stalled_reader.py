"""Whatever reads cronlock's output stops reading, or reads slowly."""

import os
import subprocess
import sys

import pytest

from tests.servers import wait_until
from tests.site import LOG, job

TO_THE_PIPE = ["sh", "-c", 'exec "$@" > pipe 2>&1', "sh"]


@pytest.fixture
def pipe(site):
    """Open, and not read."""
    os.mkfifo(site.folder / "pipe")
    with open(os.open(site.folder / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reading:
        os.set_blocking(reading.fileno(), True)
        yield reading


@pytest.mark.parametrize("own_pipe", [False, True], ids=["stdout", "output"])
def test_a_job_that_timed_out_is_finished_and_sigterm_ends_the_runner(site, pipe, own_pipe):
    keys = {"timeout": "0.5s", "without_overlapping": True} | ({"output": "pipe"} if own_pipe else {})
    site.write(job(command="yes", on_failure=f"seq 30000; {LOG}", **keys))
    runner = site.start("run", "-v", prefix=[] if own_pipe else TO_THE_PIPE)
    site.wait_for_runs(1)
    assert site.lease_holder() is None
    wait_until(lambda: "timed_out" in site.cronlock("history", "--json").out, "the result to be recorded")
    runner.terminate()
    assert runner.wait(30) == 1


def test_sigterm_ends_a_job_that_prints_as_it_winds_down(site, pipe):
    # The mark comes from the process that prints: a signal that came while the shell forked would miss it.
    site.write(job(command=f"trap 'head -c 20000000 /dev/zero; exit 0' TERM; ({LOG}; exec yes)"))
    runner = site.start("run", prefix=TO_THE_PIPE)
    site.wait_for_runs(1)
    runner.terminate()
    assert runner.wait(30) == 0


def test_a_reader_that_comes_back_gets_everything_in_order(site, pipe):
    site.write(job("first", "seq 20000; echo err >&2"), job("second", f"echo two; {LOG}"))
    runner = site.start("run", "-v", prefix=TO_THE_PIPE)
    site.wait_for_runs(1)
    lines = [line.partition(" in ")[0] for line in pipe.read().decode().splitlines()]
    assert lines == [*map(str, range(1, 20001)), "err", "first: succeeded", "two", "second: succeeded"]
    assert runner.wait(30) == 0


def test_progress_never_waits_and_says_how_much_it_left_out(tmp_path):
    script = """
from cronlock.cli.progress import Progress
progress = Progress(verbose=True)
for _ in range(3000):
    progress.say("x" * 10_000)
open("said", "w").close()
progress.close()
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, text=True, **pipes) as program:
        try:
            wait_until((tmp_path / "said").exists, "every line to be accepted")
        finally:
            out, err = program.communicate()
    assert len(out) < 17 << 20
    assert f"left out {3000 - len(out.splitlines()):,} lines" in err
