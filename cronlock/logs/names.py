"""Where a log lies: NAMESPACE/DAY/JOB/TIME-RUN.log.gz, by its slot in UTC.

So a run's log is found without a search, and old logs without a look at the new ones.
"""

import hashlib
import re
import time
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

DAY_PATTERN = r"\d{4}-\d\d-\d\d"
_LOG = re.compile(rf"([^/]+)/({DAY_PATTERN})/([^/]+)/(\d{{6}})-([0-9a-f]{{32}})\.log\.gz(\.[0-9a-f]{{8}})?")
_LONGEST_PART = 60


class LogName(NamedTuple):
    # These two are escaped.
    namespace: str
    job: str
    slot: int
    run_id: str

    @property
    def folder(self) -> str:
        return f"{self.namespace}/{day_of(self.slot)}/{self.job}"

    @property
    def hour_and_minute(self) -> str:
        """How its file's name begins."""
        return time.strftime("%H%M", time.gmtime(self.slot))

    @property
    def path(self) -> str:
        return f"{self.folder}/{time.strftime('%H%M%S', time.gmtime(self.slot))}-{self.run_id}.log.gz"


def log_name(namespace: str, job_id: str, slot: int, run_id: str) -> LogName:
    return LogName(escaped(namespace), escaped(job_id), slot, quote(run_id, safe=""))


def parse_path(path: str) -> LogName | None:
    """None if it is not the path of a log."""
    found = _LOG.fullmatch(path)
    if not found:
        return None
    namespace, day, job, clock, run_id, draft_suffix = found.groups()
    try:
        slot = int(datetime.fromisoformat(f"{day}T{clock}Z").timestamp())
    except ValueError:
        return None
    return None if draft_suffix else LogName(namespace, job, slot, run_id)


def is_written_by_cronlock(path: str) -> bool:
    """Whether it is a log, or the draft of one. Nothing else is ever deleted."""
    return _LOG.fullmatch(path) is not None


def day_of(instant: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(instant))


def escaped(name: str) -> str:
    """One harmless part of a path, whatever the name holds."""
    part = quote(name, safe="", errors="surrogatepass")
    if part.startswith("."):
        part = f"%2E{part[1:]}"
    if len(part) <= _LONGEST_PART:
        return part
    return f"{part[:19]}={hashlib.sha256(part.encode()).hexdigest()[:40]}"
