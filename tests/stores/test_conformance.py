"""What every store must do, against its real server."""

import itertools
import random
import string
import time

from cronlock.stores import Write
from tests.servers import KINDS, wait_until
from tests.stores.support import DAY, on, race, retrying

pytestmark = on(*KINDS, "pgbouncer")


def test_only_the_first_add_writes(store, key):
    assert store.read([key]) == [None]
    assert store.add(key, "first", 60) is True
    assert store.add(key, "second", 60) is False
    assert store.add(key, "first", 60) is False
    assert store.read([key]) == ["first"]


def test_replace_needs_the_exact_old_value(store, key):
    assert store.replace(key, "mine", "new", 60) is False
    assert store.read([key]) == [None]
    store.add(key, "mine", 60)
    for stranger in ["theirs", "MINE", "mine ", "min", ""]:
        assert store.replace(key, stranger, "new", 60) is False
    assert store.replace(key, "mine", "new", 60) is True
    assert store.read([key]) == ["new"]


def test_a_replace_that_changes_nothing_succeeds_however_fast_it_is_repeated(store, key):
    store.add(key, "mine", 60)
    assert all(store.replace(key, "mine", "mine", 60) for _ in range(50))


def test_only_the_holder_deletes_and_the_key_is_free_at_once(store, key):
    store.add(key, "mine", 60)
    assert store.delete(key, "MINE") is False
    assert store.read([key]) == ["mine"]
    assert store.delete(key, "mine") is True
    assert store.read([key]) == [None]
    assert store.delete(key, "mine") is False
    assert store.add(key, "theirs", 60) is True


def test_a_key_lasts_for_its_latest_ttl_and_is_then_absent_in_every_operation(store, key):
    names = ["renewed", "rewritten", "shortened", "to-add", "to-replace", "to-delete", "watched"]
    renewed, rewritten, shortened, to_add, to_replace, to_delete, watched = (key + name for name in names)
    for lasting, value in [(renewed, "old"), (rewritten, "new")]:
        store.add(lasting, "old", 1.5)
        assert store.replace(lasting, "old", value, 600)
    store.add(shortened, "old", 600)
    store.replace(shortened, "old", "old", 1.5)
    for brief in (to_add, to_replace, to_delete):
        store.add(brief, "old", 1.5)
    assert not store.add(to_add, "a loser must not prolong it", 600)
    in_batch = [key + name for name in ["brief", "lasting", "cut-short", "prolonged"]]
    store.write([[Write(in_batch[0], None, "old", 1.5), Write(in_batch[1], None, "old", 600)]])
    store.write([[Write(in_batch[2], None, "old", 600)], [Write(in_batch[3], None, "old", 1.5)]])
    store.write([[Write(in_batch[2], "old", "old", 1.5)], [Write(in_batch[3], "old", "old", 600)]])
    # Each Memcached shard moves its clock once a second, at a moment of its own, so a key on one shard can
    # outlast a later key on another. To read the keys above until they go would itself clear them away.
    on_every_shard = [f"{key}witness-{number}" for number in range(32)]
    store.write([[Write(witness, None, "old", 1.5)] for witness in on_every_shard])
    written = time.monotonic()
    store.add(watched, "old", 1.5)

    wait_until(lambda: store.read([watched]) == [None], "the expiry", seconds=20)

    assert time.monotonic() - written >= 1.5
    wait_until(lambda: not any(store.read(on_every_shard)), "the expiry on every shard", seconds=20)
    assert store.read([renewed, rewritten, shortened]) == ["old", "new", None]
    assert store.read(in_batch) == [None, "old", None, "old"]
    assert store.write([[Write(in_batch[0], "old", "old", 60)], [Write(in_batch[2], None, "next", 60)]]) == [
        0,
        1,
    ]
    assert store.replace(to_replace, "old", "old", 60) is False
    assert store.delete(to_delete, "old") is False
    assert store.add(to_add, "next", 60) is True
    assert store.add(to_add, "late", 60) is False
    store.sweep()
    assert store.read([renewed, to_add, to_replace]) == ["old", "next", None]


