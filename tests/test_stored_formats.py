"""Format 1, spelt out. Servers of two releases exclude each other only while these tests stay as they are."""

import json
import time

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, job, minute

SLOT = 1772452800
HOLDER = {"run_id": "f" * 32, "server": "old", "pid": 7, "slot": SLOT, "started_at": SLOT + 0.5}
HOLDER |= {"trigger": "schedule", "v": 1}


@pytest.fixture
def site(site, redis):
    return site.using(redis)


def put(site, key, *lines):
    value = "\n".join(json.dumps(line, separators=(",", ":")) for line in lines)
    site.server.call("SET", f"cronlock:1:{site.settings['namespace']}:{key}", value)


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("Bill: é/x_1.~", "Bill%3A%20%C3%A9%2Fx_1.~"),
        ("x" * 61, "x" * 19 + "=c508e75f24e25db94dff52c9564a51025f695101"),
    ],
    ids=["escaped", "hashed"],
)
def test_claims_and_leases_are_written_in_format_1(site, name, part):
    site.write(job(name, HOLD, run_in_background=True, **BOTH_LOCKS))
    site.tick()
    for value in (site.stored("claim", part, "20260302T120000Z"), site.stored("lease", part)):
        fields = json.loads(value)
        assert fields.keys() == {*HOLDER, "runner"}
        assert (fields["server"], fields["slot"], fields["v"]) == ("a", SLOT, 1)


def test_claims_leases_and_pauses_of_format_1_are_obeyed_whatever_fields_they_gain(site):
    site.write(job("claimed"), job("leased"), job("paused"), defaults=BOTH_LOCKS)
    put(site, "claim:claimed:20260302T120000Z", HOLDER | {"later": 1})
    put(site, "lease:leased", HOLDER | {"later": 1})
    pause = {"job": "paused", "by": "me@old", "reason": None, "since": SLOT, "until": None, "later": 1}
    put(site, "pauses", {"pauses": [pause], "v": 1})
    found = [(record["outcome"], record["holder"]) for record in site.tick().records]
    assert found == [("skipped_other_server", "old"), ("skipped_running", "old"), ("skipped_paused", None)]


def test_history_of_format_1_is_read_and_added_to_without_losing_a_field(site):
    site.write(job())
    totals = {"first_slot": SLOT, "dropped_through": 0, "counts": {"failed": 1}, "v": 1}
    run = {"outcome": "failed", "job": "job", **HOLDER, "started_at": time.time() - 60, "seconds": 1.5}
    put(site, "runs:job", totals, run | {"exit_code": 3, "attempts": 1, "output": "no luck\n", "later": 1})
    site.tick(1)
    found = [(run["slot"], run["server"], run["output"]) for run in site.cronlock("history", "--json").json]
    assert found == [(minute(1), "a", None), (minute(0), "old", "no luck\n")]
    header, _, old = map(json.loads, site.stored("runs", "job").splitlines())
    assert (header["counts"], old["later"]) == ({"failed": 1, "succeeded": 1}, 1)


def test_orders_of_format_1_reach_a_run(site):
    site.write(job(command=HOLD, without_overlapping=True), lease="3s")
    runner = site.start_tick()
    site.wait_for_runs(1)
    run_id = json.loads(site.stored("lease", "job"))["run_id"]
    put(site, f"revoked:{run_id}", {"by": "me@old", "v": 1})
    wait_until(lambda: "unlocked by me@old" in runner.err, "the revocation")
    put(site, f"stop:{run_id}", {"by": "me@old", "v": 1})
    assert runner.finish().outcomes == ["failed"]


def test_the_mark_of_format_1_allows_a_catch_up(site):
    site.write(job(cron="0 12 * * *", catch_up="1h"))
    put(site, "seen:job", {"timing": "0 12 * * * in UTC", "since": SLOT - 60, "renewed_at": SLOT, "v": 1})
    assert site.tick(20).outcomes == ["succeeded"]
