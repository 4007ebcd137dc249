"""The lines of `work --log-format`: each says when it was written, and by which job."""

import codecs
import json
import time
from collections.abc import Callable, Iterator

from cronlock.records.run import Run
from cronlock.running.streams import STDOUT, own_stream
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
        if self._as_json:
            start = self._event(now, "output", {"stream": stream}, "").removesuffix("}") + ', "line": '
        else:
            start = printable(f"{iso(now)} {self._facts['job']} {stream}: ")
        spell, end = (_as_json, b"}\n") if self._as_json else (_as_text, b"\n")
        first = start.encode(errors="backslashreplace")
        for block in self._splitters[stream].split(data):
            yield b"".join([first, spell(block).replace(b"\n", end + first), end])

    def _report_loss(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(f"some of its output is lost: {cause}")


class LineSplitter:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def split(self, data: bytes) -> list[str]:
        """Blocks of whole lines, each without its last newline. An empty chunk ends the last line.

        Handling the lines one by one would take several times as long.
        """
        text = self._unfinished + self._decoder.decode(data, final=not data)
        text = text.replace("\r\n", "\n") if "\r" in text else text
        blocks, start = [], 0
        while True:
            if (end := text.rfind("\n", start, start + LONGEST_LINE + 1)) >= 0:
                blocks.append(text[start:end])
                start = end + 1
            elif len(text) - start > (LONGEST_LINE if data else 0):
                blocks.append(text[start : start + LONGEST_LINE])
                start += LONGEST_LINE
            else:
                self._unfinished = text[start:]
                return blocks


def _as_text(block: str) -> bytes:
    if (data := block.encode()).translate(None, _PLAIN).decode().isprintable():
        return data
    return harmless(without_sequences(block)).encode()


def _as_json(block: str) -> bytes:
    """A JSON string on each line."""
    if (data := block.encode()).translate(None, _PLAIN):
        return "\n".join(map(json.dumps, block.split("\n"))).encode()
    escaped = data.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\t", b"\\t")
    return b'"%b"' % escaped.replace(b"\n", b'"\n"')


def harmless(lines: str) -> str:
    """A job must not be able to move the cursor and write over the start of its line."""
    return printable(lines, but_for="\t\n")
