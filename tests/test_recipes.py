"""Runs the files of docs/recipes.md, taken from the page itself, with stand-ins for the jobs' programs."""

import json
import re
import shlex
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from redis import Redis

from tests.servers import wait_until
from tests.site import CRONLOCK, HOLD, LOG, Running, job
from tests.test_manual import ROOT, as_cron, code_blocks, cron_commands, moved_to, write_file, write_program

PASSWORD = "correct-horse"
FAIL_WHILE_BROKEN = 'if [ -e broken ]; then echo "disk full" >&2; exit 1; fi'


class Recipe:
    def __init__(self, site, redis, title):
        sections = re.split(r"^## (.*)", (ROOT / "docs/recipes.md").read_text(), flags=re.M)
        self.text = moved_to(site, sections[sections.index(title) + 1], redis.primary.address)
        self._site = site

    def file(self, name):
        [block] = [block for block in code_blocks(self.text) if f"# {name}" in block.splitlines()[:2]]
        return block

    def save(self, name):
        write_file(path := self._site.folder / name, self.file(name))
        return path

    def command(self, word):
        """The arguments of the cronlock command that the recipe's console shows."""
        return shlex.split(re.search(rf"^\$ cronlock ({word} .*)", self.text, re.M)[1])


@pytest.fixture
def recipe(site, own_server):
    """`recipe(title)`, on a Redis of its own that asks for the password in the secrets file."""

    def prepare(title, secrets_file="secrets.env", password=PASSWORD, **secrets):
        redis = own_server("redis")
        with Redis.from_url(redis.url) as client:
            client.config_set("requirepass", password)
        site.settings["backend"] = redis.url.replace("//", f"//:{password}@")
        lines = [f"{name}={value}\n" for name, value in {"REDIS_PASSWORD": password, **secrets}.items()]
        write_file(site.folder / secrets_file, "".join(lines))
        return Recipe(site, redis, title)

    return prepare


@pytest.fixture
def web():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.heard.append(self.path)
            self.send_response(200)
            self.end_headers()

        def do_POST(self):
            server.posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.posted, server.url = [], [], f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def clock(site, moved_clock):
    site.variables.update(moved_clock.env)
    moved_clock.set("2027-03-24T12:00Z")
    return moved_clock


def ran(site):
    """Each run's job, the day and time of its slot, and its server."""
    return [(run.job, run.slot[8:16], run.server) for run in site.runs()]


def test_a_broken_night_of_the_pipeline_is_explained_and_then_repaired_by_one_command(site, recipe, clock):
    pipeline = recipe("A nightly pipeline")
    pipeline.save("schedule.yaml")
    write_program(site.folder / "bin/extract")
    write_program(site.folder / "bin/load", f"{FAIL_WHILE_BROKEN}; {LOG}")
    write_program(site.folder / "bin/report")
    (site.folder / "broken").touch()
    clock.set("2027-03-24T02:00Z")
    assert site.cronlock("run").status == 1
    clock.set("2027-03-24T07:00Z")
    assert site.cronlock("run", "--json", server="b").outcomes == ["skipped_needs"]

    clock.set("2027-03-24T08:30Z")
    assert "disk full" in site.cronlock(*pipeline.command("why"), server="b").out
    (site.folder / "broken").unlink()
    assert site.cronlock(*pipeline.command("backfill"), server="b").status == 0

    assert ran(site) == [("extract", "24T02:00", "a"), ("load", "24T02:00", "b"), ("report", "24T07:00", "b")]


def test_the_backup_survives_a_failure_an_outage_and_the_death_of_its_server(site, recipe, clock, web):
    backup = recipe("A backup that must not be lost", BACKUP_PING=web.url)
    site.write_text(backup.file("schedule.yaml").replace("retry_delay: 5m", "retry_delay: 0s") + "lease: 3s")
    write_program(site.folder / "bin/backup", f"[ $CRONLOCK_ATTEMPT = 3 ] && {LOG}")
    clock.set("2027-03-24T03:00Z")
    assert site.cronlock("run", "--json").outcomes == ["succeeded"]

    write_program(site.folder / "bin/backup", HOLD)
    clock.set("2027-03-25T07:00Z")
    late = site.start("run")
    site.wait_for_runs(2)
    late.kill()
    site.wait_until_quiet()
    site.let_go()
    with Redis.from_url(site.settings["backend"]) as client:
        wait_until(lambda: not client.keys("*:lease:*"), "the dead server's lease to run out")

    def is_run_again():
        clock.move(60)
        return site.cronlock("run", "--json", server="b").outcomes[-1:] == ["succeeded"]

    wait_until(is_run_again, "the backup to be run again")
    assert [run[1:] for run in ran(site)] == [("24T03:00", "a"), ("25T03:00", "a"), ("25T03:00", "b")]
    assert web.heard.count("/hook/0") == 2


