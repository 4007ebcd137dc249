import re
import sys
import time
from contextlib import closing
from datetime import datetime

import pytest
from playwright.sync_api import expect
from wcwidth import wcswidth

from cronlock.backend.client import Backend
from cronlock.calendar.zones import UTC_ZONE, find_zone
from cronlock.records.history import write_history
from cronlock.records.run import Run
from cronlock.timeline import axis
from cronlock.timeline.chart import Chart
from cronlock.timeline.drawing import Drawing
from cronlock.timeline.layout import Window, lay_out, recent_window
from cronlock.timeline.page import render_page
from tests.browser import browser  # noqa: F401
from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, job

HOUR, DAY = 3600, 86400
# A whole hour, recent enough for history to keep it.
START = int(time.time()) // HOUR * HOUR - 5 * HOUR
MARKUP = "</script><img src=x onerror=\"document.title='markup'\"><!-- '$data' &amp;"


def run(at, seconds=None, outcome="succeeded", name="job", server="a", **facts):
    return Run(name, int(START + at), outcome, server=server, started_at=START + at, seconds=seconds, **facts)


def record(site, *runs):
    """Gives the site a past, and a schedule with its jobs."""
    site.write(*(job(name) for name in dict.fromkeys(each.job for each in runs)))
    with closing(Backend(site.settings["backend"], site.settings["namespace"])) as backend:
        write_history(backend, runs)


def chart_of(runs, seconds):
    now = START + seconds
    return Chart(now, Window(START, now), [], lay_out(runs, [], now), list(runs), {})


def drawn(runs, seconds, width, encoding="utf-8"):
    lines = Drawing(chart_of(runs, seconds), UTC_ZONE, width, encoding).lines()
    return ["".join(piece.text for piece in line) for line in lines]


def lanes(*runs, seconds=20):
    """In twenty columns."""
    return [line.partition("│")[2] for line in drawn(runs, seconds, 25) if "│" in line]


def glyphs_by_row(text):
    """For each job and server, its lanes without their gaps and with only the start of each bar."""
    rows, name, server = {}, None, None
    for line in text.splitlines():
        label, edge, cells = line.partition("│")
        if edge:
            server = label.strip() or server
            rows.setdefault((name, server), []).append(re.sub("[ ━┅x]", "", cells))
        else:
            name = line
    return rows


def test_the_four_lock_combinations_look_different_when_a_job_outlasts_its_interval(redis_fleet):
    site = redis_fleet
    locks = {"none": {}, "claim": {"on_one_server": True}, "lease": {"without_overlapping": True}}
    site.write(
        *(job(name, HOLD, **keys) for name, keys in (locks | {"both": BOTH_LOCKS}).items()),
        defaults={"run_in_background": True},
    )
    for number in (0, 1):
        for server in "ab":
            site.tick(number, server=server)

    def rows_once_all_is_recorded():
        rows = glyphs_by_row(site.cronlock("timeline", server="c").out)
        return rows if sum(len(lane) for row in rows.values() for lane in row) == 16 else None

    assert wait_until(rows_once_all_is_recorded, "sixteen marks") == {
        ("none", "a"): ["►", "►"],
        ("none", "b"): ["►", "►"],
        ("claim", "a"): ["►", "►"],
        ("claim", "b"): ["··"],
        ("lease", "a"): ["►", "○"],
        ("lease", "b"): ["○○"],
        ("both", "a"): ["►", "○"],
        ("both", "b"): ["··"],
    }


def test_it_shows_what_exec_ran_without_a_schedule_file(site):
    site.cronlock("exec", "--name", "backup", "--without-overlapping", "--", "false")
    assert glyphs_by_row(site.cronlock("timeline").out) == {("backup", "a"): ["X"]}


def test_a_bar_covers_its_time_and_back_to_back_runs_stay_apart():
    assert lanes(run(2, 4), run(6, 4), run(12, 3, "failed"), run(16, 2, "timed_out")) == [
        "  ●━━━●━━━  Xxx Tt"
    ]


