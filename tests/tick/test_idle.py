"""A tick with nothing due is cheap, and what makes it cheap can never cost a run."""

import math
import os
import shutil
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronlock.idle import nothing_is_due
from cronlock.schedule.load import load
from cronlock.tick.idle_minutes import remember_idle
from cronlock.tick.plan import due_slots
from tests.calendar.test_properties import ODD_ZONES, PLAIN_ZONES, places
from tests.site import BOTH_LOCKS, job, minute

pytestmark = pytest.mark.real_start

NEVER_NOW = {"cron": "0 0 1 1 *"}
ALLOWED_ON_THE_SHORT_WAY = {"cronlock", "cronlock.__main__", "cronlock.idle", "cronlock.machine"}
ALLOWED_ON_THE_SHORT_WAY |= {"gc", "hashlib", "_hashlib", "_blake2"}
NEVER_WHEN_IDLE = {"redis", "pymemcache", "sqlite3", "psycopg", "pymysql", "botocore", "wcwidth"}
NEVER_WHEN_IDLE |= {"socket", "ssl", "smtplib", "urllib.request", "cronlock.backend.client"}


def imported(err):
    return {line.rpartition("|")[2].strip() for line in err.splitlines() if line.startswith("import time:")}


def imports_of_a_tick(site, *arguments):
    return imported(site.tick(0, *arguments, env={"PYTHONPROFILEIMPORTTIME": 1}).err)


def took_the_short_way(site):
    return "click" not in imports_of_a_tick(site)


def test_an_idle_tick_imports_no_driver_contacts_no_store_and_then_imports_next_to_nothing(
    redis_fleet, proxy_to
):
    site, proxy = redis_fleet, proxy_to(redis_fleet.server)
    site.write(job(**NEVER_NOW, **BOTH_LOCKS), backend=proxy.url)
    first, second = imports_of_a_tick(site), imports_of_a_tick(site)
    assert "yaml" in first and not first & NEVER_WHEN_IDLE
    # What the interpreter and the launcher that pip writes import anyway.
    launcher = site.cronlock(prefix=[sys.executable, "-X", "importtime", "-c", "import re"])
    assert second - imported(launcher.err) <= ALLOWED_ON_THE_SHORT_WAY
    assert proxy.connections == 0


