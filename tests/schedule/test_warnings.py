"""What `check` warns of, in this process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from cronlock.schedule.lint import lint
from cronlock.schedule.lint.shell import syntax_errors
from tests.calendar.support import instant

NOW = instant("2026-03-02T12:00Z")
REDIS = "redis://:${PASSWORD}@127.0.0.1"


@pytest.fixture
def warnings(read):
    def warnings(*jobs, **settings):
        jobs = [{"name": "a", "command": "date", "every": "day"} | keys for keys in jobs]
        defaults = {"backend": "redis://127.0.0.1", "defaults": {"on_one_server": True}}
        found = lint(read(json.dumps(defaults | settings | {"jobs": jobs})), NOW)
        assert found.errors == []
        return found.warnings

    return warnings


@pytest.mark.parametrize(
    ("keys", "said", "cure"),
    [
        ({"on_one_server": None}, "every server will run", {"on_one_server": False}),
        ({"on_one_server": None, "without_overlapping": 1}, "every server", {"overlap_scope": "server"}),
        ({"on_one_server": None, "hosts": "db-*"}, "every server", {"hosts": "db-1"}),
        ({"spread": True, "on_one_server": False}, "without 'on_one_server'", {"on_one_server": True}),
        ({"on_overlap": "wait"}, "without 'without_overlapping'", {"without_overlapping": True}),
        ({"rerun_if_died": True, "every": "minute"}, "Add 'catch_up", {"catch_up": "1h"}),
        ({"rerun_if_died": True, "timeout": "2d"}, "Add 'catch_up", {"timeout": "1h"}),
        ({"every": None, "once": "2026-03-02 11:00"}, "is past", {"once": "2026-03-02 13:00"}),
        ({"every": None, "once": "2027-05-01", "skip_dates": "may 1"}, "never be due", {"skip_dates": []}),
        (
            {"every": None, "once": "2026-03-02 11:58", "catch_up": "1h"},
            "`cronlock run --force a`",
            {"enabled": False},
        ),
        (
            {"every": None, "once": "1 Mar 2026", "on_request": True},
            "retry a --at 2026-03-01T00:00:00Z`",
            {"enabled": False},
        ),
        (
            {"every": "month", "days": "last weekday", "skip_dates": "dec 31"},
            "slot of 2026-12-31",
            {"days": "last business day"},
        ),
        (
            {"every": "year", "at": [1, 23], "skip_dates": "1 Jan 2027"},
            "slot of 2027-01-01",
            {"every": "week"},
        ),
        ({"every": "month", "days": "fifth monday"}, "no fifth Monday", {"days": "fourth monday"}),
        ({"between": "22:00-23:00"}, "rules out every slot", {"at": "22:30"}),
        ({"for_each": []}, "it has no items", {"for_each": ["x"]}),
        ({"succeed_within": "1h"}, "the event 'late'", {"succeed_within": None}),
        ({"warn_after": "1h"}, "the event 'slow'", {"warn_after": None}),
        ({"after": "off"}, "write 'needs'", {"after": "date"}),
        ({"after": ["off"]}, "write 'needs'", {"after": ["echo", "off"]}),
        ({"on_success": "date; cronlock run --force off"}, "with 'needs'", {"on_success": "date"}),
        ({"needs": "off"}, "'off' is disabled", {"enabled": False}),
        ({"when": "test $(date +"}, "when: /bin/sh cannot parse", {"when": "test $(date +%F)"}),
    ],
)
def test_a_likely_mistake_draws_one_warning_until_it_is_cured(warnings, keys, said, cure):
    other = {"name": "off", "enabled": False}
    [warning] = warnings(keys, other)
    assert said in warning
    assert warnings(keys | cure, other) == []


def test_a_need_that_is_due_more_often_must_say_which_slots_it_means(warnings):
    loads = {"name": "load", "every": "hour", "for_each": ["x", "y"]}
    [warning] = warnings({"needs": "load"}, loads)
    assert "Write {job: load, slots: all}" in warning
    for slots in ("all", "latest"):
        assert warnings({"needs": [{"job": "load", "slots": slots}]}, loads) == []
    assert warnings({"needs": "load", "at": "7:00"}, loads | {"every": "day"}) == []
    assert warnings({"needs": "load"}, loads | {"every": "month"}) == []


def test_two_zones_that_will_swap_the_order_draw_a_warning(warnings):
    extract = {"name": "extract", "at": "2:00"}
    report = {"needs": "extract", "at": "3:30", "timezone": "Europe/Berlin"}
    [warning] = warnings(report, extract)
    assert "by 2026-03-30, the two are due in the other order" in warning
    assert warnings(report | {"at": "4:00"}, extract) == []
    assert warnings(report, extract | {"timezone": "Europe/London"}) == []
    assert warnings(report | {"every": "hour", "at": ":30"}, {"name": "extract", "every": "hour"}) == []


def test_a_default_on_request_does_not_hide_a_forgotten_timing(warnings):
    defaults = {"on_request": True}
    [warning] = warnings({"every": None}, defaults=defaults)
    assert "only 'defaults' lets it run on request. Add a timing, or repeat 'on_request: true'" in warning
    assert warnings({"every": None, "on_request": True}, defaults=defaults) == []


def test_a_single_server_can_have_a_chain_without_a_warning(warnings, tmp_path):
    jobs = {}, {"name": "b", "needs": "a"}
    assert warnings(*jobs, backend="local") == []
    assert warnings(*jobs, backend=f"file://{tmp_path}") == []


def test_a_job_with_a_user_must_not_inherit_the_backends_password(warnings, monkeypatch):
    Path(".env").write_text("PASSWORD=hunter/2\nOTHER=hunter")
    Path(".env").chmod(0o600)
    [warning] = warnings({"user": "nobody"}, {"name": "b"}, backend=REDIS, env_file=".env")
    assert "password in PASSWORD, from the top-level env_file" in warning and "hunter" not in warning
    assert warnings({"user": "nobody"}, backend=REDIS, secrets_file=".env") == []
    monkeypatch.setenv("CRONLOCK_BACKEND", "redis://:hunter%2F2@127.0.0.1")
    assert (
        warnings({"user": "nobody"}, backend=REDIS, secrets_file=".env") == []
    )  # It inherits no such variable.


def test_secrets_fill_the_schedule_and_reach_no_job(read, warnings):
    Path(".secrets").write_text("PASSWORD=hunter2")
    Path(".env").write_text("COPY=${PASSWORD}")
    schedule = read(f"backend: {REDIS}\nsecrets_file: .secrets\nenv_file: .env\njobs: []")
    assert (schedule.backend, schedule.variables) == ("redis://:hunter2@127.0.0.1", {"COPY": ""})
    assert schedule.secret_names == {"PASSWORD"} and str(Path(".secrets").resolve()) in schedule.sources
    [warning] = warnings({}, secrets_file=".secrets", env_file=".env")
    assert "env_file: ${PASSWORD} is not filled in" in warning


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_a_dotenv_value_is_refused_from_the_size_at_which_no_process_starts(read, refusal):
    largest = "x" * ((128 << 10) - len("BIG=") - 1)
    Path(".env").write_text(f"BIG={largest}")
    subprocess.run(["/bin/true"], env=read("env_file: .env\njobs: []").variables, check=True)
    Path(".env").write_text(f"BIG={largest}x")
    assert "the variable 'BIG'" in refusal("env_file: .env\njobs: []")


def test_an_alert_for_no_job_draws_a_warning(warnings):
    [warning] = warnings({"tags": "billing"}, alerts=[{"email": "root", "tags": "biling"}])
    assert "alerts: no job has the tag 'biling'. Did you mean 'billing'?" in warning
    [warning] = warnings({}, alerts=[{"email": "root", "on": "recovered"}])
    assert "'recovered' only follows another alert" in warning


def test_a_warning_names_the_included_file(warnings):
    Path("team.yaml").write_text("jobs:\n- name: b\n  command: date\n  cron: '*/7 * * * *'")
    assert warnings(include="team.yaml")[0].startswith("team.yaml:4: job 'b': cron: */7")


@pytest.mark.parametrize(
    "pair",
    [
        ("echo 'a", "echo b'"),
        ('echo "a', 'echo b"'),
        ("echo `a", "echo b`"),
        ("if a; then b", "c; fi"),
        ("a $(b", "c)"),
    ],
)
def test_two_broken_commands_do_not_cure_each_other(pair):
    commands = [("/bin/sh", "-c", text) for text in pair]
    assert list(syntax_errors(commands)) == commands


def test_many_commands_are_parsed_by_one_process_and_none_is_run(monkeypatch, tmp_path):
    started, original = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda *given, **more: started.append(1) or original(*given, **more)
    )
    texts = [f"touch {tmp_path}/{n} # it's" for n in range(10_000)] + [
        "cat <<E\n'\nE",
        "a &",
        "echo \\",
        "# x",
    ]
    assert syntax_errors(("/bin/sh", "-c", text) for text in texts) == {}
    assert (len(started), list(tmp_path.iterdir())) == (1, [])
