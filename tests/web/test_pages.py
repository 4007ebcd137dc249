import re

import pytest
from playwright.sync_api import expect

from tests.browser import browser  # noqa: F401
from tests.site import job
from tests.web.support import View, past_run, record

MARKUP = "</title><img src=x onerror=\"document.title='markup'\">{{ 7 * 7 }} &amp;"


@pytest.fixture
def page(browser):  # noqa: F811
    """It must ask no other address for anything, and throw no error."""
    context, requests, errors = browser.new_context(viewport={"width": 1000, "height": 500}), [], []
    context.on("request", lambda request: requests.append(request.url))
    opened = context.new_page()
    opened.on("pageerror", lambda error: errors.append(error))
    opened.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
    yield opened
    context.close()
    assert (len({url.split("/")[2] for url in requests}), errors) == (1, [])


def test_any_name_leads_to_its_page_stays_text_and_fits_a_phone(site, page):
    names = [MARKUP, "/a//b/../c/", "..", "50%2F? #1 \\ 請求", "n" * 150]
    site.write(*map(job, names))
    record(
        site, [past_run(name, 0, "failed", server="s" * 80, output=f"\x1b[31m{MARKUP}\a") for name in names]
    )
    view = View(site)
    page.set_viewport_size({"width": 340, "height": 640})
    for number, name in enumerate(names):
        page.goto(view.url)
        assert page.locator("html").evaluate("html => html.scrollWidth") == 340
        page.locator("tbody a").nth(number).press("Enter")
        expect(page.locator("h1")).to_have_text(f"{name} failing")
        expect(page.locator("pre")).to_have_text(f"{MARKUP}\\x07")
        assert page.locator("main img").count() == 0 and page.title().startswith(name)
        assert page.locator("html").evaluate("html => html.scrollWidth") == 340

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        colour = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    assert brightness("dark") < 50 and brightness("light") > 200
    page.click("#runs nav a")
    expect(page.locator(".track .failed")).to_have_count(1)


def test_the_filter_works_by_keyboard_and_is_kept_in_the_address(site, page):
    site.write(job("backup"), job("invoices", tags=["billing"]), job("dunning", tags=["billing"]))
    page.goto(View(site).url)
    page.keyboard.type("/BILL")
    expect(page.locator("tbody a")).to_have_text(["invoices", "dunning"])
    page.keyboard.type(" dun")
    expect(page.locator("tbody a")).to_have_text(["dunning"])
    page.reload()
    expect(page.locator("#filter")).to_have_value("BILL dun")
    expect(page.locator("tbody a")).to_have_text(["dunning"])


def test_a_refresh_keeps_the_reader_s_place_and_a_page_says_when_it_is_out_of_date(
    site, redis, proxy_to, page
):
    proxy = proxy_to(redis)
    site.using(redis).write(job(cron="0 0 29 2 *"), backend=redis.url_through(proxy), backend_timeout="1s")
    runs = [past_run("job", ago, "failed", output=f"output {ago}") for ago in range(40, 1, -1)]
    record(site, runs)
    view = View(site)
    page.goto(f"{view.url}jobs/job")
    summary = page.locator(f"#slot-{runs[15].slot} summary")
    summary.press("Enter")
    place = summary.bounding_box()["y"]

    def reader_is_undisturbed():
        expect(page.get_by_text("output 25")).to_be_visible()
        expect(summary).to_be_focused()
        return summary.bounding_box()["y"] == pytest.approx(place, abs=1)

    record(site, [past_run("job", 0)])
    expect(page.locator("h1")).to_have_text("job fine", timeout=60_000)
    assert reader_is_undisturbed()
    proxy.stall()
    expect(page.locator("#stale:visible")).to_contain_text("The backend cannot be used", timeout=60_000)
    assert reader_is_undisturbed()
    view.process.kill()
    expect(page.locator("#stale:visible")).to_contain_text("The web view does not answer", timeout=60_000)
