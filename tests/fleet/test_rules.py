"""The manual's rules for Prometheus, fed with what `metrics` really prints."""

import re
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from tests.site import job
from tests.tracking.support import DAY, at

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
PAGES = sorted((Path(__file__).parents[2] / "docs").rglob("*.md"))
NOON = datetime.fromisoformat(at(0)).timestamp()
STOPPED, TROUBLE = "JobHasStoppedRunning", "CronlockNeedsAttention"


def assert_firing(site, expected):
    """Two hours after noon, these alerts fire and no others. Each is a name and a job's name."""
    [rules] = [
        each for page in PAGES for each in re.findall(r"```yaml\n(groups:.*?)```", page.read_text(), re.S)
    ]
    (site.root / "rules.yaml").write_text(rules)
    lines = [line.rsplit(" ", 1) for line in site.cronlock("metrics").out.splitlines() if line[0] != "#"]
    # promtool's clock starts at 0.
    series = [
        {"series": name, "values": f"{float(value) - NOON * ('_timestamp_' in name):f}x130"}
        for name, value in lines
    ]
    samples = [
        {
            "labels": f'{{alertname="{alert}",job_name="{name}"}}' if name else f'{{alertname="{alert}"}}',
            "value": 1,
        }
        for alert, name in expected
    ]
    query = 'count by (alertname, job_name) (ALERTS{alertstate="firing"})'
    test = {"interval": "1m", "input_series": series}
    test["promql_expr_test"] = [{"expr": query, "eval_time": "2h", "exp_samples": samples}]
    (site.root / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
    done = subprocess.run(
        ["promtool", "test", "rules", "test.yaml"], cwd=site.root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("keys", "typo", "expected"),
    [
        ({}, {"timout": "1m"}, [(STOPPED, "often"), (TROUBLE, None)]),
        ({"id": "earlier"}, {"every": "mniute"}, [(STOPPED, "often"), (TROUBLE, None)]),
        ({"for_each": ["a", "b"]}, {"timout": "1m"}, [(TROUBLE, None)]),
    ],
)
def test_a_typo_in_one_job_fires(site, cron, keys, typo, expected):
    site.write(job("daily", cron="0 12 * * *"), job("often", **keys))
    cron.tick(0)
    site.write(job("daily", cron="0 12 * * *"), job("often", **keys | typo))
    cron.move_to(120)
    site.cronlock("run")
    assert_firing(site, expected)


def test_an_empty_backend_fires_and_a_paused_job_only_once_it_is_forgotten(site, cron):
    site.write(job("daily", cron="0 12 * * *"), job("often"))
    assert_firing(site, [("CronlockHasNoRecord", None)])
    cron.tick(0)
    site.cronlock("pause", "often")
    cron.tick(120)
    assert_firing(site, [])
    cron.tick(DAY)
    cron.tick(DAY + 1)
    assert_firing(site, [(TROUBLE, None)])
