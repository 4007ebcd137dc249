"""Records of the wrong shape, and records with fields from a later release."""

import json
import time

import pytest

from tests.site import BOTH_LOCKS, job

KEYS = ["pauses", "servers:pauses", "servers", "execs", "files", "runs:job", "skips:job", "owed:job"]
KEYS += ["slots:kept", "runs:kept", "seen:kept", "queue:db"]
FIELDS = [
    "pauses",
    "entries",
    "counts",
    "first_slot",
    "dropped_through",
    "begun",
    "waiting",
    "taken",
    "since",
]
ENTRY = {name: [1e999] for name in ["job", "slot", "seen_at", "until", "started_at", "run_id"]}


def put(site, key, value):
    site.server.call("SET", f"cronlock:1:{site.settings['namespace']}:{key}", value)


@pytest.mark.parametrize("odd", [None, [ENTRY, 5], {"a": ENTRY, "b": 5}], ids=["null", "list", "mapping"])
def test_a_record_of_the_wrong_shape_stops_nothing(redis_fleet, odd):
    site = redis_fleet
    site.write(job(**BOTH_LOCKS), job("kept", catch_up="1h", pool="db", spread=True), pools={"db": 1})
    line = json.dumps({"outcome": "failed", **ENTRY}, separators=(",", ":"))
    for key in KEYS:
        put(
            site,
            key,
            json.dumps(dict.fromkeys(FIELDS, odd)) + (f"\n{line}" if key.startswith("runs") else ""),
        )
    assert [site.cronlock(command).status for command in ("status", "resume", "metrics")] == [0, 0, 0]
    assert site.tick().outcomes == ["succeeded", "succeeded"]
    assert len(site.cronlock("history", "--json").json) == 2


def test_rewriting_a_record_keeps_what_a_later_release_put_in_it(redis_fleet):
    site, later = redis_fleet, {"later": 1}
    site.write(job(catch_up="1h"), job("other"))
    put(site, "pauses", json.dumps({"pauses": [{"job": "other", "by": "me", "since": 1, **later}], **later}))
    put(site, "servers", json.dumps({"entries": {"a": {"seen_at": time.time(), **later}}, **later}))
    put(site, "slots:job", json.dumps(later))
    site.tick()
    site.cronlock("pause", "job")
    stored = [site.stored("pauses"), site.stored("servers"), site.stored("slots", "job")]
    assert [value.count('"later":1') for value in stored] == [2, 2, 1]


def test_an_incident_keeps_what_a_later_release_put_in_its_record(redis_fleet):
    site = redis_fleet
    site.write(job(command="false"), alerts=[{"command": "true"}])
    put(site, "alerts:job", json.dumps({"later": 1}))
    site.tick()
    record = json.loads(site.stored("alerts", "job"))
    assert [trouble["event"] for trouble in record["troubles"]] == ["failed"]
    assert record["later"] == 1
