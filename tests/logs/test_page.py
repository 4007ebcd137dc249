"""The job's page shows the log, and what the runs cost."""

import html
import re

from tests.fleet.support import tick
from tests.site import job
from tests.web.support import View, past_run, record


def test_the_page_shows_the_end_of_a_log_and_offers_it_whole(site, shared):
    site.write(job("a/b", "echo '<b>cause</b>' >&2; sleep 0.2; seq 20000; false"))
    tick(site, 0, server="pod")
    view = View(site, server="laptop")
    page = view.wait_for("19999 20000 The last lines of stderr: <b>cause</b>", "/jobs/a/b")
    assert "bytes are not shown here" in page.text and "<b>cause" not in page.body
    [link] = re.findall(r'href="../..(/log\?[^"]*)"', page.body)
    whole = view.get(html.unescape(link))
    assert whole.body.split() == ["<b>cause</b>", *map(str, range(1, 20001))]
    assert whole.headers["Content-Type"] == "text/plain; charset=utf-8"
    for query in ["job=a/b&run=../x", f"job=..&run={'0' * 32}", ""]:
        assert view.get(f"/log?{query}").status == 404


def test_elsewhere_the_page_shows_what_the_backend_has_and_names_the_server(site):
    site.write(job(command="echo broken; false"))
    [run] = tick(site, 0).records
    text = View(site, server="laptop").wait_for("Its log is on a", "/jobs/job").text
    assert f"cronlock logs job --run {run['run_id']}" in text and "broken" in text
    assert "its whole log" not in text


def test_a_log_needs_the_token(site):
    site.write(job(command="echo words"))
    [run] = tick(site, 0).records
    assert View(site, with_token=True).get(f"/log?job=job&run={run['run_id']}").status == 401


def test_the_page_plots_time_and_memory(site):
    site.write(job(shell=["docker", "exec", "-e", "A=private", "app", "sh", "-c"]))
    runs = [past_run("job", 9 - n, max_rss=n * 100 << 20, cpu_seconds=1.5, pid=1) for n in (1, 2, 4)]
    record(site, [past_run("job", 20), *runs])
    page = View(site, "--hide-commands").get("/jobs/job")
    assert "Durations last 4 runs" in page.text
    assert "Peak memory last 3 runs · median 200 MiB · largest 400 MiB" in page.text
    assert re.findall(r"height: ([\d.]+)%", page.body.partition('id="memory"')[2]) == [
        "25.0",
        "50.0",
        "100.0",
    ]
    assert "1.5s of CPU, 400 MiB" in page.text and "private" not in page.body
