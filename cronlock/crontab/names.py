"""Names for imported jobs.

Any argument may be a password, so a name is made only of words whose place says what they are: the program,
an interpreter's script, and a task runner's task.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence

from cronlock.crontab.lines import Entry, split_input
from cronlock.crontab.shell import ASSIGNMENT, simple_commands

_PRELUDE = re.compile(r"cd|test|\[\[?|\.|source|export|set|umask|sleep|command|echo|printf|if|fi|\}")
_WRAPPER = re.compile(r"\{|!|then|exec|env|nice|ionice|nohup|time|timeout|chronic|flock|sudo")
_INTERPRETER = re.compile(r"(python|php|ruby|perl|node|bash|sh|zsh)[\d.]*")
_TASK_RUNNER = re.compile(
    r"artisan|manage|console|rake|rails|bundle|npm|yarn|make|git|docker|certbot|systemctl|wp|borg|restic"
)
_TAKES_A_COMMAND = re.compile(r"(sh|bash|zsh)( -l)? -l?c|flock( -\w+| \d+)* \S+ -c")
_LONGEST = 40


def name_entries(entries: Sequence[Entry]) -> dict[int, str]:
    """A name for each line. It does not depend on the order of the lines, which servers may not share."""
    stems = {entry.line: _stem(split_input(entry.text)[0]) for entry in entries}
    uses = Counter(stems.values())
    names: dict[int, str] = {}
    taken: Counter[str] = Counter()
    for entry in sorted(entries, key=lambda entry: (entry.text, entry.timing, entry.user)):
        stem = stems[entry.line]
        name = wanted = stem if uses[stem] == 1 else _slug(f"{stem} {_when(entry.timing)}")
        while taken[name]:
            taken[wanted] += 1
            name = f"{wanted}-{taken[wanted]}"
        taken[name] += 1
        names[entry.line] = name
    return names


def _stem(command: str) -> str:
    escaped = re.sub(r"[\\%]", r"\\\g<0>", command)
    commands = [[word.value for word in words] for words in simple_commands(escaped)]
    for words in commands:
        if _TAKES_A_COMMAND.fullmatch(" ".join([os.path.basename(words[0]), *words[1:-1]])):
            return _stem(words[-1])
    programs = list(map(_unwrapped, commands))
    programs = [words for words in programs if words]
    main = next((words for words in programs if not _PRELUDE.fullmatch(words[0])), None)
    words = _telling_words(main) if main else [words[0] for words in programs[-1:]]
    return _slug(" ".join(words))[:_LONGEST].rstrip("-") or "job"


def _unwrapped(words: list[str]) -> list[str]:
    wrapper = ""
    for place, word in enumerate(words):
        if _WRAPPER.fullmatch(os.path.basename(word)):
            wrapper = os.path.basename(word)
        elif ASSIGNMENT.match(word) or (wrapper and re.match(r"-|\d", word)):
            continue
        elif wrapper == "flock":
            wrapper = "flock, after its file"
        elif not (wrapper and words[place - 1] in ("-u", "-g", "-s")):
            return words[place:]
    return []


def _telling_words(words: list[str]) -> list[str]:
    program, arguments = _file_name(words[0]), words[1:]
    if _INTERPRETER.fullmatch(program):
        while arguments and arguments[0] in ("-m", "-u", "-f", "-q"):
            arguments = arguments[1:]
        if arguments and not arguments[0].startswith("-"):
            program, arguments = _file_name(arguments[0]), arguments[1:]
    if program == "run-parts" and arguments:
        return [_file_name(arguments[-1])]
    if program == "bundle" and arguments[1:] and arguments[0] == "exec":
        return _telling_words(arguments[1:])
    if _TASK_RUNNER.fullmatch(program):
        task = arguments[1:2] if arguments[:1] == ["run"] and program in ("npm", "yarn") else arguments[:1]
        return [program, *(word for word in task if re.fullmatch(r"[a-z][a-z:_-]*", word))]
    return [program]


def _file_name(word: str) -> str:
    # A quoted command line is one word with arguments in it.
    path = word.strip().partition(" ")[0]
    return re.sub(r"\.(sh|bash|py|php|rb|pl|js)$", "", os.path.basename(path.rstrip("/")))


def _when(timing: str) -> str:
    if found := re.match(r"(\d+) (\d+) ", timing):
        return f"{found[2]:0>2}{found[1]:0>2}"
    if found := re.match(r"\*/(\d+) \* ", timing):
        return f"every {found[1]}m"
    if re.match(r"\d+ \* ", timing):
        return "hourly"
    return timing if timing.startswith("@") else ""


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower()))
