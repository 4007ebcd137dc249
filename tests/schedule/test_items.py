"""`id`, `for_each`, and what `needs` means for items."""

import glob
import os
from pathlib import Path

import pytest

from cronlock.schedule.chain import chain
from cronlock.schedule.selection import matching_names
from tests.site import job

DAILY = {"every": "day", "on_one_server": True}
BILL = {"name": "bill", "for_each": ["a", "b"], **DAILY}
FROM_FILE = BILL | {"for_each": {"file": "tenants.txt"}}


def names(jobs):
    return [job.name for job in jobs]


def test_the_id_is_the_name_unless_it_is_given(jobs):
    schedule = jobs({"name": "new", "id": "old"}, {"name": "old", "id": "older"}, BILL | {"id": "b"}, **DAILY)
    assert list(schedule.ids) == ["old", "older", "b/a", "b/b"]
    assert names(map(schedule.find_by_id, schedule.ids)) == ["new", "old", "bill/a", "bill/b"]
    assert (schedule.find_by_id("new"), jobs({"name": "x", **DAILY}).find("x").id) == (None, "x")


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"name": "x", "id": "bill"}, "has the id 'bill' too"),
        ({"name": "x", "id": "bill/a"}, "has the id 'bill/a' too"),
        ({"name": "bill/b"}, "has this name too"),
    ],
)
def test_no_name_or_id_is_shared_whichever_job_comes_first(jobs, other, said):
    schedule = jobs(BILL, other, **DAILY)
    assert names(schedule.jobs) == ["bill/a", "bill/b"]
    assert said in schedule.problem_of[other["name"]]
    assert names(jobs(other, BILL, **DAILY).jobs) == [other["name"]]


def test_every_broken_job_has_its_message_and_its_id_however_many_there_are(jobs):
    schedule = jobs(*({"name": f"j{n}", "id": f"i{n}"} for n in range(300)), {"name": "x", "id": None})
    assert "job 'j299': it does not say when" in schedule.problem_of["j299"]
    assert (schedule.broken_ids["j299"], schedule.broken_ids["x"]) == ("i299", "x")


def test_items_are_ordinary_jobs_in_order_that_share_one_timing(jobs):
    first, a, b, last = jobs({"name": "first"}, BILL | {"id": "old"}, {"name": "last"}, **DAILY).jobs
    assert (b.name, b.id, b.item, b.group, b.group_id) == ("bill/b", "old/b", "b", "bill", "old")
    assert (first.item, first.group, first.group_id) == (None, None, None)
    assert first.position < a.position < b.position < last.position
    assert a.timing is b.timing


def test_the_name_of_the_job_picks_its_items(jobs):
    schedule = jobs(BILL, BILL | {"name": "empty", "for_each": []}, {"name": "billing", **DAILY})
    by_name = {job.name: job for job in schedule.jobs}
    assert names(schedule.select(["bill"])) == names(schedule.items_of("bill")) == ["bill/a", "bill/b"]
    assert matching_names(by_name, ["bill"]) == matching_names(by_name, ["bil?"]) == ["bill/a", "bill/b"]
    assert (names(schedule.select(["bill/b", "empty"])), schedule.find("bill")) == (["bill/b"], None)


@pytest.mark.parametrize(
    "data", [b"a\nb c#1\n", b"\xef\xbb\xbfa\r\n\r\nb c#1", b"# ours\r a \t# big\rb c#1\ra\r  # gone\r"]
)
def test_a_list_is_read_however_it_was_saved(jobs, data):
    Path("tenants.txt").write_bytes(data)
    assert [job.item for job in jobs(FROM_FILE).jobs] == ["a", "b c#1"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"a\n\n1\tacme", "tenants.txt:3: '1\\tacme' has several values"),
        (b"a\n\x1b[2J", "tenants.txt:2: '\\x1b[2J' cannot be"),
        (b"../etc", "tenants.txt:1: '../etc' cannot be"),
        (b"a\nm\xfcller", "tenants.txt:2: it is not UTF-8"),
        (b"a\n" + b"x" * 196, "tenants.txt:2: 'xxx"),
        (b"\n".join(b"%d" % n for n in range(10_001)), "tenants.txt:10001: there are more than 10,000"),
    ],
    ids=["tab", "escape", "dots", "latin-1", "long", "many"],
)
def test_an_odd_item_is_refused_with_its_line(jobs, data, said):
    Path("tenants.txt").write_bytes(data)
    schedule = jobs(FROM_FILE, {"name": "summary", "needs": "bill/a"})
    assert said in schedule.problem_of["bill"]
    assert "has an error" in schedule.problem_of["summary"]


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ('"a"\n\'b\'\n\u201cc\u201d\n" a "', ["a", "b", "c"]),
        (
            '"Acme, Inc."\n"No. #1"  # first\n"5"" disks"\n\'t Hooft',
            ["Acme, Inc.", "No. #1", '5" disks', "'t Hooft"],
        ),
        ('sep=;\r\na;\r\n;\r\n;b;;\r\n,,\r\n""\r\n\t\t', ["a", "b"]),
        ("\u200ba\nb\u00a0\n\ufeffc\u200e\nd\u00ade\u200d\n\u200b\nf\u00a0g", ["a", "b", "c", "de", "f g"]),
        ("[::1]\n-1\na|b\n{a1}\nx\u200cy", ["[::1]", "-1", "a|b", "{a1}", "x\u200cy"]),
    ],
    ids=["quotes", "within-quotes", "spreadsheet", "invisible", "only-odd"],
)
def test_an_exported_list_gives_the_items_of_a_clean_one(jobs, text, items):
    Path("tenants.txt").write_bytes(text.encode())
    assert [job.item for job in jobs(FROM_FILE).jobs] == items


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (" slug \n------\n acme\n(1 row)\n", "2: this is the frame of a table"),
        ("slug\nacme\nglobex\n(2 rows)\n", "4: this is the frame of a table"),
        ("+------+\n| slug |\n+------+\n", "1: this is the frame of a table"),
        ("\u250c\u2500\u2500\u2510\n", "1: this is the frame of a table"),
        ('["acme"]', "1: this is JSON"),
        ('[\n  "acme"\n]', "1: this is JSON"),
        ('{"slug": "acme"}\n', "1: this is JSON"),
        ("[]", "1: this is JSON"),
        ("tenants:\n  - acme\n", "2: this is a list in YAML"),
        ("```csv\nacme\n```\n", "1: this line belongs to Markdown"),
        ("a,b,c", "1: 'a,b,c' has several values"),
        ('a\n"b";"c"', "has several values"),
        ('"a\nb"', "1: a quote is not closed"),
        (';;\n""\n', "1: it is empty"),
        ("-" * 2_000_000 + "x", "makes a name"),
        ('"a",' * 100_000, "has several values"),
    ],
    ids=lambda text: text[:12],
)
def test_a_list_in_another_format_is_named_for_what_it_is(jobs, text, said):
    Path("tenants.txt").write_bytes(text.encode())
    assert said in jobs(FROM_FILE).problem_of["bill"]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink(path, path), len])
