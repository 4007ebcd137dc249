"""Each item, request and server is a trouble of its own."""

import json
import shlex

import pytest

from tests.site import job, minute
from tests.tracking.support import Cron

UNLESS_BROKEN = 'test ! -e "broken-$CRONLOCK_ITEM$ORDER" || { echo "no $CRONLOCK_ITEM$ORDER"; false; }'
BILL = job("bill", UNLESS_BROKEN, for_each=["a", "b", "c"], on_one_server=True, on_request=True)
REFUND = {"name": "refund", "command": UNLESS_BROKEN, "params": {"ORDER": {}}}
WEEK = 7 * 24 * 60


@pytest.fixture
def cron(site, moved_clock):
    cron = Cron(site, moved_clock)
    cron.move_to(0)
    return cron


def break_only(site, *names):
    for path in site.folder.glob("broken-*"):
        path.unlink()
    for name in names:
        (site.folder / f"broken-{name}").touch()


def bill_at(cron, for_each=("a", "b", "c"), **keys):
    return job("bill", UNLESS_BROKEN, cron=cron, for_each=list(for_each), on_one_server=True, **keys)


def in_short(messages):
    return [(each["event"], each.get("jobs"), each.get("partial", False)) for each in messages]


def test_an_item_is_told_of_within_an_open_incident_and_so_is_its_end(site, chat):
    site.write(BILL)
    for number, broken in enumerate(["a", "a", "ab", "a", "a", ""]):
        break_only(site, *broken)
        site.tick(number)
    assert in_short(chat.messages) == [
        ("failed", ["bill/a"], False),
        ("failed", ["bill/b"], False),
        ("recovered", ["bill/b"], True),
        ("recovered", None, False),
    ]
    assert (chat.messages[1]["slot"], chat.messages[1]["output"]) == (minute(2), "no b\n")
    assert "Still in trouble: bill/a" in chat.messages[2]["text"]


def test_a_receiver_gets_only_its_own_items_also_in_reminders(site, chat):
    site.write(BILL, alerts=[{"webhook": chat.url, "jobs": ["bill/b"], "repeat": "2m"}])
    for number, broken in enumerate(["a", "a", "a", "abc", "abc", "abc", "a", "a", "a", ""]):
        break_only(site, *broken)
        site.tick(number)
    assert in_short(chat.messages) == [*[("failed", ["bill/b"], False)] * 2, ("recovered", ["bill/b"], False)]
    assert [each["output"] for each in chat.messages] == ["no b\n", "no b\n", None]
    assert "retry bill/b " in chat.messages[0]["text"] and "Reminder" in chat.messages[1]["text"]


def test_an_item_that_is_given_up_beside_another_trouble_is_not_said_to_have_succeeded(site, chat, cron):
    site.write(bill_at("0,4 * * * *", catch_up={"within": "5m", "slots": "all"}))
    for number, broken in [(0, "a"), (4, "b"), (7, "")]:
        break_only(site, *broken)
        cron.tick(number)
    assert in_short(chat.messages[2:]) == [("recovered", ["bill/a"], True)]
    assert "was given up" in chat.messages[2]["text"]


@pytest.mark.parametrize("broken", ["c", "bc"])
def test_an_item_that_leaves_the_schedule_is_named_and_not_said_to_have_succeeded(site, chat, cron, broken):
    site.write(bill_at("0 * * * *"))
    break_only(site, *broken)
    cron.tick(0)
    site.write(bill_at("0 * * * *", for_each=["a", "b"]))
    for number in (1, 12, 13):
        cron.tick(number)
    assert in_short(chat.messages[1:]) == [("recovered", ["bill/c"], broken == "bc")]
    assert "no longer in the schedule" in chat.messages[1]["text"]


def test_a_server_whose_file_lacks_the_failing_item_does_not_end_the_incident(site, chat, cron):
    break_only(site, "b")
    site.write(bill_at("* * * * *"))
    cron.tick(0)
    site.write(bill_at("* * * * *", for_each="ac"))
    break_only(site, "a")
    cron.tick(1, "b")
    break_only(site)
    cron.tick(2, "b", "--force", "bill/a")
    whole = [each for each in chat.messages if not each.get("partial")]
    assert in_short(whole) == [("failed", ["bill/b"], False), ("failed", ["bill/a"], False)]


