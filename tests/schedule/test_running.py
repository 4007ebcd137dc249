"""The file, through a real tick."""

import shutil
from pathlib import Path

from cronlock.processes.execution import Ending, Execution
from cronlock.processes.launch import Launch
from cronlock.processes.steps import perform
from cronlock.records.run import Run
from tests.site import LOG, job


def write(site, *timings):
    jobs = [f"- name: job-{number}\n  command: {LOG}\n  {keys}\n" for number, keys in enumerate(timings)]
    site.write_text("jobs:\n" + "".join(jobs))


def test_a_typo_in_one_cron_expression_stops_no_other_job(site):
    write(site, "every: minute", "cron: '* * * * frday'", "every: minute")
    result = site.tick()
    assert [run.job for run in site.runs()] == ["job-0", "job-2"]
    assert result.status == 2
    assert "schedule.yaml:7: job 'job-1': cron '* * * * frday'" in result.err


def test_an_error_is_repeated_on_every_tick_even_if_nothing_is_due(site):
    write(site, "every: year", "every: firday")
    assert [site.tick().status, site.tick().status] == [2, 2]


def test_a_time_without_quotes_is_that_time_of_day(site):
    write(site, "every: day\n  at: 15:00")
    for time in ["09:00", "15:00"]:  # YAML 1.1 reads 15:00 as 900.
        site.cronlock("run", "--at", f"2026-03-02T{time}")
    assert [run.slot for run in site.runs()] == ["2026-03-02T15:00:00Z"]


def test_a_six_field_expression_is_pointed_to_seconds_and_does_not_run(site):
    write(site, "cron: '*/10 * * * * *'")
    result = site.tick()
    assert (result.status, site.runs()) == (2, [])
    assert "six fields" in result.err
    assert "every: N seconds" in result.err


def test_of_two_jobs_with_one_name_the_first_runs(site):
    site.write_text(
        "defaults: {every: minute}\njobs: [{name: a, command: echo 1}, {name: a, command: echo 2}]"
    )
    result = site.cronlock("run")
    assert (result.status, result.out) == (2, "1\n")


def test_a_mistake_under_defaults_runs_nothing(site):
    site.write_text("defaults: {on_one_servr: true}\njobs: [{name: a, command: echo 1, every: minute}]")
    result = site.cronlock("run")
    assert (result.status, result.out) == (2, "")


def test_a_change_of_the_local_zone_is_noticed_after_an_idle_tick(site):
    write(site, "every: day\n  at: 21:00\n  timezone: local")
    assert [site.tick(env={"TZ": zone}).outcomes for zone in ["UTC", "Asia/Tokyo"]] == [[], ["succeeded"]]


def test_the_example_runs_as_it_stands_and_writes_nothing_beside_itself(site):
    shutil.copy(Path(__file__).parents[2] / "schedule.example.yaml", site.path)
    assert site.cronlock("check").out.endswith("no problems\n")
    result = site.cronlock("run", "--json", "--wait", "--at", "2026-03-06T17:00")
    assert (result.status, len(result.records)) == (0, 3)
    assert "heartbeat for 2026-03-06T16:00:00Z" in result.err
    assert list(site.folder.iterdir()) == [site.path]


def test_a_job_is_told_its_local_date_and_the_slot_before(site):
    say = 'echo "$CRONLOCK_DATE $CRONLOCK_PREVIOUS_SLOT." >> said'
    site.write(
        job("daily", say, every="day", at="0:30"),
        job("window", say, every="30 minutes", between="00:30-06:00"),
        job("single", say, every=None, once="2026-03-30 00:30"),
        timezone="Europe/Berlin",
    )
    site.cronlock("run", "--at", "2026-03-30T00:30")
    assert site.read("said").splitlines() == [
        "2026-03-30 2026-03-28T23:30:00Z.",
        "2026-03-30 2026-03-29T04:00:00Z.",
        "2026-03-30 .",
    ]


def test_each_retry_waits_for_its_own_delay_and_the_last_one_repeats(read):
    [failing] = read("jobs: [{name: a, command: x, every: day, retries: 4, retry_delay: [1s, 1m]}]").jobs
    rests, run = [], Run("a", 0)
    execution = Execution(failing, Launch(None, {}))
    execution.attempt = lambda *_: Ending(1)
    execution.wait_before_retry = lambda seconds: rests.append(seconds) or True
    perform(execution, run, None, print, print)
    assert (rests, run.attempts) == ([1, 60, 60, 60], 5)
