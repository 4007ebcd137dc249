"""What `import --laravel` writes, and what those jobs then do in a real application."""

import getpass
import re
from pathlib import Path

import pytest
import yaml

from cronlock.errors import Invalid
from cronlock.laravel.application import boot
from tests.commands.cron import StandIn
from tests.servers import wait_until
from tests.site import CRONLOCK, Running, is_alive
from tests.test_manual import as_cron, code_blocks, cron_commands, write_file
from tests.test_recipes import recipe  # noqa: F401

AT_THREE = ("run", "--json", "--wait", "--at", "2027-03-24T03:00Z")


def outcomes(result):
    return {record["job"]: record["outcome"] for record in result.records}


def test_each_option_gets_its_key_and_no_event_runs(site, laravel):
    laravel.env(APP_ENV="production", CRONLOCK_ENV="${APP_ENV}")
    laravel.schedule(
        "command('report:send', ['a b'])->daily()->onOneServer()->withoutOverlapping()->runInBackground()",
        f"exec('touch calls')->withoutOverlapping(10)->user('{getpass.getuser()}')->sendOutputTo('/tmp/x')",
        "command('a')->environments('production', 'staging')->evenInMaintenanceMode()->description('Sums')"
        "->appendOutputTo(storage_path('logs/a.log'))",
        "command('b')->pingBefore('http://127.0.0.1:1/1')->thenPing('http://127.0.0.1:1/2')"
        "->pingOnSuccess('http://127.0.0.1:1/3')->pingOnFailure('http://127.0.0.1:1/4')",
        "command('c')->lastDayOfMonth('15:00')",
        "command('c')->monthlyOn(31, '16:00')",
        "command('d')->weekends()->repeatSeconds = 10",  # As Laravel 10's everyTenSeconds() sets it.
        before="error_reporting(0); echo 'noise';",
    )

    jobs, notes = laravel.imported()

    pings = ["before", "after", "on_success", "on_failure"]
    assert {job.pop("name"): job for job in jobs} == {
        "report-send": {
            "command": "php artisan report:send 'a b'",
            "cron": "0 0 * * *",
            "run_in_background": True,
            "on_one_server": True,
            "without_overlapping": True,
        },
        "touch": {
            "command": "touch calls",
            "env_file": ".env",
            "user": getpass.getuser(),
            "output": {"path": "/tmp/x", "append": False},
            "cron": "* * * * *",
            "without_overlapping": "10m",
            "overlap_scope": "server",
        },
        "a": {
            "description": "Sums",
            "command": "php artisan a",
            "output": "storage/logs/a.log",
            "cron": "* * * * *",
            "environments": ["production", "staging"],
            "even_when_paused": True,
        },
        "b": {
            "command": "php artisan b",
            "ping": {key: f"http://127.0.0.1:1/{number}" for number, key in enumerate(pings, 1)},
            "cron": "* * * * *",
        },
        "c-1500": {"command": "php artisan c", "cron": "0 15 L * *"},
        "c-1600": {"command": "php artisan c", "cron": "0 16 31 * *"},
        "d": {"command": "php artisan d", "every": "10 seconds", "days": ["sun", "sat"]},
    }
    assert len(laravel.loaded_jobs()) == 7
    assert laravel.calls() == []
    assert "touch, a, b, c-1500, c-1600, d: run on every server" in notes
    assert "touch: `user` needs" in notes
    assert "a: `environments` goes by CRONLOCK_ENV" in notes


def test_closures_queued_jobs_callbacks_and_filters_run_through_the_manuals_command(site, laravel):
    laravel.schedule(
        "call(fn () => record('first'))->dailyAt('3:00')",
        "call(fn () => record('second'))->hourly()",
        "call(fn () => false)->name('Returns false')->withoutOverlapping()",
        "call(fn () => throw new Exception)->name('throws')",
        "job(new App\\Jobs\\SendInvoices)->onOneServer()",
        "exec('exit 3')->runInBackground()->onFailure(fn () => record('told'))",
        "command('report:send yes')->when(fn () => true)",
        "command('report:send no')->hourly()->skip(fn () => true)",
        "exec('true')->when(fn () => throw new Exception)",
    )
    _, notes = laravel.imported()
    assert "closure-0300 (schedule.php:2), " in notes

    assert outcomes(site.cronlock(*AT_THREE)) == {
        "closure-0300": "succeeded",
        "closure-hourly": "succeeded",
        "returns-false": "failed",
        "throws": "failed",
        "send-invoices": "succeeded",
        "exit": "failed",
        "report-send": "succeeded",
        "report-send-hourly": "skipped_filter",
        "true": "failed",
    }
    assert laravel.calls() == ["first a", "invoices a", "report-yes a", "second a", "told a"]


