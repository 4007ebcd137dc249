"""Runs the files of docs/recipes.md, taken from the page itself, with stand-ins for the jobs' programs."""

import json
import re
import shlex
import shutil
import subprocess
import sys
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
    def __init__(self, site, address, title):
        sections = re.split(r"^## (.*)", (ROOT / "docs/recipes.md").read_text(), flags=re.M)
        self.text = moved_to(site, sections[sections.index(title) + 1], address)
        self._site, self._address = site, address

    def other(self, title):
        return Recipe(self._site, self._address, title)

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
        return Recipe(site, redis.primary.address, title)

    return prepare


@pytest.fixture
def web():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.heard.append(self.path)
            self.send_response(200)
            self.end_headers()

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            if self.headers["Content-Type"] == "application/json":
                server.posted.append(json.loads(body))
            else:
                server.texts.append(body)
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts = []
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


def test_the_pipeline_loads_each_missed_night_from_its_own_file_and_one_retry_repairs_it(site, recipe, clock):
    pipeline = recipe("A nightly pipeline")
    pipeline.save("schedule.yaml")
    (site.folder / "staging").mkdir()
    write_program(site.folder / "bin/extract", "echo $CRONLOCK_DATE")
    write_program(site.folder / "bin/load", f'{FAIL_WHILE_BROKEN}; cat "$1" >> loaded')
    write_program(site.folder / "bin/report")
    site.cronlock("run")
    clock.set("2027-03-27T08:00Z")
    assert site.cronlock("run").status == 0
    assert site.read("loaded").split() == ["2027-03-25", "2027-03-26", "2027-03-27"]

    (site.folder / "broken").touch()
    clock.set("2027-03-28T07:00Z")
    assert site.cronlock("run").status == 1
    assert "disk full" in site.cronlock("why", "report", server="laptop").out
    (site.folder / "broken").unlink()
    assert site.cronlock(*pipeline.command("retry"), server="laptop").status == 0
    assert site.cronlock("run", server="b").status == 0

    assert site.read("loaded").split()[3:] == ["2027-03-28"]
    assert ran(site)[3:] == [("report", "28T07:00", "b")]


def test_three_of_200_tenants_fail_and_one_retry_repairs_them(site, recipe, clock, web):
    billing = recipe("Billing for 200 tenants", CHAT_WEBHOOK=web.url)
    billing.save("schedule.yaml")
    tenants, failing = [f"t{number}" for number in range(200)], ["t7", "t80", "t199"]
    write_file(site.folder / "tenants.txt", "\n".join(tenants))
    write_file(site.folder / "broken", "\n".join(failing))
    write_program(site.folder / "bin/bill", f'grep -qsx "$1" broken && exit 1; {LOG}')
    write_program(site.folder / "bin/summary")
    clock.set("2027-03-25T03:00Z")
    assert site.cronlock("check", "--strict").status == 0
    assert site.cronlock("run").status == 1
    assert len(site.runs()) == 197
    [alert] = web.posted
    assert sorted(alert["jobs"]) == sorted(f"bill/{tenant}" for tenant in failing)

    (site.folder / "broken").unlink()
    assert site.cronlock(*billing.command("retry"), server="laptop").status == 0
    assert site.cronlock("run", server="b").status == 0

    *bills, last = (run.job for run in site.runs())
    assert (sorted(bills), last) == (sorted(f"bill/{tenant}" for tenant in tenants), "summary")
    assert [alert["event"] for alert in web.posted] == ["failed", "recovered"]


def test_every_server_renews_the_list_of_tenants_and_keeps_it_if_the_query_fails(site, recipe, clock, web):
    billing = recipe("Billing for 200 tenants", CHAT_WEBHOOK=web.url)
    [addition] = code_blocks(billing.other("A list of tenants from a database").text)
    site.write_text(billing.file("schedule.yaml") + addition.removeprefix("jobs:"))
    write_file(site.folder / "tenants.txt", "acme\n")
    write_program(site.root / "bin/psql", f"{FAIL_WHILE_BROKEN}; {LOG}; echo acme; echo globex")
    site.variables["PATH"] = f"{site.root}/bin:/usr/bin:/bin"
    assert [site.cronlock("run", server=server).status for server in "ab"] == [0, 0]
    assert [run.server for run in site.runs()] == ["a", "b"]

    (site.folder / "broken").touch()
    clock.move(600)
    assert site.cronlock("run").status == 1
    assert [each["item"] for each in site.cronlock("list", "bill", "--json").json] == ["acme", "globex"]


