import time

from prometheus_client.parser import text_string_to_metric_families

from tests.fleet.support import START, fill, slot, start_tick, tick
from tests.site import HOLD, job

AWKWARD = ['say "hi"', "C:\\new\\", 'x"} 1 # {y="', "größe 請求"]


def metrics(site, *arguments, **options):
    """For each job, its figures as Prometheus' parser reads them."""
    found = {}
    for family in text_string_to_metric_families(site.cronlock("metrics", *arguments, **options).out):
        for sample in family.samples:
            assert sample.labels["cronlock_namespace"] == site.settings["namespace"]
            figures = found.setdefault(sample.labels.get("job_name"), {})
            name = sample.name.removeprefix("cronlock_job_")
            figures[name] = figures.get(name, 0) + sample.value
    return found


def test_any_job_name_is_a_label_whatever_the_locale(site):
    site.write(*map(job, AWKWARD))
    assert list(metrics(site, env={"PYTHONIOENCODING": "ascii"})) == [None, *AWKWARD]


def test_it_gives_the_last_success_the_duration_and_the_failures(site):
    site.write(job(command="test ! -e runs && touch runs"), job("broken", cron="never"))
    before = time.time()
    tick(site, 0)
    after = time.time()
    tick(site, 1)
    found = metrics(site)
    figures, success = found["job"], found["job"]["last_success_timestamp_seconds"]
    assert before < success < after and 0 <= figures["last_duration_seconds"] < time.time() - after
    assert figures["success_due_timestamp_seconds"] == success // 60 * 60 + 60
    assert [figures[name] for name in ("successes_total", "failures_total", "last_run_failed")] == [1, 1, 1]
    # The broken job, the failure, and the slots that no tick has run since.
    assert found[None] == {"cronlock_schedule_errors": 1, "cronlock_troubles": 3}
    assert site.cronlock("metrics", "--json").json[0].items() >= figures.items()


def test_counters_go_on_after_history_has_dropped_their_runs(site):
    site.write(job())
    fill(site, "succeeded", range(150))
    assert metrics(site)["job"]["successes_total"] == 150


def test_a_slot_is_missed_only_if_nobody_ran_it_or_held_it_back_on_purpose(site):
    site.write(job(command=HOLD, without_overlapping=True, hosts="[ab]"))
    start_tick(site, 0)
    assert tick(site, 1, server="b").outcomes == ["skipped_running"]
    assert tick(site, 2, server="c").outcomes == ["skipped_filter"]
    site.cronlock("pause")
    assert tick(site, 4, server="b").outcomes == ["skipped_paused"]
    # Slots 2, 3 and 5 are missed. Slot 6 has two minutes' grace.
    figures = metrics(site, "--at", slot(7))["job"]
    assert [figures[name] for name in ("missed_slots", "overlap_skips_total", "running", "paused")] == [
        3,
        1,
        1,
        1,
    ]


def test_slots_in_a_pause_that_no_tick_saw_are_not_missed(site, moved_clock):
    site.write(job(), job("urgent", even_when_paused=True))
    tick(site, 0)
    for minutes, command in [(1.5, "pause"), (4.5, "resume")]:
        moved_clock.set(slot(minutes))
        site.cronlock(command, env=moved_clock.env)
    # Of the slots 1 to 5, the pause excuses 2, 3 and 4.
    figures = metrics(site, "--at", slot(7))
    assert (figures["job"]["missed_slots"], figures["urgent"]["missed_slots"]) == (2, 5)


def test_slots_outside_a_jobs_hours_are_neither_missed_nor_due(site):
    hour = time.gmtime(START).tm_hour
    site.write(job(unless_between=f"{hour}:01-{hour}:08"))
    fill(site, "succeeded", [0], seconds=1, attempts=1)
    figures = metrics(site, "--at", slot(12))["job"]
    assert (figures["missed_slots"], figures["success_due_timestamp_seconds"]) == (2, START + 9 * 60)


def test_a_job_with_no_record_has_figures_and_no_job_at_all_is_a_warning(site):
    assert "no job is known" in site.cronlock("metrics").err
    site.write(job())
    figures = metrics(site)["job"]
    assert (figures["last_success_timestamp_seconds"], figures["missed_slots"]) == (0, 0)
