"""A form does exactly what it showed, once, and then says what it did."""

from concurrent.futures import ThreadPoolExecutor

from tests.servers import wait_until
from tests.site import HOLD, job
from tests.web.forms import ALICE, BOB, Form, actions, page_after
from tests.web.support import PASSWORDS, RARE, View, due_once


def serve(site):
    return View(site, server="laptop", env=PASSWORDS)


def refund(**params):
    return {"name": "refund", "command": 'echo "[$WHY]" >> got', "params": params}


def test_each_form_acts_once_whichever_copy_of_serve_gets_it_and_says_so(site):
    timing, slot = due_once()
    site.write(job(command="exit 1", on_one_server=True, on_request=True, **timing))
    site.cronlock("run")
    view, other_copy = serve(site), serve(site)
    for path, words in [
        (f"/retry?job=job&slot={slot}", "You asked for a retry of job, with 1 slot."),
        ("/start?job=job", "You asked for one extra run of job."),
        ("/pause?job=job", "You paused job until it is resumed."),
        ("/resume?job=job", "You resumed job."),
    ]:
        form = Form(view, path)
        first = form.send_and_follow().text
        assert words in first and "twice" not in first
        form.view = other_copy
        assert f"sent twice, and acted only once. {words}" in form.send_and_follow().text
        after_back = other_copy.get(form.path, **ALICE)
        assert f"has been sent already {words}" in after_back.text and "<form" not in after_back.body
    assert sorted(action for action, _ in actions(site)) == ["pause", "resume", "retry", "start"]

    form = Form(view, "/pause")
    body, headers = "&".join(map("=".join, form.fields.items())), {"Cookie": form.cookie, **ALICE}
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    with ThreadPoolExecutor(6) as clicks:
        list(clicks.map(lambda each: each.get(form.path, "POST", body, **headers), [view, other_copy] * 3))
    assert len(actions(site)) == 5
    edited = form.send({"reason": "second thoughts"})
    assert edited.status == 409 and "Open a new form" in edited.text and len(actions(site)) == 5


def test_stop_leaves_alone_a_run_that_began_after_its_form_was_opened(site):
    site.write(job(command=HOLD), lease="3s")
    view = serve(site)

    def begin(minute):
        site.start_tick(minute, server=f"web{minute}")
        view.wait_for(f"on web{minute}", "/stop?job=job&form=1", **ALICE)
        return site.wait_for_runs(minute)[-1]

    first = begin(1)
    only_first = Form(view, "/stop?job=job")
    begin(2)
    first_and_second = Form(view, "/stop?job=job")
    site.let_go(first)
    wait_until(lambda: "on web1" not in Form(view, "/stop?job=job").page.text, "the first run to end")
    refused = only_first.send()
    assert refused.status == 400 and "another run has begun" in refused.text and "on web2" in refused.text
    assert actions(site) == []

    begin(3)
    assert "You told job on web2 to stop. That leaves 1 run" in first_and_second.send_and_follow().text
    page = view.wait_for("stopped by alice", "/jobs/job", **ALICE)
    running = site.cronlock("status", "--json").json["running"]
    assert [run["server"] for run in running] == ["web3"]
    headline = page.text.partition("Start an")[0].partition("Durations")[0]
    assert "stopped by alice" in headline and "Running now on web3" in headline


def test_neither_pause_nor_resume_ends_a_pause_that_it_did_not_show(site):
    site.write(job(**RARE))
    view = serve(site)
    pause = Form(view, "/pause?job=job")
    site.cronlock("pause", "job", "--reason", "deploy")
    resume = Form(view, "/resume?job=job")
    site.cronlock("pause", "job", "--reason", "data is corrupt")
    for form in (pause, resume):
        refused = form.send({"reason": "typed"})
        assert refused.status == 400 and "its pause has changed" in refused.text
        assert "data is corrupt" in refused.text
    assert [each["reason"] for each in site.cronlock("status", "--json").json["paused"]] == [
        "data is corrupt"
    ]
    resume.go_by(refused)
    assert "You resumed job." in resume.send_and_follow().text


