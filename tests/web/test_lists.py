"""What the lists of jobs say of each, and how one is found."""

import re

from tests.site import HOLD, job
from tests.web.forms import ALICE
from tests.web.support import PASSWORDS, RARE, Reply, View, due_once, past_run, record


def rows(reply):
    found = re.findall(r'<tr data-key="([^"]*)">(.*?)</tr>', reply.body, re.S)
    return {name: Reply(200, {}, body).text for name, body in found}


def test_each_paused_or_owed_job_has_its_own_reason_and_a_paused_one_no_next_run(site):
    paused = [job(f"paused-{number}", **RARE) for number in range(10)]
    owed = [job(f"owed-{number}", hosts=["b"], on_one_server=True, **due_once()[0]) for number in range(10)]
    site.write(*paused, *owed, job("brief", **RARE), job("bill", for_each=["acme"], **RARE))
    site.cronlock("run")
    for number in range(10):
        site.cronlock("pause", f"paused-{number}", "--reason", f"ticket {number}")
    site.cronlock("pause", "bill")
    site.cronlock("pause", "brief", "--for", "1h")
    view = View(site, server="laptop", env=PASSWORDS)
    shown = rows(view.get(**ALICE))
    for number in range(10):
        assert shown[f"paused-{number}"].endswith(f"(ticket {number})")
        assert "1 slot owed: no server has begun it" in shown[f"owed-{number}"]
    assert re.search(r"UTC in \d+", shown["brief"])
    item = view.get("/jobs/bill/acme", **ALICE)
    assert "None until it is resumed" in item.text
    assert 'resume?job=bill">Resume all of bill' in item.body and "pause?" not in item.body


def test_the_cause_of_a_failure_is_always_there_and_can_be_filtered_by(site):
    timing, _ = due_once()
    site.write(
        job("everywhere", 'test "$CRONLOCK_SERVER" = web2 || { echo disk full; exit 1; }', **timing),
        job("bill", "echo no card for $CRONLOCK_ITEM; exit 1", for_each=["acme"], hosts=["web1"], **timing),
        job("lost", ["no-such-program"], hosts=["web1"], **timing),
        job("good", "true", hosts=["web2"], **timing),
    )
    for server in ("web1", "web2"):
        site.cronlock("run", server=server)
    record(site, [past_run("everywhere", -ahead, server="web2") for ahead in range(1, 30)])
    view = View(site, server="laptop")
    attention = Reply(200, {}, view.get().body.partition('id="trouble"')[2].partition("</section>")[0]).text
    for name, cause in [
        ("everywhere", "disk full"),
        ("bill", "no card for acme"),
        ("lost", "no-such-program"),
    ]:
        assert cause in attention and cause in view.get(f"/jobs/{name}").text.partition("Runs")[0]
    for words, names in [
        ("failed", ["everywhere", "bill", "lost"]),
        ("succeeded", ["good"]),
        ("WEB2", ["everywhere", "good"]),
        ("web1+disk", ["everywhere"]),
    ]:
        assert list(rows(view.get(f"/?q={words}"))) == names


def test_a_failing_job_that_runs_again_says_so(site):
    site.write(job(command=HOLD, **RARE))
    record(site, [past_run("job", 5, "failed")])
    site.start("run", "job", "--force", server="web1")
    page = View(site, server="laptop").wait_for("Running now on web1")
    assert re.search("failing.*Running now on web1", rows(page)["job"])


def test_the_pager_is_above_and_below_and_reaches_both_ends(site):
    site.write(*(job(f"job-{number}", **RARE) for number in range(301)))
    view = View(site)

    def links(path):
        return re.findall(r'href="\./([^"]*)#jobs">(\w+)', view.get(path).body)

    assert links("/") == [("?from=100", "Next"), ("?from=300", "Last")] * 2
    assert links("/?from=300") == [("", "First"), ("?from=200", "Previous")] * 2