def test_overlapping_copies_take_lanes_and_a_free_lane_is_used_again():
    assert lanes(run(0, 7), run(6, 7), run(12, 7)) == ["●━━━━━━     ●━━━━━━", "      ●━━━━━━"]


def test_a_pile_of_copies_is_folded_without_hiding_a_failure():
    pile = [run(0, 10, "failed" if number == 20 else "succeeded") for number in range(30)]
    assert lanes(*pile) == ["●" + "━" * 9] * 7 + ["X" + "x" * 9]
    assert "30 lanes" in " ".join(drawn(pile, 20, 80))


def test_a_short_run_shows_at_either_edge_of_a_long_window():
    assert lanes(run(0, 0.001), run(DAY, 0), seconds=DAY) == ["●" + " " * 18 + "●"]


@pytest.mark.parametrize(("outcome", "glyph"), [("failed", "X"), ("timed_out", "T"), ("died", "?")])
def test_a_failure_is_not_hidden_by_its_neighbours_in_the_same_column(outcome, glyph):
    others = [run(0, 1), run(2, None, "skipped_late"), run(9, None, "skipped_running"), run(10, 1)]
    assert lanes(*others, run(5, None, outcome), seconds=DAY) == [glyph]


def test_a_running_run_reaches_now_and_one_that_began_before_the_window_has_no_start():
    assert lanes(run(-5, 8), run(15, None, "running")) == ["━━━            ►┅┅┅┅"]


def test_a_run_whose_runner_died_is_a_point_with_no_end(site):
    record(site, run(0, None, "running"), run(30, 10))
    assert re.search(r"│\? +●━+\n", site.cronlock("timeline").out)
    died = site.cronlock("timeline", "--json").json["rows"][0]["runs"][0]
    assert (died["outcome"], died["ended_at"]) == ("died", None)


def test_missed_slots_fill_the_gap_that_they_left_and_a_wait_shows_before_its_run(site):
    missed = [Run("job", START + at, "missed", server="a", started_at=START + 240) for at in (60, 120, 180)]
    record(site, run(0, 1), *missed, run(240, None, "waiting"), run(270, 1), run(300, None, "skipped_needs"))
    out = site.cronlock("timeline").out
    assert glyphs_by_row(out) == {("job", "a"): ["●MMMw●n"]}
    assert "n skipped: needs   w waiting   M missed" in out


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "shift_jis"])
def test_every_line_fits_and_rows_stay_aligned_whatever_the_names(encoding):
    servers = ["a", "東京のサーバー" * 9, "cafe\u0301", "☀\ufe0f-1", "web." * 30 + "07"]
    runs = [run(9, 50, name="請求書を送る" * 20, server=server) for server in servers]
    runs += [run(70, None, outcome) for outcome in ("skipped_other_server", "died", "from_the_future")]
    for width in (20, 21, 37, 80, 200):
        lines = drawn(runs, 100, width, encoding)
        assert max(map(wcswidth, lines)) == width
        margins = [re.split("[│|]", line)[0] for line in lines if re.search("[│|]", line)]
        assert len(margins) == 6 and len(set(map(wcswidth, margins))) == 1
        assert any(margin.endswith("07 ") for margin in margins)
        "".join(lines).encode(encoding)


def test_servers_with_a_long_domain_in_common_can_be_told_apart():
    runs = [run(0, 1, server=f"ip-10-0-1-{number}.eu-west-1.compute.internal") for number in (21, 22)]
    rows = glyphs_by_row("\n".join(drawn(runs, 20, 80)))
    assert list(rows) == [("job", "ip-10-0-1-21"), ("job", "ip-10-0-1-22")]


def test_it_follows_columns_and_draws_in_ascii_where_stdout_is_not_utf8(site):
    record(site, run(0, 20, name="größe"), run(30, 9, "failed", name="größe"))
    out = site.cronlock("timeline", env={"COLUMNS": 40, "PYTHONIOENCODING": "ascii"}).out
    assert out.isascii() and max(map(len, out.splitlines())) == 40
    assert re.search(r"gr\\xf6\\xdfe\n  a \|o=+ +Xx+\n", out)
    assert "o= succeeded   Xx failed" in out


