from tests.fleet.support import fill, slot, tick
from tests.site import LOG, job


def backfill(first, last, *flags):
    return ["backfill", "job", "--from", slot(first), "--to", slot(last), "--yes", *flags]


def test_it_runs_what_has_no_success_stops_at_a_failure_and_continues(site):
    site.write(
        job(command=f'[ -e mended ] || [ "$CRONLOCK_SLOT" != {slot(2)} ] && {LOG}', on_one_server=True)
    )
    tick(site, 1)
    tick(site, 2)
    assert [run["slot"] for run in site.cronlock(*backfill(0, 3, "--dry-run", "--json")).records] == [
        slot(number) for number in (0, 2, 3)
    ]
    stopped = site.cronlock(*backfill(0, 3))
    assert stopped.status == 1 and "[2/3] job for" in stopped.out and "2 slots still without" in stopped.err
    (site.folder / "mended").touch()
    assert [run["trigger"] for run in site.cronlock(*backfill(0, 3, "--json")).records] == ["backfill"] * 2
    assert site.cronlock(*backfill(3, 3, "--again")).status == 0
    assert [run.slot for run in site.runs()] == [slot(number) for number in (1, 0, 2, 3, 3)]


def test_two_at_once_run_each_slot_once_even_past_what_history_holds(redis_fleet):
    site = redis_fleet
    site.write(job())
    both = [site.start(*backfill(0, 119), server=server) for server in "ab"]
    assert [each.finish().status for each in both] == [0, 0]
    assert "0 slots to run, 120 succeeded" in site.cronlock(*backfill(0, 119)).out
    assert sorted(run.slot for run in site.runs()) == [slot(number) for number in range(120)]


def test_slots_whose_record_was_dropped_are_named_and_left(site):
    site.write(job())
    fill(site, "succeeded", range(1, 1034))
    result = site.cronlock(*backfill(0, 103))
    assert "left out 24 slots" in result.err and [run.slot for run in site.runs()] == [slot(0)]


def test_a_range_that_is_backwards_or_too_long_is_refused(site):
    site.write(job())
    assert "later than --to" in site.cronlock(*backfill(5, 0)).err
    result = site.cronlock("backfill", "job", "--from", "1980-01-01")
    assert (result.status, "more than 100,000 slots" in result.err, site.runs()) == (2, True, [])
