"""The schedules, and what befalls the servers that run them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tests.model import edits, events, restores
from tests.model.events import a_job_leaves, backend_is_down, backfill, new_timing, new_window, outage, pause
from tests.model.faults import at_each_step, at_random, crash, cut_off, freeze, lost_message, sigterm
from tests.model.jobs import DAY, HOUR, NOON, File, Job, Need
from tests.model.marked_done import mark_done
from tests.model.troubles import a_server_goes, a_typo, forgotten_pause


def any_servers(fleet):
    """Two or three, with cron or `work`, maybe in containers, and one maybe with a wrong clock."""
    random = fleet.random
    kinds, containers = (
        random.choice([["cron"]] * 2 + [["cron", "cron", "work"], ["work"]]),
        random.choice([0, 0, 0.5, 1]),
    )
    servers = [
        {"kind": random.choice(kinds), "is_container": random.random() < containers}
        for _ in range(random.choice([2, 2, 3]))
    ]
    servers[-1]["clock_ahead"] = random.choice([0, 0, 0, 0, 60, -60, 25])
    return servers


def two_servers(fleet):
    return [{}, {}]


def three_servers(fleet):
    return [{}, {}, {"clock_ahead": fleet.random.choice([0, 0, 60, -60, 25])}]


def containers(fleet):
    return [{"is_container": True}] * 2


def beside_claims_only(fleet):
    return [{}, {"kind": "claims only"}]


class Scenario(NamedTuple):
    file: File | Callable
    events: Sequence[Callable] = ()
    faults: Callable = at_random()
    servers: Callable = any_servers
    ticks_every: int = 60
    # These count ticks. In the lonely ones, which come last, only the first server is left.
    troubled_ticks: int = 3
    longest_fault: int = 2
    calm_ticks: int = 4
    lonely_ticks: int = 6


_hourly = partial(Job, period=60)
_BILLING = Job("billing", within=DAY, all_slots=True)
_BACKUP = _hourly("backup", within=HOUR, overlap="skip")
_EXPORT = _hourly("export", within=HOUR, reruns=1)
_GREEDY = Job("greedy", pool="db", seconds=(65,))
_PAST = NOON - 5 * HOUR, NOON - 2 * HOUR


def any_job(random, name):
    period = random.choice([2, 3, 5, 5, 60])
    job = Job(name, period, random.randrange(min(period, 3)), fails=random.choice([0, 0, 0.3]))
    job = job._replace(seconds=random.choice([(0.01, 2), (0.01, 2, 8), (2, 30, 70)]))
    if random.random() < 0.12:
        return job._replace(on_one_server=False, seconds=(0.01, 2, 8))
    keys = {
        "within": random.choice([0, 0, 150, HOUR]),
        "overlap": random.choice([None, None, "skip", "wait"]),
        "reruns": random.choice([0, 0, 0, 1]),
        "pool": random.choice([None, None, None, "db"]),
        "jitter": random.choice([0, 0, 0, 0, 20, 50]),
        "has_when": random.random() < 0.15,
        "in_background": random.random() < 0.4,
    }
    if keys["within"] and random.random() < 0.4:
        keys |= {"all_slots": True, "overlap": None}
    return job._replace(**keys)


def any_file(fleet):
    random = fleet.random
    jobs = [any_job(random, name) for name in ["first", "second"]]
    if all(job.on_one_server for job in jobs) and random.random() < 0.4:
        timing = {"period": jobs[0].period, "offset": jobs[0].offset} if random.random() < 0.7 else {}
        jobs[1] = jobs[1]._replace(needs=(Need("first"),), **timing)
    return File(jobs)


def on_request(fleet):
    """Its jobs fail often enough for there to be something to retry."""
    jobs = any_file(fleet).written
    return File(job._replace(on_request=True, fails=0.4, offset=0, period=max(job.period, 3)) for job in jobs)


def _waits_for(needed, fleet):
    """The two share a pool of one, in half of the seeds."""
    random = fleet.random
    pool, need = random.choice([None, "db"]), Need(needed.name, random.random() < 0.6, random.random() < 0.5)
    needed = needed._replace(pool=pool, fails=random.choice([0, 0.2]), in_background=random.random() < 0.5)
    needed = needed._replace(**random.choice([{}, {"within": HOUR}, {"within": HOUR, "all_slots": True}]))
    summary = Job(
        "summary",
        max(4, needed.period),
        random.choice([2, 3]),
        random.choice([0, HOUR]),
        needs=(need,),
        pool=pool,
    )
    return File([needed, summary])


def any_trouble(fleet):
    for event, chance in [(outage, 0.4), (backend_is_down, 0.2), (pause, 0.3), (pause, 0.1)]:
        if fleet.random.random() < chance:
            event(fleet)


def _with_edits(events, file=any_file, lonely_ticks=17, **others):
    """What an edit takes away is missed only after ten minutes."""
    return Scenario(
        file, events, at_random(rate=0.007), troubled_ticks=4, lonely_ticks=lonely_ticks, **others
    )


AT_RANDOM = {
    "anything": Scenario(any_file, [any_trouble], troubled_ticks=4),
    "no alerts": Scenario(
        lambda fleet: File(any_file(fleet).written, has_alerts=False), [any_trouble], lonely_ticks=2
    ),
    "pauses": Scenario(any_file, [pause, pause, any_trouble], at_random(rate=0.005), troubled_ticks=4),
    "new timing": _with_edits([new_timing, any_trouble]),
    "new window": _with_edits([new_window, any_trouble], lonely_ticks=6),
    "a job leaves": _with_edits([a_job_leaves, any_trouble]),
    "retries and a new timing": _with_edits(
        [edits.retry_and_new_timing, any_trouble], on_request, calm_ticks=5
    ),
    "a file lacks a job": _with_edits(
        [
            edits.one_server_keeps_another_file(edits.without_the_job),
            edits.only_the_last_server_ticks_for_a_while,
        ],
        lambda fleet: edits.owing_every_slot(fleet, any_file(fleet)),
        lonely_ticks=6,
    ),
    "two timings": _with_edits([edits.one_server_keeps_another_file(edits.with_another_timing), any_trouble]),
    "hosts": Scenario(
        lambda fleet: edits.with_hosts(fleet, any_file(fleet)), [any_trouble], troubled_ticks=4
    ),
    "every slot": Scenario(File([_BILLING._replace(fails=0.1)]), [any_trouble], lonely_ticks=2),
    "one slot": Scenario(
        File([_BACKUP, _hourly("mail", within=HOUR, in_background=True), _hourly("plain")]),
        servers=three_servers,
    ),
    "short windows": Scenario(
        File([Job("sync", overlap="wait", seconds=(1, 70))]), faults=at_random(rate=0.03), lonely_ticks=3
    ),
    "reruns": Scenario(
        File(
            [_BILLING._replace(period=3, reruns=3, in_background=True), _EXPORT._replace(seconds=(1, 30, 70))]
        )
    ),
    "dies again and again": Scenario(
        File([_EXPORT._replace(seconds=(70,))]),
        faults=at_random([crash], 0.08),
        troubled_ticks=5,
        servers=three_servers,
    ),
    "fan-in": Scenario(
        File(
            [
                _hourly("left", within=HOUR, reruns=3, in_background=True, seconds=(2,)),
                _hourly("right", within=HOUR, in_background=True, seconds=(2, 2, 65), fails=0.25),
                _hourly("load", needs=(Need("left"), Need("right"))),
                _hourly("report", offset=1, within=HOUR, needs=(Need("load"),)),
            ]
        ),
        [any_trouble],
        at_random(rate=0.007),
        calm_ticks=6,
        lonely_ticks=2,
    ),
    "a needed job fails": Scenario(
        File([_hourly("extract", fails=0.9), _hourly("load", within=150, needs=(Need("extract"),))]),
        lonely_ticks=5,
    ),
    "an edit takes an owed slot away": _with_edits([events.edit_during_an_outage], File([_BACKUP]), 15),
    "pool": Scenario(
        File(
            [_hourly(f"job{number}", within=HOUR, pool="db", seconds=(2, 5, 30)) for number in range(4)],
            places=2,
        ),
        [any_trouble],
        at_random(rate=0.007),
        lonely_ticks=3,
    ),
    "crowded pool": Scenario(
        File([_GREEDY, _hourly("modest", offset=1, pool="db")], has_alerts=False),
        faults=at_random([lost_message]),
        servers=two_servers,
        troubled_ticks=2,
        lonely_ticks=0,
    ),
    "backfill in a crowded pool": Scenario(
        File(
            [_GREEDY._replace(period=2, seconds=(100,)), _hourly("import", offset=30, pool="db")],
            has_alerts=False,
        ),
        [backfill("import", NOON - HOUR, NOON, 5, 0, must_finish=True)],
        at_random([lost_message]),
        two_servers,
        troubled_ticks=1,
        lonely_ticks=0,
    ),
    "two backfills": Scenario(
        File([_hourly("import", offset=1, overlap="skip", seconds=(0.01, 8, 25))]),
        [
            backfill("import", *_PAST, 0, 0),
            backfill("import", *_PAST, 0, 1),
            backfill("import", *_PAST, -120, 1, True),
        ],
        servers=two_servers,
        troubled_ticks=2,
        calm_ticks=5,
        lonely_ticks=3,
    ),
    "starts": Scenario(on_request, [events.start, events.start, any_trouble], calm_ticks=5),
    "retries": Scenario(
        on_request, [events.retry, events.retry, any_trouble], troubled_ticks=4, calm_ticks=5
    ),
    "marked as done": Scenario(any_file, [mark_done, mark_done, mark_done, any_trouble], troubled_ticks=4),
    "waits for a period": Scenario(
        partial(_waits_for, Job("load", 2)),
        [any_trouble],
        at_random(rate=0.007),
        troubled_ticks=4,
        calm_ticks=6,
        lonely_ticks=2,
    ),
    "waits for items": _with_edits(
        [events.new_items, any_trouble],
        file=partial(_waits_for, Job("bill", 60, 2, items=("acme", "globex"))),
        calm_ticks=6,
    ),
    "items fail": Scenario(
        File(
            [Job("bill", items=("acme", "globex", "initech"), on_request=True, fails=0.4, seconds=(0.01, 2))]
        ),
        [events.retry, events.start, any_trouble],
        troubled_ticks=4,
        calm_ticks=5,
    ),
    "beside claims only": Scenario(
        File([_BACKUP, _hourly("mail", offset=1, within=HOUR), Job("sync", 2, overlap="skip")]),
        servers=beside_claims_only,
        lonely_ticks=0,
    ),
    "claims only, for hours": Scenario(
        File([_BILLING._replace(period=60)]),
        [events.only_claims_for_a_while],
        at_random([lost_message]),
        beside_claims_only,
        ticks_every=HOUR,
        calm_ticks=2,
        lonely_ticks=0,
    ),
    "frozen for hours": Scenario(
        File([_BILLING._replace(period=60)]),
        faults=at_random([freeze]),
        servers=two_servers,
        ticks_every=HOUR,
        troubled_ticks=2,
        longest_fault=4,
        calm_ticks=5,
        lonely_ticks=1,
    ),
    "a hang and a forgotten pause": Scenario(
        File(
            [_hourly("sync", overlap="skip", in_background=True, seconds=(2 * HOUR + 300,)), _hourly("mail")]
        ),
        [forgotten_pause("mail")],
        at_random([lost_message], 0.002),
        two_servers,
        ticks_every=HOUR,
        troubled_ticks=1,
        calm_ticks=3,
        lonely_ticks=1,
    ),
    "hooks fail, a server goes, and a typo": Scenario(
        File([Job("upload", hook_fails=0.6)]),
        [a_server_goes, a_typo],
        at_random([lost_message, crash]),
        two_servers,
        calm_ticks=5,
        lonely_ticks=3,
    ),
    "store forgets": Scenario(any_file, [events.store_forgets, any_trouble], troubled_ticks=4),
    "old snapshot": Scenario(
        File([_BILLING]), [events.store_goes_back], at_random([lost_message]), three_servers, 60, 4, 1, 2, 1
    ),
    "old snapshot and new containers": Scenario(
        File([_BILLING]), [events.store_goes_back], at_random([lost_message]), containers, 60, 4, 1, 2, 1
    ),
}


def _one_fault(job, kind, tick=NOON, **others):
    ticks = {
        "troubled_ticks": 1,
        "longest_fault": 1,
        "calm_ticks": 4,
        "lonely_ticks": 4,
        "servers": two_servers,
    }
    return Scenario(File([job]), faults=at_each_step(kind, tick), **ticks | others)


AT_EACH_STEP = {
    "crash": _one_fault(_BACKUP, crash),
    "crash of a plain job": _one_fault(_hourly("plain", fails=0.5), crash),
    "crash and rerun": _one_fault(_EXPORT, crash),
    "lost reply": _one_fault(_BACKUP, lost_message),
    "crash after a missed slot": _one_fault(
        Job("sync", 4), crash, NOON + 120, troubled_ticks=3, calm_ticks=2, lonely_ticks=5
    ),
    "cut off": _one_fault(_BACKUP, cut_off),
    "sigterm": _one_fault(_BACKUP, sigterm),
    "freeze until the next tick": _one_fault(_BACKUP, freeze),
    "freeze beside claims only": _one_fault(
        _BACKUP, freeze, servers=beside_claims_only, longest_fault=2, lonely_ticks=0
    ),
    "freeze until the claim has expired": _one_fault(
        _BILLING._replace(period=60, in_background=True),
        freeze,
        ticks_every=HOUR,
        longest_fault=3,
        calm_ticks=3,
        lonely_ticks=0,
    ),
    "freeze until the store has a new record": _one_fault(
        _BILLING._replace(period=2, in_background=True),
        freeze,
        events=[partial(events.store_forgets, instant=NOON + 90)],
        longest_fault=3,
        calm_ticks=3,
        lonely_ticks=0,
    ),
    "freeze until the store has forgotten": _one_fault(
        _BILLING._replace(period=2),
        freeze,
        NOON + 60,
        events=[partial(events.store_forgets, instant=NOON + 250)],
        longest_fault=4,
        calm_ticks=5,
        lonely_ticks=0,
    ),
}
AT_RANDOM |= {name: Scenario(**how) for name, how in restores.SCENARIOS.items()}
SCENARIOS = AT_RANDOM | AT_EACH_STEP
