import os
import pwd
import subprocess

import pytest
import yaml

from cronlock.schedule.load import load
from tests.site import CRONLOCK, minute

ME = pwd.getpwuid(os.getuid()).pw_name

SAMPLE = """\
MAILTO=ops@example.com
# Nightly dump
15 3 * * * /usr/local/bin/backup.sh --all

@hourly date +\\%H
"""


@pytest.fixture
def home(site):
    folder = site.root / "home"
    folder.mkdir()
    return folder


def imported(site, crontab, *arguments, status=0):
    """Import into the site's schedule, which must load without a problem."""
    result = site.cronlock("import", *arguments, input=crontab)
    assert result.status == status, result.err
    site.write_text(result.out)
    schedule = load(str(site.path))
    assert schedule.problems == []
    return schedule, result


def jobs_of(site, crontab, *arguments):
    return imported(site, crontab, *arguments)[0].jobs


def run_imported(site, crontab, **options):
    imported(site, crontab)
    result = site.tick(0, "--wait", **options)
    assert result.status == 0, result.err


def test_jobs_start_at_home_with_the_variables_above_them_unexpanded(site, home):
    show = """printf '[\\%s]' "$(pwd -P)" "$PATH" "$A" "$B" "$C" >"""
    (elsewhere := site.root / "else where").mkdir()
    run_imported(
        site,
        f"""MAILTO=""
* * * * * {show} first
A = two words # and no comment \t
B="  $HOME/~ 100% "
  C='say "no"'
* * * * * {show} second
A=""
HOME={elsewhere}
PATH=/bin:$PATH
* * * * * {show} "$HOME/third"
""",
        env={"PATH": "/from/a/login/shell:/usr/bin:/bin"},
    )
    others = '[  $HOME/~ 100% ][say "no"]'
    assert (home / "first").read_text() == f"[{home}][/usr/bin:/bin][][][]"
    assert (home / "second").read_text() == f"[{home}][/usr/bin:/bin][two words # and no comment]{others}"
    assert (elsewhere / "third").read_text() == f"[{elsewhere}][/bin:$PATH][]{others}"


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_the_shell_gets_the_command_and_its_input_as_from_cron(site, home, shell):
    lines = [
        r"cat > letter # a comment%Joe,%%$HOME `id` 'is' 100\% a\b\\%c%STDIN",
        r"cat > ended%one%",
        r"cat > empty%",
        r"printf '\%s' 'a\\b\c 5\%' > escapes # > comment",
        r'echo "$0" > shell',
        r'echo "$0" > shell-with-input%text',
    ]
    run_imported(site, f'MAILTO=""\nSHELL={shell}\n' + "".join(f"* * * * * {line}\n" for line in lines))
    assert {path.name: path.read_text() for path in home.iterdir()} == {
        "letter": "Joe,\n\n$HOME `id` 'is' 100% a\\b\\%c\nSTDIN\n",
        "ended": "one\n",
        "empty": "",
        "escapes": r"a\b\c 5%",
        "shell": f"{shell}\n",
        "shell-with-input": f"{shell}\n",
    }


def test_no_job_waits_for_the_one_above_it(site, home):
    wait = "for i in $(seq 200); do [ -e second ] && exec touch first; sleep 0.05; done"
    run_imported(site, f'MAILTO=""\n* * * * * {wait}\n* * * * * touch second\n')
    assert (home / "first").exists()


def test_cron_tz_sets_the_zone_of_the_lines_below_it(site):
    crontab = (
        "CRON_TZ=Asia/Tokyo\n0 21 * * MON tokyo\nCRON_TZ=UTC\nTZ=Asia/Tokyo\n0 21 * * * late\n0 12 * * * noon"
    )
    _, result = imported(site, crontab)
    assert "stdin:1: CRON_TZ" in result.err
    due = site.cronlock("run", "--dry-run", "--json", "--at", minute(0)).records
    assert [record["job"] for record in due] == ["tokyo", "noon"]


def test_the_zone_is_the_systems_and_not_the_shells(site):
    site.variables["TZ"] = "Pacific/Chatham"
    schedule, _ = imported(site, SAMPLE)
    instant = 1_780_000_000
    system = subprocess.check_output(
        ["perl", "-MPOSIX", "-e", f"print strftime('%H:%M', localtime {instant})"], env={}
    )
    assert schedule.timezone.local(instant).strftime("%H:%M") == system.decode()


