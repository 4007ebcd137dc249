"""A big schedule that is read through its index gives what parsing all of it gives."""

import json
import os
from pathlib import Path

import pytest
import yaml

from cronlock.schedule import build, excerpts, for_tick
from cronlock.schedule.load import load
from tests.calendar.support import instant

NOON = instant("2026-03-02T12:00Z")
FILLERS = "".join(f"- {{name: f{n}, command: x, every: day, at: '13:{n:02}'}}\n" for n in range(50))
PLAIN = f"jobs:\n- name: due\n  command: echo hunter2\n  every: minute\n{FILLERS}"
AWKWARD = f"""\
# é😀
x-shared: &shared {{timeout: 1m}}
pools: {{db: 1}}
jobs:
-   <<: *shared   # a comment
    name: "däy 😀"
    command: |+
      echo one
       # - name: not a job

    every: &often minute
# between
- &base
  name: base
  cron: "0 12 * * *"
  on_one_server: true
  command: >2-
       folded
    text
- {{<<: *base, name: copy,
   env: {{A: b}}}}
{FILLERS}- name: later
  enabled: false
  needs: copy
- name: pooled
  pool: db
  once: 2030-01-01
- name: last
  every: *often
  command:
  - echo
  - a
    b
defaults:
  command: from the defaults
alerts:
- email: root
"""
PLAIN_AS_DATA = yaml.safe_load(PLAIN)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CRONLOCK_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture
def whole_parses(monkeypatch):
    calls, original = [], for_tick.load_whole
    monkeypatch.setattr(for_tick, "load_whole", lambda *given: calls.append(1) or original(*given))
    return calls