@pytest.mark.parametrize("change", ["no event", "two events", "no command"])
def test_a_job_fails_when_its_event_cannot_be_found(site, laravel, change):
    events = ["call(fn () => record('x'))->name('x')", "command('report:send')->when(true)"]
    laravel.schedule(*events)
    laravel.imported()
    if change == "no command":
        write_file(laravel.folder / "routes/console.php", "")
        assert "has no command cronlock:event yet" in laravel.imported()[1]
    else:
        laravel.schedule(*(events * 2 if change == "two events" else []))

    assert outcomes(site.cronlock(*AT_THREE)) == {"x": "failed", "report-send": "failed"}
    assert laravel.calls() == []


def test_what_cannot_become_a_job_is_left_out_and_what_may_change_is_noted(laravel):
    laravel.schedule(
        "call(fn () => 1)->daily()",
        "call(fn () => 2)->daily()",
        "command('offset')->timezone('+02:00')",
        "command('dated')->dailyAt(now()->year % 24)",
        "command('late-zone')->between('8:00', '9:00')->timezone('Asia/Tokyo')",
        "command('dawn')->between('0:'.now()->year % 60, '9:00')",
        "command('mailed')->emailOutputOnFailure('ops@example.com')",
        "call(fn () => 3)->name('twin')->withoutOverlapping()->hourly()",
        "call(fn () => 4)->name('twin')->withoutOverlapping()->weekly()",
        before="app('events')->listen(Illuminate\\Console\\Events\\ScheduledTaskFailed::class, fn () => 1);",
    )

    jobs, notes = laravel.imported(status=2)

    assert [job["name"] for job in jobs] == [
        "dated",
        "late-zone",
        "dawn",
        "mailed",
        "twin-hourly",
        "twin-0000",
    ]
    assert re.search(r"\(schedule.php:2\), \S+ \(schedule.php:3\): left out: .* ->name\(\)", notes)
    for note in [
        "offset: left out: its zone '+02:00'",
        "dated: on another day",
        "late-zone, dawn: its filters are asked",
        "mailed: run through cronlock:event, for its mail",
        "twin-hourly, twin-0000: in Laravel they share a lock",
        "listeners no longer hear",
    ]:
        assert note in notes
    assert not any(job.between for job in laravel.loaded_jobs())


def test_no_value_of_the_env_file_is_written_and_the_jobs_still_get_them(site, laravel):
    secrets = {"TOKEN": "it's-s3cret", "PIN": "4711", "HOOK": "f00d-cafe", "SPACED": "two words&"}
    laravel.env(**secrets, QUEUE_CONNECTION="sync", APP_NAME="report", DB_USERNAME="App")
    laravel.schedule(
        "command('report:send', [env('TOKEN')])",
        "exec('echo -p'.env('PIN').' >> calls; :')->hourly()",
        "command('pinged')->daily()->thenPing('http://127.0.0.1:1/'.env('HOOK').'/sync')",
        "command('encoded')->daily()->thenPing('http://127.0.0.1:1/?'.urlencode(env('SPACED')))",
        "command('logged')->daily()->sendOutputTo('/tmp/'.env('PIN'))->description('For '.env('HOOK'))",
        "call(fn () => 1)->daily()->name(env('HOOK'))",
        "exec('echo $HOOK >> calls')",
        "job(new App\\Jobs\\SendInvoices)",
    )

    jobs, notes = laravel.imported(status=2)

    for part in ["s3cret", "4711", "f00d", "words"]:
        assert part not in laravel.result.out + notes
    assert jobs[2]["ping"] == {"after": "http://127.0.0.1:1/${HOOK}/sync"}
    assert laravel.loaded_jobs()[2].ping.after.path == "/f00d-cafe/sync"
    assert site.cronlock(*AT_THREE).status == 0
    assert laravel.calls() == ["-p4711", "f00d-cafe", "invoices a", "report-it's-s3cret a"]


def test_a_date_in_a_command_or_path_is_worked_out_anew_for_each_run(site, laravel):
    laravel.schedule(
        "command('report:send', [now()->format('m-d')])->daily()",
        "exec('echo hello')->daily()->appendOutputTo(storage_path('logs/'.date('Y-m-d').'.log'))",
        "exec(base_path('bin/backup'))->daily()",
    )

    jobs, notes = laravel.imported()

    assert [job["command"] for job in jobs[:2]] == [
        "php artisan cronlock:event report:send",
        "php artisan cronlock:event echo",
    ]
    assert "on another day" not in notes
    assert "backup: its command has the application's full path" in notes
    due = site.cronlock("import", "--laravel", ".", "--from", "2027-06-09", "--to", "2027-06-09")
    assert len(due.out.splitlines()) == 3


def test_locks_that_a_shared_cache_held_need_a_backend(site, laravel):
    shared = "config(['cache.stores.file.driver' => 'redis']);"
    laravel.schedule("command('a')->withoutOverlapping()", before=shared)
    assert "holds only within each server" in site.cronlock("import", "--laravel", ".").err
    assert "holds only within each server" not in laravel.imported()[1]