def test_output_is_mailed_as_mailto_says(site):
    crontab = """\
@daily owner
MAILTO=a@example.com, b@example.com
MAILFROM=cron@example.com
@daily team
MAILTO=""
@daily quiet
MAILTO=<not an address>
@daily odd
"""
    schedule, result = imported(site, crontab)
    owner, team, quiet, odd = schedule.jobs
    assert (owner.email.to, owner.email.on) == ((ME,), "output")
    assert (team.email.to, team.email.from_) == (("a@example.com", "b@example.com"), ("cron@example.com",))
    assert (quiet.email, quiet.output.path) == (None, "/dev/null")
    assert odd.email is None
    assert "stdin:7: MAILTO" in result.err


@pytest.mark.parametrize("path", ["etc/crontab", "etc/cron.d/shop", None])
def test_a_system_crontab_gives_each_job_its_user_and_that_users_home(site, path):
    crontab = "@daily root first\n0 3 * * *\tno-such-user\tsecond --flag\n"
    if path:
        (file := site.root / path).parent.mkdir(parents=True)
        file.write_text(crontab)
    schedule, result = imported(site, crontab, *([file] if path else ["--system", "-"]))
    first, second = schedule.jobs
    assert (first.user, first.cwd, first.email.to) == ("root", os.path.expanduser("~root"), ("root",))
    assert (second.user, second.command[-1]) == ("no-such-user", "second --flag")
    assert ":2: its user does not exist" in result.err


def test_a_system_crontab_read_as_a_users_is_pointed_out(site):
    _, result = imported(site, "@daily root:wheel /bin/true\n@daily sync /data\n")
    assert result.err.count("--system") == 1
    assert "stdin:1:" in result.err


def test_only_a_comment_about_a_job_becomes_its_description(site):
    crontab = """\
# Edit this file to introduce tasks to be run by cron.
#
# For more information see the manual pages of crontab(5) and cron(8)
#
# m h  dom mon dow   command
@daily first
# ---- Dump: the "main" database,
#   every night ----
@daily second
# The old way
#0 3 * * * mysqldump -phunter2
@daily third
# A heading

@daily fourth
#TOKEN=hunter2
# 3 tries at most
@daily fifth
"""
    descriptions = [job.description for job in jobs_of(site, crontab)]
    assert descriptions == ["", 'Dump: the "main" database, every night', "", "", "3 tries at most"]


NAMES = {
    "@daily /usr/local/bin/Backup_DB.sh --password hunter2 >> /var/log/x 2>&1": "backup-db",
    "@daily cd /srv/shop && php artisan orders:sync hunter2": "artisan-orders-sync",
    "@daily PGPASSWORD=hunter2 nice -n 10 pg_dump shop | gzip > dump": "pg-dump",
    "@daily flock -n /tmp/lock timeout 5m python3 -m shop.sync hunter2": "shop-sync",
    "@daily flock -n /tmp/lock -c 'cd /srv && TOKEN=hunter2 ./report'": "report",
    "@daily bash -lc 'cd /srv && bundle exec rake mail:digest'": "rake-mail-digest",
    "@daily echo hunter2 | sshpass -p hunter2 ssh host": "sshpass",
    "@daily test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }": "cron-daily",
    "@daily login hunter2%hunter2": "login",
    "@daily python3 -c 'hunter2'": "python3",
    "5 3 * * * curl https://me:hunter2@example.com/a": "curl-0305",
    "*/5 * * * * curl https://example.com/hunter2/a": "curl-every-5m",
    "*/5 * * * * curl https://example.com/hunter2/b": "curl-every-5m-2",
    "@daily > file": "job",
}


@pytest.mark.parametrize("order", [list, reversed])
def test_names_are_readable_free_of_passwords_and_the_same_in_any_order(site, order):
    names = [job.name for job in jobs_of(site, "\n".join(order(NAMES)))]
    assert names == list(order(NAMES.values()))


def test_identical_lines_stay_separate_jobs(site):
    names = [job.name for job in jobs_of(site, "@daily x\n" * 3 + "@daily x-daily-2\n")]
    assert len(set(names)) == 4


