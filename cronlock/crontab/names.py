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
_TASK = re.compile(r"[a-z][a-z:_-]*")
_LONGEST = 40


def name_entries(entries: Sequence[Entry]) -> dict[int, str]:
    """A name for each line. It does not depend on the order of the lines, which servers may not share."""
    in_order = sorted(entries, key=lambda entry: (entry.text, entry.timing, entry.user))
    stems = [(stem_of_command(split_input(entry.text)[0]), entry.timing) for entry in in_order]
    return {entry.line: name for entry, name in zip(in_order, distinct_names(stems), strict=True)}


def distinct_names(stems_and_timings: Sequence[tuple[str, str]]) -> list[str]:
    """Jobs with the same stem are told apart by their times, and failing that by a number."""
    uses = Counter(stem for stem, _timing in stems_and_timings)
    names = []
    taken: Counter[str] = Counter()
    for stem, timing in stems_and_timings:
        wanted = stem if uses[stem] == 1 else _slug(f"{stem} {_when(timing)}")
        name = wanted
        while taken[name]:
            taken[wanted] += 1
            name = f"{wanted}-{taken[wanted]}"
        taken[name] += 1
        names.append(name)
    return names


def stem_of_command(command: str) -> str:
    """The name that a command gets if no other line wants it."""
    escaped = re.sub(r"[\\%]", r"\\\g<0>", command)  # `simple_commands` expects cron's escapes.
    commands = [[word.value for word in words] for words in simple_commands(escaped)]
    for words in commands:
        if _TAKES_A_COMMAND.fullmatch(" ".join([os.path.basename(words[0]), *words[1:-1]])):
            return stem_of_command(words[-1])
    return stem_of_words(" ".join(_words_for_name(commands)))


def stem_of_words(words: str) -> str:
    return _slug(words)[:_LONGEST].rstrip("-") or "job"


def _words_for_name(commands: list[list[str]]) -> list[str]:
    """Those of the first command that does more than prepare. Failing that, the last one's program."""
    last_program = []
    for wrapped in commands:
        words = _unwrapped(wrapped)
        if not words:
            continue
        if not _PRELUDE.fullmatch(words[0]):
            return _program_and_task(words)
        last_program = [words[0]]
    return last_program


def _unwrapped(words: list[str]) -> list[str]:
    """The command without the assignments and wrappers in front of it, and without their arguments."""
    is_wrapped = False
    expects_lock_file = False
    for place, word in enumerate(words):
        program = os.path.basename(word)
        is_wrappers_option = is_wrapped and re.match(r"-|\d", word) is not None
        is_options_value = is_wrapped and words[place - 1] in ("-u", "-g", "-s")
        if _WRAPPER.fullmatch(program):
            is_wrapped = True
            expects_lock_file = program == "flock"
        elif ASSIGNMENT.match(word) or is_wrappers_option:
            continue
        elif expects_lock_file:
            expects_lock_file = False
        elif not is_options_value:
            return words[place:]
    return []


def _program_and_task(words: list[str]) -> list[str]:
    first, *arguments = _without_interpreter(words)
    program = _file_name(first)
    if program == "run-parts" and arguments:
        return [_file_name(arguments[-1])]
    if program == "bundle" and len(arguments) > 1 and arguments[0] == "exec":
        return _program_and_task(arguments[1:])
    if program in ("npm", "yarn") and arguments[:1] == ["run"]:
        arguments = arguments[1:]
    if _TASK_RUNNER.fullmatch(program) and arguments and _TASK.fullmatch(arguments[0]):
        return [program, arguments[0]]
    return [program]


def _without_interpreter(words: list[str]) -> list[str]:
    """If an interpreter runs a script, that script and its arguments. Otherwise the same words."""
    if not _INTERPRETER.fullmatch(_file_name(words[0])):
        return words
    rest = words[1:]
    while rest and rest[0] in ("-m", "-u", "-f", "-q"):
        rest = rest[1:]
    if rest and not rest[0].startswith("-"):
        return rest
    return words


def _file_name(word: str) -> str:
    # A quoted command line is one word with arguments in it.
    path = word.strip().partition(" ")[0]
    return re.sub(r"\.(sh|bash|py|php|rb|pl|js)$", "", os.path.basename(path.rstrip("/")))


def _when(timing: str) -> str:
    """A few words for the time, such as 0330 or hourly. Empty if there are none."""
    if found := re.match(r"(\d+) (\d+) ", timing):
        return f"{found[2]:0>2}{found[1]:0>2}"
    if found := re.match(r"\*/(\d+) \* ", timing):
        return f"every {found[1]}m"
    if re.match(r"\d+ \* ", timing):
        return "hourly"
    return timing if timing.startswith("@") else ""


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower()))