def test_control_characters_do_not_reach_the_terminal():
    lines = drawn([run(0, 1, name="a\x1b[2Jb\u202e", server="c\x07\n\x9b")], 20, 80)
    assert all(line.isprintable() for line in lines)
    assert "a\\x1b[2Jb\\u202e" in lines


def test_a_terminal_gets_colour_unless_no_color_is_set(site):
    record(site, run(0, 5, "failed"))
    on_a_terminal = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
    assert "\x1b[31mX" in site.cronlock("timeline", prefix=on_a_terminal).out
    plain = site.cronlock("timeline", prefix=on_a_terminal, env={"NO_COLOR": 1}).out
    assert "Xxx" in plain and "\x1b" not in plain


def test_five_seconds_of_history_fill_the_window_however_long_ago():
    runs = [run(0, 0.1, name="first"), run(4.8, 0.1, name="second"), run(4.9, 0.1, name="third")]
    assert recent_window(runs, START + 3 * DAY) == (START, START + 5)


@pytest.mark.parametrize("interval", [10, 60, HOUR, 7 * DAY])
def test_a_long_history_is_shown_from_its_last_fifteen_slots(interval):
    runs = [run(number * interval, 1, server=server) for number in range(100) for server in "abc"]
    now = START + 99 * interval + 5
    assert recent_window(runs, now) == (START + 85 * interval, now)


def test_neither_a_rare_job_nor_a_hung_copy_squeezes_the_frequent_runs():
    runs = [run(number * 60, 1) for number in range(100)] + [run(-9 * DAY, None, "running", name="rare")]
    assert recent_window(runs, START + 6000).seconds == 30 * 60


def test_a_run_from_a_server_whose_clock_is_ahead_is_inside_the_window():
    assert recent_window([run(0, 1), run(50, None, "running")], START + 20) == (START, START + 50)


def test_what_is_left_out_is_named_with_a_since_that_shows_it(site):
    record(site, run(-2 * DAY, 1, name="rare"), *(run(number * 60, 1) for number in range(3)))
    since = re.search(r"with 1 more job: --since (\w+) shows it all", site.cronlock("timeline").out)[1]
    everything = site.cronlock("timeline", "--since", since).out
    assert list(glyphs_by_row(everything)) == [("rare", "a"), ("job", "a")]
    assert "earlier history" not in everything


def test_time_whose_runs_have_left_history_does_not_look_idle(site):
    record(site, *(run(number * 6, 1) for number in range(1100)))
    assert "░" not in site.cronlock("timeline").out
    out = site.cronlock("timeline", "--since", "8h").out
    assert re.search("│░{10,}●", out) and "░ history incomplete" in out


def test_axis_labels_stay_on_round_hours_when_the_clocks_change():
    berlin, start = find_zone("Europe/Berlin"), datetime.fromisoformat("2026-03-28T12:00Z").timestamp()
    labels = axis.labels(Window(start, start + DAY), berlin, 40)
    assert [label for _, label in labels] == ["18:00", "Mar 29", "06:00", "12:00"]
    assert axis.offset_changes(Window(start, start + DAY), berlin)[1:] == [(start + 13 * HOUR, 7200, "CEST")]


def test_times_are_in_the_zone_asked_for(site):
    record(site, run(0, 600))
    out = site.cronlock("timeline", "--timezone", "Asia/Kathmandu").out
    hour = time.strftime("%H", time.gmtime(START + 5 * HOUR))
    assert f" {hour}:45:00 to " in out and re.search(rf"\n +{hour}:46 +{hour}:48", out)


