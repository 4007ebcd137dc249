"""What would give a wrong result is refused, with what to write instead."""

import pytest
import yaml

from tests.site import LOG, job, minute

ITEMS = {"for_each": ["acme", "globex"]}
STEERING = [
    ["pause", "--wait"],
    ["resume"],
    ["stop", "job"],
    ["unlock", "job"],
    ["retry", "job"],
    ["start", "job"],
    ["mark-done", "job", "--at", minute(0)],
]


# Nothing is local by accident


@pytest.mark.parametrize("command", STEERING, ids=lambda command: command[0])
def test_no_command_steers_the_default_backend_while_only_cron_has_the_real_one(site, command):
    site.write(job(on_request=True), backend=None)
    site.tick(0)  # By hand, before the schedule was installed.
    site.tick(1, env={"CRONLOCK_BACKEND": site.settings["backend"]})
    result = site.cronlock(*command)
    assert (result.status, result.out) == (2, "")
    assert "Give --backend with the URL that cron uses" in result.err


def test_a_pause_in_a_folder_without_a_schedule_works_only_where_exec_is_used(site):
    site.write(job(), backend=None, namespace=None)
    site.tick()
    result = site.cronlock("pause", "--wait", cwd=site.root)
    assert result.status == 2 and "Give -c PATH" in result.err
    site.cronlock("exec", "--name", "backup", "--", "true", cwd=site.root)
    assert site.cronlock("pause", cwd=site.root).status == 0
    assert site.cronlock("exec", "--name", "backup", "--", "false", cwd=site.root).status == 0


def test_a_schedule_that_ticks_here_can_be_paused_even_if_nothing_has_been_due(site):
    site.write(job(cron="5 * * * *"), backend=None)
    (site.root / "current").symlink_to(site.folder)
    site.tick(0, "--dry-run")
    assert site.cronlock("pause").status == 2
    site.tick(0, "-c", site.root / "current/schedule.yaml")
    assert site.cronlock("pause").status == 0
    assert site.tick(5).outcomes == ["skipped_paused"]


def test_on_one_server_needs_a_named_backend_and_local_is_the_default_one(site):
    site.write(job("says", on_one_server=True), job("implies", rerun_if_died=True), backend=None)
    refused = site.tick()
    assert refused.status == 2 and "'backend: local'" in refused.err
    assert site.cronlock("check").status == 2
    assert [run.job for run in site.runs()] == ["implies"]
    site.write(job("says", on_one_server=True), job("implies", rerun_if_died=True), backend="local")
    assert site.tick().outcomes == ["succeeded", "skipped_other_server"]


def test_exec_on_one_server_needs_a_named_backend(site):
    command = ["--name", "job", "--on-one-server", "--", "echo", "ran"]
    refused = site.cronlock("exec", *command)
    assert (refused.status, refused.out) == (2, "") and "--backend local" in refused.err
    assert site.cronlock("exec", "--backend", "local", *command).out == "ran\n"


@pytest.mark.parametrize("key", ["env_file", "secrets_file"])
def test_a_backend_in_a_dotenv_file_is_an_error_until_the_schedule_names_it(site, key):
    (site.folder / ".env").write_text(f"CRONLOCK_BACKEND={site.settings['backend']}")
    site.write(job(), backend=None, **{key: ".env"})
    refused = site.tick()
    assert (refused.status, site.runs()) == (2, [])
    assert "Write 'backend: ${CRONLOCK_BACKEND}'" in refused.err
    site.write(job(), backend="${CRONLOCK_BACKEND}", **{key: ".env"})
    assert site.tick().status == site.tick(1, "--backend", "local").status == 0


def test_environments_is_an_error_until_the_server_says_which_it_is(site):
    jobs = job("live", environments="production"), job("test", environments="staging")
    site.write(*jobs)
    assert site.cronlock("check", "--file-only").status == 0
    assert site.cronlock("check").status == site.tick().status == 2
    assert site.runs() == []
    (site.folder / ".env").write_text("CRONLOCK_ENV=staging")
    site.write(*jobs, env_file=".env")
    assert site.tick().outcomes == ["skipped_filter", "succeeded"]
    assert site.tick(1, env={"CRONLOCK_ENV": "production"}).outcomes == ["succeeded", "skipped_filter"]


def test_import_writes_a_namespace(site):
    (site.root / "cron.d").mkdir()
    (site.root / "cron.d/shop").write_text("* * * * * root date\n")
    assert yaml.safe_load(site.cronlock("import", site.root / "cron.d/shop").out)["namespace"] == "shop"
    piped = site.cronlock("import", "--on-one-server", input="* * * * * date\n")
    assert yaml.safe_load(piped.out)["namespace"] == site.folder.name
    assert "'backend: local'" in piped.err


