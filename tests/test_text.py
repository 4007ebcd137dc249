"""Users' text in messages and in commands to paste."""

import re
import subprocess

import pytest

from cronlock.alerts.message import about_one
from cronlock.records.incidents import News
from cronlock.text import command_line, printable, without_sequences
from tests.site import CRONLOCK, job

ORDINARY = ["می\u200cشود", "גיבוי\u200f 2", "日次\u3000集計", "coût\xa0: 5\u202f€", "👩\u200d💻"]
NAMES = ["-x", "--help", 'it\'s "$HOME" `id` \\', "a*", "[ab]", "a\u202e\u2028b", "ops@x", "<a> &amp; [b](c)"]


def test_only_what_can_harm_or_deceive_is_escaped():
    assert list(map(printable, ORDINARY)) == ORDINARY
    assert printable("\0\n\x1b\x7f\x9b\u202e\u2066\u2028\udcff\xa0") == (
        r"\x00\n\x1b\x7f\x9b\u202e\u2066\u2028\udcff" + "\xa0"
    )


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("\x1b[01;31m\x1b[Kerror\x1b[m\x1b[K", "error"),
        ("\x1b]8;;https://x.test\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1bc\x1b]0;title\a\x1b[?25l\x1b(Btext", "text"),
        ("\x1b]cut\nerror\n\a", "cut\nerror\n\a"),
    ],
)
def test_terminal_sequences_are_removed(output, shown):
    assert without_sequences(output) == shown


def test_a_printed_command_runs_the_job_that_it_names_and_no_other(site):
    names = [*NAMES, ORDINARY[0]]
    site.write(*(job(name) for name in [*names, "a", "ab"]))
    (site.folder / "ab").touch()
    lines = [printable(command_line("run", name, "--force")) for name in names]
    script = f'cronlock() {{ {CRONLOCK} "$@"; }}\n' + "\n".join(lines)
    subprocess.run(["sh", "-ec", script], cwd=site.folder, env=site.environment(), check=True)
    assert [line.rsplit(" ", 3)[0] for line in site.read("runs").split("\n")[:-1]] == names


@pytest.mark.parametrize("name", NAMES)
def test_the_command_in_a_chat_has_no_markup_and_still_works(name):
    command = about_one("default", name, News(slot=60)).public()["text"].partition(" Next: ")[2]
    assert not re.search(r"@\w|[<>]|\]\(|&\w", command)
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {command}"], text=True).split("\0")
    assert name in words
