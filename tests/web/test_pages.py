import re

import pytest
from playwright.sync_api import expect

from tests.browser import browser  # noqa: F401
from tests.site import LOG, WAIT, Site, job
from tests.web.support import PASSWORDS, RARE, View, due_once, past_run, record, under_a_path

MARKUP = "</title><img src=x onerror=\"document.title='markup'\">{{ 7 * 7 }} &amp;"
SERVERS = [f"ip-10-0-1-{number}.eu-west-1.compute.internal" for number in (21, 22)]
PHONE = {"width": 340, "height": 640}
# For what takes a refresh.
SOON = {"timeout": 60_000}


@pytest.fixture
def page(browser):  # noqa: F811
    """It must ask no other address for anything, and throw no error."""
    context, requests, errors = (
        browser.new_context(viewport={"width": 1000, "height": 500}, has_touch=True),
        [],
        [],
    )
    context.on("request", lambda request: requests.append(request.url))
    opened = context.new_page()
    opened.on("pageerror", lambda error: errors.append(error))
    opened.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
    opened.on("response", lambda response: response.status == 500 and errors.append(response.url))
    yield opened
    context.close()
    assert (len({url.split("/")[2].rpartition("@")[2] for url in requests}), errors) == (1, [])


@pytest.fixture(scope="module")
def large_fleet(tmp_path_factory):
    """The address of its pages, under /cron/. Tests only look."""
    with Site(tmp_path_factory.mktemp("fleet")) as site:
        names = [f"job-{number:02}" for number in range(30)]
        site.write(*(job(name, **RARE) for name in [*names, "bill/acme", "unused"]))
        runs = [past_run(name, 40 - number, server=SERVERS[0]) for number, name in enumerate(names)]
        seconds = [1] * 10 + [50] + [1] * 40 + [3] * 49
        runs += [
            past_run("bill/acme", 100 - number, seconds=each, server=SERVERS[number % 2])
            for number, each in enumerate(seconds)
        ]
        record(site, runs)
        site.cronlock("run", "--at", "2024-02-29T00:00Z", "job-29", server="web2")
        for target in [names[10:20], ["--server", "web2"], []]:
            assert site.cronlock("pause", *target).status == 0
        site.cronlock("pause", names[20])
        with under_a_path(View(site), "/cron/") as address:
            yield address


def top_of(locator):
    return pytest.approx(locator.bounding_box()["y"], abs=1)


def test_the_pauses_of_the_fleet_and_of_servers_come_first(large_fleet, page):
    page.goto(large_fleet)
    expect(page.locator("#paused li")).to_contain_text(["The whole fleet", "The server web2", "job-10"])
    expect(page.locator("#servers li")).to_contain_text(["web2 paused"])


def test_the_filter_steers_the_timeline_and_zoom_keeps_the_hour_and_leads_back(large_fleet, page):
    page.goto(large_fleet)
    expect(page.locator("#timeline h2")).to_contain_text("the 20 most urgent or recent of 32 jobs")
    page.get_by_role("link", name="1h").click()
    page.get_by_role("link", name="Zoom").click()
    page.fill("#filter", "job-00")
    expect(page.locator("h2")).to_have_text(["job-00"])
    start, end = page.locator("#data").evaluate("data => JSON.parse(data.textContent).window")
    assert end - start == pytest.approx(3600, abs=1)
    page.get_by_role("link", name="The fleet").click()
    expect(page.locator("[aria-current]")).to_have_text("1h")
    page.fill("#filter", "job-00")
    expect(page.locator("#timeline .name")).to_have_text(["job-00"], **SOON)
    page.get_by_role("link", name="Zoom").click()
    expect(page.locator("h2")).to_have_text(["job-00"])
    expect(page.locator("#limit")).to_contain_text("only the jobs that match 'job-00'")


def test_on_a_phone_the_plot_the_next_slots_the_servers_and_the_zoom_can_be_used(large_fleet, page):
    def servers_can_be_read():
        labels = [page.locator(".server", has_text=server).last for server in SERVERS]
        return all(label.evaluate("label => label.scrollWidth <= label.clientWidth") for label in labels)

    page.set_viewport_size(PHONE)
    page.goto(f"{large_fleet}?q=acme")
    assert servers_can_be_read()
    page.locator("tbody a").tap()
    expect(page.locator("#upcoming li").first).to_be_in_viewport(**SOON)
    expect(page.locator("#durations")).to_contain_text("last 100 runs · median 2s · longest 50s")
    slowest = page.locator(".bars a").nth(10).bounding_box()
    assert slowest["height"] > 50 and slowest["width"] > 1
    page.get_by_role("link", name="Timeline").tap()
    assert servers_can_be_read()
    marks, track = page.locator(".track .mark"), page.locator(".track").first.bounding_box()
    expect(marks).to_have_count(15)
    before = page.locator("#range").text_content()
    finger = page.context.new_cdp_session(page)
    for kind, places in [("Start", [100]), ("Move", [130]), ("Move", [180]), ("End", [])]:
        points = [{"x": x, "y": track["y"] + 1} for x in places]
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(page.locator("#range")).not_to_have_text(before)
    assert 0 < page.locator("#legend b").evaluate("number => +number.textContent") < 6