def test_what_stays_in_the_crontab_is_named_but_is_no_error(site):
    crontab = """\
@reboot start-server
* * * * * CRONLOCK_ENV=x /opt/bin/cronlock run -c /srv/schedule.yaml
* * * * * cd /srv && python3 -m cronlock run >/dev/null
@daily echo 'cronlock run'
LOGNAME=other
0 22-2 * * * night
"""
    schedule, result = imported(site, crontab)
    assert [job.name for job in schedule.jobs] == ["echo", "night"]
    assert "LOGNAME" not in schedule.jobs[1].env
    notes = dict(line.split(":", 3)[2:] for line in result.err.splitlines())
    expected = {"1": "@reboot", "2": "cronlock run", "3": "cronlock run", "5": "LOGNAME", "6": "backwards"}
    assert notes.keys() == expected.keys()
    assert all(word in notes[line] for line, word in expected.items())


def test_each_invalid_line_is_named_and_the_others_are_imported(site):
    bad = [
        b"61 * * * * x -phunter2",
        b"0 0 30 2 * x",
        b"* * * * *",
        b"export TOKEN hunter2",
        b"TOKEN='hunter2",
        b"@sometimes x",
        b"@daily %hunter2",
        b"@daily -n x",
        b"@daily caf\xe9",
        b"@daily " + b"x" * 100_000,
    ]
    (site.folder / "tab").write_bytes(
        b"\n".join([*bad, b"# caf\xe9", b"@daily good", b"CRON_TZ=Mars", b"@daily x"])
    )
    schedule, result = imported(site, "", "tab", status=2)
    assert [job.name for job in schedule.jobs] == ["good"]
    left_out = [int(line.split(":")[2]) for line in result.err.splitlines() if "left out" in line]
    assert left_out == [*range(1, 11), 14]
    assert "hunter2" not in result.err


def notes_by_line(result):
    return {int(line.split(":")[2]): line for line in result.err.splitlines()}


def test_a_line_for_another_scheduler_is_left_out_with_the_real_cause(site):
    causes = {
        "*/6 * * * * * echo hi": "seconds or years",
        "0 0 12 * * ? report": "seconds or years",
        "0 15 10 ? * MON-FRI report": "seconds or years",
        "0 15 10 ? * 6L 2030 report": "seconds or years",
        "0 3 * * * 2030-2035 report": "seconds or years",
        "0~30 3 * * * report": "at random",
        "~ * * * * report": "at random",
        "H 3 * * * report": "random",
        "0\xa03 * * * report": "invisible character U+00A0",
        "CRON_TZ=Asia/Tokyo 0 6 * * * report": "a line of its own",
        "TZ=UTC @daily report": "a line of its own",
    }
    programs = ["7z a", "w", "monit", "mon2", "2>/dev/null sync", "sunrise", "ll"]
    crontab = "\n".join([*causes, *(f"0 3 ? * * {program}" for program in programs)])
    schedule, result = imported(site, crontab, status=2)
    assert [job.command[-1] for job in schedule.jobs] == programs
    assert "TZ" not in result.out
    notes = notes_by_line(result).values()
    assert [cause for cause, note in zip(causes.values(), notes, strict=True) if cause not in note] == []


@pytest.mark.parametrize("form", ["--user", "--system"])
def test_an_anacrontab_is_left_out_with_what_to_write(site, form):
    advice = {
        "1\t5\tcron.daily\trun-parts --report /etc/cron.daily": "with @daily,",
        "7 25 0weekly /bin/report -phunter2": "with @weekly,",
        "@monthly 45 cron.monthly nice run-parts /etc/cron.monthly": "with @monthly,",
        "3 10 backup backup": "with five time fields,",
    }
    crontab = "\n".join([*advice, "1 5 1 * * root a", "1 5 L jan * root b", "@daily root 7z a b"])
    _, result = imported(site, crontab, form, status=2)
    assert [job["cron"] for job in yaml.safe_load(result.out)["jobs"]] == [
        "1 5 1 * *",
        "1 5 L jan *",
        "@daily",
    ]
    notes = notes_by_line(result)
    for line, words in enumerate(advice.values(), 1):
        assert "anacrontab" in notes[line] and words in notes[line]
    assert "hunter2" not in result.err