def test_a_value_for_a_renamed_parameter_is_not_dropped_and_a_value_can_be_empty(site):
    site.write(refund(REASON={"default": "none"}))
    view = serve(site)
    form = Form(view, "/start?job=refund")
    site.write(refund(WHY={"default": "none"}))
    view.wait_for("WHY", form.path, **ALICE)
    refused = form.send({"param-REASON": "fraud"})
    assert "the list of parameters has changed" in refused.text and "typed fraud for REASON" in refused.text
    assert actions(site) == []

    form.go_by(refused)
    assert "Clear the field or the box" in form.send({"param-WHY": "x", "empty-WHY": "on"}).text
    assert 'name="empty-WHY"' in refused.body
    page_after(form.send({"param-WHY": "", "empty-WHY": "on"}))
    site.cronlock("run")
    page_after(Form(view, "/start?job=refund").send({"param-WHY": ""}))
    site.cronlock("run")
    assert site.read("got") == "[]\n[none]\n"


def test_a_job_s_page_says_who_paused_it_and_who_resumed_it(site):
    site.write(job(**RARE), job("other", **RARE))
    view = serve(site)
    paused = Form(view, "/pause?job=job").send_and_follow({"reason": "deploy", "length": "1 hour"})
    assert "You paused job for 1 hour." in paused.text
    page = Form(view, "/resume?job=job").send_and_follow(who=BOB).text
    assert "resume by bob" in page and "pause by alice" in page and "deploy" in page
    assert "by bob" not in view.get("/jobs/other", **ALICE).text


def test_start_and_retry_name_what_would_hold_them_back(site):
    timing, slot = due_once()
    site.write(
        job("load", "exit 1", **timing),
        {"name": "report", "command": "true", "needs": "load"},
        job("off", enabled=False),
        job("far", hosts=["b"], **RARE),
        defaults={"on_one_server": True, "on_request": True},
    )
    site.cronlock("run")
    view = serve(site)
    opened_before = Form(view, "/start?job=report")
    assert "at its next tick" in opened_before.page.text
    site.cronlock("pause", "report", "--reason", "audit")
    site.cronlock("pause", "--server", "b")
    assert "what holds it back has changed" in opened_before.send().text
    for path, words in [
        ("/start?job=report", "report cannot start now: it is paused by"),
        (f"/retry?job=load&slot={slot}", "report cannot start now: it is paused by"),
        ("/start?job=off", "off cannot start now: it has 'enabled: false'"),
        (f"/retry?job=off&slot={slot}", "has 'enabled: false'"),
        ("/start?job=far", "far cannot start now: the server b is paused"),
    ]:
        text = Form(view, path).page.text
        assert words in text and "next tick" not in text


def test_a_job_s_times_are_in_its_own_zone_on_every_page(site):
    site.write(
        job(command="exit 1", cron="25 14 29 2 *", timezone="Asia/Tokyo", on_one_server=True, on_request=True)
    )
    site.cronlock("run", "--at", "2024-02-29T05:25Z")
    view = serve(site)
    form = Form(view, "/retry?job=job&slot=1709184300")
    waiting = form.send()
    path = page_after(waiting)
    assert "UTC" not in view.get(path, **ALICE).text
    site.cronlock("run")
    request = view.wait_for("exit status 1", path, **ALICE)
    for page in (form.page, request, view.get("/jobs/job", **ALICE), view.get("/", **ALICE)):
        assert "14:25 JST" in page.text and "05:25 UTC" not in page.text


def test_a_bad_form_gets_a_page_that_says_why_and_leads_on(site):
    site.write(job(**RARE))
    view = serve(site)
    form = Form(view, "/pause?job=job")
    for reply, words in [
        (Form(view, "/start").page, "This address names no job. Back"),
        (form.send({"csrf_token": ""}), "Open it again"),
        (form.send({"length": "1 year"}), "'1 year' is not one of the lengths"),
        (form.send({"reason": "x" * 200_000}), "too long"),
    ]:
        assert reply.status in (400, 413) and words in reply.text and 'id="home"' in reply.body
    assert actions(site) == []
