import os
import socket
import sys

import pytest

from tests.site import job


def warnings(site, *jobs, env=None, **settings):
    site.write(*jobs, **settings)
    result = site.cronlock("check", "--json", env=env)
    assert (result.status, result.json["errors"]) == (0, [])
    return result.json["warnings"]


def assert_each_is_told(found, expected):
    """`expected` has a job's name and a part of its warning, for every warning."""
    assert len(found) == len(expected), found
    for warning, (name, said) in zip(found, expected.items(), strict=True):
        assert f": job '{name}': " in warning
        assert said in warning


def script(path, mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_text("#!/bin/sh\n")
    path.chmod(mode)


def test_a_good_file_gets_one_line_and_nothing_runs_or_is_written(site):
    site.write(job("a"), job("b", without_overlapping=True))
    assert site.cronlock("check") == (0, "schedule.yaml: 2 valid jobs, no problems\n", "")
    assert [path.name for path in site.root.rglob("*")] == ["app", "schedule.yaml"]


def test_errors_and_warnings_name_their_line_and_an_error_makes_the_status_2(site):
    site.write_text(
        "jobs:\n"
        "- name: uneven\n  command: date\n  cron: '*/7 * * * *'\n"
        "- name: broken\n  command: date\n  every: firday\n"
    )
    result = site.cronlock("check")
    error, warning = result.err.splitlines()
    assert error.startswith("cronlock: schedule.yaml:7: job 'broken': every 'firday'")
    assert warning.startswith("cronlock: warning: schedule.yaml:4: job 'uneven': cron: */7 starts again")
    assert (result.status, result.out) == (2, "schedule.yaml: 1 valid job, 1 error, 1 warning\n")


def test_a_backend_that_is_silent_draws_no_warning_and_file_only_makes_no_connection(site):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"redis://127.0.0.1:{listener.getsockname()[1]}"
        site.write(job(on_one_server=True), backend=url)
        assert site.cronlock("check", "--file-only").status == 0
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert warnings(site, job(on_one_server=True), backend=url) == []


def test_a_malformed_backend_url_is_an_error_without_its_password(site):
    site.write(job(), backend="memcached://me:hunter2@127.0.0.1:port")
    result = site.cronlock("check")
    assert result.status == 2
    assert result.err.startswith("cronlock: schedule.yaml:1: backend: the backend URL")
    assert "hunter2" not in result.err
    overridden = site.cronlock("check", "--backend", "file://relative")
    assert overridden.err.startswith("cronlock: the backend URL needs an absolute path")


def test_a_missing_extra_is_an_error(site):
    (site.root / "pymysql.py").write_text("raise ImportError(name='pymysql')")
    site.write(job(), backend="mysql://127.0.0.1/app")
    result = site.cronlock("check", env={"PYTHONPATH": site.root})
    assert result.status == 2
    assert "'mysql' extra" in result.err


def test_top_level_keys_that_are_likely_wrong_draw_warnings(site):
    (site.folder / ".env").write_text("CRONLOCK_ENV=staging\nCRONLOCK_APP=shop\n")
    site.write_text("env_file: .env\ntimezone: local\njobs: []\nnamespace: ${CRONLOCK_APP}")
    result = site.cronlock("check", "--json")
    empty, zone = result.json["warnings"]
    assert empty.startswith("schedule.yaml:3: jobs: there are none")
    assert zone.startswith("schedule.yaml:2: timezone: servers may disagree")
    assert result.status == 0


def test_job_keys_that_are_likely_wrong_draw_warnings(site):
    (site.folder / "bad.env").write_text("not a pair")
    (site.folder / "own.env").write_text("CRONLOCK_SERVER=a")
    cases = {
        "days: it is not due in a month that has no 31st": {"every": "month", "days": 31},
        "timezone: servers may disagree": {"timezone": "local"},
        "overlap_scope: it does nothing without 'without_overlapping'": {"overlap_scope": "server"},
        "on_lock_lost: it does nothing without 'without_overlapping'": {"on_lock_lost": "stop"},
        "retry_delay: it does nothing without 'retries'": {"retry_delay": "1m"},
        "jitter: it is longer than the 1m between two slots": {"jitter": "61s"},
        "jitter: it is longer than the 30m": {"every": "day", "at": ["9:00", "9:30"], "jitter": "1h"},
        "user: there is no user 'no-such-user'": {"user": "no-such-user"},
        "cwd: there is no folder": {"cwd": "gone", "command": "./tool"},
        "env_file: cannot read": {"env_file": "gone.env"},
        "env_file: line 1 of": {"env_file": "bad.env"},
        "env_file: cronlock does not read its own CRONLOCK_SERVER": {"env_file": "own.env"},
        "env: a $ in PATH is not expanded": {"env": {"PATH": "/opt/bin:$PATH"}},
    }
    found = warnings(site, *(job(str(number), **keys) for number, keys in enumerate(cases.values())))
    assert_each_is_told(found, {str(number): said for number, said in enumerate(cases)})


def test_keys_in_good_company_draw_none(site):
    keys = {"overlap_scope": "server", "on_lock_lost": "stop", "retry_delay": "1m", "jitter": "1m"}
    assert warnings(site, job(without_overlapping=True, retries=1, user=os.getuid(), cwd="..", **keys)) == []


def test_a_doubtful_default_is_reported_once_on_its_own_line(site):
    site.write_text("defaults:\n  command: date\n  cron: '*/7 * * * *'\njobs: [{name: a}, {name: b}]")
    [warning] = site.cronlock("check", "--json").json["warnings"]
    assert warning.startswith("schedule.yaml:3: defaults: cron: */7")


def test_a_default_that_some_job_makes_use_of_is_no_mistake(site):
    defaults = {"on_lock_lost": "stop", "retry_delay": "1m"}
    [warning] = warnings(site, job("a"), job("b", without_overlapping=True), defaults=defaults)
    assert "defaults: retry_delay: it does nothing" in warning


def test_a_program_that_cron_will_not_find_draws_a_warning(site):
    script(site.folder / "tool")
    script(site.folder / "sub/plain", 0o644)
    script(site.root / "login/mine")
    cases = {
        f"cron's PATH (/usr/bin:/bin). Write {site.root}/login/mine": {"command": "mine --all"},
        "'nowhere' is not on cron's PATH": {"command": "cd sub && A=1 B='x y' exec nowhere || true"},
        "'source' is not on": {"command": ["source", "x"]},
        "'date -u' is not on": {"command": ["date -u"]},
        "on_failure: 'nowhere' is not on": {"on_failure": "nowhere"},
        "'date' is not on the PATH that the schedule sets": {"command": "date", "env": {"PATH": "/none"}},
        f"Write {site.folder}/tool": {"command": "tool"},
        f"'./tool' does not exist. It was looked for at {site.folder}/sub/tool": {
            "command": "./tool",
            "cwd": "sub",
        },
        "'sub/plain' is not executable": {"command": ["sub/plain"]},
    }
    jobs = [job(str(number), **keys) for number, keys in enumerate(cases.values())]
    found = warnings(site, *jobs, env={"PATH": f"{site.root}/login:/usr/bin:/bin"})
    assert_each_is_told(found, {str(number): said for number, said in enumerate(cases)})


def test_commands_that_may_well_start_draw_no_false_alarm(site):
    script(site.folder / "sub/tool")
    (site.folder / "path.env").write_text(f"PATH={site.folder}/sub:${{PATH}}")
    commands = [
        *["date; date", "exit 3", ":", ". ./env && tool", "cd sub && ./tool", "cd $HOME && ./tool", "A=1"],
        *["A=1 date", "A=$(cat a b) date", "A=`cat a b` date", "PATH=sub tool", "export PATH=sub; tool"],
        *["$TOOL --all", "~/tool", "sub/t*", '"$A"/tool', "(tool)", "{ tool; }", "! tool", "2>log date"],
        *["if tool; then :; fi", "f () { :; }; f", "# tool\ndate", "exec >log; date", "exec -a x date"],
        *["command -v tool && tool", "[ -x tool ] && tool", "ulimit -n 99; date", "A=1\ndate"],
        [sys.executable, "-V"],
    ]
    jobs = [job(str(number), command) for number, command in enumerate(commands)]
    jobs += [job("env", "tool", env={"PATH": "sub"}), job("file", ["tool"], env_file="path.env")]
    assert warnings(site, *jobs) == []
    assert warnings(site, job(command="tool"), env_file="path.env") == []


def test_a_job_that_will_not_run_on_this_server_may_lack_its_files(site):
    site.variables["CRONLOCK_ENV"] = "production"
    site.write(job())
    site.tick(server="db-1")
    elsewhere = [{"hosts": "db-*"}, {"environments": "staging"}, {"enabled": False}]
    jobs = [job(str(number), "./gone", **keys) for number, keys in enumerate(elsewhere)]
    found = warnings(site, *jobs, job("here", "./gone", hosts="[ab]", environments="production"))
    assert_each_is_told(found, {"here": "does not exist"})


def test_strict_makes_a_warning_a_failure_and_two_files_are_refused(site):
    site.write(job(cron="*/7 * * * *"))
    assert site.cronlock("check", "--strict").status == 2
    site.write(job())
    assert site.cronlock("check", "--strict").status == 0
    twice = site.cronlock("check", "-c", "other.yaml", "-c", "schedule.yaml")
    assert (twice.status, "only once" in twice.err) == (2, True)


def test_the_help_has_an_example(site):
    assert "cronlock check -c " in site.cronlock("check", "--help").out


def test_file_only_leaves_out_what_only_a_server_knows_and_nothing_else(site):
    per_item = {"for_each": {"file": "gone.txt"}, "ping": "${PING}/${CRONLOCK_ITEM}"}
    jobs = [
        job("bill", "./gone", user="no-such-user", cwd="gone", **per_item),
        job("next", needs="bill/acme", env_file="gone.env", ping={"after": "https://${HOST}/x"}),
    ]
    settings = {
        "backend": "mysql://app:${PASSWORD}@${HOST}:${PORT}/app",
        "namespace": "${APP}",
        "smtp": "${SMTP}",
        "secrets_file": "gone.secrets",
        "env_file": "gone.env",
        "defaults": {"on_one_server": True},
        "alerts": [{"webhook": "${HOOK}", "jobs": "bill/acme"}, {"apprise": "${PAGER}"}],
    }

    def check(*jobs, **changes):
        site.write(*jobs, **settings | changes)
        return site.cronlock("check", "--file-only", "--strict")

    assert check(*jobs) == (0, "schedule.yaml: 1 valid job, no problems\n", "")
    assert site.cronlock("check").status == 2
    for backend in ("${URL}", None):
        assert check(*jobs, backend=backend).status == 0
    assert "must start with one of" in check(*jobs, backend="reddis://:${PASSWORD}@host").err
    assert "the backend URL" in check(*jobs, backend="memcached://127.0.0.1:port").err
    assert "every server will run" in check(job(), defaults=None, alerts=None).err
    assert "there is no job named" in check(job(needs="bill/acme"), alerts=None).err


def test_a_host_that_fits_no_server_is_named_but_does_not_fail_strict(site):
    site.write(job())
    site.tick(server="app1")
    site.write(job("typo", hosts=["ap1"]), job("fine", hosts=["app*", "laptop"]), job("again", hosts="ap1"))
    result = site.cronlock("check", "--strict", "--json", server="laptop")
    assert result.status == 0
    assert_each_is_told(result.json["warnings"], {"typo": "has ticked lately. Did you mean 'app1'?"})