def test_a_line_that_crons_read_differently_is_imported_with_a_note(site):
    crontab = r"""0 3 * * * root tar cf /b/$(date +%F).tar /x
0 3 * * * root grep 'a\\.b' log
-0 3 * * * root quiet
0 3 * * * root:wheel rotate
0 3 * * * root date +\%F 'a\.b'
"""
    schedule, result = imported(site, crontab, "--system")
    assert [(job.user, job.command[-1]) for job in schedule.jobs[2:4]] == [
        ("root", "quiet"),
        ("root", "rotate"),
    ]
    expected = {1: "BusyBox", 2: "cronie and BusyBox keep both", 3: "leading -", 4: "group"}
    notes = notes_by_line(result)
    assert notes.keys() == expected.keys()
    assert all(words in notes[line] for line, words in expected.items())


def test_text_that_means_something_in_yaml_arrives_unchanged(site):
    texts = [
        "null",
        "~",
        "true",
        "! grep x",
        "*a &b",
        "a: b #c",
        "[x] {y}",
        "17:00",
        "a\tb\x1b\x85\u2028é🙂",
        "<<",
    ]
    jobs = jobs_of(site, "".join(f"V={text}\n@daily {text}\n@daily {text}% {text} %%\n" for text in texts))
    assert [(job.command[-1], job.env["V"]) for job in jobs[::2]] == [(text, text) for text in texts]
    assert all(f"\n {text} \n\n" in job.command[-1] for text, job in zip(texts, jobs[1::2], strict=True))


def test_a_byte_order_mark_windows_line_endings_and_no_final_newline_change_nothing(site):
    (site.folder / "tab").write_bytes(SAMPLE.rstrip().replace("\n", "\r\n").encode("utf-8-sig"))
    assert imported(site, "", "tab")[1] == imported(site, SAMPLE)[1]


def test_an_empty_crontab_gives_an_empty_schedule_and_says_so(site):
    schedule, result = imported(site, "# nothing\n")
    assert schedule.jobs == []
    assert "no job" in result.err


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b"@daily x\n" * 10_001, "10,000 lines", id="long"),
        pytest.param(
            b"A=" + b"x" * 90_000 + b"\n" + b"@daily x\n" * 100, "too many variables", id="repeated"
        ),
        pytest.param(SAMPLE.encode("utf-16"), "UTF-8", id="utf-16"),
        pytest.param(b"# a\r@daily x\r", "line endings", id="carriage returns"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(site, data, cause):
    (site.folder / "tab").write_bytes(data)
    result = site.cronlock("import", "tab")
    assert (result.status, result.out) == (2, "")
    assert cause in result.err


@pytest.mark.parametrize(("path", "cause"), [("/dev/zero", "1 MiB"), ("missing", "cannot read missing")])
def test_an_endless_or_missing_file_is_refused(site, path, cause):
    result = site.cronlock("import", path)
    assert (result.status, cause in result.err) == (2, True)


def test_on_a_terminal_it_asks_for_a_file_instead_of_waiting(site):
    ours, theirs = os.openpty()
    with open(ours), open(theirs):
        done = subprocess.run(
            [CRONLOCK, "import"], stdin=theirs, capture_output=True, env=site.environment(), timeout=60
        )
    assert (done.returncode, b"crontab -l |" in done.stderr) == (2, True)


def test_the_locks_are_off_until_asked_for(site):
    defaults = yaml.safe_load(imported(site, SAMPLE)[1].out)["defaults"]
    assert (defaults["on_one_server"], defaults["without_overlapping"]) == (False, False)


def test_with_the_locks_on_one_of_two_servers_runs_each_job(site, home):
    flags = [
        "--on-one-server",
        "--without-overlapping",
        "--backend",
        site.settings["backend"],
        "--namespace",
        "shop",
    ]
    schedule, _ = imported(site, 'MAILTO=""\n* * * * * echo $CRONLOCK_SERVER >> ran\n', *flags)
    assert (schedule.namespace, bool(schedule.jobs[0].without_overlapping)) == ("shop", True)
    for server in "ab":
        site.tick(0, "--wait", server=server)
    assert (home / "ran").read_text() == "a\n"


@pytest.mark.parametrize(
    "url", ["redis://:hunter2@127.0.0.1:1/0", "postgresql://127.0.0.1:1/x?password=hunter2"]
)
def test_a_backend_with_a_password_is_never_printed(site, url):
    _, result = imported(site, SAMPLE, "--backend", url)
    assert "hunter2" not in result.out + result.err
    assert "--backend" in result.err
