"""`store_output: always`, and `logs` on another server."""

import os
import signal
from contextlib import closing

from cronlock.backend.client import Backend
from cronlock.records.outputs import KEPT_BYTES, LiveOutput, OutputWriter, read_outputs
from cronlock.records.run import Run
from tests.fleet.support import slot, start_tick, tick
from tests.servers import wait_until
from tests.site import HOLD, job


def connect(site):
    return closing(Backend(site.settings["backend"], site.settings["namespace"]))


def finish(writer, run_id, data):
    writer.watch(output := LiveOutput(Run("job", 0, run_id=run_id, pid=1)))
    output.add("stdout", data)
    writer.end(output)


def test_every_backend_keeps_the_end_of_the_latest_ten_runs(site, backend):
    data = os.urandom(3 * KEPT_BYTES)
    with connect(site.using(backend)) as reader:
        reader.put(reader.key("output", "job", "3"), '{"run_id":null,"tail":[]}', 60)
        # Two servers race for the same empty keys, and later a third needs room.
        writers = [OutputWriter(reader.another()) for _ in range(3)]
        for number in range(10):
            finish(writers[number % 2], f"old-{number}", data)
        for writer in writers[:2]:
            writer.close(wait=True)
        before = read_outputs(reader, "job")
        finish(writers[2], "new", b"")
        writers[2].close(wait=True)
        after = read_outputs(reader, "job")
    assert sorted(before) == [f"old-{number}" for number in range(10)]
    assert {(kept.tail, kept.size, kept.ended) for kept in before.values()} == {
        (data[-KEPT_BYTES:], len(data), True)
    }
    (dropped,) = before.keys() - after.keys()
    assert before[dropped].written_at == min(kept.written_at for kept in before.values())
    assert after["new"].size == 0


def test_a_run_is_shown_by_its_slot_and_cannot_steer_the_terminal(site):
    site.write(
        job(command=r"printf '\033[31m%s\033[0m\n\033]0;x\a\377' $CRONLOCK_SLOT", store_output="always")
    )
    for minutes in (0, 1):
        tick(site, minutes)
    latest = site.cronlock("logs", "job", server="b")
    assert latest.out == f"{slot(1)}\n\ufffd\n"
    assert "on a: succeeded" in latest.err
    assert site.cronlock("logs", "job", "--at", slot(0), server="b").out.startswith(slot(0))
    assert "no run of job for" in site.cronlock("logs", "job", "--at", slot(2), server="b").err


def test_without_the_key_the_backend_has_only_a_failures_output(site):
    site.write(job("good", "echo fine", tags=["t"]), job("bad", "echo broken; false", tags=["t"]))
    tick(site, 0)
    shown = site.cronlock("logs", "--tag", "t", server="b")
    assert (shown.status, shown.out) == (0, "bad | broken\n")
    assert "good: its log is on a" in shown.err and "bad: its log is on a" in shown.err
    assert site.stored("output", "good", "0") is None


def test_following_shows_each_line_once_and_says_what_it_left_out(site):
    site.write(job(command=f"echo first; {HOLD}; seq 100000", store_output="always"))
    runner = start_tick(site, 0)
    follower = site.start("logs", "job", "--follow", server="b")
    wait_until(lambda: follower.out == "first\n", "the first line")
    site.let_go()
    shown, printed = follower.finish(), "".join(f"{number}\n" for number in range(1, 100001))
    assert (runner.finish().status, shown.status) == (0, 0)
    assert shown.out == "first\n" + printed[-KEPT_BYTES:]
    assert f"{len(printed) - KEPT_BYTES:,} bytes of its output left out" in shown.err
    assert "job: succeeded in" in shown.err.splitlines()[-1]


def test_following_outlasts_an_outage_with_a_login_that_can_only_read(site, own_server, proxy_to):
    redis = own_server("redis")
    redis.call("ACL", "SETUSER", "viewer", "on", ">s3cret", "~*", "+@read", "+@connection")
    site.using(redis).write(
        job(command=f"echo first; {HOLD}; echo last", store_output="always"), backend_timeout="1s"
    )
    start_tick(site, 0)
    site.wait_for_runs(1)
    proxy = proxy_to(redis)
    follower = site.start("logs", "job", "--follow", "--backend", proxy.url.replace("//", "//viewer:s3cret@"))
    wait_until(lambda: follower.out == "first\n", "the first line")
    proxy.stall()
    wait_until(lambda: "Waiting for it to come back" in follower.err, "the warning")
    proxy.resume()
    site.let_go()
    wait_until(lambda: "last" in follower.out, "the last line")
    assert follower.finish()[:2] == (0, "first\nlast\n")


def test_following_ends_when_the_runner_dies(site):
    site.write(job(command=f"echo first; {HOLD}", store_output="always"), lease="3s")
    runner = start_tick(site, 0)
    follower = site.start("logs", "job", "--follow", server="b")
    wait_until(lambda: follower.out == "first\n", "the first line")
    runner.send_signal(signal.SIGKILL)
    shown = follower.finish()
    assert shown.out == "first\n" and "is not stored" in shown.err and "job: died" in shown.err


def test_output_waits_for_a_backend_that_is_away(site, own_server):
    server = own_server("redis")
    with connect(site.using(server)) as reader:
        server.stop()
        writer = OutputWriter(own := Backend(reader.url, reader.namespace, patience=0.5))
        finish(writer, "run", b"kept")
        wait_until(lambda: own.outage, "the writer to give up once")
        server.start()
        wait_until(lambda: read_outputs(reader, "job"), "the output to arrive")
        writer.close(wait=True)
        assert read_outputs(reader, "job")["run"].tail == b"kept"
