import re
from base64 import b64encode

from tests.browser import browser  # noqa: F401
from tests.servers import wait_until
from tests.site import job
from tests.web.support import View

PAGES = ["/", "/jobs/job", "/timeline", "/requests/1", "/jobs/no-such-job"]


def token_of(view):
    return wait_until(lambda: re.search(r"/\?token=(\w+)\n", view.process.err), "the token")[1]


def test_without_a_password_the_pages_need_the_token_and_monitoring_does_not(site):
    site.write(job(command="echo private"))
    view = View(site, with_token=True)
    token = token_of(view)
    for query in ["", "?token=", f"?token={token[:-1]}", "?token=%C3%A4"]:
        refusals = [view.get(path + query) for path in PAGES]
        assert {reply.status for reply in refusals} == {401}
        assert not any("Set-Cookie" in reply.headers for reply in refusals)
    assert view.get("/metrics").status == view.get("/healthz").status == 200

    first = view.get(f"/jobs/job?token={token}")
    assert "echo private" in first.text
    cookie = first.headers["Set-Cookie"].partition(";")[0]
    assert "echo private" in view.get("/jobs/job", Cookie=cookie).text
    assert view.get("/jobs/job", Cookie=f"{cookie}0").status == 401


def test_the_token_lasts_in_a_private_file_of_the_state_folder(site):
    site.write(job())
    first, again, elsewhere = (token_of(View(site, with_token=True, server=name)) for name in "aab")
    assert first == again != elsewhere
    assert (site.state() / "serve/token").stat().st_mode & 0o077 == 0


def test_a_token_that_cannot_be_kept_still_guards_the_pages(site):
    site.write(job())
    site.state().write_text("not a folder")
    view = View(site, with_token=True)
    assert view.get().status == 401 and view.get(f"/?token={token_of(view)}").status == 200
    assert "the next start has another" in view.process.err


def test_the_action_password_needs_no_token(site):
    site.write(job())
    view = View(site, with_token=True, env={"CRONLOCK_SERVE_ACTION_PASSWORD": "act"})
    assert view.get(Authorization=f"Basic {b64encode(b'alice:act').decode()}").status == 200
    assert view.get(f"/pause?token={token_of(view)}").status == 401


def test_a_browser_needs_the_token_only_once(site, browser):  # noqa: F811
    site.write(job(command="echo private"))
    view = View(site, with_token=True)
    statuses = set()
    with browser.new_context() as context:
        page = context.new_page()
        page.on("response", lambda response: statuses.add(response.status))
        page.goto(f"{view.url}?token={token_of(view)}")
        page.goto(f"{view.url}jobs/job")
        assert "echo private" in page.content() and statuses <= {200, 304}
