"""No retry takes a slot from another. A second one for the same slots returns the first."""

import json
from contextlib import closing

from cronlock.backend.client import Backend
from cronlock.records.requests import remove_from_open_list
from cronlock.schedule.load import load
from cronlock.steering.retries import plan_retry
from cronlock.steering.submit_retry import submit_retry
from tests.requests.test_retry import DAILY, ONCE_MENDED, after
from tests.servers import wait_until
from tests.site import HOLD, job
from tests.tracking.support import DAY, at


def connect(site):
    return closing(Backend(site.settings["backend"], site.settings["namespace"]))


def failed_chain(site, cron, command=ONCE_MENDED, days=1):
    site.write(job("load", command, **DAILY, on_request=True), after("report", "load"))
    for day in range(days):
        cron.tick(day * DAY)
    (site.folder / "mended").touch()


def test_people_who_retry_at_the_same_moment_get_one_request(site, redis_cron):
    failed_chain(site, redis_cron)
    asking = [site.start("retry", "load", "--json", server=f"laptop{number}") for number in range(4)]
    [request_id] = {each.finish().json["id"] for each in asking}
    assert [each["id"] for each in redis_cron.view("status")["requests"]] == [request_id]
    redis_cron.tick(1)
    assert [run.job for run in site.runs()] == ["load", "report"]
    assert redis_cron.view("status")["requests"] == []


def test_a_retry_that_was_planned_before_another_was_stored_returns_that_one(site):
    site.write(job("load", every="day", on_one_server=True, on_request=True), after("report", "load"))
    schedule = load(str(site.path))
    with connect(site) as backend:
        plans = [plan_retry(backend, schedule, schedule.find("load"), None, again=True) for _ in "ab"]
        first, second = (submit_retry(backend, schedule, plan, "ops") for plan in plans)
    assert (second[0].id, second[0].slots, first[1], second[1]) == (first[0].id, 2, True, False)


def test_a_second_retry_returns_the_first_while_that_runs(site, redis_cron):
    failed_chain(site, redis_cron, f"test -e mended && {{ {HOLD}; }}", days=2)
    first = redis_cron.view("retry", "load")
    redis_cron.start_tick(DAY + 1)
    site.wait_for_runs(1)
    assert redis_cron.view("retry", "load")["id"] == first["id"]
    assert "has asked for it already" in site.cronlock("retry", "load", "--at", at(DAY)).out


def test_a_second_retry_finishes_one_that_was_cut_short_before_it_was_listed(site, cron):
    failed_chain(site, cron)
    first = cron.view("retry", "load")
    with connect(site) as backend:
        remove_from_open_list(backend, [first["id"]])
    assert cron.view("retry", "load")["id"] == first["id"]
    cron.tick(1)
    assert [run.job for run in site.runs()] == ["load", "report"]


def test_the_other_slots_of_a_retry_that_was_cut_short_never_run(site, cron):
    failed_chain(site, cron, days=2)
    first = cron.view("retry", "load", "--from", at(0))
    with connect(site) as backend:
        remove_from_open_list(backend, [first["id"]])
    assert f"--request {first['id']}" in site.cronlock("retry", "load", "--at", at(0)).err
    cron.move_to(DAY + 11)
    assert cron.view("retry", "load", "--at", at(0))["id"] != first["id"]
    cron.tick(DAY + 12)
    assert cron.ran("load") == [0]


def test_a_slot_that_an_open_retry_has_tried_is_left_to_it(site, redis_cron):
    failed_chain(site, redis_cron, f'test -e mended -a "$CRONLOCK_SLOT" != {at(0)} && {{ {HOLD}; }}', days=2)
    first = redis_cron.view("retry", "load", "--from", at(0))
    tick = redis_cron.start_tick(DAY + 1)
    site.wait_for_runs(1)
    for words in (["retry", "load", "--at", at(0)], ["backfill", "load", "--from", at(0), "--to", at(0)]):
        result = site.cronlock(*words)
        assert (result.status, f"{first['id']} has tried it already" in result.err) == (1, True)
    site.let_go()
    tick.finish()
    assert redis_cron.view("retry", "load", "--at", at(0))["id"] != first["id"]
    wait_until(lambda: json.loads(site.stored("request", first["id"]))["state"] == "failed", "its end")


def test_a_retry_ends_although_the_last_release_has_taken_one_of_its_slots_over(site, redis_cron):
    failed_chain(site, redis_cron)
    request_id = redis_cron.view("retry", "load")["id"]
    record = json.loads(site.stored("slots", "report"))
    del record["details"]["wanted"]
    record["details"]["taken_over"] = {request_id: 1}
    site.server.call("SET", f"cronlock:1:{site.settings['namespace']}:slots:report", json.dumps(record))
    for minute in (1, 2):
        redis_cron.tick(minute)
    assert json.loads(site.stored("request", request_id))["reason"] == "1 of its 2 slots did not succeed"
