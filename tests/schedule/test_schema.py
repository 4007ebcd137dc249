"""The JSON Schema, the example file and the reference all follow the keys' declarations."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from cronlock.errors import Invalid
from cronlock.schedule.alerts import Alert
from cronlock.schedule.catch_up import CatchUp
from cronlock.schedule.destinations import Email, Output, Ping
from cronlock.schedule.for_each import ItemFile
from cronlock.schedule.job import Job
from cronlock.schedule.needs_key import NeedKeys
from cronlock.schedule.params_key import ParamKeys
from cronlock.schedule.pools import Pool
from cronlock.schedule.settings import Settings, json_schema

ROOT = Path(__file__).parents[2]
VALIDATOR = Draft202012Validator(json_schema())


def with_job(**keys):
    return {"jobs": [{"name": "a", "command": "x", "every": "day", **keys}]}


def test_the_published_schema_is_what_check_prints_and_needs_no_schedule(site):
    result = site.cronlock("check", "--schema")
    assert result.status == 0
    Draft202012Validator.check_schema(result.json)
    assert result.out == (ROOT / "schedule.schema.json").read_text(), "cronlock check --schema > that file"


def test_the_example_satisfies_the_schema():
    VALIDATOR.validate(yaml.safe_load((ROOT / "schedule.example.yaml").read_text()))


@pytest.mark.parametrize(
    "document",
    [
        {"jobs": None, "x-anchors": [1], "lease": "1m 30s", "smtp": "smtps://mail", "timezone": "Asia/Tokyo"},
        {"defaults": {"command": "x", "every": "day"}, "jobs": [{"name": 7, "timeout": None, "x-team": "a"}]},
        {"include": "none/*.yaml", "alerts": [{"email": "root", "on": ["died"], "repeat": "1h"}]},
        with_job(pool="b", tags=["x"], store_output="always") | {"pools": {"a": 2, "b": {"size": 1}}},
        with_job(catch_up={"within": "3d", "slots": "all"}, rerun_if_died=2, skip_dates=["2026-12-24"]),
        with_job(id="old", for_each=["acme", 7], retry_delay=["1s", 0], succeed_within="5h", alert_after=2),
        with_job(every=None, params={"A": None, "B": {}, "C": {"default": 1, "pattern": "[0-9]+"}}),
        {
            "defaults": {"command": "x", "on_one_server": True},
            "jobs": [
                {"name": "a", "every": "hour"},
                {"name": "b", "needs": {"job": "a", "slots": "latest"}},
                {"name": "c", "needs": ["b", {"job": "a", "slots": "all", "outcome": "any"}]},
            ],
        },
        with_job(dates="2027-01-01..", skip_dates=[{"holidays": "DE-BY"}, "may 1"]),
        with_job(every=None, cron=["0 9 * * 1,2", "@daily"], skip_dates="Jan 15, 2027, 2027-02-01, may 1"),
        with_job(every="month", at=["1:00", "5pm"], days=[1, "last"], between="22:00-06:00"),
        with_job(command=["sleep", 1], when=True, env={"A": 1}, retries=2, retry_delay=0, catch_up="6h"),
        with_job(without_overlapping=10, overlap_scope="server", output={"path": "log", "append": False}),
        with_job(
            without_overlapping="2h", ping={"after": "https://host"}, email={"to": ["root"], "on": "output"}
        ),
    ],
)
def test_schema_and_loader_both_accept(read, document):
    VALIDATOR.validate(document)
    assert read(json.dumps(document), backend="local").problems == []


@pytest.mark.parametrize(
    "document",
    [
        {},
        {"jobs": {"a": {}}},
        {"jobs": [{"command": "x", "every": "day"}]},
        {"jobs": [], "lease": 45},
        {"jobs": [], "timezon": "UTC"},
        {"jobs": [], "defaults": {"name": "a"}},
        {"jobs": [], "defaults": {"retries": -1}},
        {"jobs": [], "pools": {"a": 0}},
        {"jobs": [], "alerts": [{"on": "died"}]},
        {"jobs": [], "alerts": [{"email": "root", "command": "x"}]},
        {"jobs": [], "alerts": [{"email": "root", "on": ["dead"]}]},
        with_job(catch_up={"slots": "all"}),
        {"jobs": [], "defaults": {"id": "a"}},
        with_job(for_each="tenants.txt"),
        with_job(for_each={"path": "tenants.txt"}),
        with_job(needs=[{"slots": "all"}]),
        with_job(params={"A": "1"}),
        with_job(retry_delay=[]),
        with_job(every=None, cron=[]),
        with_job(alert_after=0),
        with_job(store_output="never"),
        with_job(onOneServer=True),
        with_job(on_one_server="maybe"),
        with_job(command=[]),
        with_job(command=None),
        with_job(timeout="soon"),
        with_job(on_lock_lost="die"),
        with_job(env={"A": [1]}),
        with_job(output={"append": True}),
        with_job(email={"on": "failure"}),
    ],
)
def test_schema_and_loader_both_refuse(read, document):
    assert not VALIDATOR.is_valid(document)
    try:
        assert read(json.dumps(document)).problems
    except Invalid as error:
        assert str(error).startswith("schedule.yaml:1: ")


def test_the_reference_has_a_row_for_every_key():
    lines = (ROOT / "docs/reference/keys.md").read_text().splitlines()
    first_cells = " ".join(line.split("|")[1] for line in lines if line.startswith("|"))
    sections = {"output.": [Output], "ping.": [Ping], "email.": [Email]}
    sections |= {"catch_up.": [CatchUp], "": [Settings, Job], "needs.": [NeedKeys]}
    sections |= {"alerts.": [Alert], "pools.NAME.": [Pool]}
    sections |= {"params.NAME.": [ParamKeys], "for_each.": [ItemFile]}
    names = [prefix + name for prefix, group in sections.items() for cls in group for name in cls.keys()]  # noqa: SIM118
    assert [name for name in names if f"`{name}`" not in first_cells] == []
