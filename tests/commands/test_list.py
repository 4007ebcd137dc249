from tests.site import BOTH_LOCKS, HOLD, job, minute


def test_the_table_says_each_schedule_in_words_and_how_soon_it_is_due(site):
    site.write(
        job("report", cron="0 16 * * mon", description="For finance", **BOTH_LOCKS),
        job("off", enabled=False),
        timezone="Europe/Berlin",
    )
    _, report, off = site.cronlock("list", "--at", minute(0)).out.splitlines()
    for words in [
        "Monday",
        "Mon 2026-03-02 16:00 CET",
        "in 3 hours",
        "one server, no overlap",
        "For finance",
    ]:
        assert words in report
    assert "disabled" in off
    assert (
        "Tue 2026-03-03 00:00 JST" in site.cronlock("list", "--at", minute(0), "--timezone", "Asia/Tokyo").out
    )


def test_json_has_the_promised_fields_and_the_next_slot_lies_after_now(site):
    site.write(job(cron="*/5 * * * *", on_one_server=True))
    [entry] = site.cronlock("list", "--json", "--next", 2, "--at", minute(0)).json
    promised = {
        "name": "job",
        "schedule": "*/5 * * * *",
        "timezone": "UTC",
        "next_due": minute(5),
        "upcoming": [minute(5), minute(10)],
        "on_one_server": True,
        "without_overlapping": False,
        "run_in_background": False,
        "running": None,
    }
    assert promised.items() <= entry.items()


def test_it_names_the_server_that_runs_a_job_now(redis_fleet):
    redis_fleet.write(job(command=HOLD, without_overlapping=True, run_in_background=True))
    redis_fleet.tick()
    assert "running on a" in redis_fleet.cronlock("list", server="b").out


def test_a_bad_job_does_not_hide_the_others_and_an_empty_file_says_what_to_do(site):
    site.write(job("good"), job("bad", cron="nonsense"))
    result = site.cronlock("list")
    assert (result.status, "good" in result.out, "'bad'" in result.err) == (2, True, True)
    site.write()
    assert "has no jobs yet" in site.cronlock("list").out
