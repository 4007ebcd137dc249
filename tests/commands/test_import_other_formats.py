"""Files that are not crontabs, and the page that translates them."""

import re
import shutil
import subprocess
from itertools import islice

import pytest

from cronlock.schedule.load import load
from tests.test_manual import ROOT

OTHERS = "docs/reference/other-schedulers.md"
LARAVEL = "import --laravel DIR"
FILES = [
    ("apiVersion: batch/v1\nkind: CronJob\nspec:\n  schedule: 0 3 * * *\n", "a Kubernetes CronJob", OTHERS),
    ('{"apiVersion": "batch/v1", "kind": "CronJob"}', "a Kubernetes CronJob", OTHERS),
    ("[Unit]\nDescription=Backup\n\n[Timer]\nOnCalendar=daily\n", "a systemd timer", OTHERS),
    ("NAME     SCHEDULE    SUSPEND\nbackup   0 3 * * *   False\n", "Kubernetes CronJobs", OTHERS),
    ("NEXT  LEFT  LAST  PASSED  UNIT  ACTIVATES\n", "systemd timers", OTHERS),
    ("[Service]\nExecStart=/bin/backup\n", "a systemd unit", OTHERS),
    ("app.conf.beat_schedule = {\n}\n", "Celery beat", OTHERS),
    ("<?php\n\nSchedule::command('report:send')->daily();\n", "PHP", LARAVEL),
    ("  0 0 * * *  php artisan report:send ........ Next Due: 9 hours from now\n", "schedule:list", LARAVEL),
    ("+---+\n| Command | Interval | Description | Next Due |\n", "schedule:list", LARAVEL),
    ('[{"expression":"0 0 * * *","command":"php artisan inspire"}]', "schedule:list", LARAVEL),
]


@pytest.mark.parametrize(("text", "what", "advice"), FILES)
def test_another_format_is_named_with_its_page(site, text, what, advice):
    result = site.cronlock("import", input=text)
    assert (result.status, result.out) == (2, "")
    [message] = result.err.splitlines()
    assert what in message
    assert advice in message


def test_a_crontab_may_speak_of_those_formats(site):
    crontab = "# kind: CronJob\n# [Timer]\n0 3 * * * echo '<?php kind: CronJob'\n"
    result = site.cronlock("import", input=crontab + "* * * * * cd /srv && php artisan schedule:run\n")
    assert (result.status, result.out.count("- name:")) == (0, 2)
    assert (
        f"stdin:4: it starts Laravel's scheduler. For a job for each of its events, use `{LARAVEL}`"
        in result.err
    )


@pytest.mark.parametrize("arguments", [(), ("--system",)])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC", "(America/New_York)", "europe/berlin", "CEST"])
def test_a_zone_after_the_timing_is_not_taken_for_the_command(site, zone, arguments):
    crontab = f"0 3 * * * {zone} root backup\n0 4 * * * Bin/run it\n0 5 * * * japan sync\n"
    result = site.cronlock("import", *arguments, input=crontab)
    assert result.status == 2
    assert f"stdin:1: left out: the time zone {zone.strip('()')} follows its time" in result.err
    assert "backup" not in result.out
    assert result.err.count("the time zone") == 1


def rows(heading):
    """The spans of code in each row of a table: the other scheduler's first."""
    section = (ROOT / OTHERS).read_text().split(f"## {heading}")[1].split("\n## ")[0]
    return [re.findall("`(.+?)`", row) for row in section.splitlines() if row.startswith("| `")]


def job_with(site, keys):
    timing = [] if any(key.startswith(("every:", "cron:")) for key in keys) else ["every: day"]
    command = [] if any(key.startswith("command:") for key in keys) else ["command: x"]
    site.write_text("\n  ".join(["backend: local\njobs:\n- name: a", *command, *timing, *keys]))
    schedule = load(str(site.path))
    assert schedule.problems == []
    return schedule.jobs[0]


@pytest.mark.parametrize("heading", ["Kubernetes", "systemd", "Celery"])
def test_the_keys_in_each_table_load(site, heading):
    with_values = [keys for _, *spans in rows(heading) if (keys := [span for span in spans if ": " in span])]
    assert len([job_with(site, keys) for keys in with_values]) > 5


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_the_timers_elapse_when_their_translations_are_due(site):
    timers = [row for row in rows("systemd") if row[0].startswith("OnCalendar=")]
    assert timers
    for timer, *keys in timers:
        command = ["systemd-analyze", "calendar", "--iterations=9", "--base-time=@1800000000"]
        said = subprocess.check_output([*command, timer.partition("=")[2]], env={"TZ": "UTC"}, text=True)
        timing = job_with(site, keys).timing
        slots = [f"{timing.zone.local(slot):%F %T}" for slot in islice(timing.after(1800000000), 9)]
        assert re.findall(r"(\d{4}-\d\d-\d\d [\d:]+) UTC", said) == slots
