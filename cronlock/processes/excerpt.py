"""The end of a run's output, for history, alerts, mail and hooks."""

from cronlock.records.run import OUTPUT_BYTES

_STDERR_BYTES = OUTPUT_BYTES // 2
_STDERR_LINES = 10
# The views show only an excerpt's last few lines.
_LINES_IN_SIGHT = 3
_HEADING = b"[cronlock: the last lines of stderr, from further up]\n"


class Tail:
    """`add` is a `Reader`. It keeps the last `keep` bytes, and apart from them the last of stderr."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._both = b""
        self._stderr = b""
        self._bytes_after_stderr = 0

    def add(self, stream: str, data: bytes) -> None:
        self._both = (self._both + data[-self._keep :])[-self._keep :]
        if stream == "stderr" and data:
            self._stderr = (self._stderr + data[-_STDERR_BYTES:])[-_STDERR_BYTES:]
            self._bytes_after_stderr = 0
        else:
            self._bytes_after_stderr += len(data)

    @property
    def text(self) -> str:
        return self._both.decode(errors="replace")

    @property
    def excerpt(self) -> str:
        """For a failure, whose cause is most likely on stderr. If stdout has buried that, it comes last."""
        if not self._is_stderr_buried():
            return self.text
        last_lines = b"".join(self._stderr.splitlines(keepends=True)[-_STDERR_LINES:])
        return (self._both.removesuffix(b"\n") + b"\n" + _HEADING + last_lines).decode(errors="replace")

    def _is_stderr_buried(self) -> bool:
        if not self._stderr.strip() or not self._bytes_after_stderr:
            return False
        lines_after = self._both[-self._bytes_after_stderr :].count(b"\n")
        return self._bytes_after_stderr > _STDERR_BYTES or lines_after >= _LINES_IN_SIGHT


def buried_stderr(excerpt: str) -> str | None:
    """The lines that `Tail.excerpt` has brought down to its end, if any."""
    _, heading, lines = excerpt.rpartition(_HEADING.decode())
    return lines if heading else None