def test_a_deploy_waits_for_the_running_job_while_another_server_takes_the_slots(site, recipe):
    deploy = recipe("A deploy without lost or killed jobs")
    for release, script in {"41": HOLD, "42": LOG}.items():
        site.write(job(command=f"cd {site.folder}; CRONLOCK_JOB={release}; {script}", on_one_server=True))
        write_file(site.folder / "releases" / release / "schedule.yaml", site.path.read_text())
    site.path.unlink()
    (current := site.folder / "current").symlink_to("releases/41")
    site.variables["CRONLOCK_SCHEDULE"] = current / "schedule.yaml"
    old = site.start_tick(0)
    [first] = site.wait_for_runs(1)

    script = Running(
        [deploy.save("deploy.sh"), site.folder / "releases/42"], site.root, env=site.environment()
    )
    wait_until(lambda: "Still running" in script.out, "the pause")
    assert site.tick(1).outcomes == ["skipped_paused"]
    other = site.start_tick(1, server="b")
    site.wait_for_runs(2)
    assert current.resolve().name == "41"
    site.let_go(first)
    assert (script.finish().status, old.finish().outcomes) == (0, ["succeeded"])

    assert site.tick(2).outcomes == ["succeeded"]
    assert ran(site) == [("41", "02T12:00", "a"), ("41", "02T12:01", "b"), ("42", "02T12:02", "a")]
    assert other.poll() is None


def test_two_replicas_run_a_slot_once_and_a_rollout_lets_it_finish(site, recipe, clock):
    containers = recipe("Docker and Kubernetes", secrets_file=site.root / "run/secrets/cronlock/secrets.env")
    schedule = yaml.safe_load(containers.save("schedule.yaml").read_text())
    pod = yaml.safe_load(containers.file("deployment.yaml"))["spec"]["template"]["spec"]
    assert pod["containers"][0]["volumeMounts"][0]["mountPath"] == str(Path(schedule["secrets_file"]).parent)
    assert pod["terminationGracePeriodSeconds"] > 60 * int(schedule["defaults"]["timeout"].removesuffix("m"))
    write_program(site.folder / "bin/sync-orders", f"{HOLD}; echo synced")
    program, *arguments = json.loads(re.search("^CMD (.*)", containers.file("Dockerfile"), re.M)[1])
    assert program == "cronlock"

    replicas = {name: site.start(*arguments, server=name) for name in "ab"}
    wait_until(lambda: all("ticking" in replica.err for replica in replicas.values()), "both replicas")
    busy = replicas.pop(site.wait_for_runs(1)[0].server)
    [idle] = replicas.values()
    busy.terminate()
    idle.terminate()
    assert idle.finish().status == 0
    site.let_go()

    events = busy.finish().records
    assert [event.get("line") or event.get("outcome") for event in events] == [None, "synced", "succeeded"]
    assert (busy.returncode, len(site.runs())) == (0, 1)


def test_the_unit_starts_work_which_prints_the_jobs_lines(site, recipe):
    unit = recipe("systemd").file("cronlock.service")
    site.write(job(command="echo hello", on_one_server=True))
    service = Running(
        shlex.split(re.search("^ExecStart=(.*)", unit, re.M)[1]), site.root, env=site.environment()
    )
    wait_until(lambda: "job stdout: hello" in service.out, "the job's line")
    service.terminate()
    assert service.finish().status == 0


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_finds_nothing_wrong_with_the_unit(recipe):
    path = recipe("systemd").save("cronlock.service")
    path.chmod(0o644)
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", path], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "cronlock" in line]) == (0, [])


