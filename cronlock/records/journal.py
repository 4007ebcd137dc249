"""One job's runs, or its skips, as one bounded value: a line of totals, then one each, newest first."""

import time
from collections.abc import Iterator
from typing import Any

from cronlock.backend.keys import Shape, decode, encode, is_number, is_whole, well_formed
from cronlock.records.run import Outcome, Run

MOST_OF_AN_OUTCOME = 100
MOST_BYTES = 64 * 1024
LONGEST_AGE = 400 * 86400
OUTPUT_BYTES = 2048
_TOTALS: dict[str, Shape] = {"first_slot": is_whole, "dropped_through": is_whole, "last_success": is_number}
_TOTALS |= {"counts": lambda counts: type(counts) is dict and all(map(is_whole, counts.values()))}
_TIMES = {"slot": is_whole, "started_at": is_number}


class Journal:
    def __init__(self, value: str | None) -> None:
        header, _, self._body = (value or "").partition("\n")
        fields = decode(header)
        unknown = {name: field for name, field in fields.items() if name not in _TOTALS}
        self._header = unknown | well_formed(fields, _TOTALS)

    @property
    def is_empty(self) -> bool:
        return not self._header

    @property
    def counts(self) -> dict[str, int]:
        """Of each outcome, those that have left the journal too."""
        return dict(self._header.get("counts", {}))

    @property
    def last_success(self) -> float | None:
        return self._header.get("last_success")

    @property
    def first_slot(self) -> int | None:
        return self._header.get("first_slot")

    @property
    def dropped_through(self) -> int:
        """The latest slot of which an entry has been dropped."""
        return int(self._header.get("dropped_through", 0))

    def entries(self, outcome: str | None = None) -> Iterator[Run]:
        """Lazily, because most readers want only the first few."""
        prefix = f"{_prefix_of(outcome)}," if outcome else '{"outcome":'
        start = self._body.find(prefix)
        while start >= 0:
            end = self._body.find("\n", start)
            if run := Run.from_stored(decode(self._body[start : end if end >= 0 else None])):
                yield run
            start = self._body.find(prefix, end) if end >= 0 else -1

    def success_of(self, slot: int) -> Run | None:
        runs = self.entries(Outcome.SUCCEEDED) if f'"slot":{slot},' in self._body else ()
        return next((run for run in runs if run.slot == slot), None)

    def with_runs(self, runs: list[Run]) -> str:
        """The new value. Adding a run twice changes nothing."""
        lines = self._body.splitlines()
        header = {"dropped_through": 0, **self._header, "counts": self.counts}
        for run in runs:
            mark = f'"run_id":"{run.run_id}"'
            place = next((place for place, line in enumerate(lines) if mark in line), None)
            if place is None:
                lines.insert(0, _line(run))
            elif lines[place].startswith(_prefix_of(Outcome.RUNNING)) and (
                run.pid or run.outcome != Outcome.RUNNING
            ):
                lines[place] = _line(run)
            else:
                continue
            _count(header, run)
        kept = _trim(header, lines)
        return "\n".join([encode(header), *kept])


def _prefix_of(outcome: str) -> str:
    return f'{{"outcome":"{outcome}"'


def _line(run: Run) -> str:
    output = run.output and run.output[-OUTPUT_BYTES:]
    # Escaped, one character can take twelve bytes.
    while output and len(encode({"": output})) > 2 * OUTPUT_BYTES:
        output = output[len(output) // 4 :]
    shortened = {"output": output, "reason": run.reason and run.reason[:500]}
    return encode(run.stored() | {name: text for name, text in shortened.items() if text})


def _count(header: dict[str, Any], run: Run) -> None:
    # A backfill says nothing about the slots around its own.
    begins_at = max(run.slot, int(run.started_at)) if run.trigger == "backfill" else run.slot
    header["first_slot"] = min(header.get("first_slot", begins_at), begins_at)
    if run.outcome != Outcome.RUNNING:
        header["counts"][run.outcome] = header["counts"].get(run.outcome, 0) + 1
    if run.outcome == Outcome.SUCCEEDED:
        header["last_success"] = max(header.get("last_success", 0), run.started_at + (run.seconds or 0))


def _trim(header: dict[str, Any], lines: list[str]) -> list[str]:
    kept: list[str] = []
    dropped: list[str] = []
    seen: dict[str, int] = {}
    room = MOST_BYTES - 1024
    for line in lines:
        outcome = line[: line.find(",")]
        seen[outcome] = seen.get(outcome, 0) + 1
        fits = seen[outcome] <= MOST_OF_AN_OUTCOME and (room := room - len(line) - 1) >= 0
        (kept if fits else dropped).append(line)
    while kept and _times_in(kept[-1]).get("started_at", 0) < time.time() - LONGEST_AGE:
        dropped.append(kept.pop())
    slots = (_times_in(line).get("slot", 0) for line in dropped)
    header["dropped_through"] = max([header["dropped_through"], *slots])
    if died := sum(line.startswith(_prefix_of(Outcome.RUNNING)) for line in dropped):
        header["counts"][Outcome.DIED] = header["counts"].get(Outcome.DIED, 0) + died
    return kept


def _times_in(line: str) -> dict[str, Any]:
    return well_formed(decode(line), _TIMES)
