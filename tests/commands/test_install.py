import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands.cron import StandIn
from tests.site import CRONLOCK, job

OTHERS = b"# caf\xe9 \r\nMAILTO = ''\n\n\t@daily  backup 100\\% \n* * * * * cronlock run -c /srv/other.yaml\n"
SECRET_URL = "redis://:hunter2@127.0.0.1:1/0"


@pytest.fixture(autouse=True)
def crontab(site):
    site.write(job())
    return StandIn(site)


@pytest.fixture
def line(site):
    return f"* * * * * CRONLOCK_STATE_DIR={site.state()} CRONLOCK_SERVER=a {CRONLOCK} run -c {site.path}"


def test_the_line_is_added_once(site, crontab, line):
    first = site.cronlock("install")
    assert (first.status, first.out, crontab.text) == (0, f"{line}\n", f"{line}\n")
    again = site.cronlock("install", "--json", "-c", "../app/schedule.yaml").json
    assert again == {
        "action": "unchanged",
        "schedule": str(site.path),
        "line": line,
        "dry_run": False,
        "warnings": [],
    }
    assert crontab.writes == 1


def test_other_lines_stay_byte_for_byte_through_installing_and_removing(site, crontab, line):
    others = OTHERS + f"#{line}\n0 3 * * * cronlock run --force job -c {site.path}\n".encode()
    crontab.file.write_bytes(others)
    site.cronlock("install")
    assert crontab.file.read_bytes() == others + f"{line}\n".encode()
    assert site.cronlock("install", "--remove", "--json").json["action"] == "removed"
    assert crontab.file.read_bytes() == others


def test_a_last_line_without_a_newline_is_not_joined_to_the_new_one(site, crontab, line):
    crontab.file.write_text("@daily backup")
    site.cronlock("install")
    assert crontab.text == f"@daily backup\n{line}\n"


def test_older_lines_for_the_schedule_become_one_in_the_place_of_the_first(site, crontab, line):
    old = [
        f"*/5 * * * * /old/cronlock run --config={site.path} --namespace shop",
        "@daily backup",
        f"* * * * * cd {site.folder} && python3 -m cronlock run",
        f"* * * * * CRONLOCK_SCHEDULE='{site.path}' cronlock run",
        f"HOME={site.root}",
        "* * * * * cronlock run -c ~/app/schedule.yaml",
        '* * * * * cronlock run -c "$HOME/app/schedule.yaml"',
    ]
    crontab.file.write_text("\n".join(old) + "\n")
    result = site.cronlock("install", "--json")
    assert result.json["action"] == "updated"
    assert crontab.text == f"{line}\n@daily backup\nHOME={site.root}\n"
    assert "line 1 loses its --namespace" in result.err


def test_an_update_keeps_what_a_person_put_around_the_line_without_showing_it(site, crontab, line):
    crontab.file.write_text(
        f"* * * * * TOKEN=hunter2 nice cronlock run -v -c {site.path} >> log 2>&1 # mine\n"
    )
    result = site.cronlock("install")
    assert crontab.text == f"* * * * * TOKEN=hunter2 nice env {line[10:]} -v >> log 2>&1 # mine\n"
    assert "hunter2" not in result.out + result.err
    assert site.cronlock("install", "--json").json["action"] == "unchanged"


def test_a_line_that_also_runs_something_else_is_not_removed(site, crontab):
    crontab.file.write_text(f"* * * * * backup; cronlock run -c {site.path}\n")
    result = site.cronlock("install", "--remove")
    assert (result.status, crontab.writes) == (2, 0)
    assert "line 1" in result.err


