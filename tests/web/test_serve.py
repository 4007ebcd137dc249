import re
import signal
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from cronlock.errors import Invalid
from cronlock.machine import is_loopback
from cronlock.text import iso
from cronlock.web.access import parse_address
from cronlock.web.cache import GOOD_FOR
from tests.site import job
from tests.web.support import RARE, View, due_once, past_run, record


def states(reply):
    return dict(re.findall(r'<tr data-key="([^"]*)">.*?class="badge is-(\w+)"', reply.body, re.S))


def test_the_first_line_says_whether_all_is_well_and_each_job_has_its_state(site):
    names = ["fine", "failing", "died", "new"]
    frequent = [job("missed"), job("held"), job("paused")]
    site.write(
        *(job(name, **RARE) for name in names), *frequent, job("off", enabled=False), job("bad", at=99)
    )
    runs = [past_run(name, 9) for name in ("fine", "missed", "held", "paused")]
    runs += [past_run("failing", 1, "failed", exit_code=7, output="one\ndisk full\n")]
    runs += [past_run("died", 1, "running"), past_run("off", 5, "failed")]
    record(site, [*runs, *(past_run("held", ago, "skipped_filter", filter="when") for ago in (2, 1, 0))])
    site.cronlock("pause", "paused", "--reason", "moving house")
    view = View(site)
    page = view.get()
    own_names = {name: name for name in ("fine", "failing", "paused", "new", "missed")}
    assert states(page) == own_names | {"died": "failing", "held": "fine", "off": "disabled", "bad": "broken"}
    for words in ["5 jobs need attention", "failed with exit status 7", "disk full", "moving house"]:
        assert words in page.text
    # A pause does not make good the slots that were missed before it.
    assert list(states(view.get("/?q=trouble"))) == ["failing", "died", "missed", "paused", "bad"]
    assert "no server took it" in view.get("/jobs/missed").text


def test_it_follows_the_schedule_and_keeps_the_last_good_one(site):
    site.write(job("first", on_one_server=True), {"name": "second", "command": "true", "needs": "first"})
    view = View(site)
    assert "Nothing has run yet" in view.get().text
    assert site.cronlock("status", "--json").json["owed"] == []
    site.write_text("jobs: [")
    assert "second" in view.wait_for("The schedule cannot be read").text
    record(site, [past_run("third", 1)])
    site.write(job("third", **RARE))
    assert states(view.wait_for("Everything is all right")) == {"third": "fine"}
    missing = view.get("/jobs/thrid")
    assert missing.status == 404 and "Did you mean 'third'?" in missing.text


def test_a_job_s_page_gives_the_answers_of_why_and_the_stored_output(site):
    site.write(
        job("extract", "echo 12 rows", on_one_server=True, store_output="always"),
        {"name": "load", "command": "echo no space; exit 3", "needs": "extract"},
        {"name": "report", "command": "true", "needs": "load"},
        defaults={"catch_up": "1h"},
    )
    site.cronlock("run")
    view = View(site)
    assert "<pre>12 rows</pre>" in view.get("/jobs/extract").body
    slot = site.cronlock("history", "load", "--json").json[-1]["slot"]
    repair = site.cronlock("why", "report", "--at", slot, "--json").json["notes"][0].partition(": ")[2]
    page = view.get("/jobs/report")
    assert repair.startswith("cronlock backfill load") and repair in page.text
    assert "The first cause: load" in page.text and "<pre>no space</pre>" in page.body
    assert re.search("It waits for load .*extract", page.text)

    def totals(text):
        return [line for line in text.splitlines() if "_total" in line]

    assert totals(view.get("/metrics").body) == totals(site.cronlock("metrics").out) != []


