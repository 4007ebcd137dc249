"""Every command, with a stdout that is full, closed, or a pipe that nobody reads."""

import os
import subprocess
from itertools import cycle

import pytest

from cronlock.cli.overview import modules
from tests.commands.cron import StandIn
from tests.site import CRONLOCK, job, minute

FAULTS = {"full": ">/dev/full", "closed": ">&-", "unread": ""}
# A command that goes on for ever, or needs more than this schedule has, is asked for its help.
ARGUMENTS = {
    **{name: ["--help"] for name in modules()},
    **{name: [] for name in ("check", "history", "import", "install", "list", "metrics", "pause", "resume")},
    **{name: [] for name in ("status", "test-lock", "timeline")},
    **{name: ["job"] for name in ("stop", "unlock", "why")},
    "test-alerts": [],
}
CALLS = [
    ["--help"],
    ["--version"],
    ["check", "--schema"],
    *([name, *rest] for name, rest in ARGUMENTS.items()),
]


def start(site, fault, *arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as unread:
        return subprocess.Popen(
            ["/bin/sh", "-c", f'exec "$@" {FAULTS[fault]}', "sh", CRONLOCK, *arguments],
            cwd=site.folder,
            env=site.environment(),
            stdin=subprocess.DEVNULL,
            stdout=unread,
            stderr=subprocess.PIPE,
            text=True,
        )


def finish(process):
    said = process.communicate(timeout=200)[1]
    assert "Traceback" not in said, said
    return process.returncode, said


# One piece of code serves them all, so the commands take the faults in turn.
@pytest.mark.parametrize(("call", "fault"), list(zip(CALLS, cycle(FAULTS))), ids=str)
def test_lost_output_is_a_failure_and_a_short_message(site, call, fault):
    StandIn(site)
    site.write(job(), alerts=[{"command": "true"}])
    status, said = finish(start(site, fault, *call))
    assert (status, said.count("cannot write to stdout")) == (1, fault != "unread"), said


@pytest.mark.parametrize("fault", FAULTS)
def test_run_goes_on_with_its_jobs_and_keeps_its_status(site, fault):
    site.write(job("first"), job("second"))
    status, _ = finish(start(site, fault, "run", "--json", "--at", minute(0)))
    assert (status, len(site.runs())) == (0, 2)


@pytest.mark.parametrize("fault", FAULTS)
def test_backfill_goes_on_with_its_slots_and_keeps_its_status(site, fault):
    site.write(job())
    status, _ = finish(start(site, fault, "backfill", "job", "--from", minute(0), "--to", minute(1), "--yes"))
    assert (status, len(site.runs())) == (0, 2)


def test_exec_keeps_its_commands_status(site):
    assert finish(start(site, "closed", "exec", "--name", "x", "--", "sh", "-c", "echo; exit 7")) == (7, "")


def test_work_goes_on_with_its_jobs_and_keeps_its_status(site):
    site.write(job(every="second"))
    worker = start(site, "full", "work", "-v")
    site.wait_for_runs(2)
    worker.terminate()
    assert finish(worker)[0] == 0
