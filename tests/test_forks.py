"""The other tests rely on a forked command being as good as one that was really started."""

import pytest

from tests.site import HOLD, job

# Any variable that Python reads as it starts makes the start a real one.
REAL_START = {"PYTHONSAFEPATH": 1}


@pytest.mark.parametrize(
    "command",
    [
        "env | grep -v -e RUN_ID -e PYTHONSAFEPATH | sort",
        "grep -E '^(Sig[IBC]|Umask)' /proc/$PPID/status",
        "readlink /proc/$PPID/cwd /proc/$PPID/fd/[012] | tr -d 0-9",
    ],
)
def test_a_job_sees_the_same_after_a_fork_as_after_a_real_start(site, command):
    site.write(job(command=command))
    arguments = ["run", "--at", "2026-03-02T12:00Z"]
    forked = site.cronlock(*arguments)
    assert forked.out
    assert forked == site.cronlock(*arguments, env=REAL_START)


def test_a_site_finds_a_fork_and_the_process_that_it_detaches(site):
    site.write(job(command=f"echo $PPID > supervisor; {HOLD}", run_in_background=True))
    runner = site.start_tick(0, "--wait")
    site.wait_for_runs(1)
    assert {runner.pid, int(site.read("supervisor"))} <= set(site.descendants())
    site.let_go()
    assert runner.finish().status == 0
    site.wait_until_quiet()
