"""A schedule for one tick. If it is big and has not changed, a job is read only when it is asked for.

Only a schedule without errors is indexed, so the index can hide none. Whenever it does not fit, the files are
parsed as a whole, from the bytes that were already read.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from cronlock.calendar.timing import MINUTE
from cronlock.errors import Invalid
from cronlock.schedule.build import Entry, JobFile, build_jobs
from cronlock.schedule.document import Room
from cronlock.schedule.env_file import read_limited, read_ordinary_file
from cronlock.schedule.excerpts import CannotExcerpt, Excerpts, cut_of
from cronlock.schedule.include import find_included, included_file
from cronlock.schedule.index import MINUTES, Index, fingerprint, read_index, write_index
from cronlock.schedule.job import Job
from cronlock.schedule.load import load_whole, read_settings
from cronlock.schedule.settings import Schedule

# A smaller schedule is parsed in a few milliseconds.
_FEWEST_JOBS = 50
_MINUTES_BACK = 60
_VARIABLES = ["HOME", "PYTHONTZPATH", "TZ"]


def load_for_tick(path: str, backend: str | None) -> Schedule:
    sources = {path: read_limited(path)}
    if index := read_index(path, sources[path]):
        with suppress(Invalid):
            return _from_index(path, backend, sources, index)
    schedule, files = load_whole(path, backend, sources)
    if len(schedule.jobs) >= _FEWEST_JOBS and not schedule.problems:
        with suppress(Invalid):
            return _Indexed(schedule, _make_index(schedule, files), files[0], schedule.zone_files)
    return schedule


def _from_index(path: str, backend: str | None, sources: dict[str, bytes], index: Index) -> Schedule:
    outline = Excerpts(sources[path], index.cuts[0]).outline
    schedule, main = read_settings(path, outline, backend, sources)
    room = Room()
    for included in find_included(schedule, main) if schedule.include else ():
        room.take(data := read_ordinary_file(included))
        sources[included] = data
        schedule.included.append(included)
    schedule.item_files = dict.fromkeys(index.item_files)
    sources.update({file: read_ordinary_file(file) for file in index.item_files if file not in sources})
    zone_files = {file: read_limited(file) if os.path.lexists(file) else None for file in index.zone_files}
    if schedule.problems or _inputs(schedule, index.variables, zone_files) != index.inputs:
        raise CannotExcerpt
    schedule.variables_used.update(index.variables)
    return _Indexed(schedule, index, main, zone_files)


def _inputs(schedule: Schedule, variables: list[str], zone_files: dict[str, bytes | None]) -> str:
    files = {path: data for path, data in schedule.sources.items() if path != schedule.path} | zone_files
    values = [os.environ.get(name) for name in [*_VARIABLES, *variables]]
    return fingerprint((list(files), schedule.included, values), list(files.values())).hex()


def _make_index(schedule: Schedule, files: list[JobFile]) -> Index:
    cuts = [cut_of(file.document) for file in files]
    places: list[str] = []
    anchored: list[list[int]] = [[] for _ in files]
    for number, file in enumerate(files):
        Excerpts(schedule.sources[file.path], cuts[number])  # Raises now what every later tick would meet.
        for node in file.nodes:
            assert node.span
            anchored[number] += [len(places)] if node.span.has_anchor else []
            places.append(
                f"{number} {node.span.start} {node.span.end} {node.span.indent} {node.line} {node.size}"
            )
    # Jobs that are linked are read together. A disabled job does not show in `needed_by`.
    jobs = schedule.written_jobs
    needed = {need.job for job in jobs for need in job.written_needs}
    always = [
        int(job.position)
        for job in jobs
        if job.written_needs
        or job.name in needed
        or any(each.can_be_owed or each.name in needed for each in job.runs_as)
    ]
    variables, zone_files = sorted(schedule.variables_used), schedule.zone_files
    return Index(
        inputs=_inputs(schedule, variables, zone_files),
        variables=variables,
        zone_files=list(zone_files),
        item_files=list(schedule.item_files),
        cuts=cuts,
        anchored=anchored,
        names=[job.name for job in jobs],
        places=places,
        ids={job.name: job.id for job in jobs if job.id != job.name},
        items={job.name: "\n".join(job.items) for job in jobs if job.is_group},
        always=always,
        takes_requests=schedule.takes_requests,
    )


class _Indexed(Schedule):
    def __init__(
        self, schedule: Schedule, index: Index, main: JobFile, zone_files: dict[str, bytes | None]
    ) -> None:
        # This takes over its jobs too, if it was parsed as a whole.
        vars(self).update(vars(schedule))
        self._index = index
        self._zone_files = zone_files
        self._read = {job.position: job for job in schedule.written_jobs}
        self._main = main.without_jobs()
        self._files: dict[int, tuple[JobFile, Excerpts]] = {}
        self._written_at(index.always)

    @cached_property
    def written_jobs(self) -> list[Job]:
        return self._written_at(range(len(self._index.names)))

    @property
    def zone_files(self) -> dict[str, bytes | None]:
        return self._zone_files

    @property
    def takes_requests(self) -> bool:
        return self._index.takes_requests

    def find(self, name: str) -> Job | None:
        if name in self._positions:
            return None if name in self._index.items else self._written_as(name)
        for slash in (place for place, sign in enumerate(name) if sign == "/"):
            if (group := self.find_group(name[:slash])) and (job := group.items.get(name[slash + 1 :])):
                return job
        return None

    def find_group(self, name: str) -> Job | None:
        return self._written_as(name) if name in self._index.items else None

    def select(self, names: Sequence[str], tags: Sequence[str] = ()) -> list[Job]:
        if names and not tags and all(name in self._positions for name in names):
            return self._jobs_at(self._positions[name] for name in names)
        return super().select(names, tags)

    def jobs_for_tick(self, start: int, end: int) -> list[Job]:
        if end - start > MINUTES // 2 * MINUTE:
            return self.jobs
        if (due := self._index.positions_due(start, end)) is None:
            self._index = self._index.covering(start // MINUTE - _MINUTES_BACK, self.written_jobs)
            if not self.problems:
                write_index(self._main.path, self.sources[self._main.path], self._index)
            return self.jobs_for_tick(start, end)
        return self._jobs_at([*due, *self._index.always])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self._index.names)}

    @cached_property
    def _names_by_id(self) -> dict[str, str]:
        index, names = self._index, {}
        for name in index.names:
            id, items = index.ids.get(name, name), index.items.get(name)
            if items is None:
                names[id] = name
            elif items:
                names.update({f"{id}/{item}": f"{name}/{item}" for item in items.split("\n")})
        return names

    def _written_as(self, name: str) -> Job | None:
        return next(iter(self._written_at([self._positions[name]])), None)

    def _jobs_at(self, positions: Iterable[int]) -> list[Job]:
        return [each for job in self._written_at(positions) for each in job.runs_as]

    def _written_at(self, positions: Iterable[int]) -> list[Job]:
        wanted = sorted(set(positions))
        if missing := [position for position in wanted if position not in self._read]:
            self._read = {job.position: job for job in self._parse(missing)} | self._read
        return [self._read[position] for position in wanted if position in self._read]

    def _parse(self, positions: list[int]) -> list[Job]:
        with suppress(Invalid):
            jobs = build_jobs(self, map(self._entry, positions))
            if [job.name for job in jobs] == [self._index.names[position] for position in positions]:
                return jobs
        whole, _ = load_whole(self._main.path, self.backend, self.sources)
        self.problems, self.broken_names = whole.problems, whole.broken_names
        self.problem_of, self.broken_ids = whole.problem_of, whole.broken_ids
        return whole.written_jobs

    def _entry(self, position: int) -> Entry:
        place = self._index.place(position)
        if place.file not in self._files:
            path = self.included[place.file - 1] if place.file else self._main.path
            excerpts = Excerpts(self.sources[path], self._index.cuts[place.file])
            for anchored in self._index.anchored[place.file]:
                excerpts.job(self._index.place(anchored))
            file = included_file(path, excerpts.outline, self._main) if place.file else self._main
            self._files[place.file] = file, excerpts
        file, excerpts = self._files[place.file]
        return Entry(position, file, excerpts.job(place))
