from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from tests.site import HOLD, job
from tests.web.forms import ALICE, READER, Form, actions, page_after
from tests.web.support import PASSWORDS, RARE, View, due_once

ADDRESSES = ["/retry?job=job&slot=60", "/start?job=job", "/stop?job=job", "/pause", "/resume", "/withdraw"]


def test_only_a_form_of_its_own_that_is_sent_with_the_action_password_changes_anything(site):
    site.write(job(on_request=True, **RARE))
    same = site.cronlock("serve", "--backend", "redis://127.0.0.1:port", env=dict.fromkeys(PASSWORDS, "x"))
    assert same.status == 2 and "is the same as" in same.err
    plain = View(site, env={"CRONLOCK_SERVE_PASSWORD": "read"})
    assert {plain.get(path, how, **READER).status for path in ADDRESSES for how in ("GET", "POST")} == {404}
    assert "button" not in plain.get("/jobs/job", **READER).body

    view = View(site, env=PASSWORDS)
    form = Form(view, "/pause?job=job")
    for path in ["/", "/jobs/job"]:
        assert 'class="button"' in view.get(path, **ALICE).body
        assert 'class="button"' not in view.get(path, **READER).body
    assert {view.get(path, **READER).status for path in [*ADDRESSES, "/sign-in"]} == {401}
    assert [form.send(who=who).status for who in (READER, {})] == [401, 401]
    assert form.send({"csrf_token": ""}).status == form.send(cookie=Form(view, "/pause").cookie).status == 400
    assert view.get(f"{form.path}&{urlencode(form.fields)}", Cookie=form.cookie, **ALICE).status == 200
    for path in ["/pause?job=jbo", "/retry?job=job&slot=99999999999999999", "/start", "/withdraw?request=x"]:
        assert Form(view, path).page.status == 400
    assert actions(site) == []

    with ThreadPoolExecutor(4) as clicks:
        [path] = set(map(page_after, clicks.map(form.send, [{"reason": "moving <b>house"}] * 4)))
    assert "paused by alice (web, unverified) (moving <b>house)" in view.get(path, **ALICE).text
    assert "Resume" not in view.get(page_after(Form(view, "/resume?job=job").send()), **ALICE).text
    assert sorted(actions(site)) == [(each, "alice (web, unverified)") for each in ("pause", "resume")]


def test_a_start_checks_its_parameters_is_asked_for_once_and_can_be_stopped_or_withdrawn(site):
    params = {"ORDER": {"pattern": "[0-9]+"}, "WHY": {"default": "SECRET"}}
    site.write(
        {"name": "refund", "command": f'echo "$ORDER $WHY" > got; {HOLD}', "params": params}, lease="3s"
    )
    view = View(site, "--hide-commands", env=PASSWORDS)
    form = Form(view, "/start?job=refund")
    refused = form.send({"param-ORDER": "12x"})
    assert refused.status == 400 and "does not match" in refused.text and 'value="12x"' in refused.body
    path = page_after(form.send({"param-ORDER": "123"}))
    form.view = other_copy = View(site, env=PASSWORDS)
    assert page_after(form.send({"param-ORDER": "123"})) == path
    assert "with ORDER='123' WHY='SECRET'" in other_copy.get(path, **READER).text
    pages = [form.page, *(view.get(each, **ALICE) for each in (path, "/", "/jobs/refund"))]
    assert "Start of refund : waiting" in pages[1].text and all(path in each.body for each in pages[2:])
    assert site.runs() == []

    tick = site.start("run", server="web1")
    site.wait_for_runs(1)
    assert site.read("got") == "123 SECRET\n"
    view.wait_for("on web1", "/stop?job=refund&form=1", **ALICE)
    Form(view, "/stop?job=refund").send()
    tick.finish()
    pages += [view.wait_for("stopped by alice", each, **ALICE) for each in (path, "/jobs/refund")]
    pages += [view.wait_for("start by alice (web, unverified)", "/jobs/refund", **ALICE)]
    assert "mark failed" in pages[-1].body and "ORDER='123'" in other_copy.get("/jobs/refund", **READER).text
    assert "SECRET" not in "".join(each.body for each in [*pages, view.get("/timeline", **ALICE)])

    path = page_after(Form(view, "/start?job=refund").send({"param-ORDER": "4"}))
    Form(view, path.replace("/requests/", "/withdraw?request=")).send()
    assert "withdrawn by alice" in view.get(path, **ALICE).text
    site.cronlock("run")
    assert len(site.runs()) == 1


def test_a_retry_runs_nothing_that_its_form_did_not_list(site):
    timing, slot = due_once()
    load = job("load", "exit 1", on_one_server=True, on_request=True, **timing)
    site.write(load, {"name": "report", "command": "true", "needs": "load"})
    site.cronlock("run")
    view = View(site, env=PASSWORDS)
    form = Form(view, f"/retry?job=load&slot={slot}")
    assert "2 slots" in form.page.text
    assert site.cronlock("mark-done", "report", "--from", "2020-01-01").status == 0
    changed = form.send()
    assert changed.status == 400 and "has changed" in changed.text and "1 slot," in changed.text
    assert [action for action, _ in actions(site)] == ["mark-done"]
    assert "marked done" in view.get("/jobs/report", **ALICE).text