def test_the_daily_report_waits_for_each_of_its_24_loads(site, recipe, clock):
    daily = recipe("A daily report over 24 hourly loads")
    daily.save("schedule.yaml")
    fails_at_noon = f"case $4 in *T12:*) {FAIL_WHILE_BROKEN};; esac"
    write_program(site.folder / "bin/load", f"{fails_at_noon}; {LOG}")
    write_program(site.folder / "bin/report", f'echo "$*" > period; {LOG}')
    (site.folder / "broken").touch()
    clock.set("2027-03-24T00:30Z")
    site.cronlock("run")
    clock.set("2027-03-25T00:00Z")
    assert site.cronlock("run").status == 1
    assert [run.job for run in site.runs()] == ["load"] * 23

    (site.folder / "broken").unlink()
    assert site.cronlock(*daily.command("retry")).status == 0
    assert site.cronlock("run").status == 0

    assert ran(site)[23:] == [("load", "24T12:00", "a"), ("report", "25T00:00", "a")]
    assert site.read("period") == "--from 2027-03-24T00:00:00Z --to 2027-03-25T00:00:00Z\n"


def test_a_file_that_has_not_come_by_eight_is_told_of_and_loaded_when_it_comes(site, recipe, clock, web):
    recipe("A load that waits for a file", CHAT_WEBHOOK=web.url).save("schedule.yaml")
    write_program(site.folder / "bin/load")
    for time, events in {"05:00": [], "07:59": [], "08:00": ["late"]}.items():
        clock.set(f"2027-03-25T{time}Z")
        assert site.cronlock("run").status == 0
        assert ([alert["event"] for alert in web.posted], site.runs()) == (events, [])

    write_file(site.folder / "inbox/2027-03-25.csv", "")
    clock.set("2027-03-25T09:13Z")
    site.cronlock("run", server="b")
    assert ran(site) == [("load", "25T05:00", "b")]
    assert [alert["event"] for alert in web.posted] == ["late", "recovered"]


def test_a_refund_that_is_asked_for_twice_is_made_once_at_its_time(site, recipe, clock):
    refund = recipe("Refund order 123 at 14:05")
    refund.save("schedule.yaml")
    write_program(site.folder / "bin/refund", 'echo "$* $CRONLOCK_SERVER" >> refunds')
    first, second = (site.cronlock(*refund.command("start"), server="application") for _ in range(2))
    assert (first.status, second.status, first.json["id"]) == (0, 0, second.json["id"])

    clock.set("2027-03-24T14:04Z")
    site.cronlock("run")
    assert site.read("refunds") == ""
    clock.set("2027-03-24T14:05Z")
    for server in "ba":
        site.cronlock("run", "--wait", server=server)
    assert site.read("refunds") == "123 unknown b\n"


def test_a_pull_request_is_checked_without_secrets_and_gets_a_comment(site):
    path = Recipe(site, "127.0.0.1:1", "Checking a pull request").save("check-schedule.sh")
    on_main = Recipe(site, "127.0.0.1:1", "A nightly pipeline").save("schedule.yaml").read_text()
    variables = {"PATH": f"{site.root}:{Path(CRONLOCK).parent}:/usr/bin:/bin", "TMPDIR": site.root}
    commit = "git -c user.name=test -c user.email=test@localhost commit -m first"
    steps = f"git init && git add . && {commit} && git update-ref refs/remotes/origin/main HEAD"
    assert as_cron(site, f"cd {site.folder} && {steps}").returncode == 0

    write_program(site.root / "gh", 'echo "$@" > arguments; cat > comment')

    site.write_text(on_main.replace("bin/report", "bin/new-report"))
    done = as_cron(site, f"cd {site.folder} && {path} 7", env=variables)
    assert (done.returncode, site.read("arguments").split()[:3]) == (0, ["pr", "comment", "7"])
    assert "    changed: report\n      command: ./bin/report" in site.read("comment")

    site.write_text(on_main.replace("namespace: shop", "namespace: store"))
    assert as_cron(site, f"cd {site.folder} && {path} 7", env=variables).returncode == 2
    assert "namespace: it is another one" in site.read("comment")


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
    assert sum(path.startswith("/hook/0?") for path in web.heard) == 2