def test_on_a_phone_the_whole_error_shows_and_signing_in_is_in_view_and_leads_back(site, page):
    error = "pg_dump: error: connection to server failed: FATAL: the disk that holds the database is full"
    site.write(job(command=f"echo {error}; exit 1", on_one_server=True, on_request=True, **due_once()[0]))
    site.cronlock("run")
    record(site, [past_run("job", ago) for ago in range(100, 2, -1)])
    view = View(site, server="laptop", env=PASSWORDS)
    page.set_viewport_size(PHONE)
    page.goto(view.url.replace("//", "//me:read@"))
    line = page.locator("#trouble samp")
    expect(line).to_have_text(error)
    assert line.evaluate("line => line.scrollWidth <= line.clientWidth")
    page.goto(f"{view.url}jobs/job")
    link = page.get_by_role("link", name="Sign in to retry").first
    expect(link).to_be_in_viewport()
    page.goto(link.evaluate("link => link.href").replace("//", "//alice:%C3%A4ct@"))
    expect(page.locator("h1")).to_have_text("job failing")
    expect(page.get_by_role("link", name="Retry job").first).to_be_in_viewport()


def test_on_a_phone_a_troubles_badge_holds_its_words(site, page):
    site.write(job(after="false", **due_once()[0]))
    site.cronlock("run")
    page.set_viewport_size(PHONE)
    page.goto(View(site, server="laptop").url)
    badge = page.locator("#trouble .badge")
    expect(badge).to_have_text("hook failed")
    assert badge.evaluate("badge => badge.scrollWidth <= badge.clientWidth")


def test_any_name_leads_to_its_page_stays_text_and_fits_a_phone(site, page):
    names = [MARKUP, "/a//b/../c/", "..", "50%2F? #1 \\ 請求", "n" * 150, "bill/acme"]
    site.write(*map(job, names))
    record(
        site, [past_run(name, 0, "failed", server="s" * 80, output=f"\x1b[31m{MARKUP}\a") for name in names]
    )
    view = View(site)
    page.set_viewport_size(PHONE)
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
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator(".track .failed")).to_have_count(1)


def test_the_filter_works_by_keyboard_and_is_kept_in_the_address(site, page):
    site.write(job("backup"), job("invoices", tags=["billing"]), job("dunning", tags=["billing"]))
    record(site, [past_run("backup", 0)])
    page.goto(View(site).url)
    page.keyboard.type("/BILL")
    expect(page.locator("tbody a")).to_have_text(["invoices", "dunning"])
    page.keyboard.type(" dun")
    expect(page.locator("tbody a")).to_have_text(["dunning"])
    page.reload()
    expect(page.locator("#filter")).to_have_value("BILL dun")
    expect(page.locator("tbody a")).to_have_text(["dunning"])
    page.fill("#filter", "No  runs")
    expect(page.locator("tbody a")).to_have_text(["invoices", "dunning"])


def test_rows_and_the_focus_stay_put_while_jobs_change_state(site, page):
    site.write(*(job(name, **RARE) for name in ["first", "second", "third", "wanted"]))
    record(site, [past_run("third", 9, "failed"), past_run("wanted", 9)])
    view = View(site)
    page.goto(view.url)
    link = page.locator("#trouble a", has_text="third")
    link.focus()
    place = top_of(link)
    record(site, [past_run("second", 8, "failed")])
    expect(page.locator("#trouble a")).to_have_text(["second", "third"], **SOON)
    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == place

    page.keyboard.type("/wanted")
    expect(row := page.locator("tbody tr")).to_have_count(1, **SOON)
    place = top_of(row)
    record(site, [past_run(name, 7) for name in ("second", "third")])
    expect(page.locator("h1")).to_have_text("Everything is all right", **SOON)
    expect(page.locator("#filter")).to_be_focused()
    assert row.bounding_box()["y"] == place