def test_a_server_whose_file_lacks_an_item_tells_of_its_recovery_all_the_same(site, chat, cron):
    break_only(site, "a", "b")
    site.write(bill_at("* * * * *"))
    cron.tick(0)
    break_only(site, "a")
    cron.tick(1, "a", "bill/b")  # Its recovery waits for that minute's run of bill/a.
    site.write(bill_at("* * * * *", for_each="ac"))
    cron.tick(1, "b")
    assert in_short(chat.messages)[1:] == [("recovered", ["bill/b"], True)]


def test_a_thousand_items_that_go_wrong_together_are_one_message_and_a_small_record(site, chat):
    items = [str(number) for number in range(1000)]
    site.write(job("bill", for_each=items, cron="5 * * * *", hosts=["gone"], on_one_server=True))
    for number in (4, 8, 68):
        site.tick(number)
    [message] = chat.messages
    assert "1,000 did not run" in message["text"] and len(json.dumps(message)) < 6000
    assert len(site.stored("alerts", "bill")) < 20 * len(items)


def test_a_server_on_which_the_job_had_worked_is_told_of_within_an_open_incident(site, chat):
    site.write(job(command='test ! -e "broken-$CRONLOCK_SERVER"'))
    for number, broken in enumerate(["a", "a", "abc", "abc", "b", ""]):
        break_only(site, *broken)
        for server in "abc":
            site.tick(number, server=server)
    told = [(each["event"], each["server"]) for each in chat.messages]
    assert told == [("failed", "a"), ("failed", "b"), ("recovered", "b")]


def test_containers_that_fail_one_after_another_are_one_message(site, chat):
    site.write(job(command="test ! -e broken-all"))
    site.tick(0, server="first")
    break_only(site, "all")
    for number in (1, 2, 3):
        site.tick(number, server=f"container-{number}")
    assert chat.events == ["failed"]


def start(site, order):
    return site.cronlock("start", "refund", "-p", f"ORDER={order}", "--json").json["id"]


def state(cron):
    [refund] = cron.view("status")["jobs"]
    return refund["state"]


@pytest.mark.parametrize("end", ["same parameters", "marked as done", "within a week"])
def test_a_failed_request_stays_in_trouble_although_another_succeeds(site, chat, cron, end):
    site.write(REFUND, alerts=[{"webhook": chat.url, "repeat": "30d"}])
    break_only(site, 1)
    request = start(site, 1)
    cron.tick(1)
    start(site, 2)
    cron.tick(2)
    assert (chat.events, state(cron)) == (["failed"], "failing")
    assert f"request {request} with ORDER=1" in chat.messages[0]["text"]

    if end == "same parameters":
        break_only(site)
        site.cronlock(*shlex.split(chat.messages[0]["text"].rpartition("Next: cronlock ")[2]))
    elif end == "marked as done":
        assert request in site.cronlock("mark-done", "refund", "--request", "wrong").err
        assert "dismissed 1 request" in site.cronlock("mark-done", "refund", "--request", request).out
    else:
        cron.tick(WEEK - 1)
        assert chat.events == ["failed"]
    cron.tick(WEEK + 3 if end == "within a week" else 3)
    assert (chat.events, state(cron)) == (["failed", "recovered"], "fine")
    assert end in chat.messages[1]["text"] and "ORDER=1" in chat.messages[1]["text"]


def test_eleven_requests_that_fail_while_the_receiver_is_down_are_all_named_and_end_one_by_one(
    site, chat, cron
):
    site.write(REFUND)
    break_only(site, *range(11))
    chat.status = 500
    requests = [start(site, order) for order in range(11)]
    cron.tick(1)
    chat.status = 200
    cron.tick(10)
    assert len(chat.messages) < 5
    assert [str([each["text"] for each in chat.messages]).count(each) for each in requests] == [1] * 11

    chat.messages.clear()
    for number, dismissed in [(11, requests[0]), (12, "all")]:
        site.cronlock("mark-done", "refund", "--request", dismissed)
        cron.tick(number)
    assert in_short(chat.messages) == [("recovered", None, True), ("recovered", None, False)]
    assert "Still in trouble: 10 requests" in chat.messages[0]["text"]
    assert state(cron) != "failing"
