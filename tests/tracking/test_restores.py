"""After a restore nothing runs twice. A restart or a failover drops nothing, if anything can vouch for it."""

import pytest

from tests.servers import backups, wait_until
from tests.site import job
from tests.tracking.support import ALL, HOURLY, at, told

BILLING = job("billing", **HOURLY, **ALL, on_request=True)
REFUND = {"name": "refund", "command": BILLING["command"], "on_request": True}
BACKUPS = {
    "append-only file": ("redis", {}, backups.of_append_only_file),
    "snapshot": ("redis", {"settings": ["appendonly no"]}, backups.by_redis_snapshot),
    "pg_dump": ("postgresql", {}, backups.by_pg_dump),
    "mysqldump": ("mysql", {}, backups.by_mysqldump),
    "dynamodb": ("dynamodb", {}, backups.of_dynamodb_table),
    "sqlite": ("sqlite", {}, backups.by_sqlite_backup),
    "folder": ("file", {}, backups.of_folder),
}


@pytest.fixture
def redis_site(site, own_server):
    site.using(own_server("redis")).write(BILLING, REFUND)
    return site


def ask(site, *words):
    result = site.cronlock(*words, server="laptop")
    assert result.status == 0, result.err


def restart(server):
    server.stop()
    server.start()


@pytest.mark.parametrize(("kind", "options", "back_up"), BACKUPS.values(), ids=BACKUPS)
def test_a_new_container_runs_nothing_again_after_a_restore(
    site, own_server, cron, chat, kind, options, back_up
):
    site.using(own_server(kind, **options)).write(BILLING, REFUND)
    cron.tick(0, "first")
    ask(site, "start", "refund", "--at", at(30))
    restore = back_up(site.server)
    cron.tick(65, "second")
    assert (cron.ran("billing"), cron.ran("refund")) == ([0, 60], [30])

    restore()
    cron.tick(70, "third")
    cron.tick(120, "fourth")
    assert (cron.ran("billing"), cron.ran("refund")) == ([0, 60, 120], [30])
    assert {("missed", "billing"), ("missed", "refund")} <= set(told(chat))
    assert "gone back to an older copy" in site.cronlock("why", "billing", "--at", at(60)).out


def test_a_container_cannot_vouch_with_what_it_saw_after_the_restore(redis_site, cron):
    redis_site.write(REFUND)
    cron.tick(0, "first")
    ask(redis_site, "start", "refund", "--at", at(30))
    restore = backups.of_append_only_file(redis_site.server)
    cron.tick(30, "second")
    restore()
    cron.tick(40, "third")
    assert cron.ran("refund") == [30]


def test_a_failover_to_a_fresh_replica_drops_nothing_while_containers_tick(site, own_server, cron, chat):
    old, new = (own_server("redis", settings=["appendonly no"]) for _ in range(2))
    site.using(old).write(BILLING, REFUND)
    cron.tick(0, "first")
    ask(site, "pause")
    ask(site, "start", "refund", "--at", at(30))
    cron.tick(129, "second")

    new.call("REPLICAOF", "127.0.0.1", old.port)
    wait_until(lambda: old.primary.info().get("slave0", {}).get("state") == "online", "the replica")
    old.call("FAILOVER")
    wait_until(lambda: new.primary.info()["role"] == "master", "the failover")
    site.using(new).write(BILLING, REFUND)
    ask(site, "resume")
    cron.tick(130, "third")
    assert (cron.ran("billing"), cron.ran("refund"), told(chat)) == ([0, 60, 120], [30], [])


def test_a_redis_that_is_a_second_old_drops_nothing(site, own_server, cron, chat):
    site.using(own_server("redis", settings=["appendonly no"])).write(BILLING, REFUND)
    cron.tick(0, "first")
    ask(site, "start", "refund", "--at", at(30))
    cron.tick(130, "second")
    assert (cron.ran("billing"), cron.ran("refund"), told(chat)) == ([0, 60, 120], [30], [])


def test_a_state_folder_vouches_for_a_restart_and_containers_go_by_that(redis_site, cron, chat):
    cron.tick(0)
    ask(redis_site, "pause")
    ask(redis_site, "start", "refund", "--at", at(30))
    restart(redis_site.server)
    cron.tick(130)
    ask(redis_site, "resume")
    cron.tick(140, "container")
    assert (cron.ran("billing"), cron.ran("refund"), told(chat)) == ([0, 60, 120], [30], [])


def test_an_ordinary_tick_notices_a_restart_so_that_later_slots_are_not_in_doubt(redis_site, cron):
    cron.tick(0, "first")
    restart(redis_site.server)
    cron.tick(60, "second")
    cron.tick(130, "third")
    assert cron.ran("billing") == [0, 60, 120]


def test_what_is_asked_for_after_a_restart_is_not_in_doubt(redis_site, cron):
    cron.tick(0, "first")
    restart(redis_site.server)
    cron.move_to(30)
    ask(redis_site, "start", "refund")
    ask(redis_site, "retry", "billing", "--at", at(0), "--again")
    cron.tick(35, "second")
    assert (cron.ran("billing"), len(cron.ran("refund"))) == ([0, 0], 1)


def test_after_a_restore_a_request_of_the_copy_is_missed_and_a_new_one_runs(redis_site, cron):
    """Nothing makes the server read the job's record between the restore and the new request."""
    redis_site.write(REFUND)
    cron.tick(0)
    ask(redis_site, "start", "refund", "--at", at(30))
    restore = backups.of_append_only_file(redis_site.server)
    cron.tick(30)
    restore()
    cron.move_to(90)
    ask(redis_site, "start", "refund", "--at", at(90))
    cron.tick(91)
    assert cron.ran("refund") == [30, 90]


def test_ordinary_ticks_ask_the_store_once_and_idle_ones_never(redis_site, cron):
    def questions():
        return redis_site.server.client().info("commandstats")["cmdstat_time"]["calls"]

    cron.tick(0, "first")
    before = questions()
    cron.tick(30, "idle")
    assert questions() == before
    cron.tick(60, "due")
    assert questions() == before + 1


def test_a_failure_after_a_restore_is_told_although_the_copy_has_its_incident_open(
    site, cron, chat, own_server
):
    site.using(own_server("file")).write(job(command="test -e mended", **HOURLY, on_one_server=True))
    cron.tick(0)
    restore = backups.of_folder(site.server)
    (site.folder / "mended").touch()
    cron.tick(60)
    assert chat.events == ["failed", "recovered"]

    restore()
    (site.folder / "mended").unlink()
    for minute in (70, 120, 180):
        cron.tick(minute)
    assert chat.events.count("failed") == 2
