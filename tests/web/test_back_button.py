"""After Back, a browser either fetches the form anew or shows the one that it has kept."""

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.servers import wait_until
from tests.site import job
from tests.web.forms import actions
from tests.web.support import PASSWORDS, RARE, View, under_a_path


class KeepableView:
    """Chromium keeps no page that says no-store once a cookie has changed. Other browsers may."""

    def __init__(self, view):
        self.view = view

    def get(self, *arguments, **headers):
        reply = self.view.get(*arguments, **headers)
        return reply._replace(headers=reply.headers | {"Cache-Control": "no-cache"})


@pytest.mark.parametrize("keeps_pages", [False, True], ids=["cache off", "cache on"])
def test_start_and_back_and_start_again_is_one_run(site, tmp_path, keeps_pages):
    site.write(job(on_request=True, **RARE))
    view = View(site, server="laptop", env=PASSWORDS)
    proxy = under_a_path(KeepableView(view) if keeps_pages else view, "/cron/")
    with proxy as address, chromium(tmp_path, keeps_pages) as browser:
        page = browser.new_page(viewport={"width": 340, "height": 640})
        page.goto(address.replace("//", "//alice:%C3%A4ct@") + "sign-in")
        page.goto(f"{address}jobs/job")
        page.get_by_role("link", name="Start an extra run").click()
        page.get_by_role("button", name="Start").evaluate("button => window.wasKept = true")
        page.get_by_role("button", name="Start").click()
        expect(page.get_by_role("status").first).to_have_text("You asked for one extra run of job.")

        # Playwright loses track of a page that comes out of the cache, so this talks to the browser itself.
        tab = page.context.new_cdp_session(page)

        def evaluate(script):
            return tab.send("Runtime.evaluate", {"expression": script})["result"].get("value", "")

        evaluate("history.back()")
        wait_until(
            lambda: evaluate("location.pathname == '/cron/start' && !!document.querySelector('h1')"), "Back"
        )
        assert evaluate("window.wasKept === true") is keeps_pages
        if keeps_pages:
            evaluate("document.querySelector('button').click()")
        words = "acted only once" if keeps_pages else "has been sent already"
        wait_until(lambda: words in evaluate("document.body?.innerText"), "the answer")
    site.cronlock("run", server="web1")
    assert len(site.runs()) == len(actions(site)) == 1
