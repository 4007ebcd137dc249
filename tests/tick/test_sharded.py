"""Ticks on a backend that hides several shards behind one address."""

from collections import Counter

import pytest

from tests.servers import SHARDED_KINDS
from tests.servers.fixtures import kinds
from tests.site import BOTH_LOCKS, HOLD, job

pytestmark = pytest.mark.parametrize("backend", kinds(*SHARDED_KINDS), indirect=True)

# So many that some job's claim and lease are surely on two shards.
NAMES = [f"job-{number}" for number in range(16)]


def test_a_job_with_both_locks_gets_no_second_copy_and_its_lease_is_where_others_look(fleet):
    fleet.write(*(job(name, HOLD, run_in_background=True, **BOTH_LOCKS) for name in NAMES))
    assert fleet.tick(0).outcomes == ["started"] * len(NAMES)
    assert [fleet.lease_holder(name) for name in NAMES] == ["a"] * len(NAMES)
    assert fleet.tick(1, server="b").outcomes == ["skipped_running"] * len(NAMES)
    fleet.let_go()
    fleet.wait_until_quiet()
    assert Counter(run.job for run in fleet.runs()) == Counter(NAMES)
    assert not any(map(fleet.lease_holder, NAMES))


def test_runs_are_recorded_and_release_their_leases(fleet):
    fleet.write(*(job(name, **BOTH_LOCKS) for name in NAMES))
    for number, server in enumerate("ab"):
        result = fleet.tick(number, server=server)
        assert (result.status, result.err, result.outcomes) == (0, "", ["succeeded"] * len(NAMES))
    assert [run["server"] for run in fleet.cronlock("history", NAMES[0], "--json").json] == ["b", "a"]
    assert [server["name"] for server in fleet.cronlock("status", "--json").json["servers"]] == ["a", "b"]


def test_test_lock_passes_and_a_pause_can_be_set(fleet):
    fleet.write(job(**BOTH_LOCKS))
    assert fleet.cronlock("test-lock", "--json").json["passed"]
    assert fleet.cronlock("pause").status == 0
    assert fleet.tick().outcomes == ["skipped_paused"]
