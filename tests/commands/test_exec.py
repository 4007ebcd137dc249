import signal

import pytest

from tests.servers import wait_until
from tests.site import HOLD, LOG, is_alive, job, minute

BOTH = ["--on-one-server", "--without-overlapping"]


def wrapped(site, *command, at=0, locks=BOTH):
    where = ["--backend", site.settings["backend"], "--namespace", site.settings["namespace"]]
    return ["exec", *where, "--name", "job", "--at", minute(at), *locks, "--", *command]


def test_streams_arguments_and_exit_status_pass_through(site):
    command = wrapped(site, "sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "--json $HOME")
    assert site.cronlock(*command, input="typed") == (7, "typed", "--json $HOME\n")


def test_a_command_that_is_missing_or_killed_gives_a_shells_status(site):
    missing = site.cronlock(*wrapped(site, "no-such-program"))
    assert (missing.status, "no-such-program" in missing.err) == (127, True)
    assert site.cronlock(*wrapped(site, "sh", "-c", "kill -9 $$", at=1)).status == 137


def test_both_locks_hold_across_servers_and_a_skip_is_quiet(redis_fleet):
    site = redis_fleet
    first = site.start(*wrapped(site, "sh", "-c", HOLD))
    site.wait_for_runs(1)
    for number in (0, 1):
        assert site.cronlock(*wrapped(site, "sh", "-c", LOG, at=number), server="b") == (0, "", "")
    site.let_go()
    assert first.finish().status == 0
    site.cronlock(*wrapped(site, "sh", "-c", LOG, at=2), server="b")
    assert [(run.server, run.slot) for run in site.runs()] == [("a", minute(0)), ("b", minute(2))]
    assert len(site.cronlock("history", "--json", *wrapped(site)[1:5]).json) == 2


def test_it_shares_its_locks_with_a_scheduled_job_of_the_same_name(site):
    site.write(job(on_one_server=True))
    site.cronlock("exec", "--name", "job", "--at", minute(0), "--on-one-server", "--", "true")
    assert site.tick(server="b").outcomes == ["skipped_other_server"]


def test_the_command_does_not_run_without_its_backend(site):
    site.settings["backend"] = "file:///dev/null/locks"
    assert (site.cronlock(*wrapped(site, "sh", "-c", LOG)).status, site.runs()) == (3, [])


@pytest.mark.real_start
def test_the_command_gets_signals_and_ends_with_a_killed_wrapper(site):
    for number, sent in enumerate([signal.SIGTERM, signal.SIGKILL]):
        wrapper = site.start(*wrapped(site, "sh", "-c", HOLD, at=number))
        run = site.wait_for_runs(number + 1)[-1]
        wrapper.send_signal(sent)
        wait_until(lambda run=run: not is_alive(run.pid), "the command to end")
        assert wrapper.finish().status == (143 if sent == signal.SIGTERM else -9)