def test_an_application_is_not_taken_for_a_crontab(site, laravel):
    result = site.cronlock("import", ".")
    assert (result.status, result.out) == (2, "")
    assert "Put --laravel before it" in result.err


def test_an_application_in_another_folder_keeps_its_paths(site, laravel):
    laravel.schedule("exec('pwd')->sendOutputTo(storage_path('logs/where'))")
    result = site.cronlock("import", "--laravel", laravel.folder, cwd=site.root)
    write_file(site.root / "elsewhere/schedule.yaml", result.out)

    assert site.cronlock(*AT_THREE, "-c", site.root / "elsewhere/schedule.yaml").status == 0
    assert site.read("storage/logs/where") == f"{laravel.folder}\n"
    assert yaml.safe_load(result.out)["namespace"] == "app"


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("schedule.php", "<?php throw new Exception('no '.env('KEY'));", "schedule.php:1: no ${KEY}"),
        ("schedule.php", "<?php {", "does not boot: ParseError"),
        ("schedule.php", "<?php exit(env('KEY'));", "does not boot: PHP ended early"),
        (".env", "KEY=s3cret s3cret", "its .env cannot be read"),
        ("vendor/autoload.php", None, "Run `composer install`"),
        ("bootstrap/app.php", None, "the folder in which `artisan` is"),
    ],
)
def test_an_application_that_does_not_boot_gets_a_clear_error(site, laravel, file, text, message):
    laravel.env(KEY="s3cret")
    if text is None:
        (laravel.folder / file).unlink()
    else:
        write_file(laravel.folder / file, text)

    result = site.cronlock("import", "--laravel", ".")

    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert "s3cret" not in result.err


def test_a_machine_without_php_is_told_so(site, laravel):
    result = site.cronlock("import", "--laravel", ".", env={"PATH": site.root})
    assert (result.status, result.out) == (2, "")
    assert "no `php` on the PATH" in result.err


def test_an_application_that_hangs_is_stopped_with_what_it_started(site, laravel):
    write_file(laravel.folder / "vendor/autoload.php", "<?php exec('echo $$ > pid; exec sleep 100');")
    with pytest.raises(Invalid, match="gave no answer in 3s"):
        boot(str(laravel.folder), seconds=3)
    wait_until(lambda: not is_alive(int(site.read("pid"))), "its child to end")


def test_the_recipe_imports_compares_and_runs_on_two_servers(site, laravel, recipe, moved_clock):  # noqa: F811
    settings = {"APP_TIMEZONE": "Europe/Berlin", "APP_ENV": "production", "CRONLOCK_ENV": "${APP_ENV}"}
    moving = recipe("Coming from Laravel", secrets_file=".env", **settings)
    laravel.schedule(
        "command('report:send ops')->fridays()->at('17:00')",
        "job(new App\\Jobs\\SendInvoices)->hourly()->between('8:00', '18:00')->withoutOverlapping()",
        "call(fn () => record('closed'))->name('close-month')->lastDayOfMonth('23:00')",
        "exec('echo $APP_ENV >> calls')->dailyAt('17:00')->environments('production')",
    )
    crontab = StandIn(site)
    importing, comparing, installing = code_blocks(moving.text, "sh")

    def follow(steps, server):
        path = f"{crontab.folder}:{Path(CRONLOCK).parent}:/usr/bin:/bin"
        done = as_cron(site, f"set -e; cd {site.folder}\n{steps}", server=server, env={"PATH": path})
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "4 valid jobs, no problems" in follow(importing, "a")
    follow(comparing, "a")
    assert len(site.read("laravel.txt").splitlines()) == 1 + 7 * 10 + 1 + 7
    lines = []
    for server in "ab":
        follow(installing, server)
        lines += cron_commands(crontab.text)

    moved_clock.set("2027-01-29T17:00+01:00")
    environment = {"PATH": "/usr/bin:/bin", "HOME": site.root / "home", **moved_clock.env}
    ticks = [Running(["/bin/sh", "-c", line], site.root, env=environment) for line in lines]
    assert [tick.finish().status for tick in ticks] == [0, 0]
    assert [call.split()[0] for call in laravel.calls()] == ["invoices", "production", "report-ops"]
    status = site.cronlock("status", "--json", env=moved_clock.env).json
    assert len(status["servers"]) == 2


@pytest.mark.parametrize(
    ("zone", "days"), [("America/New_York", ["02-01", "03-01"]), ("Asia/Tokyo", ["01-31", "02-28"])]
)
def test_laravels_due_times_follow_the_length_of_each_month(site, laravel, zone, days):
    laravel.env(APP_TIMEZONE=zone)
    laravel.schedule("command('close')->lastDayOfMonth('23:00')")
    result = site.cronlock("import", "--laravel", ".", "--from", "2027-01-30", "--to", "2027-02-28")
    assert re.findall(r"2027-(\d\d-\d\d)", result.out) == days
