"""The schedules, and what befalls the servers that run them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from cronlock.schedule.load import load_whole
from tests.model import programs
from tests.model.faults import at_each_step, at_random, crash, cut_off, freeze, lost_message, sigterm
from tests.model.fleet import NOON, Fleet

_SETTINGS = "backend: redis://127.0.0.1\ntimezone: UTC\nlease: 20s\ndefaults: {command: 'true', cwd: /}\n"
_ALL = "catch_up: {within: 1d, slots: all}"
_EVERY_FAULT = (crash, freeze, freeze, lost_message, cut_off, sigterm)
_SOME_OF_EACH = at_random(_EVERY_FAULT)


@dataclass
class Scenario:
    text: str
    faults: Callable = _SOME_OF_EACH
    # How long each job's command may take, and the jobs whose command sometimes fails.
    seconds: Mapping[str, Sequence[float]] = field(default_factory=dict)
    failing: Sequence[str] = ()
    has_last_release: bool = False
    events: Callable[[Fleet], None] = lambda fleet: None
    backfilled: Sequence[tuple[str, int]] = ()
    ticks_every: int = 60
    # These three count ticks.
    troubled_ticks: int = 3
    longest_fault: int = 2
    calm_ticks: int = 4

    @cached_property
    def schedule(self):
        schedule, _ = load_whole("schedule.yaml", None, {"schedule.yaml": (_SETTINGS + self.text).encode()})
        assert not schedule.problems
        return schedule


_PAST_HOURS = range(NOON - 5 * 3600, NOON - 3600, 3600)


def _two_backfills_at_once_and_one_later(fleet):
    job = fleet.schedule.find("import")
    backfill = partial(programs.backfill, job, _PAST_HOURS[0], _PAST_HOURS[-1])
    fleet.start_at(NOON, fleet.servers[0], backfill)
    fleet.start_at(NOON + fleet.random.choice([0, 0.05, 2]), fleet.servers[2], backfill)
    fleet.start_at(fleet.end - 60, fleet.servers[1], backfill)


def _a_backfill_of_one_slot(fleet):
    backfill = partial(programs.backfill, fleet.schedule.find("import"), _PAST_HOURS[0], _PAST_HOURS[0])
    fleet.start_at(NOON + 5, fleet.servers[0], backfill)


def _lose_data(fleet, entries):
    fleet.tell("loses data")
    fleet.keys.entries = dict(entries)
    fleet.data_lost_at.append(fleet.simulation.now)


def _forget(fleet):
    instant = fleet.trouble_ends - fleet.random.uniform(0, 100)
    fleet.simulation.at(instant, partial(_lose_data, fleet, {}))


def _go_back_to_a_snapshot(fleet):
    """To one that every server has seen beyond. A server that has not cannot know."""
    snapshot = {}
    fleet.simulation.at(NOON + fleet.random.uniform(-30, 1), lambda: snapshot.update(fleet.keys.entries))
    instant = fleet.trouble_ends - fleet.random.choice([30, 58.9, 58.95])
    fleet.simulation.at(instant, partial(_lose_data, fleet, snapshot))


def _only_the_last_release_ticks_for_hours(fleet):
    def stop_the_others():
        for server in fleet.servers[::2]:
            server.down_until = fleet.trouble_ends

    fleet.simulation.at(NOON - 120, stop_the_others)


AT_RANDOM = {
    "every slot": Scenario(f"jobs: [{{name: billing, every: minute, {_ALL}}}]"),
    "one slot": Scenario(
        """jobs:
        - {name: backup, every: hour, catch_up: 1h, on_one_server: true, without_overlapping: true}
        - {name: mail, every: hour, catch_up: 1h, on_one_server: true, run_in_background: true}
        - {name: plain, every: hour, on_one_server: true}
        """
    ),
    "short windows": Scenario(
        """jobs:
        - {name: sync, every: minute, without_overlapping: true, on_overlap: wait}
        """,
        seconds={"sync": [1, 70]},
        faults=at_random(_EVERY_FAULT, 0.04),
    ),
    "reruns": Scenario(
        f"""jobs:
        - {{name: billing, every: 2 minutes, {_ALL}, rerun_if_died: true, run_in_background: true}}
        - {{name: export, every: hour, rerun_if_died: 1, catch_up: 1h}}
        """,
        seconds={"export": [1, 30, 70]},
    ),
    "fan-in": Scenario(
        """jobs:
        - {name: left, every: hour, catch_up: 1h, rerun_if_died: true, run_in_background: true}
        - {name: right, every: hour, catch_up: 1h, on_one_server: true, run_in_background: true}
        - {name: load, needs: [left, right]}
        - {name: report, needs: load, cron: '1 * * * *', catch_up: 1h}
        """,
        seconds={"left": [2], "right": [2, 2, 65]},
        failing=["right"],
        faults=at_random(_EVERY_FAULT, 0.01),
    ),
    "pool": Scenario(
        "pools: {db: 2}\njobs:\n"
        + "".join(f"- {{name: job{number}, every: hour, catch_up: 1h, pool: db}}\n" for number in range(4)),
        seconds={"job0": [30], "job1": [5, 70]},
        faults=at_random(_EVERY_FAULT, 0.01),
    ),
    "crowded pool": Scenario(
        """pools: {db: 1}\njobs:
        - {name: greedy, every: minute, pool: db}
        - {name: modest, cron: '1 * * * *', pool: db}
        """,
        seconds={"greedy": [90]},
        faults=at_random([lost_message]),
        calm_ticks=5,
    ),
    "backfill in a crowded pool": Scenario(
        """pools: {db: 1}\njobs:
        - {name: greedy, every: minute, pool: db}
        - {name: import, every: day, pool: db, at: '7:00'}
        """,
        seconds={"greedy": [65]},
        faults=at_random([lost_message]),
        events=_a_backfill_of_one_slot,
        backfilled=[("import", _PAST_HOURS[0])],
        troubled_ticks=1,
        calm_ticks=3,
    ),
    "dies again and again": Scenario(
        "jobs: [{name: export, every: hour, catch_up: 1h, rerun_if_died: 1}]",
        seconds={"export": [70]},
        faults=at_random([crash], 0.1),
        troubled_ticks=4,
        calm_ticks=2,
    ),
    "two backfills": Scenario(
        "jobs: [{name: import, every: hour, on_one_server: true}]",
        events=_two_backfills_at_once_and_one_later,
        backfilled=[("import", slot) for slot in _PAST_HOURS],
        troubled_ticks=1,
    ),
    "last release": Scenario(
        """jobs:
        - {name: backup, every: hour, catch_up: 1h, on_one_server: true, without_overlapping: true}
        - {name: mail, cron: '1 * * * *', catch_up: 1h, on_one_server: true}
        - {name: sync, every: minute, on_one_server: true, without_overlapping: true}
        """,
        has_last_release=True,
    ),
    "upgrade undone for hours": Scenario(
        f"jobs: [{{name: billing, every: hour, {_ALL}}}]",
        has_last_release=True,
        events=_only_the_last_release_ticks_for_hours,
        faults=at_random([lost_message]),
        ticks_every=3600,
        calm_ticks=2,
    ),
    "frozen for hours": Scenario(
        f"jobs: [{{name: billing, every: hour, {_ALL}}}]",
        faults=at_random([freeze]),
        ticks_every=3600,
        troubled_ticks=2,
        longest_fault=4,
        calm_ticks=5,
    ),
    "store forgets": Scenario(
        f"jobs: [{{name: billing, every: minute, {_ALL}}}]",
        faults=at_random([freeze, freeze, crash, lost_message]),
        events=_forget,
        troubled_ticks=4,
        longest_fault=4,
    ),
    "old snapshot": Scenario(
        f"jobs: [{{name: billing, every: minute, {_ALL}}}]",
        faults=at_random([lost_message]),
        events=_go_back_to_a_snapshot,
        troubled_ticks=5,
        calm_ticks=2,
    ),
}


def _nobody_ticks_at_noon(fleet):
    fleet.faults.prepare(NOON + 60)


def _nobody_ticks_at_noon_and_the_store_forgets(fleet):
    _nobody_ticks_at_noon(fleet)
    fleet.simulation.at(NOON + 250, partial(_lose_data, fleet, {}))


_BACKUP = "jobs: [{name: backup, every: hour, catch_up: 1h, on_one_server: true, without_overlapping: true}]"
_EXPORT = "jobs: [{name: export, every: hour, catch_up: 1h, rerun_if_died: true}]"
_one_fault = partial(Scenario, troubled_ticks=1, calm_ticks=2, longest_fault=1)

AT_EACH_STEP = {
    "crash": _one_fault(_BACKUP, at_each_step(crash)),
    "crash and rerun": _one_fault(_EXPORT, at_each_step(crash)),
    "lost reply": _one_fault(_BACKUP, at_each_step(lost_message), calm_ticks=1),
    "crash after a missed slot": _one_fault(
        "jobs: [{name: sync, every: minute, catch_up: 1h, on_one_server: true}]",
        at_each_step(crash),
        events=_nobody_ticks_at_noon,
    ),
    "cut off": _one_fault(_BACKUP, at_each_step(cut_off)),
    "sigterm": _one_fault(_BACKUP, at_each_step(sigterm), calm_ticks=1),
    "freeze until the next tick": _one_fault(_BACKUP, at_each_step(freeze)),
    "freeze beside the last release": _one_fault(
        _BACKUP, at_each_step(freeze), has_last_release=True, longest_fault=2
    ),
    "freeze until the claim has expired": _one_fault(
        f"jobs: [{{name: billing, cron: '0 12,13 * * *', {_ALL}}}]",
        at_each_step(freeze),
        ticks_every=3600,
        longest_fault=3,
        calm_ticks=3,
    ),
    "freeze until the store has forgotten": _one_fault(
        f"jobs: [{{name: billing, every: 2 minutes, {_ALL}}}]",
        at_each_step(freeze),
        events=_nobody_ticks_at_noon_and_the_store_forgets,
        longest_fault=4,
        calm_ticks=5,
    ),
}
SCENARIOS = AT_RANDOM | AT_EACH_STEP
