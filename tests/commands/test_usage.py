import shutil
from pathlib import Path

import click
import pytest

from cronlock import __version__
from cronlock.cli.group import cronlock
from tests.site import job

ROOT = Path(__file__).parents[2]
CONTEXT = click.Context(cronlock)
COMMANDS = {name: cronlock.get_command(CONTEXT, name) for name in cronlock.list_commands(CONTEXT)}


def test_version(site):
    assert site.cronlock("--version") == (0, f"cronlock {__version__}\n", "")


def test_help_gives_each_commands_whole_summary_and_imports_none_of_them(site):
    result = site.cronlock("--help", env={"PYTHONVERBOSE": 1})
    overview = " ".join(result.out.split())
    for name, command in COMMANDS.items():
        summary = command.help.partition("\n\n")[0]
        assert " ".join([name, *summary.split()]) in overview
    assert "import 'cronlock.cli.group'" in result.err
    assert "import 'cronlock.commands." not in result.err


def test_a_new_command_is_one_new_file(tmp_path, monkeypatch):
    (tmp_path / "brand_new.py").write_text('def command():\n    """Do a new thing."""\n')
    monkeypatch.setattr("cronlock.cli.overview._FOLDER", tmp_path)
    assert "Other commands:\n  brand-new  Do a new thing." in cronlock.get_help(CONTEXT)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_the_common_options_and_its_place_in_the_reference(name):
    command = COMMANDS[name]
    flags = {flag for option in command.params for flag in option.opts if flag.startswith("--")}
    assert f"cronlock {name}" in command.help.partition("Example")[2]
    assert {"--config", "--backend"} <= flags
    common, *sections = (ROOT / "docs/reference/commands.md").read_text().split("\n## ")
    [own] = [section for section in sections if section.startswith(f"{name}\n")]
    assert [flag for flag in flags if flag not in common + own] == []


def test_a_user_of_the_older_script_is_pointed_to_exec(site):
    result = site.cronlock("/usr/bin/backup", "--full")
    assert (result.status, "older shell script" in result.err, "cronlock exec" in result.err) == (
        2,
        True,
        True,
    )
    assert "older shell script" in site.cronlock("tar", "cf", "x").err


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("lsit", "Did you mean 'list'?"),
        ("./jobs.yaml", "-c FILE"),
        ("redis://:hunter2@host", "--backend URL"),
    ],
)
def test_another_mistake_gets_its_own_hint(site, word, hint):
    said = site.cronlock(word).err
    assert (hint in said, "script" in said, "hunter2" in said) == (True, False, False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--at", "tomorrow"], "ISO 8601"),
        (["run", "--force"], "needs the names"),
        (["run", "--backend", ""], "is empty"),
        (["list", "--timezone", "Berlin"], "Europe/Berlin"),
        (["-c", "schedule.yaml", "run"], "after the command"),
    ],
)
def test_bad_usage_is_status_2_and_runs_nothing(site, arguments, cause):
    site.write(job())
    result = site.cronlock(*arguments)
    assert (result.status, cause in result.err, site.runs()) == (2, True, [])


@pytest.mark.parametrize(
    ("typed", "offered"), [("cronlock test-l", ["test-lock"]), ("cronlock why ba", ["backup", "'bad debts'"])]
)
def test_the_shell_completes_commands_and_job_names(site, typed, offered):
    site.write(job("backup"), job("bad debts"), job("report"))
    asking = {"_CRONLOCK_COMPLETE": "bash_complete", "COMP_WORDS": typed, "COMP_CWORD": typed.count(" ")}
    assert site.cronlock(env=asking).out.splitlines() == [f"plain,{word}" for word in offered]


def test_the_example_runs_as_it_stands(site):
    shutil.copy(ROOT / "schedule.example.yaml", site.path)
    result = site.cronlock("run", "--json", "--wait", "--at", "2026-03-06T17:00")
    assert (result.status, result.outcomes) == (0, ["succeeded"] * 3)
