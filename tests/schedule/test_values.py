"""What a good file means."""

import math
import os

import pytest

from cronlock.calendar.zones import find_zone

JOB = "jobs:\n- name: a\n  command: x\n  every: day\n"


def only_job(schedule):
    assert schedule.problems == []
    [job] = schedule.jobs
    return job


def test_a_file_with_only_jobs_gets_the_documented_defaults(read, monkeypatch):
    monkeypatch.setenv("CRONLOCK_STATE_DIR", "/state folder")
    schedule = read(JOB)
    assert (schedule.backend, schedule.namespace) == ("file:///state%20folder/locks", "default")
    assert (schedule.timezone.name, schedule.lease) == ("UTC", 45)
    job = only_job(schedule)
    assert (job.enabled, job.on_one_server, job.without_overlapping, job.kill_after) == (True, False, 0, 10)


def test_values_that_yaml_would_convert_stay_as_written(read):
    job = only_job(
        read("""
        jobs:
          - name: no
            command: true
            every: day
            at: 17:00
            when: [test, 010, 1.10, null, ""]
            env: {MODE: off, UMASK: 022, DAY: 2026-01-01}
            email: {to: root, on: output}
        """)
    )
    assert (job.name, job.command) == ("no", ("/bin/sh", "-c", "true"))
    assert job.timing.in_words() == "every day at 17:00"
    assert job.when == ("test", "010", "1.10", "null", "")
    assert job.env == {"MODE": "off", "UMASK": "022", "DAY": "2026-01-01"}
    assert job.email.on == "output"


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("on_one_server", "Yes", True),
        ("enabled", "'false'", False),
        ("without_overlapping", "true", math.inf),
        ("without_overlapping", "no", 0),
        ("without_overlapping", "1", 60),
        ("without_overlapping", "2h", 7200),
        ("retry_delay", "0", ()),
        ("retry_delay", "[10s, 0, 1m]", (10, 0, 60)),
        ("succeed_within", "5h", 5 * 3600),
        ("alert_after", "3", 3),
        ("hosts", "web-*, db1", ("web-*", "db1")),
        ("between", "[22:00, 6:00]", (22 * 3600, 6 * 3600)),
        ("overlap_scope", "Server", "server"),
        ("description", "|\n    two\n    lines", "two lines"),
        ("after", "|\n    echo ${HOME} 100%\n    date\n", ("/bin/sh", "-c", "echo ${HOME} 100%\ndate\n")),
    ],
)
def test_each_kind_of_value_is_read(read, key, written, meant):
    assert getattr(only_job(read(f"{JOB}  {key}: {written}", "local")), key) == meant


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(read, encoding):
    text = f"---\n{JOB}  description: Größe\n...\n".replace("\n", "\r\n")
    assert only_job(read(text.encode(encoding))).description == "Größe"


def test_paths_start_from_the_schedules_folder_or_from_home(read, tmp_path):
    job = only_job(read(f"{JOB}  cwd: sub\n  env_file: /e\n  output: {{path: ~/log, append: no}}"))
    assert (job.cwd, job.env_file) == (os.path.realpath(tmp_path / "sub"), "/e")
    assert (job.output.path, job.output.append) == (str(tmp_path / "home/log"), False)


def test_a_job_inherits_overrides_or_resets_each_default(read):
    schedule = read("""
        defaults: {command: x, every: day, timeout: 1m, env: {A: 1, B: 2}}
        jobs:
          - {name: inherits}
          - {name: overrides, timeout: 2m, env: {B: 3, C: 4}}
          - {name: adds-nothing, env: {}}
          - {name: resets, timeout: null, env: ~}
    """)
    assert [(job.timeout, dict(job.env or {})) for job in schedule.jobs] == [
        (60, {"A": "1", "B": "2"}),
        (120, {"A": "1", "B": "3", "C": "4"}),
        (60, {"A": "1", "B": "2"}),
        (None, {}),
    ]


@pytest.mark.parametrize(
    ("default", "own", "words"),
    [
        ("every: day, at: 3:00", "cron: 0 4 * * *", "at 04:00 every day"),
        ("every: day, at: 3:00", "every: friday", "every Friday at 03:00"),
        ("every: day, at: 3:00", "every: minute, at: null", "every minute"),
        ("cron: 0 4 * * *", "every: hour", "every hour"),
    ],
)
def test_a_jobs_own_timing_replaces_the_other_kind_under_defaults(read, default, own, words):
    schedule = read(f"defaults: {{{default}}}\njobs: [{{name: a, command: x, {own}}}]")
    assert only_job(schedule).timing.in_words() == words


def test_a_jobs_zone_overrides_the_files(read):
    schedule = read(f"timezone: Asia/Tokyo\n{JOB}- {{name: b, command: x, every: day, timezone: UTC}}")
    assert [job.timing.next_after(0) // 3600 for job in schedule.jobs] == [15, 24]


def test_the_local_zone_follows_tz(read, monkeypatch):
    monkeypatch.setenv("TZ", ":Asia/Tokyo")
    find_zone.cache_clear()
    timing = only_job(read(f"timezone: local\n{JOB}")).timing
    find_zone.cache_clear()
    assert timing.next_after(0) == 15 * 3600


def test_own_keys_win_over_merged_ones_and_an_earlier_merge_over_a_later(read):
    schedule = read("""
        x-base: &base {command: x, every: day, retries: 1, timeout: 1s}
        x-slow: &slow {<<: *base, timeout: 1h}
        x-other: &other {timeout: 5s, user: app, x-note: [anything, {at: all}]}
        jobs:
          - retries: 2
            <<: [*slow, *other]
            name: a
    """)
    job = only_job(schedule)
    assert (job.retries, job.timeout, job.user, job.line) == (2, 3600, "app", 5)


@pytest.mark.parametrize("written", ["", "[]", "null"])
def test_a_schedule_may_have_no_jobs(read, written):
    assert read(f"defaults:\njobs: {written}").jobs == []


def test_line_endings_do_not_change_the_digest_but_an_edit_does(read):
    assert read(JOB).digest == read(JOB.replace("\n", "\r\n").encode()).digest != read(f"{JOB}#").digest


def test_the_local_backend_can_have_a_capital(read):
    assert read("backend: Local\njobs: []").backend == read("backend: local\njobs: []").backend
