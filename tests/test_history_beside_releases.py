"""Versions 0.1.0 and 0.2.0 know only history's head, and rewrite it by their own rules."""

import subprocess
import sys

from cronlock.records.history import RUNS, journals
from tests import test_last_release
from tests.fleet.support import START, connect, fill, history, slot, tick
from tests.site import job

releases, old, second = test_last_release.releases, test_last_release.old, test_last_release.second
# Records what would take too many real ticks, with the old release's own code.
FILL = """
import os, sys
try:
    from cronlock.records.journal import Journal, Run
except ImportError:
    from cronlock.fleet.journal import Journal, Run
runs = [Run("job", at, "succeeded", started_at=at) for at in map(int, sys.argv[1:])]
print(Journal(sys.stdin.read()).with_runs(runs), end="")
"""


def fill_as(old, site, minutes):
    command = [sys.executable, "-c", FILL, *(str(START + 60 * number) for number in minutes)]
    before = site.stored(RUNS, "job") or ""
    done = subprocess.run(command, input=before, cwd=old["env"]["PYTHONPATH"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with connect(site) as backend:
        backend.put(backend.key(RUNS, "job"), done.stdout, 3600)


def slots(site):
    return sorted(run["slot"] for run in history(site))


def forgotten_through(site):
    with connect(site) as backend:
        return next(journals(backend, RUNS, ["job"])).forgotten_through


def test_an_old_history_opens_whole_and_moves_to_pages(site, old):
    site.write(job())
    fill_as(old, site, range(110))
    assert slots(site) == list(map(slot, range(10, 110)))
    tick(site, 110)
    assert slots(site) == list(map(slot, range(10, 111))) and len(site.stored(RUNS, "job")) < 2500
    assert forgotten_through(site) == START + 60 * 9


def test_an_old_server_keeps_the_pages_and_reads_the_latest_run_and_the_totals(site, old):
    site.write(job())
    fill(site, "succeeded", range(30))
    assert tick(site, 30, **old).outcomes == ["succeeded"]
    fill(site, "succeeded", range(31, 49))
    tick(site, 49)
    assert slots(site) == list(map(slot, range(50))) and forgotten_through(site) == 0
    assert site.cronlock("status", "--json", **old).json["jobs"][0]["last"]["slot"] == slot(49)
    assert site.cronlock("metrics", "--json", **old).json[0]["successes_total"] == 50
    assert site.cronlock("why", "job", "--json", "--at", slot(5), **old).json["verdict"] == "unknown"


def test_what_an_old_server_drops_from_the_head_is_known_to_be_forgotten(site, old):
    site.write(job())
    fill(site, "succeeded", range(30))
    fill_as(old, site, range(30, 140))
    tick(site, 140)
    assert slots(site) == list(map(slot, [*range(24), *range(40, 141)]))
    assert forgotten_through(site) == START + 60 * 39


def test_an_old_server_calls_no_slot_missed_that_is_in_a_page(site, second, chat):
    site.write(job())
    tick(site, 0, **second)
    fill(site, "succeeded", range(1, 20))
    fill(site, "skipped_paused", range(20, 40))
    tick(site, 40, **second)
    assert chat.events == []
    tick(site, 50, **second)
    assert "missed" in chat.events
