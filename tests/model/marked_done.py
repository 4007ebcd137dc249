"""`mark-done` of past and coming slots. A slot that was marked does not run, and counts as a success."""

import json
from typing import NamedTuple

from cronlock.text import iso
from tests.model.events import _some_time
from tests.model.fleet import MOMENT
from tests.model.jobs import LEASE, MINUTE, NOON
from tests.model.truth import require


class Marking(NamedTuple):
    job: str
    slot: int
    process: object

    @property
    def has_marked(self):
        """Whether the command said so. It leaves a slot that runs or has succeeded."""
        return self.process.status == 0 and bool(json.loads(self.process.printed[-1]))


def mark_done(fleet):
    """Of a slot that is past, due at this very moment, or still to come."""

    def type_it():
        jobs, now = fleet.laptop.file.jobs.items(), fleet.simulation.now
        slots = [(name, slot) for name, job in jobs for slot in job.slots(NOON, now + 4 * MINUTE)]
        if slots:
            name, slot = fleet.random.choice(slots)
            process = fleet.type(fleet.laptop, "mark-done", name, "--at", iso(slot), "--json")
            fleet.markings.append(Marking(name, slot, process))

    fleet.simulation.at(_some_time(fleet), type_it)


def check_markings(truth, views):
    for name, slot, process in (each for each in truth.fleet.markings if each.has_marked):
        commands = truth.commands(name, slot)
        # A runner that had gone for the slot by then is not called back.
        claims = [each for each in truth.claims(name, slot) if each.process is not process]
        on_their_way = {each.process for each in claims if each.at < process.ended_at + 1}
        for command in commands:
            is_later = command.began_at > process.ended_at + 1 and command.process not in on_their_way
            # faults.md: a job without locks runs while the backend is down.
            is_blind = command.was_out_of_touch and not truth.fleet.job(name).on_one_server
            require(not is_later or is_blind, "never once marked as done", name, slot)
        if (name, slot) in views.why and not commands and not on_their_way:
            verdict = views.why[name, slot].verdict
            require(verdict == "marked_done", "every view is true", name, slot, f"why says {verdict}")
        alerts = (each for each in truth.fleet.alerts if (each.job, each.slot) == (name, slot))
        if process.ended_at + MOMENT + LEASE < slot and not commands:
            require(all(each.event == "recovered" for each in alerts), "no false alert", name, slot)