def test_a_claim_for_a_month_a_year_or_decades_excludes(store, key):
    for days in [30, 31, 366, 40 * 366]:
        assert store.add(f"{key}{days}", "first", days * DAY)
        assert not store.add(f"{key}{days}", "second", days * DAY)
        assert store.replace(f"{key}{days}", "first", "again", days * DAY)
        assert store.read([f"{key}{days}"]) == ["again"]


def test_keys_that_differ_in_any_way_are_different_keys(store, key):
    endings = ["a", "A", "a/b", "a%2Fb", "/../a", "{a}", string.punctuation]
    keys = [key + ending for ending in endings] + [key.ljust(249, "x") + last for last in "12"]
    for number, each in enumerate(keys):
        assert store.add(each, str(number), 60)
    assert store.read(keys) == [str(number) for number in range(len(keys))]


def test_any_ascii_value_of_up_to_128_kib_comes_back_unchanged(store, key):
    odd = string.printable + "\r\nEND\r\n %s ? "
    large = (odd * 2000)[: 128 * 1024]
    assert store.add(key, large, 60)
    assert store.read([key]) == [large]
    assert not store.replace(key, large[:-1] + "!", odd, 60)
    assert store.replace(key, large, large[::-1], 60)
    assert store.replace(key, large[::-1], "", 60)
    assert store.read([key]) == [""]
    assert not store.add(key, "the empty value is a value", 60)


def test_one_read_takes_no_keys_or_thousands_with_repeats(store, key):
    keys = [f"{key}:{number}" for number in range(3000)]
    written = {each: each[-4:] for each in keys[::333]}
    for each, value in written.items():
        store.add(each, value, 60)
    asked = [keys[0], *keys, keys[333]]
    assert store.read(asked) == [written.get(each) for each in asked]
    assert store.read([]) == []


def test_a_batch_mixes_every_kind_of_write_and_makes_a_second_only_after_its_first(store, key):
    # What the key holds, the write's old and new values, and whether it is made.
    cases = [(None, None, "new", True), ("theirs", None, "new", False), ("", "", "new", True)]
    for new in ["new", "old", None]:
        cases += [("old", "old", new, True), ("OLD", "old", new, False), (None, "old", new, False)]
    cases += [("", None, "new", False), (None, "", "new", False)]
    items = [[case] for case in cases] + list(itertools.product(cases[:6], cases))
    items += itertools.product(cases[6:], cases[:2])
    batch, before, after, made = [], {}, {}, []
    for number, item in enumerate(items):
        batch.append([])
        made.append(len(list(itertools.takewhile(lambda case: case[3], item))))
        for place, (held, old, new, _) in enumerate(item):
            name = f"{key}:{number}:{1 - place}"
            batch[-1].append(Write(name, old, new, 600))
            before[name], after[name] = held, new if place < made[-1] else held
    store.write([[Write(name, None, held, 600)] for name, held in before.items() if held is not None])

    assert store.write(batch) == made
    assert dict(zip(after, store.read(list(after)), strict=True)) == after
    assert store.write([]) == []


def test_a_batch_takes_500_items_and_2_mb_of_any_ascii(backend, store, key):
    count = 50 if backend.kind == "dynamodb" else 500  # It sends each write by itself, and slowly.
    value = (string.printable + "\r\nEND\r\n %s ? ';--") * 17
    pairs = [[f"{key}:{number}{string.punctuation}{half}" for half in "ab"] for number in range(count)]
    assert store.write([[Write(name, None, value, 60) for name in pair] for pair in pairs]) == [2] * count
    assert store.read(pairs[0] + pairs[-1]) == [value] * 4
    assert store.write([[Write(name, value, None) for name in pair] for pair in pairs]) == [2] * count