def test_a_list_that_cannot_be_read_is_an_error_of_its_job_and_is_watched(jobs, make):
    make("tenants.txt")
    schedule = jobs(FROM_FILE, {"name": "other", **DAILY})
    assert "for_each: cannot read" in schedule.problem_of["bill"]
    assert names(schedule.jobs) == ["other"]
    assert schedule.globs == {(path := os.path.abspath("tenants.txt")): glob.glob(path)}


def test_the_list_is_a_source_and_counts_for_the_digest(jobs):
    Path("tenants.txt").write_text("a")
    before = jobs(FROM_FILE)
    Path("tenants.txt").write_text("a\nb")
    assert jobs(FROM_FILE).digest != before.digest
    assert before.sources[os.path.abspath("tenants.txt")] == b"a"


def test_a_need_of_the_job_is_one_of_each_item_or_only_of_the_namesake(jobs):
    schedule = jobs(
        {"name": "summary", "needs": [{"job": "bill", "outcome": "any"}, {"job": "bill/b", "slots": "all"}]},
        {"name": "mail", "for_each": ["b", "z"], "needs": ["bill", "none"]},
        BILL,
        BILL | {"name": "none", "for_each": []},
    )
    summary, mail_b, mail_z, bill_a, bill_b = schedule.jobs
    assert (mail_b.needs, mail_b.empty_needs, summary.empty_needs) == (("bill/b",), ("none",), ())
    assert summary.needs == mail_z.needs == ("bill/a", "bill/b")
    assert [(need.slots, need.outcome, need.group) for need in map(summary.need_of, summary.needs)] == [
        ("latest", "any", "bill"),
        ("all", "success", None),
    ]
    assert (bill_a.needed_by, bill_b.needed_by) == (("summary", "mail/z"), ("summary", "mail/b", "mail/z"))
    assert summary.timing is mail_z.timing is bill_a.timing
    assert [link.job.name for link in chain(schedule, summary, "needs")] == ["summary", "bill"]


def test_namesakes_may_be_many_but_a_large_product_is_refused(jobs):
    Path("tenants.txt").write_text("\n".join(map(str, range(5000))))
    schedule = jobs(
        FROM_FILE,
        {"name": "mail", "for_each": {"file": "tenants.txt"}, "needs": "bill"},
        {"name": "product", "for_each": [f"x{n}" for n in range(101)], "needs": "bill"},
        {"name": "summary", "needs": "mail"},
    )
    assert (len(schedule.jobs), list(schedule.problem_of)) == (10_001, ["product"])
    assert "over 500,000 pairs" in schedule.problems[0]


def test_items_count_for_the_limit_on_jobs(jobs):
    Path("tenants.txt").write_text("\n".join(map(str, range(10_000))))
    schedule = jobs(*(FROM_FILE | {"name": f"j{n}"} for n in range(6)))
    assert "more than 50,000 jobs" in schedule.problem_of["j5"]


def test_an_item_reaches_its_job_as_text_and_an_idle_tick_sees_the_list_change(site):
    (tenants := site.folder / "tenants.txt").write_text("# none")
    command = 'echo "$CRONLOCK_JOB=${CRONLOCK_ITEM-unset}" >> said'
    site.write(job("bill", command, for_each={"file": "tenants.txt"}))
    assert site.tick().outcomes == site.tick().outcomes == []
    tenants.write_text('"$(touch hacked); \'*"\n-x/y')
    assert site.tick().outcomes == ["succeeded"] * 2
    site.write(job("plain", command))
    site.tick(env={"CRONLOCK_ITEM": "outer"})
    assert site.read("said").splitlines() == [
        "bill/$(touch hacked); '*=$(touch hacked); '*",
        "bill/-x/y=-x/y",
        "plain=unset",
    ]
