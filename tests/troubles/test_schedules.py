"""Mistakes in the schedule, and two schedules in one namespace."""

import pytest

from tests.servers import wait_until
from tests.site import LOG, job
from tests.tracking.support import DAY, told
from tests.troubles.support import events, listed

TYPOS = {
    "an unknown key": lambda text: f"timezon: Europe/Berlin\n{text}",
    "an unquoted star": lambda text: f"{text}- name: new\n  command: x\n  cron: */5 * * * *\n",
}


@pytest.mark.parametrize("typo", TYPOS)
@pytest.mark.parametrize("server", ["a", "new container"])
def test_a_file_that_cannot_be_read_is_told_and_the_fleet_can_be_paused(site, cron, chat, typo, server):
    site.write(job(cron="0 * * * *"), alerts=[{"webhook": chat.url, "on": ["failed"]}])
    good = site.path.read_text()
    for minute in (0, 1):
        cron.tick(minute)
    site.write_text(TYPOS[typo](good))
    for minute in (2, 3):
        cron.move_to(minute)
        tick = site.cronlock("run", "--json", server=server)
        assert (tick.status, tick.err.count("schedule.yaml:")) == (2, 1)
    assert told(chat) == [("schedule_error", None)] and events(cron) == told(chat)
    assert "schedule.yaml:" in chat.messages[0]["reason"] and chat.messages[0]["server"] == server
    assert site.cronlock("pause", "job", server=server).status == 0

    site.write_text(good)
    # A machine whose own copy is fine shows it too.
    assert [trouble["server"] for trouble in listed(cron)] == [server]
    cron.tick(4, server)
    assert chat.events == ["schedule_error", "recovered"] and events(cron) == []
    assert cron.tick(60).outcomes == ["skipped_paused"]


def test_only_the_last_good_file_knows_the_receivers_if_the_mistake_is_among_them(site, cron, chat):
    site.write(job())
    cron.tick(0)
    site.write_text(site.path.read_text().replace("alerts:", "alerts: ]"))
    cron.move_to(1)
    assert site.cronlock("run").status == 2
    assert chat.events == ["schedule_error"] and cron.ran() == [0]


@pytest.mark.parametrize("typo", ["namespce:", "namespace", "  namespace:"])
def test_nothing_is_paused_if_the_mistake_leaves_the_fleet_in_doubt(site, typo):
    site.write(job())
    site.write_text(site.path.read_text().replace("namespace:", typo))
    assert site.cronlock("pause").status == 2


def test_a_server_with_a_good_file_does_not_end_anothers_error(site, cron, chat):
    site.write(job())
    good = site.path.read_text()
    for minute in range(3):
        site.write_text(f"timezon: x\n{good}")
        cron.move_to(minute)
        site.cronlock("run", server=f"pod-{minute}")
        site.write_text(good)
        cron.tick(minute, "b")
    assert chat.events == ["schedule_error"]
    cron.tick(3, "b")
    for minute in (5, 7, 9):
        cron.tick(minute, "b")
    assert [event for event in chat.events if event != "missed"][:2] == ["schedule_error", "recovered"]


def test_a_mistake_in_one_receiver_stops_only_that_one(site, cron, chat):
    site.write(job(command=f"{LOG}; false"), alerts=[{"webhook": "${UNSET}"}, {"webhook": chat.url}])
    tick = site.cronlock("run")
    assert tick.status == 2 and "alerts: webhook: " in tick.err and cron.ran() == [0]
    assert sorted(chat.events) == ["failed", "schedule_error"]
    assert [site.cronlock(command).status for command in ("check", "test-alerts", "pause")] == [2, 2, 0]


def test_under_work_a_mistake_in_one_job_holds_back_no_other_change(site, chat):
    often = {"every": "second"}
    site.write(job("leaving", **often), job("typo", **often), job("staying", **often))
    worker = site.start("work")
    site.wait_for_runs(3)
    site.write(job("leaving", enabled=False, **often), job("typo", evry="second"), job("staying", **often))
    chat.wait_for(1)
    assert told(chat) == [("failed", "typo")]
    before = len(site.runs())
    assert {run.job for run in site.wait_for_runs(before + 2)[before:]} == {"staying"}

    site.write_text("jobs: [")
    chat.wait_for(2)
    assert chat.events[1] == "schedule_error" and "keeps the last good schedule" in chat.messages[1]["text"]
    before = len(site.runs())
    wait_until(lambda: len(site.runs()) > before, "it to go on")
    worker.terminate()
    assert worker.finish().status == 0


def _tick_with(cron, minute, server, command=LOG, environment=None):
    cron.site.write(job(command=command, every="5 minutes", on_one_server=True))
    cron.move_to(minute)
    return cron.site.cronlock("run", server=server, env={"CRONLOCK_ENV": environment})


@pytest.mark.parametrize("difference", [{"command": "true"}, {"environment": "staging"}])
def test_two_projects_in_one_namespace_are_told_after_15_minutes(cron, chat, difference):
    statuses = []
    for minute in (0, 5, 10, 15, 20):
        assert _tick_with(cron, minute, f"ours-{minute}").status == 0
        loser = _tick_with(cron, minute, f"theirs-{minute}", **difference)
        statuses.append(loser.status)
    assert statuses[:3] == [0, 0, 0] and statuses[-1] == 1 and "a 'namespace' of its own" in loser.err
    _tick_with(cron, 25, "ours-25")
    assert told(chat) == events(cron) == [("schedule_error", None)]


def test_a_rolling_deploy_and_its_rollback_are_no_clash(cron, chat):
    has_new_file = {0: "", 5: "a", 10: "a", 15: "a", 20: "ab", 25: "ab", 30: "ab", 35: "b", 40: "b", 45: ""}
    for minute, servers in has_new_file.items():
        for server in "ab":
            assert _tick_with(cron, minute, server, "true" if server in servers else LOG) == (0, "", "")
    assert told(chat) == [] and events(cron) == []


def test_a_once_that_came_too_late_is_told_and_an_old_or_a_done_one_is_not(site, cron, chat):
    def once(name, when):
        return {"name": name, "command": LOG, "once": when, "on_one_server": True}

    jobs = [once("done", "2026-03-02 12:00"), once("old", "2025-03-02 12:00")]
    site.write(*jobs)
    cron.tick(0)
    site.write(*jobs, once("late", "2026-03-02 12:30"))
    for minute in (60, 61):
        cron.tick(minute)
    assert told(chat) == events(cron) == [("schedule_error", "late")]
    assert site.cronlock(*listed(cron)[0]["repair"].split()[1:], "--yes").status == 0
    cron.tick(DAY)
    assert cron.ran("late") == [30] and told(chat)[1:] == [("recovered", "late")] and events(cron) == []