def test_cron_runs_the_line_with_this_shells_settings_whatever_signs_they_hold(site, crontab):
    odd = """it's 100% "a\\%b\\\\c" $HOME #;"""
    (folder := site.root / odd).mkdir()
    site.write(job(command='echo "$CRONLOCK_ENV" > ran', on_one_server=True, hosts=["web 1"]))
    site.path.rename(folder / "schedule.yaml")
    arguments = ["install", "--json", "--namespace", odd, "-c", folder / "schedule.yaml"]
    env = {"CRONLOCK_ENV": "50% live", "CRONLOCK_BACKEND": f"file://{site.root}/other%20locks"}
    site.cronlock(*arguments, server="web 1", env=env)
    crontab.run_as_cron(site.root)
    assert (folder / "ran").read_text() == "50% live\n"
    assert (site.root / "other locks").is_dir()
    assert site.cronlock(*arguments, server="web 1", env=env).json["action"] == "unchanged"


@pytest.mark.parametrize("inside", [True, False])
def test_a_deploys_link_is_not_resolved(site, crontab, inside):
    (current := site.root / "current").symlink_to(site.folder)
    (current / "cronlock").symlink_to(CRONLOCK)
    command = (
        ["./cronlock", "install"]
        if inside
        else ["current/cronlock", "install", "-c", "current/schedule.yaml"]
    )
    folder = current if inside else site.root
    subprocess.run(command, cwd=folder, env=site.environment(env={"PWD": folder}), check=True)
    assert crontab.text.endswith(f" {current}/cronlock run -c {current}/schedule.yaml\n")


def test_started_as_a_module_it_installs_a_line_that_works(site, crontab):
    (site.root / "cronlock.py").write_text("raise SystemExit('the wrong cronlock')")
    for _ in range(2):
        command = [sys.executable, "-m", "cronlock", "install"]
        subprocess.run(command, cwd=site.folder, env=site.environment(), check=True)
    crontab.run_as_cron(site.root)
    assert (len(site.runs()), crontab.writes) == (1, 1)


@pytest.mark.parametrize("same_home", [True, False])
def test_the_state_folder_is_named_when_cron_has_another_home(site, crontab, same_home):
    crontab.file.write_text(f"HOME={site.root / ('home' if same_home else 'other')}\n")
    site.cronlock("install", env={"CRONLOCK_STATE_DIR": None})
    assert (f"CRONLOCK_STATE_DIR={site.root}/home/.local/state/cronlock " in crontab.text) != same_home


def saved_urls(site):
    return [path.read_text().strip() for path in site.state().glob("backend-urls/*")]


@pytest.mark.parametrize(
    ("flags", "env"), [(["--backend", SECRET_URL], {}), (["--json"], {"CRONLOCK_BACKEND": SECRET_URL})]
)
def test_a_password_is_kept_in_a_private_file_until_the_line_is_removed(site, crontab, flags, env):
    result = site.cronlock("install", *flags, env=env, umask=0)
    assert "hunter2" not in result.out + result.err + crontab.text
    assert "secrets_file" in result.err
    (file,) = site.state().glob("backend-urls/*")
    assert (saved_urls(site), file.stat().st_mode & 0o777) == ([SECRET_URL], 0o600)
    site.cronlock("install", "--remove", "--dry-run")
    assert file.exists()
    site.cronlock("install", "--remove")
    assert (crontab.text, saved_urls(site)) == ("", [])


def test_cron_locks_in_the_backend_that_the_file_names_and_in_no_other(site, crontab):
    site.write(job(on_one_server=True))
    site.cronlock("install", "--backend", f"file://{site.root}/with@login")
    crontab.run_as_cron(site.root)
    assert (len(site.runs()), (site.root / "with@login").is_dir()) == (1, True)
    next(site.state().glob("backend-urls/*")).unlink()
    with pytest.raises(subprocess.CalledProcessError):
        crontab.run_as_cron(site.root)
    assert len(site.runs()) == 1


def test_a_new_password_is_an_update_unless_the_crontab_is_refused(site, crontab):
    def install(url, *flags):
        return site.cronlock("install", "--json", "--backend", url, *flags)

    other = SECRET_URL.replace("hunter2", "hunter3")
    actions = [install(url).json["action"] for url in (SECRET_URL, SECRET_URL, other)]
    assert (actions, saved_urls(site)) == (["added", "unchanged", "updated"], [other])
    crontab.fail("-", "disk full")
    assert (install(SECRET_URL, "--namespace", "new").status, saved_urls(site)) == (2, [other])


