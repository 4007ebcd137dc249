"""The manual's schedules load, its crontab lines work under cron, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import click
import pytest
import yaml

from cronlock.cli.group import cronlock
from tests.site import CRONLOCK, LOG

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
# The top-level keys by which the files of Prometheus and Kubernetes are known.
FOR_OTHER_PROGRAMS = {"groups", "scrape_configs", "apiVersion"}


def code_blocks(text, language=r"\w*"):
    blocks = re.findall(r"^( *)```(\w*)\n(.*?)^\1```", text, re.M | re.S)
    return [textwrap.dedent(block) for _, named, block in blocks if re.fullmatch(language, named)]


def cron_commands(text):
    return re.findall(r"^(?:[\d*/,-]+ ){5}(.*\bcronlock .*)", text, re.M)


def from_every_page(find):
    found = ((page, enumerate(find(page.read_text()))) for page in PAGES)
    return [pytest.param(text, id=f"{page.name}-{number}") for page, texts in found for number, text in texts]


def moved_to(site, text, address="127.0.0.1:1"):
    """The example with this site's paths, and with a server on loopback for each of its hosts."""
    places = {"/opt/cronlock/bin/cronlock": CRONLOCK, "/srv/shop": str(site.folder)}
    paths = "|".join([*places, r"(?<![\w/])/(?:home|run|usr/local|var)(?=/)"])
    text = re.sub(paths, lambda path: places.get(path[0], f"{site.root}{path[0]}"), text)
    return re.sub(r"[\w.-]+\.internal(:\d+)?", address, text)


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o700)


def write_program(path, script=LOG):
    write_file(path, f"#!/bin/sh\n{script}\n")


def as_cron(site, command, **options):
    """In the home folder, through /bin/sh, and with cron's PATH."""
    assert not re.search(r"(?<!\\)%", command), "cron ends a command at a bare %"
    (home := site.root / "home").mkdir(exist_ok=True)
    environment = site.environment(**options)
    return subprocess.run(command, shell=True, cwd=home, env=environment, capture_output=True, text=True)


def schedules(text):
    return [block for block in code_blocks(text, "yaml") if not FOR_OTHER_PROGRAMS & {*yaml.safe_load(block)}]


@pytest.mark.parametrize("text", from_every_page(schedules))
def test_every_schedule_loads(site, text):
    site.write_text(text := moved_to(site, text))
    for path in re.findall(r"(?:^secrets_file|^env_file|\{file): ([^\s}]+)", text, re.M):
        assert (site.folder / path).is_relative_to(site.root)
        write_file(site.folder / path, "# none")
    values = dict.fromkeys(re.findall(r"\$\{(\w+)}", text), "http://127.0.0.1:1/")
    if not re.search("^backend:", text, re.M):  # It is a part of a fleet's schedule.
        values["CRONLOCK_BACKEND"] = "local"
    report = site.cronlock("check", "--json", env=values)
    assert (report.status, report.json["errors"]) == (0, [])


@pytest.mark.parametrize("command", from_every_page(cron_commands))
def test_every_crontab_line_works_under_cron(site, own_server, command):
    redis = own_server("redis")
    site.write({"name": "job", "command": LOG, "every": "minute", "cwd": str(site.folder)}, backend=redis.url)
    (site.folder / "current").symlink_to(".")
    textfiles = site.root / "var/lib/prometheus/node-exporter"
    textfiles.mkdir(parents=True)
    command = moved_to(site, command, redis.primary.address)
    for path in re.findall(r"CRONLOCK_BACKEND=@(\S+)", command):
        write_file(Path(path), redis.url)
    for program in re.findall(r" -- (\S+)", command):
        assert (site.folder / program).is_relative_to(site.root)
        write_program(site.folder / program, f"cd {site.folder}; {LOG}")

    done = as_cron(site, command)

    assert (done.returncode, done.stderr) == (0, "")
    if " metrics " in command:
        assert 'job_name="job"' in (textfiles / "cronlock.prom").read_text()
    else:
        assert len(site.runs()) == 1


def test_the_alert_rules_name_metrics_that_exist(site):
    site.write({"name": "job", "command": "true", "every": "minute"})
    site.tick()
    printed = set(re.findall(r"^(cronlock_\w+)\{", site.cronlock("metrics").out, re.M))
    blocks = (block for page in PAGES for block in code_blocks(page.read_text(), "yaml"))
    [rules] = [block for block in blocks if block.startswith("groups:")]
    for rule in yaml.safe_load(rules)["groups"][0]["rules"]:
        assert set() < set(re.findall(r"cronlock_\w+", rule["expr"])) <= printed


def test_the_generated_pages_are_current(tmp_path):
    (tmp_path / "docs/reference").mkdir(parents=True)
    subprocess.run([sys.executable, ROOT / "scripts/reference", tmp_path], check=True)
    for path in ("docs/reference/commands.md", "docs/reference/keys.md"):
        assert (ROOT / path).read_text() == (tmp_path / path).read_text(), "Run scripts/reference"


def test_the_pages_that_the_source_names_exist():
    files = [*ROOT.glob("cronlock/**/*.py"), ROOT / "schedule.example.yaml"]
    named = {path for file in files for path in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_commands_in_the_guide_can_be_parsed():
    context = click.Context(cronlock)
    guide = "".join(page.read_text() for page in ROOT.glob("docs/guide/*.md"))
    lines = re.findall(r"`cronlock ([^`]+)`", guide)
    lines += re.findall(r"^cronlock (.*)", "".join(code_blocks(guide, "sh")), re.M)
    assert lines
    for name, *arguments in map(shlex.split, lines):
        cronlock.get_command(context, name).make_context(name, arguments, context)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