def test_no_secret_is_shown_and_an_outage_is_named_until_it_is_over(site, redis, proxy_to):
    proxy = proxy_to(redis)
    redis.call("ACL", "SETUSER", "viewer", "on", ">SECRET0", "~*", "+@read", "+@connection")
    site.using(redis)
    record(site, [past_run("job", 1, "failed")])
    keys = {"ping": "http://127.0.0.1:9/SECRET1", "env": {"TOKEN": "SECRET2"}}
    site.write(
        job(command="mysql -pSECRET3", on_failure="curl http://127.0.0.1:9/hooks/SECRET4", **keys),
        job("told", after="apprise tgram://SECRET8/1"),
        job("mailed", email="mailto://me:SECRET9@127.0.0.1"),
        job("bad", ping="ftp://SECRET5"),
        job("worse", env={"TOKEN": ["SECRET6"]}),
        alerts=[{"webhook": "http://127.0.0.1:9/SECRET7"}],
        backend=redis.url_through(proxy).replace("://", "://viewer:SECRET0@"),
        backend_timeout="1s",
    )
    view, paths = (
        View(site),
        ["/", "/jobs/job", "/jobs/bad", "/jobs/told", "/timeline", "/metrics", "/healthz"],
    )
    replies = list(map(view.get, paths))
    assert {reply.status for reply in replies} == {200} and "TOKEN" in replies[1].text
    proxy.stall()
    view.wait_for("The backend cannot be used")
    replies += map(view.get, paths)
    assert {reply.status for reply in replies[len(paths) :]} == {503}
    assert "SECRET" not in "".join(reply.body for reply in replies) + view.process.err
    proxy.resume()
    view.wait_for("need attention")
    assert view.get("/healthz").body == "ok\n"
    redis.call("ACL", "DELUSER", "viewer")


def test_hide_commands_hides_what_no_pattern_knows(site):
    hooks = dict.fromkeys(["when", "unless", "before", "after", "on_success", "on_failure"], "cli -a SECRET")
    site.write(job(command=["curl", "--api-key", "SECRET"], retries=2, **hooks), job("bad", [["SECRET"]]))
    view = View(site, "--hide-commands")
    replies = list(map(view.get, ["/jobs/job", "/jobs/bad", "/", "/timeline"]))
    assert replies[0].text.count("(hidden)") == 7 and "retries 2" in replies[0].text
    assert "SECRET" not in "".join(reply.body for reply in replies)


def test_requests_to_the_backend_grow_with_neither_jobs_nor_runs_nor_open_pages(site, redis, proxy_to):
    proxy = proxy_to(redis)
    site.using(redis)
    runs = [past_run(f"job-{number}", 1) for number in range(1000)]
    record(site, [*runs, *(past_run("last", ago, "skipped_needs") for ago in range(99, 0, -1))])
    site.write(
        *(job(f"job-{number}", on_one_server=True) for number in range(1000)),
        job("last", needs="job-0"),
        backend=redis.url_through(proxy),
    )
    view = View(site)
    began = time.monotonic()
    with ThreadPoolExecutor(20) as browsers:
        pages = list(browsers.map(view.get, ["/"] * 20))
    readings = 1 + (time.monotonic() - began) // GOOD_FOR
    assert all(len(states(page)) == 100 for page in pages) and 0 < proxy.round_trips <= 20 * readings
    before = proxy.round_trips
    assert view.get("/jobs/last").body.count("The first cause: job-0") >= 20
    assert proxy.round_trips - before <= 15
    assert list(states(view.get("/?from=1000"))) == ["last"]


@pytest.mark.real_start
def test_without_a_password_it_answers_only_to_loopback_names_and_only_reads(site):
    view = View(site)
    for host in ["localhost:8642", "LOCALHOST", "127.0.0.1", "[::1]:80"]:
        assert view.get(Host=host).status == 200
    for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com:8642"]:
        assert view.get("/metrics", Host=host).status == 403
    assert view.get(method="POST").status == 405
    assert "default-src 'none'" in view.get().headers["Content-Security-Policy"]
    second = site.cronlock("serve", "--listen", f"127.0.0.1:{view.port}")
    assert second.status == 2 and "Address already in use. Choose another" in second.err
    view.process.send_signal(signal.SIGTERM)
    assert view.process.finish().status == 0


def test_a_password_guards_every_address(site):
    view = View(site, env={"CRONLOCK_SERVE_PASSWORD": "pass:wörd"})

    def status(path, login):
        basic = f"Basic {b64encode(login.encode()).decode()}"
        return view.get(path, Authorization=basic, Host="cron.example.com").status

    for path in ["/", "/metrics", "/healthz", "/timeline", "/static/style.css"]:
        assert [status(path, login) for login in ("anyone:pass:wörd", "a:pass", ":")] == [200, 401, 401]
    assert view.get().headers["Www-Authenticate"].startswith("Basic ")
    assert view.get(Authorization="Bearer x").status == 401


