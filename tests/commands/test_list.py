import pytest

from cronlock.cli.options import parse_last_moment
from tests.site import BOTH_LOCKS, HOLD, job, minute


def test_the_table_says_each_schedule_in_words_and_how_soon_it_is_due(site):
    site.write(
        job("report", cron="0 16 * * mon", description="For finance", **BOTH_LOCKS),
        job("off", enabled=False),
        timezone="Europe/Berlin",
    )
    _, report, off = site.cronlock("list", "--at", minute(0)).out.splitlines()
    assert report == "report  at 16:00 on Monday  Mon 16:00 CET  one server, no overlap  For finance"
    assert "disabled" in off
    in_full = site.cronlock("list", "report", "--at", minute(0), "--timezone", "Asia/Tokyo").out
    for words in ["(0 16 * * mon)", "Tue 2026-03-03 00:00 JST, in 3 hours", "For finance", "schedule.yaml:"]:
        assert words in in_full


def test_names_globs_and_tags_narrow_the_table_which_shows_what_a_job_waits_for(site):
    site.write(job("a-1", on_one_server=True), job("b", tags="etl", needs="a-1", every=None), job("c"))
    _, first, second = site.cronlock("list", "a-*", "--tag", "etl").out.splitlines()
    assert (first.split()[0], second.split()[:3]) == ("a-1", ["b", "after", "a-1"])


def test_one_job_in_full_has_its_chain_and_no_password(site):
    site.write_text(
        """
        backend: local
        defaults: {command: "mysql -u me -phunter2 | curl https://me:hunter2@host?token=hunter2"}
        jobs:
        - {name: a, every: day, on_one_server: true, env: {KEY: hunter2}, ping: "https://host/hunter2"}
        - {name: b, needs: a}
        - {name: c, needs: a}
        - {name: d, needs: [b, c]}
        - {name: e, needs: d}
        """
    )
    keys, tree = site.cronlock("list", "a").out.split("\nThese wait for it:\n")
    assert "curl https://me:***@host" in keys and "KEY" in keys and "hunter2" not in keys
    assert tree.splitlines() == [
        "  a (every day at 00:00)",
        "  ├── b",
        "  │   └── d",
        "  │       └── e",
        "  └── c",
        "      └── d (see above)",
    ]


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


def test_a_job_with_items_has_one_line_unless_its_items_are_asked_for(site):
    site.write(
        job("bill", for_each=["acme", "globex"], on_one_server=True),
        job("summary", needs=[{"job": "bill", "outcome": "any"}], every=None),
        job("refund", params={"ORDER": {"pattern": "[0-9]+"}}, every=None),
    )
    _, bill, summary, refund = site.cronlock("list").out.splitlines()
    assert "every minute, for 2 items" in bill and "after bill (any outcome)" in summary
    assert "only on request" in refund
    rows = site.cronlock("list", "bill/*").out.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["bill/acme", "bill/globex"]
    in_full = site.cronlock("list", "bill").out
    assert "acme and globex" in in_full and "└── summary" in in_full
    assert [entry["item"] for entry in site.cronlock("list", "bill", "--json").json] == ["acme", "globex"]


def test_the_next_slots_are_those_that_between_lets_run(site):
    site.write(job(every="hour", between="22:00-23:30"))
    [entry] = site.cronlock("list", "--json", "--next", 3, "--at", "2 March 2026 at 1pm +01:00").json
    assert entry["upcoming"] == ["2026-03-02T22:00:00Z", "2026-03-02T23:00:00Z", "2026-03-03T22:00:00Z"]


def test_file_only_needs_no_secret_and_no_backend(site):
    site.write(job(), backend="redis://:${PASSWORD}@127.0.0.1:1", secrets_file="gone.env")
    result = site.cronlock("list", "--file-only", "--next", 1, "--at", minute(0))
    assert (result.status, result.err, "2026-03-02 12:01" in result.out) == (0, "", True)


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("2027-01-15", "2027-01-15 23:59:59"),
        ("15 Jan 2027 UTC", "2027-01-15 23:59:59+00:00"),
        ("2027-01-15T00:00", "2027-01-15 00:00:00"),
        ("15.01.2027 midnight", "2027-01-15 00:00:00"),
    ],
)
def test_a_date_that_ends_a_range_includes_its_whole_day(text, last):
    assert str(parse_last_moment(text)) == last


def test_a_range_has_every_slot_in_the_order_of_time_and_name(site):
    site.write(
        job("sync", every="hour", between="12:30-14:00"),
        job("bill", cron="0 12,13 * * *", for_each=["b", "a"]),
        job("off", enabled=False),
        job("asked", every=None, on_request=True),
    )
    result = site.cronlock("list", "--from", minute(0), "--to", minute(180))
    assert result.out.splitlines() == [
        f"{minute(0)} bill/a",
        f"{minute(0)} bill/b",
        f"{minute(60)} bill/a",
        f"{minute(60)} bill/b",
        f"{minute(60)} sync",
        f"{minute(120)} sync",
    ]
    as_json = site.cronlock("list", "sync", "--json", "--at", minute(61), "--to", minute(120)).json
    assert as_json == [{"job": "sync", "slot": minute(120)}]
    assert site.cronlock("list", "off", "--json", "--from", minute(0), "--to", minute(9)).json == []


def test_a_range_of_days_goes_by_the_schedules_zone_and_needs_no_backend(site):
    site.write(job(cron="30 2 * * *"), timezone="Europe/Berlin", backend="redis://127.0.0.1:1")
    result = site.cronlock(
        "list", "--from", "27.03.2027", "--to", "2027-03-28", "--timezone", "Europe/Berlin"
    )
    assert result == (0, "2027-03-27T02:30:00+01:00 job\n2027-03-28T03:00:00+02:00 job\n", "")


@pytest.mark.parametrize("form", ["", "--json"])
def test_a_range_is_printed_as_it_is_worked_out(site, form):
    site.write(job(every="second"))
    script = f'"$0" "$@" {form} | head -3'
    result = site.cronlock("list", "--from", minute(0), "--to", "9000-01-01", prefix=["sh", "-c", script])
    assert ("12:00:01Z" in result.out, result.err) == (True, "")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--from", minute(0)], "--from needs --to"),
        (["--from", minute(1), "--to", minute(0)], "--from is later than --to"),
        (["--to", minute(0)], "--to is in the past"),
        (["--to", minute(0), "--next", 1], "--next does not go with --to"),
    ],
)
def test_a_range_that_makes_no_sense_is_refused(site, arguments, said):
    site.write(job())
    result = site.cronlock("list", *arguments)
    assert (result.status, result.out, said in result.err) == (2, "", True)