def write(text, path="schedule.yaml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())


def tick(start=NOON):
    schedule = for_tick.load_for_tick("schedule.yaml", None)
    return schedule, [job.name for job in schedule.jobs_for_tick(start, start + 60)]


def index_file():
    [path] = Path("state/schedules").iterdir()
    return path


def facts(jobs):
    return [vars(job) | {"timing": (job.timing.text, job.timing.zone.name)} for job in jobs]


WITH_ITEMS = """\
defaults: {command: x, on_one_server: true}
jobs:
- {name: bill/eu, id: old, for_each: {file: tenants.txt}, every: day}
- {name: due, id: was-due, every: minute}
- {name: load, for_each: [a, b], every: day}
- {name: none, for_each: [], every: day}
- {name: summary, needs: [load/b, none]}
- {name: refund, params: {ORDER: {}}}
"""


def test_items_that_are_not_due_are_not_made_but_can_be_found(monkeypatch, whole_parses):
    write(WITH_ITEMS)
    write("\n".join(f"t/{number}" for number in range(60)), "tenants.txt")
    tick()
    whole, made, original = load("schedule.yaml"), [], build.make_items
    monkeypatch.setattr(build, "make_items", lambda job, items: made.append(job.name) or original(job, items))
    schedule, names = tick()
    assert names == ["due", "load/a", "load/b", "summary"]
    assert (list(schedule.ids), schedule.takes_requests) == (list(whole.ids), True)
    assert (schedule.digest, schedule.sources, made) == (whole.digest, whole.sources, ["load", "none"])
    assert facts(map(schedule.find_by_id, whole.ids)) == facts(whole.jobs) == facts(schedule.jobs)
    assert (
        facts(tick()[0].items_of("bill/eu")) == facts(tick()[0].select(["bill/eu"])) == facts(whole.jobs[:60])
    )
    assert (schedule.find("bill/eu"), schedule.find("bill/eu/x"), schedule.find_by_id("due")) == (None,) * 3
    assert len(whole_parses) == 1
    write("new", "tenants.txt")
    assert "old/new" in tick()[0].ids


@pytest.mark.parametrize(
    "text",
    [
        AWKWARD,
        "\ufeff" + AWKWARD.replace("\n", "\r\n"),
        "---\n" + "".join(f"  {line}" for line in AWKWARD.splitlines(True)),
        PLAIN.rstrip(),
        json.dumps(PLAIN_AS_DATA | {"lease": "9s"}),
        json.dumps(PLAIN_AS_DATA | {"lease": "9s"}, indent=2),
    ],
    ids=["awkward", "windows", "indented", "no last newline", "json", "indented json"],
)
def test_jobs_read_one_by_one_are_those_of_the_whole_file(text, whole_parses):
    write(text)
    tick()
    schedule, whole = tick()[0], load("schedule.yaml")
    assert facts([schedule.find(job.name) for job in reversed(whole.jobs)]) == facts(reversed(whole.jobs))
    assert facts(schedule.jobs) == facts(whole.jobs)
    assert (schedule.problems, whole.problems, schedule.find("other"), len(whole_parses)) == ([], [], None, 1)
    assert (schedule.digest, schedule.lease) == (whole.digest, whole.lease)
    assert [alert.line for alert in schedule.alerts] == [alert.line for alert in whole.alerts]


@pytest.mark.parametrize(
    "text",
    [
        f"x-a: &c one\njobs:\n- {{name: a, command: *c, every: minute}}\n{FILLERS}x-b: &c two\n",
        f"jobs:\n- {{name: a, command: &c one, every: minute}}\n{FILLERS}defaults: {{after: *c}}\n",
        f"x-list: &all\n{FILLERS}jobs: *all\n",
        f"x-a: [&a {{name: a, command: x, every: minute}}]\njobs:\n- *a\n{FILLERS}",
        PLAIN.encode("utf-16"),
    ],
    ids=["an anchor twice", "a job's anchor in the settings", "aliased list", "aliased job", "utf-16"],
)
def test_a_file_whose_jobs_cannot_be_read_alone_is_still_read_right(text):
    write(text)
    tick()
    assert facts(tick()[0].jobs) == facts(load("schedule.yaml").jobs) != []


def test_a_tick_reads_the_jobs_that_are_due_or_keep_slots_and_no_others(monkeypatch):
    write(AWKWARD)
    tick()
    parsed, original = [], excerpts.Excerpts.job
    monkeypatch.setattr(excerpts.Excerpts, "job", lambda *given: parsed.append(1) or original(*given))
    schedule, names = tick(NOON + 67 * 60)
    assert names == ["däy 😀", "copy", "f7", "later", "pooled", "last"]
    assert [job.name for job in schedule.select(["f9", "f8"])] == ["f8", "f9"]
    assert len(parsed) == 10  # Two more for their anchors.


def test_no_slot_is_missed_as_the_hours_pass_or_the_clocks_change():
    timings = ["every: 7 seconds", "every: 7 minutes", "cron: '30 2 * * *'", "once: 2026-03-29 9:00"]
    jobs = "".join(f"- {{name: j{n}, command: x, {timing}}}\n" for n, timing in enumerate(timings))
    write(f"timezone: Europe/Berlin\njobs:\n{jobs}{FILLERS}")
    whole, first = load("schedule.yaml"), instant("2026-03-28T23:00Z")
    tick(first)
    schedule, _ = tick(first)
    for start in [*range(first, first + 86400, 60), first - 86400]:
        due = {job.name for job in whole.jobs if any(job.timing.slots(start, start + 60))}
        assert due <= {job.name for job in schedule.jobs_for_tick(start, start + 60)}
    assert len(schedule.jobs_for_tick(first, first + 86400)) == 54


def test_every_change_is_seen_and_no_error_is_hidden(monkeypatch, whole_parses):
    monkeypatch.setenv("URL", "https://host/hunter2")
    write("OTHER=https://host/hunter2", ".secrets")
    write(f"include: d/*.yaml\nsecrets_file: .secrets\n{PLAIN}")
    team = (
        "defaults: {command: x}\njobs:\n- {name: a, every: year, ping: {before: '${URL}', after: '${OTHER}'}}"
    )
    write(team, "d/a.yaml")
    tick()
    schedule, names = tick()
    assert (names, len(whole_parses), "URL" in schedule.variables_used) == (["due"], 1, True)
    assert (schedule.find("a").folder, schedule.sources) == (
        os.path.abspath("d"),
        load("schedule.yaml").sources,
    )
    assert b"hunter2" not in index_file().read_bytes()
    assert index_file().stat().st_mode & 0o077 == index_file().parent.stat().st_mode & 0o077 == 0

    with monkeypatch.context() as changed:
        changed.setenv("URL", "nonsense")
        assert "not a valid URL" in tick()[0].problems[0] == tick()[0].problems[0]
    write("OTHER=nonsense", ".secrets")
    assert "not a valid URL" in tick()[0].problems[0]
    write("OTHER=https://host/hunter2", ".secrets")
    write(team.replace("year", "hour"), "d/a.yaml")
    assert tick()[1] == ["due", "a"]
    write("jobs: [{name: b, command: x, every: hour}]", "d/b.yaml")
    assert tick()[1] == ["due", "a", "b"]
    os.remove("d/a.yaml")
    assert tick()[1] == ["due", "b"]
    write(Path("schedule.yaml").read_text().replace("13:07", "12:00"))
    assert tick()[1] == ["due", "f7", "b"]


def test_a_damaged_or_unusable_index_costs_no_run():
    write(PLAIN)
    tick()
    good = index_file().read_bytes()
    for damaged in [b"", good[:-9], good.replace(b'",[0]]', b'",[1]]'), os.urandom(999)]:
        assert damaged != good
        index_file().write_bytes(damaged)
        assert tick()[1] == ["due"]
    (path := index_file()).unlink()
    os.mkfifo(path)
    assert tick()[1] == ["due"]


def test_a_job_that_was_cut_out_wrongly_is_taken_from_the_whole_file(monkeypatch):
    write("jobs:\n- name: due\n  every: minute\n  command: echo whole\n" + FILLERS)
    tick()
    original = excerpts.Excerpts.job
    monkeypatch.setattr(
        excerpts.Excerpts, "job", lambda self, at: original(self, at._replace(end=at.end - 3))
    )
    assert tick()[0].find("due").command[-1] == "echo whole"


def test_a_small_schedule_leaves_no_index():
    write("jobs: [{name: a, command: x, every: minute}]")
    assert (tick()[1], os.path.exists("state")) == (["a"], False)
