"""Times, durations and users' words, as they appear in messages."""

import time
from collections.abc import Iterable

_UNITS = [("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)]
# Controls, line separators, bidi embeddings, overrides and isolates, and lone surrogates. Joiners, direction
# marks and spaces of other widths are part of ordinary writing.
_HARMFUL = "[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def iso(instant: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(instant))


def count(number: int, noun: str) -> str:
    """'1 job' or '1,200 jobs'."""
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def duration(seconds: float) -> str:
    """The two largest units, as a schedule would spell them: 0.25s, 45s, 1m10s, 2d3h."""
    if 0 < seconds < 0.1:
        return f"{round(seconds, 3):g}s"
    if seconds < 10:
        return f"{round(seconds, 2):g}s"
    rest = round(seconds)
    units = [(name, size) for name, size in _UNITS if size <= rest]
    text = ""
    for name, size in units[:2]:
        amount, rest = divmod(rest, size)
        if amount:
            text += f"{amount}{name[0]}"
    return text


def memory(size: float) -> str:
    """'48 MiB' or '1.5 GiB'."""
    if size < 1 << 30:
        return f"{size / (1 << 20):.0f} MiB"
    return f"{size / (1 << 30):.1f} GiB"


def relative(instant: float, now: float) -> str:
    """'in 3 hours' or '2 days ago'."""
    distance = abs(instant - now)
    if distance < 1:
        return "now" if instant > now else "just now"
    name, size = _unit_for(distance)
    amount = count(round(distance / size), name)
    return f"in {amount}" if instant > now else f"{amount} ago"


def _unit_for(seconds: float) -> tuple[str, int]:
    """The largest unit that fits. Up to two days are told in hours."""
    for name, size in _UNITS:
        least = 2 * size if name == "day" else size
        if seconds >= least:
            return name, size
    return _UNITS[-1]


def listed(words: Iterable[str], last_joint: str = "and") -> str:
    """'a, b and c'."""
    *others, last = words
    return f"{', '.join(others)} {last_joint} {last}" if others else last


def printable(text: str, but_for: str = "") -> str:
    """One line that can neither steer a terminal nor turn the text beside it round."""
    if text.isprintable():
        return text
    import re

    # One replacement for each kind of sign, because binary output has thousands of each.
    harmful = re.compile(_HARMFUL)
    place = 0
    while found := harmful.search(text, place):
        place = found.end()
        sign = found[0]
        if sign not in but_for:
            escape = ascii(sign).strip("'")
            text = text.replace(sign, escape)
    return text


def without_sequences(output: str) -> str:
    """A job's output without colours, links, titles and cursor moves. It may still need `printable`."""
    if "\x1b" not in output:
        return output
    from wcwidth import strip_sequences

    # Line by line, so that a sequence that was cut off cannot hide the lines after it.
    return "\n".join(map(strip_sequences, output.split("\n")))


def command_line(command: str, job: str | None, *options: str) -> str:
    """A line to paste into a shell, whatever the job's name. `printable` leaves it as it is."""
    import shlex

    if job is None:
        words = list(options)
    elif job.startswith("-"):
        words = [*options, "--", job]
    else:
        words = [job, *options]
    return spelled_for_shell(shlex.join(["cronlock", command, *words]), _HARMFUL)


def spelled_for_shell(command: str, pattern: str) -> str:
    """The same command, with each sign that matches `pattern` left for `printf` to make.

    Those signs must all stand between single quotes.
    """
    import re

    def by_printf(found: re.Match[str]) -> str:
        octal = "".join(f"\\{byte:03o}" for byte in found[0].encode(errors="replace"))
        return f"""'"$(printf '{octal}')"'"""

    return re.sub(pattern, by_printf, command)


def quoted(text: str) -> str:
    """A user's words for a message: in quotes, printable, and cut short if they are long."""
    ellipsis = "..." if len(text) > 80 else ""
    return f"'{printable(text[:80])}{ellipsis}'"


def suggestion(word: str, known: Iterable[str]) -> str:
    """' Did you mean ...?', or nothing."""
    similar = closest(word, known, cutoff=0.7)
    return f" Did you mean {quoted(similar[0])}?" if similar else ""


def closest(word: str, known: Iterable[str], cutoff: float) -> list[str]:
    """A list of the most similar known word. It is empty if the similarity (0 to 1) is below `cutoff`."""
    from difflib import get_close_matches

    def plain(text: str) -> str:
        return text.casefold().replace("_", "").replace("-", "").replace(" ", "")

    spellings = {plain(name): name for name in known}
    return [spellings[close] for close in get_close_matches(plain(word[:200]), spellings, n=1, cutoff=cutoff)]
