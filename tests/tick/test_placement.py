from collections import Counter

from tests.servers import wait_until
from tests.site import job, minute

SPREAD = {"on_one_server": True, "spread": True, "run_in_background": True}


def test_with_spread_each_server_gets_its_share_and_a_dead_favourite_loses_no_slot(redis_fleet):
    site, jobs = redis_fleet, [job(f"job {number}") for number in range(60)]
    site.write(job("hello"))
    for server in "abc":
        site.tick(0, server=server)
    site.write(*jobs, defaults=SPREAD, head_start="1h")
    for server in "abc":
        before = len(site.runs())
        site.start_tick(1, "--wait", server=server)
        wait_until(lambda before=before: len(site.runs()) > before, "this server to take its share")
    shares = Counter(run.server for run in site.wait_for_runs(63)[3:])
    assert min(shares[server] for server in "abc") >= 12

    site.write(*jobs, defaults=SPREAD, head_start="0.2s")
    site.tick(2, "--wait")
    assert len([run for run in site.runs() if run.slot == minute(2)]) == 60


def test_the_wait_for_a_preferred_host_holds_no_other_job_up(site):
    site.write(job("preferred", prefer_hosts="big-*", on_one_server=True), job("other"), head_start="1h")
    small = site.start_tick(0, server="small")
    site.wait_for_runs(1)
    site.tick(0, "preferred", server="big-1")
    assert [(run.job, run.server) for run in site.runs()] == [("other", "small"), ("preferred", "big-1")]
    assert small.poll() is None
    site.write(job("preferred", prefer_hosts="big-*", on_one_server=True), head_start="0.2s")
    assert site.tick(1, server="small").outcomes == ["succeeded"]