def test_a_page_opens_on_the_live_run_whose_output_stays_put_while_it_is_read(site, page):
    steps = (f"until [ -e {n} ]; do sleep 0.1; done; seq {n}0000 {n}4000" for n in (2, 3))
    site.write(job(command="; ".join(["seq 1000", *steps, WAIT]), store_output="always", **RARE))
    site.start("run", "--at", "2024-02-29T00:00Z")
    record(
        site,
        [past_run("job", 30, pid=1), *(past_run("job", ago, "skipped_running") for ago in range(24, 0, -1))],
    )
    view = View(site)
    view.wait_for("999 1000", "/jobs/job")
    page.set_viewport_size({"width": 1200, "height": 700})
    page.goto(f"{view.url}jobs/job")
    live = page.locator("details").first
    output, printed = live.locator(".output"), live.locator(".printed")
    expect(output).to_be_in_viewport()
    expect(page.locator("details").last).to_contain_text("No log was kept of this run")

    output.evaluate("output => output.scrollTop = -300")
    (site.folder / "2").touch()
    expect(printed).to_contain_class("behind", **SOON)
    expect(output).to_contain_text("999 1000")
    output.evaluate("output => output.scrollTop = 0")
    expect(printed).to_contain_text(
        re.compile("The first 11,515 bytes are not shown here.*24000", re.S), **SOON
    )

    output.evaluate("output => getSelection().selectAllChildren(output)")
    (site.folder / "3").touch()
    site.let_go()
    expect(printed).to_contain_class("behind", **SOON)
    expect(live.locator("summary")).to_contain_text("succeeded", **SOON)
    assert page.evaluate("getSelection().toString()").strip().endswith("24000")


def test_an_open_page_outlives_a_crash_of_postgresql(site, own_server, page):
    site.using(postgresql := own_server("postgresql")).write(job(**RARE), backend_timeout="5s")
    record(site, [past_run("job", 2, "failed", output="é" * 3000)])
    page.goto(f"{View(site).url}jobs/job")
    expect(page.locator(".printed")).to_contain_text("only the end of a failed run's output")
    postgresql.stop()
    expect(page.locator("#stale:visible")).to_contain_text("The backend cannot be used", **SOON)
    expect(page.locator("h1")).to_have_text("job failing")
    assert "s3cret" not in page.content()
    postgresql.start()
    record(site, [past_run("job", 1)])
    expect(page.locator("h1")).to_have_text("job fine", **SOON)
    expect(page.locator("#stale")).to_be_hidden()


def test_a_refresh_keeps_the_reader_s_place_and_a_page_says_when_it_is_out_of_date(
    site, redis, proxy_to, page
):
    proxy = proxy_to(redis)
    site.using(redis).write(job(**RARE), backend=redis.url_through(proxy), backend_timeout="1s")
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
    expect(page.locator("h1")).to_have_text("job fine", **SOON)
    assert reader_is_undisturbed()
    proxy.stall()
    expect(page.locator("#stale:visible")).to_contain_text("The backend cannot be used", **SOON)
    assert reader_is_undisturbed()
    view.process.kill()
    expect(page.locator("#stale:visible")).to_contain_text("The web view does not answer", **SOON)


def test_on_a_phone_the_buttons_repair_a_chain_over_three_servers(site, page):
    site.write(
        job("extract", hosts=["a"], on_one_server=True, **due_once()[0]),
        {"name": "load", "command": f"test -e room && {LOG}", "needs": "extract", "hosts": ["b"]},
        {"name": "report", "command": LOG, "needs": "load", "hosts": ["c"]},
        defaults={"on_request": True, "catch_up": "1h"},
    )
    for server in "abc":
        site.cronlock("run", server=server)
    (site.folder / "room").touch()
    view = View(site, server="laptop", env={**PASSWORDS, "CRONLOCK_SERVE_PASSWORD": None})
    page.set_viewport_size(PHONE)
    with under_a_path(view, "/cron/") as address:
        page.goto(address)
        expect(page.locator(".button")).to_have_count(0)
        page.goto(address.replace("//", "//alice:%C3%A4ct@") + "sign-in")
        page.goto(address)
        page.locator("#trouble").get_by_role("link", name="load", exact=True).tap()
        page.get_by_role("link", name="Retry").first.tap()
        expect(page.locator("#plan a")).to_have_text(["load", "report"], **SOON)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        page.get_by_role("button", name="Retry").dblclick()
        expect(page.locator("h1")).to_have_text("Retry of load: waiting", **SOON)
        page.reload()
        for server in "bc":
            site.cronlock("run", server=server)
        expect(page.locator("h1")).to_have_text("Retry of load: succeeded", **SOON)
        expect(page.locator("#runs li")).to_contain_text(["on b", "on c"], **SOON)
    assert [(run.job, run.server) for run in site.runs()] == [
        ("extract", "a"),
        ("load", "b"),
        ("report", "c"),
    ]
    [action] = site.cronlock("history", "--actions", "--json").json
    assert (action["action"], action["by"]) == ("retry", "alice (web, unverified)")
