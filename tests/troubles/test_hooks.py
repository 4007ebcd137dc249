"""What goes wrong around a run, and what a tick prints where there are no `alerts`."""

from tests.site import job
from tests.tracking.support import at, told
from tests.troubles.support import assert_told_as_listed, events, listed


def test_a_hook_that_is_killed_is_told_once_until_it_works_again(site, cron, chat):
    site.write(job(on_success="test -e fixed || sleep 30", hook_timeout="1s", on_one_server=True))
    assert cron.tick(0).status == 0
    assert "'on_success' took longer than 1s" in assert_told_as_listed(cron, chat.messages[0])["reason"]
    assert "'on_success' took longer than 1s" in site.cronlock("why", "job").out
    cron.tick(1)
    assert told(chat) == [("hook_failed", "job")] and listed(cron)[0]["since"][:16] == at(0)[:16]
    (site.folder / "fixed").touch()
    cron.tick(2)
    assert chat.events == ["hook_failed", "recovered"] and events(cron) == []


def test_a_ping_that_is_not_accepted_hides_no_failure_of_the_job(site, cron, chat):
    # Nothing listens on port 1.
    site.write(
        job(command="test ! -e broken", ping={"before": "http://127.0.0.1:1/s3cret"}, on_one_server=True)
    )
    for minute in range(4):
        if minute % 2:
            (site.folder / "broken").touch()
        cron.tick(minute)
        (site.folder / "broken").unlink(missing_ok=True)
    assert chat.events == ["hook_failed", "failed", "recovered", "failed"]
    assert chat.messages[2]["partial"] and "Still in trouble: a hook of job" in chat.messages[2]["text"]
    assert "its ping to 127.0.0.1:1 failed" in chat.messages[0]["text"] and "s3cret" not in str(chat.messages)


def test_without_alerts_the_next_tick_prints_a_background_failure_once(site, cron):
    waits = "until [ -e go ]; do sleep 0.1; done; exit 3"
    site.write(job(command=waits, cron="0 12 * * *", run_in_background=True), alerts=None)
    assert [cron.tick(minute).err for minute in (0, 1)] == ["", ""]
    site.let_go()
    site.wait_until_quiet()
    first, second = cron.tick(2), cron.tick(3)
    assert "job: failed with exit status 3" in first.err and second.err == ""


def test_without_alerts_a_missed_slot_is_printed_once(site, cron):
    site.write(job(every="hour", on_one_server=True), alerts=None)
    printed = [cron.tick(minute).err.count("job did not run") for minute in (0, 120, 180)]
    assert printed == [0, 1, 0]


def test_the_command_in_the_alert_names_the_item_whose_hook_has_failed(site, cron, chat):
    site.write(job(for_each=["acme", "globex"], after='test "$CRONLOCK_ITEM" = acme'))
    cron.tick(0)
    [trouble] = listed(cron)
    answer = site.cronlock(*trouble["repair"].split()[1:]).out
    assert "job/globex had trouble with a hook" in answer and "job/acme had" not in answer
