"""A slot that is run again gets the parameters of its last run, and -p reaches the dependants."""

import pytest

from tests.requests.test_retry import DAILY, after, from_laptop
from tests.site import HOLD, job
from tests.tracking.support import ALL, at

NOTE = 'echo "$CRONLOCK_JOB $DRY" >> seen'
FAILS = f"{NOTE}; false"
DRY = {"params": {"DRY": {"default": "no", "pattern": "yes|no|half"}}}


def seen(site):
    return site.read("seen").splitlines()


def force_dry(site, *more):
    return site.cronlock("run", "purge", "--force", "-p", "DRY=yes", *more)


def test_the_alert_offers_the_parameters_of_the_run_that_failed(site, cron, chat):
    site.write(job("purge", FAILS, **DAILY, **DRY))
    force_dry(site, "--at", at(0))
    chat.wait_for(1)
    command = chat.messages[0]["text"].rpartition("Next: ")[2]
    assert command == f"cronlock retry purge --at {at(0)} -p DRY=yes"
    assert from_laptop(site, command).finish().status == 0
    cron.tick(1)
    assert seen(site) == ["purge yes"] * 2


def test_retry_and_backfill_keep_the_parameters_until_they_are_changed(site, cron):
    site.write(job("purge", FAILS, **DAILY, **DRY))
    force_dry(site, "--at", at(0))
    assert "With DRY='yes'" in site.cronlock("retry", "purge").out
    assert site.cronlock("retry", "purge", "-p", "DRY=half").status == 1
    cron.tick(1)
    cron.view("retry", "purge", "-p", "DRY=half")
    cron.tick(2)
    site.cronlock("backfill", "purge", "--from", at(0))
    assert seen(site) == ["purge yes", "purge yes", "purge half", "purge half"]
    for bad in ("DRY=maybe", "WET=yes"):
        assert site.cronlock("retry", "purge", "-p", bad).status == 2


def test_an_extra_run_in_the_minute_of_a_slot_lends_it_no_parameters(site, cron):
    site.write(job("purge", FAILS, **DAILY, **DRY))
    cron.tick(0)
    force_dry(site)
    cron.view("retry", "purge")
    cron.tick(1)
    assert seen(site) == ["purge no", "purge yes", "purge no"]


def test_a_slot_that_is_still_owed_gets_the_parameters_of_its_retry(site, cron):
    site.write(job("purge", NOTE, **DAILY, **DRY, **ALL))
    cron.tick(-1)
    cron.move_to(5)
    cron.view("retry", "purge", "--at", at(0), "-p", "DRY=yes")
    cron.tick(6)
    assert seen(site) == ["purge yes"]


def test_a_run_that_died_is_run_again_with_its_parameters(site, redis_cron):
    command = f"{NOTE}; test -e mended && {{ {HOLD}; }}"
    site.write(job("purge", command, **DAILY, **DRY, rerun_if_died=1), lease="3s")
    redis_cron.tick(0)
    (site.folder / "mended").touch()
    redis_cron.view("retry", "purge", "-p", "DRY=yes")
    runner = redis_cron.start_tick(1)
    site.wait_for_runs(1)
    runner.kill()
    site.wait_until_quiet()
    site.let_go()
    for key in site.server.call("KEYS", f"*{site.settings['namespace']}:alive:*"):
        site.server.call("DEL", key)
    redis_cron.tick(2, "b")
    assert seen(site) == ["purge no", "purge yes", "purge yes"]


@pytest.mark.parametrize("command", ["run purge --force --with-dependants", "retry purge --again"])
def test_a_parameter_reaches_the_dependants_that_declare_it(site, cron, command):
    site.write(
        job("purge", NOTE, **DAILY, **DRY),
        after("plain", "purge", command=NOTE),
        after("report", "plain", command=NOTE, **DRY),
    )
    cron.tick(0)
    assert site.cronlock(*command.split(), "-p", "DRY=yes").status == 0
    cron.tick(1)
    assert seen(site)[3:] == ["purge yes", "plain ", "report yes"]