def test_json_gives_the_rows_and_lanes_of_the_named_jobs(site):
    record(site, run(0, 70), run(60.5, 70), run(0, 1, name="other"), run(1, 1, name="third"))
    shown = site.cronlock("timeline", "job", "third", "job", "--json").json
    assert [(row["job"], row["lanes"]) for row in shown["rows"]] == [("job", 2), ("third", 1)]
    first, second = shown["rows"][0]["runs"]
    assert [(each["lane"], each["offset_seconds"]) for each in (first, second)] == [(0, 0), (1, 60.5)]
    assert shown["from"] == first["started_at"] < first["ended_at"] < shown["to"]


def test_with_nothing_to_show_it_says_why(site):
    site.write(job())
    assert "No runs are recorded yet" in site.cronlock("timeline").out
    assert site.cronlock("timeline", "--json").json["rows"] == []
    record(site, run(0, 1))
    result = site.cronlock("timeline", "job", "--since", "1h")
    assert result.status == 0 and "No runs of 'job' in the last 1h. The latest was" in result.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["bakup"], "Did you mean 'backup'?"),
        (["--html", "absent/page.html"], "No such file or directory"),
        (["--html", ""], "--html is empty"),
        (["--html", "-", "--json"], "both print to stdout"),
    ],
)
def test_a_mistake_is_named_with_status_2(site, arguments, words):
    site.write(job("backup"))
    result = site.cronlock("timeline", *arguments)
    assert (result.status, result.out) == (2, "") and words in result.err


@pytest.fixture
def show(browser, site):  # noqa: F811
    """Opens the command's page, or the one given. It must ask for nothing else, and log no error."""
    path, requests, errors = site.folder / "page.html", [], []
    context = browser.new_context(offline=True, viewport={"width": 1000, "height": 700})
    context.on("request", lambda request: requests.append(request.url))
    page = context.new_page()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_page(*arguments, html=None):
        if html:
            path.write_text(html)
        else:
            assert f"Wrote {path}" in site.cronlock("timeline", "--html", path, *arguments).out
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert (set(requests), errors) == ({path.as_uri()}, [])


def test_the_page_shows_a_real_failure_on_hover_with_names_and_output_as_text(site, show):
    site.write(job(MARKUP, ["sh", "-c", r'printf "\033[31m%s\033[0m\a" "$CRONLOCK_JOB"; exit 7']))
    site.tick(server="<b>a</b>")
    page = show("--timezone", "Asia/Tokyo")
    page.hover(".track .failed")
    expect(page.locator("#details h3")).to_have_text(f"{MARKUP} on <b>a</b>")
    expect(page.locator("#details pre")).to_have_text(MARKUP + "\\x07")
    facts = r"Outcomefailed.*Slot2026-03-02 21:00:00 JST.*Duration[\d.]+s.*Exit status7"
    expect(page.locator("#details dl")).to_have_text(re.compile(facts))
    assert page.locator("img, #jobs b, #details b").count() == 0 and page.title() != "markup"
    page.hover("h1")
    expect(page.locator("#details")).to_be_hidden()


def test_the_page_allows_only_its_own_script_and_style(site):
    site.write(job())
    html = site.cronlock("timeline", "--html", "-").out
    assert html.startswith("<!doctype html>") and html.endswith("</html>\n")
    assert re.search(r"default-src 'none'; style-src 'sha256-[^ ]+'; script-src 'sha256-[^ ]+';", html)


def test_the_keyboard_reaches_every_mark(site, show):
    skip = run(0, None, "skipped_other_server", server="b", reason="a took this slot")
    record(site, run(0, 11), run(20, 12), skip)
    page = show()
    expect(page.locator(".track .mark")).to_have_count(3)
    page.focus("#reset")
    for key, words in [("Tab", "12s"), ("ArrowLeft", "11s"), ("ArrowDown", "a took this slot")]:
        page.keyboard.press(key)
        expect(page.locator("#details:visible")).to_contain_text(words)
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_be_hidden()