def test_a_backup_of_a_wrong_or_empty_database_fails_and_says_why(site, recipe, clock, web):
    backup = recipe("A backup that cannot fail unseen", CHAT_WEBHOOK=web.url, BACKUP_PING=web.url)
    # The files' times do not move with this clock.
    site.write_text(backup.file("schedule.yaml") + "logs: {keep: 3650d}")
    site.variables["PATH"] = f"{site.root}/bin:/usr/bin:/bin"
    dumps = {25: "echo no such database >&2; exit 1", 26: "echo -- empty", 27: "head -c 200000 /dev/urandom"}
    statuses = []
    for day, dump in dumps.items():
        write_program(site.root / "bin/pg_dump", dump)
        clock.set(f"2027-03-{day}T03:00Z")
        statuses.append(site.cronlock("run").status)
    assert (statuses, site.cronlock("check", "--strict").status) == ([1, 1, 0], 0)
    assert [path.name for path in (site.folder / "backups").iterdir()] == ["2027-03-27.sql.gz"]
    assert "no such database" in web.posted[0]["text"]
    assert [text.splitlines()[-1] for text in web.texts] == ["no such database", "the dump is too small"]
    assert site.cronlock(*backup.command("logs")).out == "no such database\n"


def test_sentry_hears_each_start_and_end_with_the_runs_id(site, recipe, clock, web):
    recipe("Sentry's cron monitors", SENTRY_CRON=f"{web.url}/").save("schedule.yaml")
    expected = []
    for program, status in {"true": "ok", "false": "error"}.items():
        write_program(site.folder / "bin/sync-orders", program)
        [run] = site.cronlock("run", "--json").records
        expected += [f"/hook/?status={each}&check_in_id={run['run_id']}" for each in ("in_progress", status)]
        clock.move(60)
    assert web.heard == expected


def test_a_job_that_asks_for_too_much_memory_fails(site):
    limit = Recipe(site, "127.0.0.1:1", "A limit on memory")
    limit.save("schedule.yaml")
    runs = []
    for mib in (100, 600):
        write_program(site.folder / "bin/report", f"{sys.executable} -c 'bytes({mib} << 20)' 2> error")
        runs += site.cronlock("run", "report", "--force", "--json").records
    assert [run["outcome"] for run in runs] == ["succeeded", "failed"] and "MemoryError" in site.read("error")
    assert re.search(r"report +2 +1 .* MiB", site.cronlock(*limit.command("history")).out)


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
    for server, alerts in [("a", 1), ("b", 2), ("a", 2)]:
        assert (site.cronlock("run", server=server).status, len(web.posted)) == (1, alerts)
        clock.move(60)
    (site.folder / "broken").unlink()
    assert site.cronlock("run").status == 0

    assert [alert["event"] for alert in web.posted] == ["test", "failed", "recovered"]
    assert "disk full" in web.posted[1]["text"]


def test_a_move_repeats_nothing_and_keeps_pauses_and_what_other_jobs_need(site, recipe, clock):
    move = recipe("Moving to another backend")
    jobs = (
        job("heartbeat", even_when_paused=True),
        job("purge"),
        job("rates", every="month"),
        job("billing", every="day", at="12:00", needs="rates", on_request=True),
    )
    site.settings["defaults"] = {"on_one_server": True}
    site.write(*jobs, backend=f"sqlite://{site.root}/new.db")
    site.path.rename(site.folder / "new.yaml")
    site.write(*jobs)
    shutil.copy(site.path, site.folder / "forgotten.yaml")
    site.cronlock("pause", "purge")
    for time in ("01T00:00", "24T12:00"):
        clock.set(f"2027-03-{time}Z")
        site.cronlock("run")
    assert ("billing", "24T12:00", "a") in (before := ran(site))

    # The stand-ins for date and sleep read the servers' clock, and move it on.
    offset = Path(clock.env["PYTHONPATH"], "offset")
    write_program(site.root / "bin/date", f'/bin/date -d "{round(clock.offset) + 1} seconds" "$@"')
    write_program(site.root / "bin/sleep", f"echo $(({round(clock.offset)} + $1)) > {offset}")
    script = as_cron(site, str(move.save("move.sh")), env={"PATH": f"{site.root}/bin:/usr/bin:/bin"})
    assert script.returncode == 0, script.stderr
    site.cronlock("retry", "billing", "--from", "2027-03-01")
    site.cronlock("run")
    site.cronlock("run", "-c", "forgotten.yaml", server="b")
    clock.set("2027-03-25T12:00Z")
    site.cronlock("run")

    assert sorted(ran(site)[len(before) :]) == [
        ("billing", "25T12:00", "a"),
        ("heartbeat", "24T12:01", "a"),
        ("heartbeat", "25T12:00", "a"),
    ]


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