@pytest.mark.parametrize("old", ["CRONLOCK_BACKEND={} cronlock run", "nice cronlock run --backend '{}'"])
def test_installing_again_moves_an_old_lines_password_into_the_file(site, crontab, old):
    site.write(job(), backend=None)
    crontab.file.write_text(f"* * * * * {old.format(SECRET_URL)} -c {site.path}\n")
    actions = [site.cronlock("install", "--json").json["action"] for _ in range(2)]
    assert (actions, saved_urls(site)) == (["updated", "unchanged"], [SECRET_URL])
    assert "hunter2" not in crontab.text
    site.write(job())
    assert "loses its CRONLOCK_BACKEND" in site.cronlock("install").err
    assert saved_urls(site) == []


def test_it_warns_of_what_a_persons_own_part_of_the_line_does_to_a_password(site, crontab):
    crontab.file.write_text(f"* * * * * CRONLOCK_BACKEND={SECRET_URL} sudo cronlock run -c {site.path}\n")
    result = site.cronlock("install", "--backend", SECRET_URL)
    assert "line 1 has a password" in result.err
    assert "as another user" in result.err
    assert "hunter2" not in result.out + result.err


@pytest.mark.parametrize("name", ["crontab", "cron.d/shop"])
def test_a_schedule_that_the_system_runs_gets_no_second_line(site, crontab, name):
    (crontab.etc / name).write_text(f"# Shop\n* * * * * root cd {site.folder} && /opt/bin/cronlock run\n")
    result = site.cronlock("install", "--json", "--backend", SECRET_URL)
    assert (result.status, result.json["action"], crontab.writes, saved_urls(site)) == (0, "unchanged", 0, [])
    where = f"line 2 of {crontab.etc / name} runs this schedule as root"
    assert where in result.err
    assert where in site.cronlock("install", "--remove").err


def test_a_system_line_that_may_not_start_every_tick_is_only_warned_of(site, crontab):
    tick = f"root cronlock run -c {site.path}\n"
    files = {
        "hourly": f"@hourly {tick}",
        "other": "* * * * * root cronlock run -c /srv/other.yaml\n@daily root backup --all\n",
        "shop.cron": f"* * * * * {tick}",
        "shop.dpkg-old": f"* * * * * {tick}",
    }
    for name, text in files.items():
        (crontab.etc / "cron.d" / name).write_text(text)
    os.mkfifo(crontab.etc / "cron.d/pipe")
    site.write(job(command="backup --all"))
    result = site.cronlock("install", "--json").json
    named = [Path(warning.split()[3]).name for warning in result["warnings"]]
    assert (result["action"], named) == ("added", ["hourly", "shop.cron", "other"])


def test_a_line_that_cronie_does_not_log_stays_so(site, crontab, line):
    crontab.file.write_text(f"-* * * * * cronlock run -c {site.path}\n")
    site.cronlock("install")
    assert crontab.text == f"-{line}\n"


def test_a_refused_write_is_reported_without_the_password(site, crontab):
    crontab.fail("-", f"disk full at {SECRET_URL}")
    result = site.cronlock("install", "--backend", SECRET_URL)
    assert (result.status, result.out) == (2, "")
    assert ("disk full" in result.err, saved_urls(site)) == (True, [])
    assert "hunter2" not in result.err


@pytest.mark.parametrize(
    ("flags", "message"), [([], "Permission denied"), ([], ""), (["--remove"], "I/O error")]
)
def test_a_crontab_that_cannot_be_read_is_never_overwritten(site, crontab, flags, message):
    crontab.fail("-l", message)
    result = site.cronlock("install", *flags)
    assert (result.status, crontab.writes) == (2, 0)
    assert f"status 1: {message}" in result.err


def test_without_cron_it_points_to_work(site, crontab):
    (crontab.folder / "crontab").unlink()
    result = site.cronlock("install")
    assert (result.status, "cronlock work" in result.err) == (2, True)


