"""The lines of `work --log-format`: each says when it was written, and by which job."""

import codecs
import json
import time
from collections.abc import Callable, Iterator

from cronlock.processes.streams import STDOUT, own_stream
from cronlock.records.run import Run
from cronlock.text import iso, printable, without_sequences

# A longer line is cut into several, so that one without an end takes no more memory than this.
LONGEST_LINE = 16 * 1024
_PLAIN = b"\t\n" + bytes(range(ord(" "), ord("~") + 1))


class RunLog:
    """The events of one run, as "text" or "json"."""

    def __init__(self, run: Run, log_format: str, warn: Callable[[str], None]) -> None:
        self._as_json = log_format == "json"
        self._facts = {"job": run.job, "slot": iso(run.slot), "run_id": run.run_id}
        self._warn = warn
        self._has_warned = False
        self._splitters = {"stdout": LineSplitter(), "stderr": LineSplitter()}

    def started(self) -> str:
        return self._event(time.time(), "started", {}, f"started for {self._facts['slot']}")

    def ended(self, run: Run) -> str:
        return self._event(time.time(), "ended", run.public(), run.in_words())

    def print_output(self, stream: str, data: bytes) -> None:
        # With its prefix, a short line grows a hundredfold. So lines are made only when they can be written.
        own_stream(STDOUT).write_later(self._lines(time.time(), stream, data), len(data), self._report_loss)

    def _event(self, now: float, event: str, fields: dict[str, object], words: str) -> str:
        if self._as_json:
            return json.dumps({"time": iso(now), "event": event, **self._facts, **fields})
        return printable(f"{iso(now)} {self._facts['job']}: {words}")

    def _lines(self, now: float, stream: str, data: bytes) -> Iterator[bytes]:
        """The whole lines in this chunk of output, each between the same prefix and suffix."""
        if self._as_json:
            open_object = self._event(now, "output", {"stream": stream}, "").removesuffix("}")
            start = f'{open_object}, "line": '
            encode = _as_json
            suffix = b"}\n"
        else:
            start = printable(f"{iso(now)} {self._facts['job']} {stream}: ")
            encode = _as_text
            suffix = b"\n"
        prefix = start.encode(errors="backslashreplace")
        for block in self._splitters[stream].split(data):
            yield b"".join([prefix, encode(block).replace(b"\n", suffix + prefix), suffix])

    def _report_loss(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(f"some of its output is lost: {cause}")


class LineSplitter:
    """Turns chunks of one stream, which may end anywhere, into whole lines."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def split(self, data: bytes) -> list[str]:
        """Blocks of whole lines, each without its last newline. An empty chunk ends the last line.

        Handling the lines one by one would take several times as long.
        """
        is_last_chunk = not data
        text = self._unfinished + self._decoder.decode(data, final=is_last_chunk)
        if "\r" in text:
            text = text.replace("\r\n", "\n")
        most_held_back = 0 if is_last_chunk else LONGEST_LINE
        blocks = []
        start = 0
        while True:
            end = text.rfind("\n", start, start + LONGEST_LINE + 1)
            if end >= 0:
                blocks.append(text[start:end])
                start = end + 1
            elif len(text) - start > most_held_back:
                blocks.append(text[start : start + LONGEST_LINE])
                start += LONGEST_LINE
            else:
                self._unfinished = text[start:]
                return blocks


def _as_text(block: str) -> bytes:
    data = block.encode()
    if _without_plain_ascii(data).decode().isprintable():
        return data
    return harmless(without_sequences(block)).encode()


def _as_json(block: str) -> bytes:
    """A JSON string on each line."""
    data = block.encode()
    if _without_plain_ascii(data):
        return "\n".join(map(json.dumps, block.split("\n"))).encode()
    # Plain ASCII needs only these escapes, which can be made for all the lines at once.
    escaped = data.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\t", b"\\t")
    return b'"%b"' % escaped.replace(b"\n", b'"\n"')


def _without_plain_ascii(data: bytes) -> bytes:
    return data.translate(None, _PLAIN)


def harmless(lines: str) -> str:
    """The lines with their controls escaped, so that a job cannot move the cursor over a line's prefix."""
    return printable(lines, but_for="\t\n")