# Wrong results


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"every": "1M"}, "Write '1 months' or '1 minutes'"),
        (ITEMS | {"ping": "${PING}"}, "Write ${CRONLOCK_ITEM} in each URL"),
        (ITEMS | {"ping": {"before": "${PING}/${CRONLOCK_ITEM}", "after": "${PING}"}}, "in each URL"),
        (ITEMS | {"output": {"path": "log", "append": False}}, "Write ${CRONLOCK_ITEM} in the path"),
        (ITEMS | {"ping": "http://${CRONLOCK_ITEM}/"}, "Move it to the path"),
        ({"output": "${CRONLOCK_ITEM}.log"}, "Write ${CRONLOCK_JOB}"),
        ({"output": "${CRONLOCK_DAY}.log"}, "CRONLOCK_DATE"),
        ({"for_each": {"file": "empty.txt"}}, "write the line '# none'"),
    ],
)
def test_a_job_that_would_go_wrong_does_not_run_and_the_file_alone_shows_it(site, keys, cure):
    (site.folder / "empty.txt").write_text(" \n")
    site.write(job("bad", **keys), job("good"))
    for result in (site.tick(env={"PING": "http://127.0.0.1:1"}), site.cronlock("check", "--file-only")):
        assert result.status == 2 and cure in result.err
    assert [run.job for run in site.runs()] == ["good"]


def test_a_command_cannot_use_a_variable_that_only_the_secrets_file_has(site):
    (site.folder / "secrets.env").write_text("TOKEN=abc")
    (site.folder / "other.env").write_text("OTHER=1")
    uses = f'test -n "$TOKEN"; {LOG}'
    site.write(
        job("lacks", uses),
        job("lacks too", uses, env_file="other.env"),
        job("has", uses, env_file="secrets.env"),
        job("reads", f". ./secrets.env; {uses}"),
        job("sets", f"TOKEN=x; {uses}"),
        secrets_file="secrets.env",
    )
    errors = site.cronlock("check", "--json").json["errors"]
    assert ["$TOKEN is in the secrets_file" in error for error in errors] == [True, True]
    assert site.tick().err.count("$TOKEN is in the secrets_file") == 2
    assert [run.job for run in site.runs()] == ["has", "reads", "sets"]


def test_each_item_has_its_own_ping_and_output_whatever_it_holds(site, chat):
    keys = {
        "for_each": ["a/b?c#d", "a%2Fb", "${CRONLOCK_JOB}"],
        "ping": chat.url + "/${CRONLOCK_ITEM}?at=${CRONLOCK_SLOT}",
        "output": {"path": "log/${CRONLOCK_DATE}/${CRONLOCK_ITEM}", "append": False},
    }
    site.write(job("bill", 'echo "$CRONLOCK_ITEM"; test "$CRONLOCK_ITEM" != "a/b?c#d"', **keys))
    site.tick()
    ends = ["a%2Fb%3Fc%23d/1", "a%252Fb/0", "%24%7BCRONLOCK_JOB%7D/0"]
    pinged = [path.split("/", 3)[3].partition("&rid=")[0] for path in chat.pings if "/start" not in path]
    assert pinged == [f"{end}?at=2026-03-02T12%3A00%3A00Z" for end in ends]
    logs = {path.name: path.read_text() for path in (site.folder / "log/2026-03-02").iterdir()}
    assert logs == {"a%2Fb?c#d": "a/b?c#d\n", "a%252Fb": "a%2Fb\n", "${CRONLOCK_JOB}": "${CRONLOCK_JOB}\n"}


def test_the_name_of_a_job_leads_to_no_other_folder(site):
    site.write(job("..", 'echo "$CRONLOCK_RUN_ID"', output="log/${CRONLOCK_JOB}/${CRONLOCK_RUN_ID}"))
    site.tick()
    [log] = (site.folder / "log/%2E%2E").iterdir()
    assert log.read_text() == f"{log.name}\n"


def test_an_empty_list_of_items_is_told_and_its_slots_run_when_it_is_back(site, chat):
    tenants = site.folder / "tenants.txt"
    catch_up = {"within": "1d", "slots": "all"}
    site.write(job("bill", cron="0 * * * *", for_each={"file": "tenants.txt"}, catch_up=catch_up))
    tenants.write_text("acme")
    site.tick(0)
    tenants.write_text("")
    assert site.tick(60).status == site.tick(120).status == 2
    [alert] = chat.messages
    assert "it is empty" in alert["text"]
    assert "bill" in site.cronlock("status").out
    tenants.write_text("acme")
    site.tick(125)
    assert [run.slot for run in site.runs()] == [minute(0), minute(60), minute(120)]
    tenants.write_text("# none")
    assert site.cronlock("check", "--strict").status == 0