@pytest.mark.parametrize("text", ["jobs: [", "jobs: [{name: x, command: y, cron: 61 * * * *}]"])
def test_a_schedule_that_does_not_load_is_refused(site, crontab, text):
    site.write_text(text)
    result = site.cronlock("install")
    assert (result.status, crontab.writes) == (2, 0)
    assert "schedule.yaml:" in result.err


def test_a_line_break_cannot_add_a_second_line(site, crontab):
    result = site.cronlock("install", env={"CRONLOCK_ENV": "a\n* * * * * b"})
    assert (result.status, crontab.writes) == (2, 0)


def test_a_dry_run_writes_nothing(site, crontab, line):
    assert site.cronlock("install", "--dry-run").out == f"{line}\n"
    crontab.file.write_text(f"{line}\n")
    assert "Would remove" in site.cronlock("install", "--dry-run", "--remove").out
    assert "Would update" in site.cronlock("install", "--dry-run", "--backend", SECRET_URL).err
    assert (crontab.writes, site.state().exists()) == (0, False)


@pytest.mark.parametrize("flags", [["-c", "schedule.yaml"], []])
def test_the_line_of_a_schedule_that_is_gone_can_be_removed(site, crontab, line, flags):
    if not flags and any(Path("/etc/cronlock").glob("schedule.y*ml")):
        pytest.skip("this machine has a schedule of its own, which would be found instead")
    crontab.file.write_text(f"{line}\n")
    os.remove(site.path)
    actions = [site.cronlock("install", "--remove", "--json", *flags).json["action"] for _ in range(2)]
    assert (actions, crontab.text, crontab.writes) == (["removed", "absent"], "", 1)


def test_it_warns_only_of_the_variable_that_cron_will_lack(site, crontab):
    (site.folder / ".env").write_text("IN_FILE=a\n")
    crontab.file.write_text("IN_CRONTAB=b\n")
    (site.folder / "secrets").write_text("SECRET=c\n")
    namespace = "${IN_FILE}${SECRET}${IN_CRONTAB}${IN_SHELL}${CRONLOCK_SERVER}"
    site.write(job(), namespace=namespace, env_file=".env", secrets_file="secrets")
    result = site.cronlock(
        "install", "--json", env={"IN_FILE": "a", "SECRET": "c", "IN_CRONTAB": "b", "IN_SHELL": "hunter2"}
    )
    (warning,) = result.json["warnings"]
    assert "${IN_SHELL}" in warning
    assert "hunter2" not in result.out + result.err


def test_it_warns_of_a_setting_that_only_the_crontab_has(site, crontab):
    crontab.file.write_text("CRONLOCK_BACKEND=file:///elsewhere\n")
    assert "the crontab sets CRONLOCK_BACKEND" in site.cronlock("install").err


def test_it_warns_of_each_line_that_would_now_run_twice(site, crontab):
    moved = "@daily date +\\%F\n@daily cat%text\nSHELL=/bin/bash\n@daily report --all\n"
    site.write_text(site.cronlock("import", input=moved).out)
    crontab.file.write_text(f"{moved}@daily report --other\n")
    warnings = site.cronlock("install", "--json").json["warnings"]
    assert [(warning.split()[1], warning.split("'")[1]) for warning in warnings] == [
        ("1", "date"),
        ("2", "cat"),
        ("4", "report"),
    ]


@pytest.mark.parametrize(("command", "lines"), [("php artisan report:send", ["1"]), ("./backup", [])])
def test_it_warns_of_laravels_scheduler_beside_jobs_from_laravel(site, crontab, command, lines):
    site.write(job(command=command))
    crontab.file.write_text("* * * * * cd /srv/shop && php artisan schedule:run >> /dev/null 2>&1\n")
    warnings = site.cronlock("install", "--json").json["warnings"]
    assert [warning.split()[1] for warning in warnings if "Laravel's scheduler" in warning] == lines