def test_the_chat_hears_once_of_a_failing_job_and_then_of_its_recovery(site, recipe, clock, web):
    recipe("Alerts to chat", CHAT_WEBHOOK=web.url).save("schedule.yaml")
    write_program(site.folder / "bin/sync-orders", FAIL_WHILE_BROKEN)
    assert site.cronlock("test-alerts").status == 0

    (site.folder / "broken").touch()
    for server in "ab":
        assert site.cronlock("run", server=server).status == 1
        clock.move(60)
    (site.folder / "broken").unlink()
    assert site.cronlock("run").status == 0

    assert [alert["event"] for alert in web.posted] == ["test", "failed", "recovered"]
    assert "disk full" in web.posted[1]["text"]


def test_no_server_runs_a_slot_again_when_the_backend_changes(site, recipe, clock):
    move = recipe("Moving to another backend without a double run")
    jobs = job(on_one_server=True), job("heartbeat", on_one_server=True, even_when_paused=True)
    site.write(*jobs, backend=f"sqlite://{site.root}/new.db")
    site.path.rename(site.folder / "schedule.new.yaml")
    site.write(*jobs)
    shutil.copy(site.path, site.folder / "forgotten.yaml")
    site.cronlock("run")

    # The stand-in for sleep moves the servers' clock on.
    offset = Path(clock.env["PYTHONPATH"], "offset")
    write_program(site.root / "bin/sleep", f"echo $(({round(clock.offset)} + $1)) > {offset}")
    script = as_cron(
        site, str(move.save("leave-old-backend.sh")), env={"PATH": f"{site.root}/bin:/usr/bin:/bin"}
    )
    assert (script.returncode, script.stdout[:6]) == (0, "Paused")
    site.cronlock("run")
    site.cronlock("run", "-c", "forgotten.yaml", server="b")

    assert ran(site) == [(each["name"], slot, "a") for slot in ("24T12:00", "24T12:01") for each in jobs]


def test_an_imported_crontab_runs_each_line_on_one_server(site, recipe):
    crontab = recipe("Coming from a crontab", password="")
    crontab.save("crontab.old")
    for name in ("backup", "sync-orders"):
        write_program(site.folder / "bin" / name, f"cd {site.folder}; {LOG}")
    site.variables["TZ"] = "UTC"
    [steps] = code_blocks(crontab.text, "sh")
    # The imported jobs start in the home folder, which `as_cron` makes.
    done = as_cron(site, f"set -e; cd {site.folder}\n{steps}", env={"PATH": Path(CRONLOCK).parent})
    assert done.returncode == 0, done.stderr

    for server in "ab":
        site.cronlock("run", "--wait", "--at", "2027-03-24T03:15", server=server)
    assert sorted((run.job, run.server) for run in site.runs()) == [("backup", "a"), ("sync-orders", "a")]


def test_the_line_that_replaces_flock_excludes_other_servers(site, recipe, clock):
    flock = recipe("Coming from flock")
    flock.save("schedule.yaml")
    write_program(site.folder / "bin/sync-orders", HOLD)
    [command] = cron_commands(flock.text)
    first = Running(["/bin/sh", "-c", command], site.root, env=site.environment())
    site.wait_for_runs(1)

    write_program(site.folder / "bin/quick")
    (site.folder / "bin/quick").replace(site.folder / "bin/sync-orders")
    clock.move(300)
    assert as_cron(site, command, server="b").returncode == 0
    site.let_go()
    assert first.finish().status == 0
    assert as_cron(site, command, server="a").returncode == 0

    assert ran(site) == [("sync-orders", "24T12:00", "a")]


def test_laravels_jobs_run_once_with_the_password_from_its_own_file(site, recipe):
    recipe("Coming from Laravel", secrets_file=".env").save("schedule.yaml")
    write_program(site.root / "bin/php", 'echo "$* $REDIS_PASSWORD" >> calls')
    site.variables["PATH"] = f"{site.root}/bin:/usr/bin:/bin"
    for server in "ab":
        assert site.cronlock("run", "--wait", "--at", "2027-03-26T17:00", server=server).status == 0
    assert sorted(site.read("calls").splitlines()) == ["artisan orders:sync ", "artisan report:send "]