def test_beyond_loopback_it_refuses_to_start_without_a_password(site):
    # The backend cannot be used, so that nothing is served there even if the refusal is gone.
    arguments = ["--listen", "0.0.0.0:8642", "--backend", "redis://127.0.0.1:port"]
    result = site.cronlock("serve", *arguments, env={"CRONLOCK_SERVE_PASSWORD": ""})
    assert result.status == 2 and "CRONLOCK_SERVE_PASSWORD, or give --no-password" in result.err


def test_addresses_are_read_as_people_write_them():
    written = ["LocalHost:80", "[::1]:0", " 127.0.0.2:1 ", "[::]:80", "0:80", "web1:80"]
    assert [is_loopback(parse_address(text).host) for text in written] == [True] * 3 + [False] * 3
    for text in ["8642", ":8642", "localhost", "::1:80", "http://localhost:80", "localhost:65536"]:
        with pytest.raises(Invalid):
            parse_address(text)


def test_a_failure_on_one_of_all_servers_needs_attention_and_its_slot_is_not_green(site):
    site.write(job(command='test "$CRONLOCK_SERVER" = b', on_request=True))
    now = iso(time.time() // 60 * 60)
    for server in "ab":
        site.cronlock("run", "--at", now, server=server)
    view = View(site)
    assert re.search("1 job needs attention.* job failed with exit status 1.* on a,", view.get().text)
    page = view.get("/jobs/job")
    assert "mark failed" in page.body and "mark succeeded" not in page.body
    assert f"cronlock retry job --at {now} --server a" in page.text.partition("Durations")[0]


def test_a_job_whose_only_server_is_paused_says_so_and_between_picks_the_next_slots(site):
    site.write(
        job("held", hosts=["b"], on_one_server=True, **due_once()[0]),
        job("late", cron="0 * 29 2 *", between="22:00-23:30"),
    )
    site.cronlock("pause", "--server", "b")
    site.cronlock("run", server="b")
    view = View(site)
    fleet, row = view.get(), re.compile(r'<tr data-key="(?:held|late)">.*?</tr>', re.S)
    held, late = row.findall(fleet.body)
    assert "the server b is paused" in held and "22:00" in late
    for page in (fleet, view.get("/jobs/held")):
        assert "the server b is paused" in page.text and "next tick will" not in page.text
    assert re.findall(r"29 Feb \d+, (\d\d):00", view.get("/jobs/late").text) == ["22", "23", "22", "23", "22"]


def test_a_job_with_items_has_one_line_and_a_page_and_a_renamed_job_keeps_its_history(site):
    odd, (timing, slot) = "<b>R&D? #1", due_once()
    bill = job("bill", 'test "$CRONLOCK_ITEM" = acme', for_each=["acme", "globex", odd], **timing)
    keys = {"defaults": {"on_one_server": True, "on_request": True}}
    site.write(bill, job("old", "echo kept", store_output="always", **timing), **keys)
    site.cronlock("run")
    site.write(bill, job("new", id="old", **timing), job("none", for_each=[], **RARE), **keys)
    view = View(site)
    fleet = view.get()
    assert states(fleet) == {"bill": "failing", "new": "fine"} and "1 job needs attention" in fleet.text
    assert f"1 succeeded, 2 failed: globex and {odd}" in fleet.text
    assert len(states(view.get("/?q=trouble"))) == 2 and len(states(view.get("/?q=bill/"))) == 3
    page = view.get("/jobs/bill")
    assert f"cronlock retry bill --at {iso(slot)}" in page.text and "<b>R" not in page.body + fleet.body
    address = re.search(r'href="\.\.(/jobs/bill/%3C[^"]*)"', page.body)[1]
    assert f"cronlock retry 'bill/{odd}' --at" in view.get(address).text
    assert "globex" in view.get("/timeline?job=bill").body and "no items" in view.get("/jobs/none").text
    assert "<pre>kept</pre>" in view.get("/jobs/new").body