def test_the_page_filters_by_job_and_zooms(site, show):
    record(site, run(-DAY, 1, name="Rare"), run(0, 70), run(60, 70), run(0, 5, name="other"))
    page = show()
    expect(page.locator("h2")).to_have_text(["job", "other"])
    first, second = (page.locator(".track .mark").nth(index).bounding_box() for index in (0, 1))
    assert second["y"] >= first["y"] + first["height"]
    assert (second["x"] - first["x"]) / first["width"] == pytest.approx(60 / 70, abs=0.01)
    page.mouse.move(second["x"], first["y"])
    page.mouse.down()
    page.mouse.move(second["x"] + 200, first["y"])
    page.mouse.up()
    expect(page.locator("section:has(.mark) h2")).to_have_text(["job"])
    page.click("#all")
    page.fill("#filter", "rA")
    expect(page.locator("h2")).to_have_text(["Rare"])
    page.click("#reset")
    expect(page.locator("#empty:visible")).to_contain_text("Nothing matches")


@pytest.mark.parametrize("width", [1000, 340])
def test_zooming_in_on_a_run_leaves_it_where_it_is(site, show, width):
    others = [run(0, 5, outcome, name=f"job-{outcome}") for outcome in ("succeeded", "timed_out", "died")]
    record(site, *others, run(0, 9, name="z"), run(1, 9, name="z"), run(82, 10, "failed", name="z"))
    page = show()
    page.set_viewport_size({"width": width, "height": 700})
    failed = page.locator(".track .failed")

    def middle():
        box = failed.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    x, y = middle()
    page.mouse.click(x, y)
    page.keyboard.press("Escape")
    for _ in range(3):
        page.click("#zoom-in")
        expect(failed).to_have_count(1)
        box = failed.bounding_box()
        assert box["x"] < x < box["x"] + box["width"] and middle()[1] == pytest.approx(y, abs=1)
    page.click("#reset")
    expect(page.locator(".track .mark")).to_have_count(6)
    page.mouse.move(x - 40, y)
    page.mouse.down()
    page.mouse.move(x + 5, y)
    page.mouse.up()
    expect(page.locator(".track .mark")).to_have_count(1)
    assert middle()[1] == pytest.approx(y, abs=1)


def test_the_page_filters_by_tag_server_and_outcome(site, show):
    record(site, run(0, 1, name="one"), run(0, 1, "failed", name="two"), run(9, 1, name="two", server="web2"))
    site.write(job("one", tags=["Billing"]), job("two"))
    page = show()
    for words, name, server in [("billing", "one", "a"), ("web2", "two", "web2"), ("two failed", "two", "a")]:
        page.fill("#filter", words)
        expect(page.locator("h2, .server")).to_have_text([name, server])


def test_a_page_made_with_since_holds_nothing_older(site, show):
    record(site, run(0, 1, "failed", output="old output"))
    page = show("--since", "1h")
    expect(page.locator("#empty:visible")).to_contain_text("No runs were recorded")
    assert "old output" not in page.content()


def test_the_page_has_dark_colours_and_fits_a_phone(site, show):
    record(site, run(0, 1), run(50, 0, "failed", name="n" * 150, server="s" * 80, output="o" * 2000))
    page = show()

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        colour = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    assert brightness("dark") < 50 and brightness("light") > 200
    page.set_viewport_size({"width": 340, "height": 640})
    page.click(".track .failed")
    expect(page.locator("#details")).to_be_in_viewport(ratio=1)
    assert page.locator("html").evaluate("html => html.scrollWidth") == 340


def test_a_huge_history_is_cut_to_a_stated_limit_and_drawn_only_near_the_screen(show):
    runs = [run(at, 0.5, name=f"job-{name}", run_id="") for name in range(510) for at in range(100)]
    page = show(html=render_page(chart_of(runs, 100), UTC_ZONE, "shop", with_earlier=True))
    expect(page.locator("#limit:visible")).to_contain_text("the newest 50,000 of 51,000")
    page.locator("section").last.scroll_into_view_if_needed()
    expect(page.locator("section").last.locator(".mark")).to_have_count(98)
    assert page.locator(".mark").count() < 5000