def test_an_edit_is_seen_even_if_the_files_size_and_time_stay(site):
    site.write(job(cron="1 * * * *"))
    site.tick()
    assert took_the_short_way(site)
    before = site.path.stat()
    site.path.write_text(site.path.read_text().replace("1 * * * *", "0 * * * *"))
    os.utime(site.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert site.tick().outcomes == ["succeeded"]


def test_an_edit_of_a_file_of_dates_is_seen(site):
    (site.folder / "closed.txt").write_text("2026-03-02")
    site.write(job(skip_dates={"file": "closed.txt"}))
    site.tick()
    assert took_the_short_way(site)
    (site.folder / "closed.txt").write_text("2026-03-03")
    assert site.tick().outcomes == ["succeeded"]


def test_only_a_schedule_that_names_holidays_imports_their_library(site):
    site.write(job(skip_dates="may 1", catch_up="1h"))
    assert "holidays" not in imports_of_a_tick(site)
    assert "holidays" not in imported(site.cronlock("check", env={"PYTHONPROFILEIMPORTTIME": 1}).err)
    # For India, the library warns of years that a search for slots passes through.
    site.write(job(every="month", days="first business day", skip_dates={"holidays": "IN"}))
    assert "holidays" in imports_of_a_tick(site)
    assert site.tick(1).err == ""


def test_a_schedule_that_appears_earlier_in_the_search_is_seen(site):
    site.write(job(**NEVER_NOW))
    (site.root / "home/.config/cronlock").mkdir(parents=True)
    site.path.rename(site.root / "home/.config/cronlock/schedule.yaml")
    site.tick()
    assert took_the_short_way(site)
    site.write(job())
    assert site.tick().outcomes == ["succeeded"]


def test_a_change_of_the_local_zone_is_seen(site):
    site.write(job(cron="0 21 * * *"), timezone="local")
    assert [site.tick(env={"TZ": "UTC"}).outcomes for _ in range(2)] == [[], []]
    assert site.tick(env={"TZ": "Asia/Tokyo"}).outcomes == ["succeeded"]


def test_errors_are_reported_on_every_tick_and_a_lost_variable_is_one(site):
    site.write(job(**NEVER_NOW), job("bad", cron="61 * * * *"))
    assert [site.tick().status for _ in range(3)] == [2, 2, 2]
    site.write(job(**NEVER_NOW), namespace="${APP}")
    assert [site.tick(env={"APP": name}).status for name in ("shop", "shop", None)] == [0, 0, 2]


def test_the_real_clock_finds_the_busy_minute_among_the_idle_ones(site, moved_clock):
    site.write(job(cron="30 12 * * *"))
    for number in (0, 29, 30, 31):
        moved_clock.set(minute(number))
        site.cronlock("run", env=moved_clock.env)
    assert [run.slot for run in site.runs()] == [minute(30)]


@pytest.mark.parametrize("damage", ["flip", "cut", "folder", "pipe", "no state"])
def test_a_damaged_or_unwritable_file_of_idle_minutes_changes_nothing(site, moved_clock, damage):
    site.write(job(cron="30 12 * * *"))
    moved_clock.set(minute(0))
    site.cronlock("run", env=moved_clock.env)
    [note] = (site.state() / "idle").iterdir()
    content = note.read_bytes()
    note.unlink()
    assert b"-x-" in content
    {
        "flip": lambda: note.write_bytes(content.replace(b"-x-", b"---")),
        "cut": lambda: note.write_bytes(content[:50]),
        "folder": note.mkdir,
        "pipe": lambda: os.mkfifo(note),
        "no state": lambda: (shutil.rmtree(site.state()), site.state().touch()),
    }[damage]()
    for number in (30, 31):
        moved_clock.set(minute(number))
        assert site.cronlock("run", env=moved_clock.env) == (0, "", "")
    assert len(site.runs()) == 1


def test_ticks_that_write_the_idle_minutes_at_once_change_nothing(site):
    site.write(job(**NEVER_NOW))
    assert {runner.finish() for runner in [site.start_tick() for _ in range(6)]} == {(0, "", "")}
    site.tick()
    assert took_the_short_way(site)


TIMINGS = ['cron: "30 2 * * *"', 'cron: "*/20 * * * *"', 'cron: "0,45 0-3 * * *"', 'cron: "15 * * * sun"']
TIMINGS += ["every: 7 minutes", "every: 90 minutes", "every: day", "every: 5 hours", "every: 70 seconds"]


@settings(max_examples=60)
@given(
    places([*PLAIN_ZONES, *ODD_ZONES, "UTC"]),
    st.lists(st.sampled_from(TIMINGS), min_size=1, max_size=3),
    st.lists(st.sampled_from([1] * 8 + [7, 59, 60, 61, -1, -61]), min_size=40, max_size=40),
)
def test_ticks_with_the_idle_minutes_and_without_them_agree(place, timings, steps):
    zone, now = place
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CRONLOCK_STATE_DIR", folder)
        jobs = "".join(f"  - {{name: j{n}, command: x, {timing}}}\n" for n, timing in enumerate(timings))
        Path(folder, "schedule.yaml").write_text(f"timezone: {zone}\njobs:\n{jobs}")
        schedule, arguments = load(f"{folder}/schedule.yaml"), ["run"]
        assert not schedule.problems
        for step in steps:
            now += step * 60
            tick = now - now % 60
            is_idle = not due_slots(schedule.jobs, tick, tick + 60)
            assert is_idle or not nothing_is_due(arguments, now), datetime.fromtimestamp(now, UTC)
            if is_idle and not nothing_is_due(arguments, now):
                remember_idle(
                    arguments, schedule, schedule.jobs, tick, at=False, until=math.inf, seen_files={}
                )
                assert nothing_is_due(arguments, now)


def test_a_file_that_is_added_to_an_included_folder_is_seen(site):
    site.write(job(**NEVER_NOW), include="jobs/*.yaml")
    site.tick()
    assert took_the_short_way(site)
    (site.folder / "jobs").mkdir()
    (site.folder / "jobs/new.yaml").write_text("jobs: [{name: new, command: 'true', every: minute}]")
    assert site.tick().outcomes == ["succeeded"]