def test_racing_batches_in_any_order_all_succeed_and_each_key_has_one_winner(backend, store, key):
    rounds, jobs = (2, 10) if backend.kind == "dynamodb" else (8, 30)
    shared = [f"{key}:{letter}{job}" for job in range(jobs // 2) for letter in "az"]
    store.write([[Write(name, None, "shared", 600)] for name in shared])

    def take(racer, me):
        shuffled, won = random.Random(me), []
        for round_ in range(rounds):
            batch = []
            for job, name in enumerate(shuffled.sample(shared, jobs)):
                renewal, add = (
                    Write(name, "shared", "shared", 600),
                    Write(f"{key}:m{round_}:{job}", None, str(me), 600),
                )
                batch += shuffled.choice([[[renewal, add]], [[add, renewal]], [[add], [renewal]]])
            shuffled.shuffle(batch)
            for writes, made in zip(batch, racer.write(batch), strict=True):
                assert all(write.old is None for write in writes[made:][:1]), "a renewal failed"
                won += [write.key for write in writes[:made] if write.old is None]
        return won

    wins = race(backend.url, take)
    assert len(set().union(*wins)) == sum(map(len, wins)) == rounds * jobs
    for number, won in enumerate(wins):
        assert store.read(won) == [str(number)] * len(won)


def test_a_closed_store_connects_again(store, key):
    store.close()
    store.add(key, "mine", 60)
    store.close()
    store.close()
    assert store.read([key]) == ["mine"]


def test_a_flush_forgets_the_keys(backend, store, key):
    store.add(key, "mine", 60)
    backend.flush()
    assert store.replace(key, "mine", "mine", 60) is False
    assert store.add(key, "mine", 60) is True


def test_a_store_tells_its_clock_if_it_has_one_and_the_user_may_ask(backend, store):
    before, clock, after = time.time(), store.facts().clock, time.time()
    if backend.kind in ("file", "sqlite", "redis-acl") or backend.kind.endswith("twemproxy"):
        assert clock is None
    else:
        assert before - 3 < clock < after + 3
    assert store.shared == (backend.kind not in ("file", "sqlite"))
    assert store.volatile == backend.kind.startswith("memcached")


def test_of_racing_processes_exactly_one_adds_each_key(backend, store, key):
    keys = [f"{key}:{number}" for number in range(60)]
    wins = race(backend.url, lambda racer, me: [each for each in keys if racer.add(each, str(me), 600)])
    assert sorted(each for won in wins for each in won) == sorted(keys)
    for number, won in enumerate(wins):
        assert store.read(won) == [str(number)] * len(won)


def test_of_racing_processes_exactly_one_takes_each_expired_key_while_others_sweep(backend, store, key):
    keys = [f"{key}:{number}" for number in range(60)]
    store.write([[Write(each, None, "dead", 0.01)] for each in keys])
    wait_until(lambda: not any(store.read(keys)), "the expiry")

    def take(racer, me):
        if me == 0:
            racer.sweep()
        return [each for each in keys if retrying(racer, "add", each, str(me), 600)]

    assert sorted(each for won in race(backend.url, take) for each in won) == sorted(keys)
    assert all(store.read(keys))


def test_racing_replaces_lose_no_update(backend, store, key):
    def count(racer, _):
        done = 0
        while done < 20:
            (seen,) = racer.read([key])
            done += racer.replace(key, seen, str(int(seen) + 1), 600)

    store.add(key, "0", 600)
    race(backend.url, count)
    assert store.read([key]) == ["80"]


def test_racing_renewals_of_one_value_all_succeed(backend, store, key):
    store.add(key, "mine", 600)
    assert all(
        race(backend.url, lambda racer, _: all(racer.replace(key, *["mine"] * 2, 600) for _ in range(25)))
    )


def test_a_holder_is_never_displaced_by_racing_adds_and_deletes(backend, key):
    def hold(racer, me):
        held = 0
        while held < 10:
            racer.delete(key, "a stale holder")
            if retrying(racer, "add", key, str(me), 600):
                assert racer.read([key]) == [str(me)]
                assert retrying(racer, "delete", key, str(me))
                held += 1

    race(backend.url, hold)
